use std::process::ExitCode;

use super::{Common, print};
use crate::config;
use crate::failure::Failure;
use crate::tls::Authority;

/// Print the CA certificate that clients must trust, creating it if need be
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  curl -x 127.0.0.1:9309 --cacert \"$(crawlgate ca --path)\" https://shop.example/"
)]
pub struct Ca {
    /// Print the certificate's path instead of its PEM text
    #[arg(long)]
    path: bool,

    #[command(flatten)]
    common: Common,
}

impl Ca {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let authority = Authority::open(&config.ca_dir()?)?;
        print(&if self.path {
            format!("{}\n", authority.path().display())
        } else {
            authority.pem()
        })
    }
}
