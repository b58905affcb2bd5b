//! The flags that name a team's proxy.

use std::env;
use std::path::PathBuf;

use super::say;
use crate::failure::Failure;
use crate::rules::proxy_url::ProxyUrl;
use crate::team::TeamProxy;

pub const INCOMPLETE: &str =
    "the proxy could not store some decisions of this time, so yours may be missing here";
const VARIABLE: &str = "CRAWLGATE_PROXY";

#[derive(clap::Args)]
pub struct Team {
    /// A team's proxy to use, as http://name:secret@host:9309 or https://...
    ///
    /// CRAWLGATE_PROXY stands in for it, and keeps the secret out of the arguments.
    #[arg(long, value_name = "URL", env = variable_if_set(), hide_env = true)]
    proxy: Option<String>,

    /// That proxy's CA certificate
    #[arg(long, value_name = "FILE", requires = "proxy")]
    pub ca: Option<PathBuf>,
}

impl Team {
    /// Not a value parser, because clap would repeat the URL and its secret in the error.
    pub fn url(&self) -> Result<Option<ProxyUrl>, Failure> {
        let parse = |text| {
            ProxyUrl::parse_team(text).ok_or_else(|| {
                Failure::usage(format!(
                    "--proxy or {VARIABLE} is not a crawlgate's URL; write it like http://name:secret@gate.example:9309"
                ))
            })
        };
        self.proxy.as_deref().map(parse).transpose()
    }

    pub fn open(&self) -> Result<Option<TeamProxy>, Failure> {
        let open = |url| TeamProxy::new(url, self.ca.as_deref());
        self.url()?.map(open).transpose()
    }

    /// The proxy whose record to read. If no flag named it, this says whose decisions will be shown.
    pub fn proxy(&self) -> Result<Option<TeamProxy>, Failure> {
        if let Some(url) = self.url()?.filter(|_| self.is_from_variable()) {
            // A name that stands alone may be a misplaced secret.
            let whose = match &url.credentials {
                Some((name, secret)) if !secret.is_empty() => name,
                _ => "one client",
            };
            say(&format!(
                "{VARIABLE} is set, so this covers only the decisions of {whose} at {url}; unset it to read this machine's record"
            ));
        }
        self.open()
    }

    /// Fails if there is a team's proxy, whose own config decides what this flag would.
    pub fn rule_out(&self, flag: &str) -> Result<(), Failure> {
        if self.proxy.is_none() {
            return Ok(());
        }
        let (source, cure) = if self.is_from_variable() {
            (VARIABLE, "unset the variable")
        } else {
            ("--proxy", "do without that proxy")
        };
        Err(Failure::usage(format!(
            "{flag} cannot be used with {source}, since a team's proxy goes by its own config; leave out {flag}, or {cure}"
        )))
    }

    fn is_from_variable(&self) -> bool {
        env::var(VARIABLE).is_ok_and(|value| self.proxy == Some(value))
    }
}

/// An empty variable counts as unset, as all of crawlgate's do.
fn variable_if_set() -> Option<&'static str> {
    let is_set = env::var_os(VARIABLE).is_some_and(|value| !value.is_empty());
    is_set.then_some(VARIABLE)
}
