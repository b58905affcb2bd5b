//! The config file, read into validated types.

mod alerts;
mod cache;
mod clients;
mod hosts;
mod locate;
mod overrides;
mod permits;
mod reader;
mod route;
mod sections;
mod signing;
mod store;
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

pub use self::alerts::Webhook;
pub use self::cache::CacheConfig;
pub use self::clients::parse_client_name;
pub use self::hosts::{ResolveTable, check_exemptible, parse_pattern};
pub use self::overrides::Overrides;
use self::reader::Source;
pub use self::signing::read_signing_key;
pub use self::store::{OnStoreDown, StoreChoice, StoreUrl};
pub use self::values::{parse_agent, parse_duration};
use crate::http::{Host, HostPattern};
use crate::rules::address::AddressPolicy;
use crate::rules::api_call::ApiCalls;
use crate::rules::blocks::Blocks;
use crate::rules::clients::{Client, Mode, SecretHash};
use crate::rules::host_policy::{Action, HostEntry, OnAuthError};
use crate::rules::hours::Hours;
use crate::rules::identity::{Agent, Identity};
use crate::rules::permits::Permits;
use crate::rules::proxy_url::ProxyUrl;
use crate::rules::purpose::Purpose;
use crate::rules::queue::{Grouping, Per, QueueKey};
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::stop::StopRules;
use crate::rules::visit::Assets;
use crate::saved::read_text;
use crate::signing::Signer;

pub fn load(flags: &Overrides) -> Result<Config, ConfigError> {
    let overrides = flags.clone().with_variables();
    let source = match overrides.config.clone().or_else(locate::users_config) {
        Some(path) => {
            let text = read_text(&path).map_err(|error| {
                ConfigError(format!(
                    "cannot read the config {}: {error}; check its path and permissions",
                    path.display()
                ))
            })?;
            Source::new(Some(path), &text)
        }
        None => Source::new(None, ""),
    };
    sections::read(&source, &overrides)
}

#[derive(Clone, Debug)]
pub struct Config {
    /// `None` if no file was found and the defaults apply.
    pub file: Option<PathBuf>,
    pub listen: SocketAddr,
    pub mode: Mode,
    pub api_calls: ApiCalls,
    /// `None` if it is unset and the user has no home folder.
    state_dir: Option<PathBuf>,
    pub identity: Identity,
    pub robots: RobotsConfig,
    pub pace: PaceConfig,
    pub cache: CacheConfig,
    pub tls: TlsConfig,
    pub network: NetworkConfig,
    pub log: LogConfig,
    pub record: RecordConfig,
    pub admin: AdminConfig,
    /// Where alerts go.
    pub webhook: Option<Webhook>,
    pub clients: Vec<Client>,
    pub permits: Permits,
    hosts: hosts::Entries,
    grouping: Grouping,
    /// Whether anything sets `max_per_day` or `max_requests`.
    pub has_budgets: bool,
    /// They come from the store and not from the file, but take effect as a reload does.
    pub blocks: Arc<Blocks>,
    /// Settings that are valid but probably not meant.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct RobotsConfig {
    pub ttl: Duration,
    pub error_ttl: Duration,
    pub timeout: Duration,
    pub retries: usize,
    pub visit_time: bool,
    on_auth_error: OnAuthError,
}

#[derive(Clone, Debug)]
pub struct PaceConfig {
    pub delay: Duration,
    pub asset_delay: Duration,
    pub assets: Assets,
    pub concurrency: usize,
    pub per: Per,
    pub stop_after: usize,
    pub rest: Duration,
    pub max_wait: Duration,
    /// Stands in for `max_wait` for a request that has a `Crawlgate-Timeout`.
    pub max_hold: Duration,
    pub max_queue: usize,
    pub max_per_day: Option<usize>,
    /// From `run --max-requests`.
    pub max_requests: Option<usize>,
    pub hours: Option<Hours>,
    pub store: StoreChoice,
    pub on_store_down: OnStoreDown,
}

#[derive(Clone, Debug)]
pub struct TlsConfig {
    ca_dir: Option<PathBuf>,
    pub extra_roots: Vec<CertificateDer<'static>>,
    /// The names under which crawlgate's own ports also speak TLS.
    pub proxy_names: Vec<Host>,
}

#[derive(Clone, Debug)]
pub struct NetworkConfig {
    pub addresses: AddressPolicy,
    /// `None` for `auto`.
    private: Option<bool>,
    /// `None` for `auto`, which leaves it off requests to nginx.
    pub via: Option<bool>,
    pub http2: Http2,
    pub connect_timeout: Duration,
    pub response_timeout: Duration,
    pub max_connections: usize,
    pub resolve: ResolveTable,
    pub upstream_proxy: Option<ProxyUrl>,
}

/// When a site is offered HTTP/2.
#[derive(Clone, Copy, Debug, Default)]
pub enum Http2 {
    /// If the client's own TLS hello offered it, and for robots.txt.
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug)]
pub struct LogConfig {
    pub level: LevelFilter,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecordConfig {
    pub kept: Kept,
    pub keep: Duration,
    pub max_size: u64,
    /// Whether the file sets either of those two.
    pub sets_limits: bool,
    /// Whether the replicas on one Valkey exchange their decisions.
    pub is_shared: bool,
}

/// Which decisions go into the record.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kept {
    All,
    Refused,
    Nothing,
}

#[derive(Clone, Debug)]
pub struct AdminConfig {
    /// `None` if it is off.
    pub listen: Option<SocketAddr>,
    pub secrets: Vec<SecretHash>,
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
    is_preset: false,
    delay: None,
    asset_delay: None,
    assets: None,
    concurrency: None,
    shared_pace: false,
    stop_after: None,
    rest: None,
    max_per_day: None,
    hours: None,
    on_auth_error: None,
    cache_fresh: None,
    skips_verification: false,
};

impl Config {
    /// The most specific `[[hosts]]` entry, or one that sets nothing.
    pub fn entry(&self, host: &Host) -> &HostEntry {
        self.hosts
            .matching(host)
            .next()
            .map_or(&NO_ENTRY, |entry| entry)
    }

    pub fn with_blocks(self, blocks: Arc<Blocks>) -> Self {
        Self { blocks, ..self }
    }

    /// The refusal for a host that `crawlgate block` or its own entry has blocked.
    pub fn block_on(&self, host: &Host) -> Option<Refusal> {
        self.blocks.refusal(host).or_else(|| {
            let entry = Some(self.entry(host)).filter(|entry| entry.action == Action::Block)?;
            let reason = entry.reason.as_ref().map(|reason| format!(": {reason}"));
            let cause = format!("{host} is blocked{}", reason.unwrap_or_default());
            Some(Reason::HostBlocked.because(cause))
        })
    }

    /// The queue in which requests to this host wait.
    pub fn queue_of(&self, host: &Host) -> QueueKey {
        self.grouping.queue_of(host)
    }

    pub fn stop_rules(&self, host: &Host) -> StopRules {
        let entry = self.entry(host);
        StopRules {
            stop_after: entry.stop_after.unwrap_or(self.pace.stop_after),
            rest: entry.rest.unwrap_or(self.pace.rest),
            counts_403: self.on_auth_error(host) == OnAuthError::Deny,
        }
    }

    /// Each pattern that has an entry, in no order.
    pub fn entries(&self) -> impl Iterator<Item = (HostPattern, &HostEntry)> {
        self.hosts
            .iter()
            .map(|(pattern, entry)| (pattern, &**entry))
    }

    pub fn has_entry(&self, host: &Host) -> bool {
        self.hosts.matching(host).next().is_some()
    }

    pub fn mode_of(&self, client: Option<&Client>) -> Mode {
        client.and_then(|client| client.mode).unwrap_or(self.mode)
    }

    pub fn api_calls_of(&self, client: Option<&Client>) -> ApiCalls {
        client
            .and_then(|client| client.api_calls)
            .unwrap_or(self.api_calls)
    }

    /// What replaces a request's own User-Agent.
    pub fn agent_of<'a>(&'a self, client: Option<&'a Client>) -> Option<&'a Agent> {
        client
            .and_then(|client| client.agent.as_ref())
            .or(self.identity.fixed.as_ref())
    }

    /// What signs a client's requests to checked hosts.
    pub fn signer_of<'a>(&'a self, client: Option<&'a Client>) -> Option<&'a Arc<Signer>> {
        self.agent_of(client)?.signer.as_ref()
    }

    pub fn purposes_of<'a>(&'a self, client: Option<&'a Client>) -> &'a [Purpose] {
        client
            .and_then(|client| client.purposes.as_ref())
            .unwrap_or(&self.identity.purposes)
    }

    /// The cache's `fresh` for the client of this name, unless the host's entry has its own.
    pub fn cache_fresh_of(&self, client: &str) -> Duration {
        let entry = self.clients.iter().find(|entry| *entry.name == *client);
        entry
            .and_then(|entry| entry.cache_fresh)
            .unwrap_or(self.cache.fresh)
    }

    /// Returns false if the pattern had an entry of the user's already.
    pub fn exempt(&mut self, pattern: HostPattern, reason: String) -> bool {
        let entry = HostEntry {
            action: Action::Exempt,
            reason: Some(reason),
            ..HostEntry::default()
        };
        self.hosts
            .insert(pattern, Arc::new(entry))
            .is_none_or(|earlier| earlier.is_preset)
    }

    pub fn on_auth_error(&self, host: &Host) -> OnAuthError {
        self.entry(host)
            .on_auth_error
            .unwrap_or(self.robots.on_auth_error)
    }

    /// In words. `None` if every request is enforced.
    pub fn who_is_only_reported(&self) -> Option<String> {
        let reported = self
            .clients
            .iter()
            .filter(|client| self.mode_of(Some(client)) == Mode::Report);
        let names: Vec<&str> = reported.map(|client| &*client.name).collect();
        match (self.mode, names.len()) {
            (Mode::Report, count) if count == self.clients.len() => Some("every client".into()),
            (_, 0) => None,
            _ => Some(names.join(", ")),
        }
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
        self.tls
            .ca_dir
            .clone()
            .map_or_else(|| Ok(self.state_dir()?.join("ca")), Ok)
    }

    /// Takes over from a running config what only a restart can change, and names what differed.
    pub fn keep_fixed_parts(
        &mut self,
        as_started: &Self,
    ) -> Result<Vec<&'static str>, ConfigError> {
        // Only a store carries a host's gap and pause over into another queue.
        let keeps_queues = as_started.pace.store == StoreChoice::Memory;
        let differences = [
            ("listen", self.listen != as_started.listen),
            (
                "[admin] listen",
                self.admin.listen != as_started.admin.listen,
            ),
            ("state_dir", self.state_dir != as_started.state_dir),
            ("[tls] ca_dir", self.tls.ca_dir != as_started.tls.ca_dir),
            ("[pace] store", self.pace.store != as_started.pace.store),
            (
                "[pace] per or shared_pace, with store = \"memory\",",
                keeps_queues && self.grouping != as_started.grouping,
            ),
        ];
        if keeps_queues {
            self.grouping.clone_from(&as_started.grouping);
        }
        self.pace.store.clone_from(&as_started.pace.store);
        (self.listen, self.admin.listen) = (as_started.listen, as_started.admin.listen);
        (self.state_dir, self.tls.ca_dir) =
            (as_started.state_dir.clone(), as_started.tls.ca_dir.clone());
        self.network
            .addresses
            .own
            .clone_from(&as_started.network.addresses.own);
        self.settle_exposure()
            .map_err(|(_, fault)| ConfigError(format!("until a restart, {fault}")))?;
        Ok(differences
            .into_iter()
            .filter_map(|(key, differs)| differs.then_some(key))
            .collect())
    }

    /// Applies what follows from the listen addresses. An error names the section and the fault.
    fn settle_exposure(&mut self) -> Result<(), (&'static str, String)> {
        let is_local = self.listen.ip().is_loopback();
        self.network.addresses.allow_private = self.network.private.unwrap_or(is_local);
        if !is_local && self.clients.is_empty() {
            let fault = "is beyond loopback, where crawlgate would be an open proxy; add [[clients]] (crawlgate token NAME prints an entry), or use";
            return Err((
                "listen",
                format!("{} {fault} 127.0.0.1:{}", self.listen, self.listen.port()),
            ));
        }
        match self.admin.listen {
            Some(admin) if !admin.ip().is_loopback() && self.admin.secrets.is_empty() => Err((
                "admin",
                format!(
                    "{admin} is beyond loopback, where anyone could read the record; set [admin] token_sha256 (crawlgate token --admin prints one)"
                ),
            )),
            _ => Ok(()),
        }
    }

    #[cfg(test)]
    pub fn from_text(text: &str) -> Result<Self, ConfigError> {
        sections::read(
            &Source::new(Some("/etc/config.toml".into()), text),
            &Overrides::default(),
        )
    }
}

/// Says where the fault is, what it is, and how to mend it.
#[derive(Debug)]
pub struct ConfigError(String);

impl ConfigError {
    pub fn new(message: &str) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
