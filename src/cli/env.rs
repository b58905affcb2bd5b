use std::process::ExitCode;

use super::arguments::Bypass;
use super::team::Team;
use super::{Common, print, say};
use crate::failure::Failure;
use crate::launch::{self, Format};
use crate::rules::proxy_url::ProxyUrl;
use crate::team::{fetch_ca, read_ca};
use crate::tls::Authority;
use crate::{app, config};

/// Print the environment that points any client at `serve`
///
/// With --proxy and no --ca, the CA is the one that the proxy serves if it is on this machine, and
/// else this config's own.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eval \"$(crawlgate env)\"
  crawlgate env --format fish | source
  crawlgate env --format powershell | Out-String | Invoke-Expression
  crawlgate env --format dotenv --proxy http://gate.example:9309 --ca ca.pem > .env")]
pub struct Env {
    #[arg(long, value_enum, default_value_t, help = "The syntax to print")]
    format: Format,

    #[command(flatten)]
    team: Team,

    #[command(flatten)]
    bypass: Bypass,

    #[command(flatten)]
    common: Common,
}

impl Env {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let other = self.team.url()?;
        let others_ca = match (&other, &self.team.ca) {
            (Some(proxy), Some(path)) => Some(read_ca(path, proxy)?),
            (Some(proxy), None) => app::block_on(async { Ok(fetch_ca(proxy).await) })?,
            (None, _) => None,
        };
        let ca = match others_ca {
            Some(ca) => ca,
            None => {
                let own = Authority::open(&config.ca_dir()?)?;
                if let Some(proxy) = &other {
                    say(&format!(
                        "assuming that {proxy} uses the CA in {}; if not, pass --ca FILE",
                        own.path().display()
                    ));
                }
                own.chain().to_vec()
            }
        };
        launch::dropped_from_no_proxy(&self.bypass.no_proxy)
            .iter()
            .for_each(|warning| say(warning));
        let proxy = other.unwrap_or(ProxyUrl::local(config.listen));
        let environment = self.bypass.environment(&config, &proxy, &ca)?;
        print(&self.format.write(&environment))
    }
}
