//! The config file, read into validated types.

mod hosts;
mod locate;
mod reader;
mod sections;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tracing::level_filters::LevelFilter;

pub use self::hosts::{ResolveTable, parse_pattern};
pub use self::locate::{Overrides, load, read_bounded};
use crate::rules::address::AddressPolicy;
use crate::rules::host::{Host, HostMap, HostPattern};
use crate::rules::host_policy::{Action, HostEntry, OnAuthError};
use crate::rules::identity::Identity;
use crate::rules::proxy_url::ProxyUrl;

#[derive(Clone, Debug)]
pub struct Config {
    /// `None` if no file was found and the defaults apply.
    pub file: Option<PathBuf>,
    pub listen: SocketAddr,
    /// `None` if it is unset and the user has no home folder.
    state_dir: Option<PathBuf>,
    pub identity: Identity,
    pub robots: RobotsConfig,
    pub pace: PaceConfig,
    pub tls: TlsConfig,
    pub network: NetworkConfig,
    pub log: LogConfig,
    hosts: HostMap<Arc<HostEntry>>,
    /// Settings that are valid but probably not meant.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct RobotsConfig {
    pub ttl: Duration,
    pub error_ttl: Duration,
    pub timeout: Duration,
    pub retries: usize,
    on_auth_error: OnAuthError,
}

#[derive(Clone, Debug)]
pub struct PaceConfig {
    pub delay: Duration,
    pub asset_delay: Duration,
    pub concurrency: usize,
    pub max_wait: Duration,
    pub max_queue: usize,
}

#[derive(Clone, Debug)]
pub struct TlsConfig {
    ca_dir: Option<PathBuf>,
    pub extra_roots: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Debug)]
pub struct NetworkConfig {
    pub addresses: AddressPolicy,
    pub via: bool,
    pub connect_timeout: Duration,
    pub response_timeout: Duration,
    pub max_connections: usize,
    pub resolve: ResolveTable,
    pub upstream_proxy: Option<ProxyUrl>,
}

#[derive(Clone, Copy, Debug)]
pub struct LogConfig {
    pub level: LevelFilter,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
    /// For `run`, whose lines mingle with its command's. The config cannot choose it.
    Brief,
}

static NO_ENTRY: HostEntry = HostEntry {
    action: Action::Enforce,
    reason: None,
    delay: None,
    asset_delay: None,
    concurrency: None,
    on_auth_error: None,
};

impl Config {
    /// The most specific `[[hosts]]` entry, or one that sets nothing.
    pub fn entry(&self, host: &Host) -> &HostEntry {
        self.hosts.matching(host).next().map_or(&NO_ENTRY, |entry| entry)
    }

    /// Returns false if the pattern had an entry already.
    pub fn exempt(&mut self, pattern: HostPattern, reason: String) -> bool {
        let entry =
            HostEntry { action: Action::Exempt, reason: Some(reason), ..HostEntry::default() };
        self.hosts.insert(pattern, Arc::new(entry)).is_none()
    }

    pub fn on_auth_error(&self, host: &Host) -> OnAuthError {
        self.entry(host).on_auth_error.unwrap_or(self.robots.on_auth_error)
    }

    pub fn state_dir(&self) -> Result<&Path, ConfigError> {
        let unknown = || {
            ConfigError(
                "this user has no home folder to keep state in; pass --state-dir DIR".into(),
            )
        };
        self.state_dir.as_deref().ok_or_else(unknown)
    }

    pub fn ca_dir(&self) -> Result<PathBuf, ConfigError> {
        self.tls.ca_dir.clone().map_or_else(|| Ok(self.state_dir()?.join("ca")), Ok)
    }

    #[cfg(test)]
    pub fn from_text(text: &str) -> Result<Self, ConfigError> {
        sections::read(
            &reader::Source::new(Some("/etc/config.toml".into()), text.as_bytes()),
            &Overrides::default(),
        )
    }
}

/// Says where the fault is, what it is, and how to mend it.
#[derive(Debug)]
pub struct ConfigError(String);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
