use std::fs;
use std::path::PathBuf;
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

    /// Write the certificate, and never the key, to this file instead
    #[arg(long, value_name = "FILE", conflicts_with = "path")]
    out: Option<PathBuf>,

    #[command(flatten)]
    common: Common,
}

impl Ca {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let authority = Authority::open(&config.ca_dir()?)?;
        if let Some(out) = &self.out {
            let unwritable = |fault| {
                Failure::other(format!(
                    "cannot write {}: {fault}; choose another --out",
                    out.display()
                ))
            };
            if fs::read(out).is_ok_and(|old| memchr::memmem::find(&old, b"PRIVATE KEY").is_some()) {
                return Err(unwritable("it holds a private key".into()));
            }
            fs::write(out, authority.pem()).map_err(|error| unwritable(error.to_string()))?;
            return Ok(ExitCode::SUCCESS);
        }
        print(&if self.path {
            format!("{}\n", authority.path().display())
        } else {
            authority.pem()
        })
    }
}
