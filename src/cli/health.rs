use std::process::ExitCode;

use super::{Common, print};
use crate::failure::Failure;
use crate::rules::proxy_url::ProxyUrl;
use crate::{app, config, team};

/// Exit with 0 if `serve` is healthy at the config's listen, and with 1 if it is not
#[derive(clap::Args)]
#[command(after_help = "Example, in a Dockerfile:\n  HEALTHCHECK CMD [\"crawlgate\", \"health\"]")]
pub struct Health {
    #[command(flatten)]
    common: Common,
}

impl Health {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let proxy = ProxyUrl::local(config::load(&self.common.overrides())?.listen);
        let unhealthy = |error| {
            Failure::other(format!(
                "{proxy} is not healthy: {error}; check that crawlgate serve runs with this config"
            ))
        };
        app::block_on(async { team::own_page(&proxy, "/healthz").await.map_err(unhealthy) })?;
        print("ok\n")
    }
}
