//! The command line: arguments in, text out. It holds no policy.

mod adapters;
mod arguments;
mod block;
mod ca;
mod cache;
mod check;
mod completions;
mod env;
mod explain;
mod health;
mod key;
mod log;
mod presets;
mod report;
mod run;
mod serve;
mod team;
mod token;
mod validate;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::{Config, Overrides};
use crate::failure::Failure;
use crate::record::{self, Reader, RecordError};
use crate::text::printable;

const EXAMPLES: &str = "Examples:
  crawlgate run -- python scrape.py
  crawlgate check urls.txt > allowed.csv
  crawlgate serve --config config.toml";

/// A forward proxy that makes any scraper obey robots.txt and Crawl-delay.
#[derive(Parser)]
#[command(name = "crawlgate", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Serve(serve::Serve),
    Env(env::Env),
    Check(check::Check),
    Explain(explain::Explain),
    Log(log::Log),
    Report(report::ReportCommand),
    Block(block::BlockCommand),
    Unblock(block::Unblock),
    Cache(cache::CacheCommand),
    Token(token::Token),
    Key(key::Key),
    Ca(ca::Ca),
    Adapters(adapters::Adapters),
    Presets(presets::Presets),
    Health(health::Health),
    Validate(validate::Validate),
    Completions(completions::Completions),
}

/// The flags that every command takes.
#[derive(Args, Clone)]
#[command(next_help_heading = "Config", next_display_order = 100)]
struct Common {
    /// The config file
    ///
    /// Default: $CRAWLGATE_CONFIG, else crawlgate/config.toml in your config folder, else the
    /// built-in settings. ./config.toml is never read unasked.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where state such as the CA and the record is kept
    ///
    /// Default: $CRAWLGATE_STATE_DIR, else the config's state_dir, else crawlgate/ in your state
    /// folder.
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Common {
    fn overrides(self) -> Overrides {
        Overrides {
            config: self.config,
            state_dir: self.state_dir,
            ..Overrides::default()
        }
    }
}

/// Runs the `crawlgate` command with this process's arguments.
pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(failure) = crate::launch::capture::enter_if_asked() {
        return exit_with(failure);
    }
    crate::app::outlive_file_size_limit();
    let command = Cli::parse().command;
    let is_proxy = matches!(command, Command::Run(_) | Command::Serve(_));
    // If that fails, Ctrl-Z still stops the process, only at any moment.
    let _ = crate::database::suspend::catch_signals(is_proxy);
    let result = match command {
        Command::Run(command) => command.run(),
        Command::Env(command) => command.run(),
        Command::Completions(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Log(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Block(command) => command.run(),
        Command::Unblock(command) => command.run(),
        Command::Cache(command) => command.run(),
        Command::Token(command) => command.run(),
        Command::Presets(command) => command.run(),
        Command::Health(command) => command.run(),
        Command::Key(command) => command.run(),
        Command::Ca(command) => command.run(),
        Command::Adapters(command) => command.run(),
        Command::Validate(command) => command.run(),
    };
    result.unwrap_or_else(exit_with)
}

fn exit_with(failure: Failure) -> ExitCode {
    failure.message.iter().for_each(|message| say(message));
    failure.exit_code.into()
}

/// One line on stderr. Unlike `eprintln!`, it does not panic on a closed pipe.
fn say(message: &str) {
    let _ = io::stderr().write_all(format!("crawlgate: {}\n", printable(message)).as_bytes());
}

/// A command's whole result.
fn print(result: &str) -> Result<ExitCode, Failure> {
    let mut stdout = io::stdout();
    stdout
        .write_all(result.as_bytes())
        .and_then(|()| stdout.flush())
        .map_err(Failure::of_output)?;
    Ok(ExitCode::SUCCESS)
}

/// csv's own error would hide a closed pipe behind another kind.
fn write_csv_row(
    csv: &mut csv::Writer<impl Write>,
    cells: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> io::Result<()> {
    csv.write_record(cells)
        .map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
}

/// The reader, and what turns its errors into a failure that names the file.
fn open_record(
    config: &Config,
) -> Result<(Reader, impl Fn(RecordError) -> Failure + use<>), Failure> {
    let path = record::path_in(config.state_dir()?);
    if !path.exists() {
        say(&format!(
            "nothing has been recorded in {} yet; --config and --state-dir choose another",
            path.display()
        ));
    }
    let reader = Reader::open(&path);
    let failed = move |error: RecordError| Failure::usage(error.describe(&path));
    Ok((reader.map_err(&failed)?, failed))
}
