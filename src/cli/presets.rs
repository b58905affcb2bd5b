use std::process::ExitCode;

use clap::builder::PossibleValuesParser;

use super::{Common, print};
use crate::failure::Failure;
use crate::rules::presets::PRESETS;

/// List the hosts that a preset tunnels, each with its reason
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crawlgate presets apis")]
pub struct Presets {
    /// The preset [default: all]
    #[arg(value_parser = PossibleValuesParser::new(PRESETS.iter().map(|(name, _)| name)))]
    name: Option<String>,

    #[command(flatten)]
    _common: Common,
}

impl Presets {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let chosen = PRESETS
            .iter()
            .filter(|(name, _)| self.name.as_ref().is_none_or(|wanted| wanted == name));
        let lines = chosen.flat_map(|(name, preset)| {
            preset.entries().into_iter().map(move |(pattern, reason)| {
                format!("{name:4}  {:34}  {reason}\n", pattern.to_string())
            })
        });
        print(&lines.collect::<String>())
    }
}
