//! Which servers are trusted, and the certificate that we show them.

use std::path::Path;
use std::sync::Arc;

use osupgrade_catalog::{decode_pem, decode_text};
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

use crate::trust::Verifier;
use crate::{Settings, SettingsError};

pub(crate) fn config(settings: &Settings) -> Result<ClientConfig, SettingsError> {
    let mut installed = rustls_native_certs::load_native_certs().certs;
    if let Some(path) = &settings.ca_file {
        installed.extend(certificates("caFile", path)?);
    }
    let mut roots = RootCertStore::empty();
    // A container image may have no trust store, or only the private CA of `SSL_CERT_FILE`.
    roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
    roots.add_parsable_certificates(installed.iter().cloned());

    let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .map_err(|error| SettingsError::Client(error.to_string()))?;
    let config = builder()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { by_chain, installed }));

    let (certificate, key) = match (&settings.client_cert_file, &settings.client_key_file) {
        (None, None) => return Ok(config.with_no_client_auth()),
        (None, Some(key)) => return Err(invalid("clientKeyFile", key, "set clientCertFile too")),
        (Some(certificate), key) => (certificate, key.as_ref().unwrap_or(certificate)),
    };
    let chain = certificates("clientCertFile", certificate)?;
    config.with_client_auth_cert(chain, private_key(key)?).map_err(|_| {
        let why = "it is not the key of the certificate in clientCertFile, or is of a kind that \
                   TLS here cannot use";
        invalid("clientKeyFile", key, why)
    })
}

/// For a client that speaks only plain HTTP. reqwest makes none without a TLS configuration.
pub(crate) fn trusting_nobody() -> Result<ClientConfig, SettingsError> {
    Ok(builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, SettingsError> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| SettingsError::Client(error.to_string()))
}

#[allow(deprecated, reason = "ring is the one TLS provider of the whole tree")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(
    setting: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    let found = blocks(setting, path, "CERTIFICATE")?;
    Ok(found.into_iter().map(CertificateDer::from).collect())
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, SettingsError> {
    let key = blocks("clientKeyFile", path, "PRIVATE KEY")?.swap_remove(0);
    key.try_into().map_err(|_| invalid("clientKeyFile", path, "the key is encrypted or damaged"))
}

/// The contents of the PEM blocks whose label ends in `kind`. There is at least one.
fn blocks(setting: &'static str, path: &Path, kind: &str) -> Result<Vec<Vec<u8>>, SettingsError> {
    let bytes = std::fs::read(path).map_err(|error| invalid(setting, path, error))?;
    let blocks = decode_pem(&decode_text(&bytes))
        .ok_or_else(|| invalid(setting, path, "a PEM block in it is damaged"))?;
    let wanted = blocks.into_iter().filter(|block| block.tag().ends_with(kind));
    match Vec::from_iter(wanted.map(|block| block.into_contents())) {
        found if found.is_empty() => {
            let why =
                format!("it holds no {}; expected -----BEGIN {kind}-----", kind.to_lowercase());
            Err(invalid(setting, path, why))
        }
        found => Ok(found),
    }
}

fn invalid(key: &'static str, path: &Path, problem: impl ToString) -> SettingsError {
    SettingsError::Path { key, path: path.to_owned(), problem: problem.to_string() }
}
