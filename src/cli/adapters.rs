use std::path::PathBuf;
use std::process::ExitCode;

use super::{Common, print, say};
use crate::failure::Failure;
use crate::launch::{self, Environment, Format};

/// Write the adapters for Python and Node to a folder, and print the variables that load them
///
/// With the adapters, a script's time-outs start only once its request has had its turn. `run` and
/// `env` load them by themselves, so this is for a container or another machine. They work wherever
/// https_proxy names a crawlgate.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crawlgate adapters --out /opt/crawlgate")]
pub struct Adapters {
    /// The folder, which is made if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    #[command(flatten)]
    _common: Common,
}

impl Adapters {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let adapters = launch::Adapters::write_to(&self.out)?;
        if let Some(warning) = adapters.warning() {
            say(&warning);
        }
        print(&Format::Sh.write(&Environment(adapters.variables())))
    }
}
