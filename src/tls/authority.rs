//! The CA at work: checked once at start, then a TLS server for any host.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use quick_cache::sync::Cache;
use rcgen::KeyPair;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::{RootCertStore, ServerConfig};

use super::ca_files::{self, CaError, Pair};
use super::leaf::Signer;
use super::{HTTP_1_1, PROVIDER, server_name};
use crate::rules::host::Host;

const MAX_LEAVES: usize = 4096;
/// Far less than a leaf's 30 days, so that none expires in the cache.
const RENEW_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Authority {
    path: PathBuf,
    /// The CA first, then any certificates above it.
    chain: Vec<CertificateDer<'static>>,
    is_root: bool,
    signer: Signer,
    servers: Cache<Host, (SystemTime, Arc<ServerConfig>)>,
}

impl Authority {
    /// Opens the CA in this folder, creating it on first use.
    pub fn open(folder: &Path) -> Result<Self, CaError> {
        let pair = ca_files::read_or_create(folder)?;
        Self::from_pair(Self::certificate_path(folder), &pair)
            .map_err(|fault| CaError::Unusable { folder: folder.into(), fault })
    }

    pub fn certificate_path(folder: &Path) -> PathBuf {
        folder.join(ca_files::CERTIFICATE_FILE)
    }

    fn from_pair(path: PathBuf, pair: &Pair) -> Result<Self, String> {
        let damaged = "ca.pem holds no readable PEM certificate";
        let chain: Vec<_> = CertificateDer::pem_slice_iter(pair.certificate.as_bytes())
            .collect::<Result<_, _>>()
            .or(Err(damaged))?;
        let (_, ca) =
            x509_parser::parse_x509_certificate(chain.first().ok_or(damaged)?).or(Err(damaged))?;
        let may_sign =
            ca.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        if !ca.is_ca() || !may_sign {
            return Err("ca.pem is not a certificate that may sign others".into());
        }
        if !ca.validity().is_valid() {
            let validity = ca.validity();
            return Err(format!(
                "ca.pem is valid only from {} to {}",
                validity.not_before, validity.not_after
            ));
        }
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())
            .ok()
            .and_then(|key| KeyPair::try_from(&key).ok());
        let signer =
            Signer::new(&ca, key.ok_or("ca.key holds no readable PEM key without a passphrase")?);
        let is_root = ca.subject().as_raw() == ca.issuer().as_raw();
        let authority = Self { path, chain, is_root, signer, servers: Cache::new(MAX_LEAVES) };
        authority.verify_a_trial_leaf().map_err(|error| {
            format!("what ca.key signs does not verify against ca.pem ({error})")
        })?;
        Ok(authority)
    }

    /// The wrong key would otherwise show only as a failed handshake in every client.
    fn verify_a_trial_leaf(&self) -> Result<(), Box<dyn Error>> {
        let host = Host::Name("crawlgate.test".into());
        let (leaf, _) = self.signer.issue(&host)?;
        let mut roots = RootCertStore::empty();
        roots.add(self.chain[0].clone())?;
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build()?;
        verifier.verify_server_cert(&leaf, &[], &server_name(&host)?, &[], UnixTime::now())?;
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Encoded afresh, so that a key that the user keeps in the same file is never handed out.
    pub fn pem(&self) -> String {
        let blocks: Vec<_> =
            self.chain.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
        pem::encode_many_config(
            &blocks,
            pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
        )
    }

    pub fn server_config(
        &self,
        host: &Host,
    ) -> Result<Arc<ServerConfig>, Box<dyn Error + Send + Sync>> {
        if let Some((issued, config)) = self.servers.get(host)
            && issued.elapsed().is_ok_and(|age| age < RENEW_AFTER)
        {
            return Ok(config);
        }
        let (leaf, key) = self.signer.issue(host)?;
        let above = if self.is_root { &[][..] } else { &self.chain };
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                [&[leaf][..], above].concat(),
                PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            )?;
        config.alpn_protocols = vec![HTTP_1_1.into(), b"http/1.0".into()];
        // Sessions for thousands of hosts would cost more memory than resuming saves time.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let config = Arc::new(config);
        self.servers.insert(host.clone(), (SystemTime::now(), config.clone()));
        Ok(config)
    }
}
