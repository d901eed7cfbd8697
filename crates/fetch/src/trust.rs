//! Trusts a server whose certificate is itself in the CA file, as curl does.
//!
//! `openssl req -x509` makes a certificate that is marked as an authority, and that has its host
//! name only as its common name. webpki accepts neither from a server.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

#[derive(Debug)]
pub(crate) struct Verifier {
    pub by_chain: Arc<WebPkiServerVerifier>,
    /// The certificates that the admin has installed.
    pub installed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.by_chain.verify_server_cert(own, chain, name, ocsp, now) {
            Err(_) if self.installed.iter().any(|installed| installed[..] == own[..]) => {
                check_dates_and_name(own, name, now).map(|()| ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    // Either way, the server must prove that it holds the certificate's key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}

fn check_dates_and_name(
    der: &CertificateDer,
    name: &ServerName,
    now: UnixTime,
) -> Result<(), Error> {
    let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let fields = certificate.tbs_certificate();
    if now.as_secs() < fields.validity().not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > fields.validity().not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    // The common name counts only in a certificate that lists no names.
    if !matches!(fields.get_extension::<SubjectAltName>(), Ok(None)) {
        return verify_server_name(&ParsedCertificate::try_from(der)?, name);
    }
    let common_name = fields.subject().common_name().ok().flatten();
    match common_name.is_some_and(|common_name| names(&common_name.value(), name)) {
        true => Ok(()),
        false => Err(CertificateError::NotValidForName.into()),
    }
}

/// A `*.` at the start stands for one part of a host name.
fn names(common_name: &str, server: &ServerName) -> bool {
    let name = server.to_str();
    match (common_name.strip_prefix("*."), server, name.split_once('.')) {
        (Some(domain), ServerName::DnsName(_), Some((_, rest))) => {
            domain.eq_ignore_ascii_case(rest)
        }
        _ => common_name.eq_ignore_ascii_case(&name),
    }
}
