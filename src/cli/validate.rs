use std::process::ExitCode;

use super::{Common, print, say};
use crate::config;
use crate::failure::Failure;

/// Check the config and exit
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crawlgate validate --config config.toml")]
pub struct Validate {
    #[command(flatten)]
    common: Common,
}

impl Validate {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        config.warnings.iter().for_each(|warning| say(warning));
        print(&match config.file {
            Some(file) => format!("{} is valid\n", file.display()),
            None => {
                "no config file was found, so the defaults apply; name one with --config FILE\n"
                    .into()
            }
        })
    }
}
