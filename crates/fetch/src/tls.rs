//! Which servers are trusted.

use std::path::Path;
use std::sync::Arc;

use osupgrade_catalog::{decode_pem, decode_text};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

use crate::SettingsError;

pub(crate) fn config(ca_file: Option<&Path>) -> Result<ClientConfig, SettingsError> {
    let mut roots = RootCertStore::empty();
    // A container image may have no trust store, or only the private CA of `SSL_CERT_FILE`.
    roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = ca_file {
        add_file(&mut roots, path).map_err(|problem| SettingsError::Path {
            key: "caFile",
            path: path.to_owned(),
            problem,
        })?;
    }
    #[allow(deprecated, reason = "ring is the one TLS provider of the whole tree")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| SettingsError::Client(error.to_string()))?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

fn add_file(roots: &mut RootCertStore, path: &Path) -> Result<(), String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let blocks = decode_pem(&decode_text(&bytes)).ok_or("a PEM block in it is damaged")?;
    let certificates = blocks.into_iter().map(|block| CertificateDer::from(block.into_contents()));
    match roots.add_parsable_certificates(certificates) {
        (0, _) => Err("it holds no certificate; expected -----BEGIN CERTIFICATE-----".to_owned()),
        _ => Ok(()),
    }
}
