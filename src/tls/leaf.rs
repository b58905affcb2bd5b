//! Issues the certificate that a client sees for a site, or for crawlgate itself.

use rcgen::{
    CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair,
    KeyUsagePurpose, SerialNumber, SigningKey,
};
use rustls::pki_types::CertificateDer;
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;

use super::PROVIDER;
use crate::http::Host;
use crate::text;

/// X.509 allows 64 bytes.
const MAX_COMMON_NAME: usize = 60;
/// After the version, the serial number and the signature algorithm (RFC 5280 §4.1).
const ISSUER_FIELD: usize = 3;

pub struct Signer {
    issuer: Issuer<'static, KeyPair>,
    subject: Vec<u8>,
    has_key_identifier: bool,
}

impl Signer {
    pub fn new(ca: &X509Certificate, key: KeyPair) -> Self {
        let identifier =
            ca.extensions()
                .iter()
                .find_map(|extension| match extension.parsed_extension() {
                    ParsedExtension::SubjectKeyIdentifier(identifier) => {
                        Some(identifier.0.to_vec())
                    }
                    _ => None,
                });
        let has_key_identifier = identifier.is_some();
        let mut params = CertificateParams::default();
        params.key_identifier_method = KeyIdMethod::PreSpecified(identifier.unwrap_or_default());
        Self {
            issuer: Issuer::new(params, key),
            subject: ca.subject().as_raw().to_vec(),
            has_key_identifier,
        }
    }

    pub fn issue(
        &self,
        hosts: &[Host],
    ) -> Result<(CertificateDer<'static>, KeyPair), rcgen::Error> {
        // It signs every handshake, and P-256 does that several times faster than rcgen's default.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let name = hosts.first().map(Host::bare).unwrap_or_default();
        let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(Host::bare)))?;
        params
            .distinguished_name
            .push(DnType::CommonName, text::shorten(&name, MAX_COMMON_NAME));
        params.serial_number = Some(random_serial()?);
        // Python 3.13 insists on both key identifiers; rcgen writes the subject's only with this.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = self.has_key_identifier;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.not_before = OffsetDateTime::now_utc() - Duration::DAY;
        params.not_after = params.not_before + Duration::days(30);
        let draft = params.signed_by(&key, &self.issuer)?;
        Ok((self.with_exact_issuer(draft.der())?, key))
    }

    /// rcgen cannot spell a name that repeats `DC=` or `OU=`, as company CAs do. So the CA's
    /// subject is copied in byte for byte, and the certificate signed again.
    fn with_exact_issuer(&self, draft: &[u8]) -> Result<CertificateDer<'static>, rcgen::Error> {
        let mut parts = split_sequence(draft)?;
        let mut fields = split_sequence(&parts[0])?;
        fields[ISSUER_FIELD].clone_from(&self.subject);
        parts[0] = join_sequence(&fields);
        let signature = self.issuer.key().sign(&parts[0])?;
        parts[2] = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, signature.len() * 8)
        });
        Ok(join_sequence(&parts).into())
    }
}

pub fn random_serial() -> Result<SerialNumber, rcgen::Error> {
    let mut bytes = [0; 16];
    PROVIDER
        .secure_random
        .fill(&mut bytes)
        .map_err(|_| rcgen::Error::RingUnspecified)?;
    Ok(SerialNumber::from_slice(&bytes))
}

fn split_sequence(der: &[u8]) -> Result<Vec<Vec<u8>>, rcgen::Error> {
    yasna::parse_der(der, |reader| {
        reader.collect_sequence_of(|item| item.read_der())
    })
    .map_err(|_| rcgen::Error::CouldNotParseCertificate)
}

fn join_sequence(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| items.iter().for_each(|item| writer.next().write_der(item)))
    })
}
