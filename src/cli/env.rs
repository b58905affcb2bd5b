use std::path::PathBuf;
use std::process::ExitCode;

use super::arguments::{Bypass, parse_proxy};
use super::{Common, print, say};
use crate::failure::Failure;
use crate::launch::{self, Format};
use crate::rules::proxy_url::ProxyUrl;
use crate::tls::Authority;
use crate::{app, config};

/// Print the environment that points any client at `serve`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eval \"$(crawlgate env)\"
  crawlgate env --format fish | source
  crawlgate env --format powershell | Out-String | Invoke-Expression
  crawlgate env --format dotenv --proxy http://gate.example:9309 --ca ca.pem > .env")]
pub struct Env {
    #[arg(long, value_enum, default_value_t, help = "The syntax to print")]
    format: Format,

    /// The proxy's URL, instead of the config's listen
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,

    /// That proxy's CA certificate
    ///
    /// Default: the one that it serves if it is on this machine, else this config's own.
    #[arg(long, value_name = "FILE", requires = "proxy")]
    ca: Option<PathBuf>,

    #[command(flatten)]
    bypass: Bypass,

    #[command(flatten)]
    common: Common,
}

impl Env {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let other = self.proxy.as_deref().map(parse_proxy).transpose()?;
        let others_ca = match (&other, &self.ca) {
            (Some(proxy), Some(path)) => Some(launch::read_ca(path, proxy)?),
            (Some(proxy), None) => app::block_on(async { Ok(launch::fetch_ca(proxy).await) })?,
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
