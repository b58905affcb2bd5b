use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, print};
use crate::failure::Failure;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  crawlgate completions bash > ~/.local/share/bash-completion/completions/crawlgate
  crawlgate completions fish > ~/.config/fish/completions/crawlgate.fish")]
pub struct Completions {
    shell: clap_complete::Shell,

    #[command(flatten)]
    _common: super::Common,
}

impl Completions {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "crawlgate", &mut script);
        print(&String::from_utf8_lossy(&script))
    }
}
