//! Reads the arguments that several commands take.

use std::fs::File;
use std::path::Path;

use rustls::pki_types::CertificateDer;

use super::say;
use crate::config::Config;
pub use crate::config::parse_agent;
use crate::failure::Failure;
use crate::launch::{Adapters, DEFAULT_NO_PROXY, Environment, Trust};
use crate::rules::clients::Client;
use crate::rules::identity::{Agent, OWN_USER_AGENT};
use crate::rules::proxy_url::ProxyUrl;
use crate::rules::robots::{MAX_BODY, unpack};
use crate::saved::read_at_most;

#[derive(clap::Args)]
pub struct Bypass {
    /// The hosts that go around the proxy, whatever was inherited
    #[arg(long, value_name = "LIST", default_value = DEFAULT_NO_PROXY)]
    pub no_proxy: String,

    /// Load nothing into Python and Node, whose time-outs then count the wait for a turn
    #[arg(long)]
    no_adapters: bool,
}

impl Bypass {
    /// Also writes the files that it names.
    pub fn environment(
        &self,
        config: &Config,
        proxy: &ProxyUrl,
        ca: &[CertificateDer<'static>],
    ) -> Result<Environment, Failure> {
        let trust = Trust::prepare(config, ca)?;
        let adapters = if self.no_adapters {
            Adapters::default()
        } else {
            Adapters::prepare(config)?
        };
        if let Some(warning) = adapters.warning() {
            say(&warning);
        }
        Ok(Environment::new(proxy, &self.no_proxy, trust, &adapters))
    }
}

/// The entry for `--client`. `None` for the name of a `run` that only a permit knows.
pub fn find_client<'a>(config: &'a Config, name: &str) -> Result<Option<&'a Client>, Failure> {
    let found = config.clients.iter().find(|client| *client.name == *name);
    if found.is_some() || config.permits.names(name) {
        return Ok(found);
    }
    let names: Vec<&str> = config.clients.iter().map(|client| &*client.name).collect();
    let cure = if names.is_empty() {
        "leave --client out".into()
    } else {
        format!("use one of {}", names.join(", "))
    };
    Err(Failure::usage(format!(
        "the config has no client {name:?}; {cure}"
    )))
}

/// The agent of `--agent`, else the config's, else crawlgate's own. It signs as that client would.
pub fn choose_agent(
    flag: Option<Agent>,
    config: &Config,
    client: Option<&Client>,
) -> Result<Agent, Failure> {
    let agent = flag.or_else(|| config.agent_of(client).cloned());
    agent
        .unwrap_or(Agent::new(OWN_USER_AGENT))
        .signed_by(config.signer_of(client).cloned())
        .map_err(|fault| Failure::usage(format!("--agent: {fault}")))
}

pub fn read_robots_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let text = File::open(path)
        .and_then(|file| read_at_most(file, MAX_BODY as u64))
        .and_then(unpack);
    let unreadable = |error| {
        Failure::usage(format!(
            "cannot read {}: {error}; give --robots a saved robots.txt",
            path.display()
        ))
    };
    text.map_err(unreadable)
}
