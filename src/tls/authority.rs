//! The CA at work: checked once at start, then a TLS server for any host.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use rcgen::KeyPair;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;

use super::ca_files::{self, CaError, Pair};
use super::leaf::Signer;
use super::{HTTP_1_1, PROVIDER, to_pem};
use crate::http::Host;
use crate::saved::certificates;

const MAX_LEAVES: usize = 4096;
/// Far less than a leaf's 30 days, so that none expires in the cache.
const RENEW_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Authority {
    path: PathBuf,
    /// The CA first, then any certificates above it.
    chain: Vec<CertificateDer<'static>>,
    signer: Signer,
    servers: Cache<Host, Issued>,
    /// For crawlgate's own ports, with the names that it was made for.
    own: Mutex<Option<(Vec<Host>, Issued)>>,
}

/// A TLS server, and when its certificate was made.
#[derive(Clone)]
struct Issued(SystemTime, Arc<ServerConfig>);

type IssueError = Box<dyn Error + Send + Sync>;

impl Issued {
    fn if_recent(&self) -> Option<Arc<ServerConfig>> {
        let is_recent = self.0.elapsed().is_ok_and(|age| age < RENEW_AFTER);
        is_recent.then(|| self.1.clone())
    }
}

impl Authority {
    /// Opens the CA in this folder, creating it on first use.
    pub fn open(folder: &Path) -> Result<Self, CaError> {
        let pair = ca_files::read_or_create(folder)?;
        Self::from_pair(Self::certificate_path(folder), &pair).map_err(|fault| CaError::Unusable {
            folder: folder.into(),
            fault,
        })
    }

    pub fn certificate_path(folder: &Path) -> PathBuf {
        folder.join(ca_files::CERTIFICATE_FILE)
    }

    fn from_pair(path: PathBuf, pair: &Pair) -> Result<Self, String> {
        let damaged = "ca.pem holds no readable PEM certificate";
        let chain = certificates(&pair.certificate).ok_or(damaged)?;
        let (_, ca) = x509_parser::parse_x509_certificate(&chain[0]).or(Err(damaged))?;
        let may_sign = ca
            .key_usage()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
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
        let key = key.ok_or("ca.key holds no readable PEM key without a passphrase")?;
        // The wrong key would otherwise show only as a failed handshake in every client. Signing a
        // trial leaf would tell too, but seeding the random generator would slow every start.
        if key.public_key_raw() != ca.public_key().subject_public_key.as_ref() {
            return Err("ca.key is not the key of ca.pem".into());
        }
        let signer = Signer::new(&ca, key);
        Ok(Self {
            path,
            chain,
            signer,
            servers: Cache::new(MAX_LEAVES),
            own: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Encoded afresh, so that a key that the user keeps in the same file is never handed out.
    pub fn pem(&self) -> String {
        to_pem(&self.chain)
    }

    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.chain
    }

    pub fn server_config(&self, host: &Host) -> Result<Arc<ServerConfig>, IssueError> {
        if let Some(config) = self.servers.get(host).and_then(|it| it.if_recent()) {
            return Ok(config);
        }
        let issued = self.issue(std::slice::from_ref(host))?;
        self.servers.insert(host.clone(), issued.clone());
        Ok(issued.1)
    }

    /// The TLS server of crawlgate's own ports, under one certificate for all of these names.
    pub fn own_config(&self, names: &[Host]) -> Result<Arc<ServerConfig>, IssueError> {
        let mut own = self.own.lock();
        let known = own.as_ref().filter(|(known, _)| known == names);
        if let Some(config) = known.and_then(|(_, issued)| issued.if_recent()) {
            return Ok(config);
        }
        let issued = self.issue(names)?;
        *own = Some((names.into(), issued.clone()));
        Ok(issued.1)
    }

    fn issue(&self, hosts: &[Host]) -> Result<Issued, IssueError> {
        let (leaf, key) = self.signer.issue(hosts)?;
        // A root is sent too, because Chromium can trust it by its key only if it is in the chain.
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                [&[leaf][..], &self.chain].concat(),
                PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            )?;
        config.alpn_protocols = vec![HTTP_1_1.into(), b"http/1.0".into()];
        // Sessions for thousands of hosts would cost more memory than resuming saves time.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.ignore_client_order = true;
        Ok(Issued(SystemTime::now(), Arc::new(config)))
    }
}
