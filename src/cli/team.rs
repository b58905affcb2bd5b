//! The flags that name a team's proxy.

use std::env;
use std::path::PathBuf;

use crate::failure::Failure;
use crate::launch::TeamProxy;
use crate::rules::proxy_url::ProxyUrl;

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

    pub fn proxy(&self) -> Result<Option<TeamProxy>, Failure> {
        let open = |url| TeamProxy::new(url, self.ca.as_deref());
        self.url()?.map(open).transpose()
    }
}

/// An empty variable counts as unset, as all of crawlgate's do.
fn variable_if_set() -> Option<&'static str> {
    let is_set = env::var_os(VARIABLE).is_some_and(|value| !value.is_empty());
    is_set.then_some(VARIABLE)
}
