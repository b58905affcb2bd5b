//! The checks of a site's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_parser::time::ASN1Time;

use super::PROVIDER;

/// A verifier of sites' certificates.
#[derive(Debug)]
pub enum Verifier {
    /// A certificate must lead to a root, or be self-signed and itself in `extra_roots`.
    Roots {
        chains: Arc<WebPkiServerVerifier>,
        extra_roots: Vec<CertificateDer<'static>>,
    },
    /// For `verify = false`. With no trusted key, a handshake's signature proves nothing either.
    Off,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::Roots {
            chains,
            extra_roots,
        } = self
        else {
            return Ok(ServerCertVerified::assertion());
        };
        let fault = match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(fault) => fault,
            verified => return verified,
        };
        // `openssl req -x509` marks its certificate as a CA's, which no chain may end in.
        let parsed = x509_parser::parse_x509_certificate(certificate).ok();
        let Some((_, parsed)) = parsed.filter(|(_, it)| it.subject() == it.issuer()) else {
            return Err(fault);
        };
        let now = ASN1Time::from_timestamp(now.as_secs() as i64);
        if !now.is_ok_and(|now| parsed.validity().is_valid_at(now)) {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        if !extra_roots.contains(certificate) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Roots { chains, .. } => {
                chains.verify_tls12_signature(message, certificate, signature)
            }
            Self::Off => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Roots { chains, .. } => {
                chains.verify_tls13_signature(message, certificate, signature)
            }
            Self::Off => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER
            .signature_verification_algorithms
            .supported_schemes()
    }
}
