//! `crawlgate key`: makes a signing key, and prints what publishes it.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use aws_lc_rs::error::Unspecified;
use jiff::Timestamp;

use super::arguments::find_client;
use super::{Common, print, say};
use crate::config::{self, Config, read_signing_key};
use crate::failure::Failure;
use crate::private;
use crate::signing::{DIRECTORY_PATH, Directory, SignatureAgent, Signer, SigningKey};

/// Make and publish the key that signs requests
#[derive(clap::Args)]
#[command(after_help = "Examples:
  crawlgate key new bot.key
  crawlgate key directory > http-message-signatures-directory")]
pub struct Key {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    New(New),
    Directory(PrintDirectory),
}

/// Write a new Ed25519 key to a file that only you can read
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crawlgate key new bot.key")]
struct New {
    /// The file to create. One that exists is never written over
    file: PathBuf,

    #[command(flatten)]
    _common: Common,
}

/// Print the JSON that publishes the config's public keys, and on stderr its headers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crawlgate key directory > http-message-signatures-directory")]
struct PrintDirectory {
    /// Print the directory of this client's signature_agent
    #[arg(long, value_name = "NAME")]
    client: Option<String>,

    /// Also publish the key in this file, as when one replaces another
    #[arg(long, value_name = "FILE")]
    also: Vec<PathBuf>,

    #[command(flatten)]
    common: Common,
}

impl Key {
    pub fn run(self) -> Result<ExitCode, Failure> {
        match self.action {
            Action::New(command) => command.run(),
            Action::Directory(command) => command.run(),
        }
    }
}

impl New {
    fn run(self) -> Result<ExitCode, Failure> {
        let key = SigningKey::generate().map_err(crypto_failed)?;
        let shown = self.file.display();
        let written = create_private(&self.file, &key.to_pem().map_err(crypto_failed)?);
        written.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Failure::usage(format!(
                "{shown} exists, and is left as it is; name a new file"
            )),
            _ => Failure::other(format!(
                "cannot write {shown}: {error}; name a file in a folder that you can write to"
            )),
        })?;
        say(&format!("wrote {shown}, whose key id is {}", key.id()));
        say(
            "set signing_key and signature_agent in [identity], and publish what crawlgate key directory prints",
        );
        Ok(ExitCode::SUCCESS)
    }
}

impl PrintDirectory {
    fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let agent = chosen_agent(&config, self.client.as_deref())?;
        let mut keys: Vec<Arc<SigningKey>> = signers(&config)
            .filter(|signer| signer.agent == *agent)
            .map(|signer| signer.key.clone())
            .collect();
        for file in &self.also {
            let key = read_signing_key(file);
            keys.push(key.map_err(|fault| Failure::usage(format!("--also {fault}")))?);
        }
        keys.sort_by(|one, other| one.id().cmp(other.id()));
        keys.dedup_by(|one, other| one.id() == other.id());

        let directory = Directory::new(agent, &keys, Timestamp::now()).map_err(crypto_failed)?;
        let exit_code = print(&directory.body)?;
        // Without the usual prefix, so that a program can take the lines with a colon for headers.
        let mut advice = format!(
            "Serve these very bytes at {agent}{DIRECTORY_PATH} with the headers below.\n\
             They expire on {}, so print them again before then.\n\n",
            directory.expires.strftime("%F")
        );
        for (name, value) in &directory.headers {
            advice += &format!("{name}: {value}\n");
        }
        let written = io::stderr().write_all(advice.as_bytes());
        written.map_err(Failure::of_output)?;
        Ok(exit_code)
    }
}

/// The client's `signature_agent`, else the general one, else the only one.
fn chosen_agent<'a>(
    config: &'a Config,
    client: Option<&str>,
) -> Result<&'a SignatureAgent, Failure> {
    const CURE: &str =
        "make a key with crawlgate key new FILE, and set signing_key and signature_agent";
    let client = client
        .map(|name| find_client(config, name))
        .transpose()?
        .flatten();
    if let Some(signer) = config.signer_of(client) {
        return Ok(&signer.agent);
    }
    if let Some(client) = client {
        let name = &client.name;
        return Err(Failure::usage(format!("{name} signs nothing; {CURE}")));
    }
    let mut agents = signers(config).map(|signer| &signer.agent);
    match agents.next() {
        Some(first) if agents.all(|other| other == first) => Ok(first),
        Some(_) => Err(Failure::usage(
            "the clients publish their keys in different places; choose one with --client NAME",
        )),
        None => Err(Failure::usage(format!(
            "the config has no key to publish; {CURE}"
        ))),
    }
}

fn signers(config: &Config) -> impl Iterator<Item = &Arc<Signer>> {
    let everyone = config.clients.iter().map(Some).chain([None]);
    everyone.filter_map(|client| config.signer_of(client))
}

fn create_private(path: &Path, content: &str) -> io::Result<()> {
    let mut file = private::file_options().create_new(true).open(path)?;
    let written = file.write_all(content.as_bytes());
    // Half a key would stand in the way of the next try.
    written.and_then(|()| file.sync_all()).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })
}

fn crypto_failed(_: Unspecified) -> Failure {
    Failure::other("the cryptographic library failed; try again")
}
