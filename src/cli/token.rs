use std::process::ExitCode;

use super::{Common, print, say};
use crate::config::parse_client_name;
use crate::failure::Failure;
use crate::rules::clients::SecretHash;
use crate::text::hex;

/// Print a new secret, and then the config entry that accepts it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  crawlgate token n8n\n  crawlgate token --admin")]
pub struct Token {
    /// The client's name
    #[arg(required_unless_present = "admin", value_parser = parse_client_name)]
    name: Option<String>,

    /// Make the secret for the admin port instead
    #[arg(long, conflicts_with = "name")]
    admin: bool,

    #[command(flatten)]
    _common: Common,
}

impl Token {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let mut random = [0; 24];
        getrandom::fill(&mut random)
            .map_err(|error| Failure::other(format!("the system gave no random bytes: {error}")))?;
        // Hex needs no escaping in a URL, a shell or YAML.
        let secret = hex(&random);
        let entry = self.name.map_or("[admin]".into(), |name| {
            format!("[[clients]]\nname = {}", toml::Value::from(name))
        });
        let exit_code = print(&format!(
            "{secret}\n\n{entry}\ntoken_sha256 = \"{}\"\n",
            SecretHash::of(secret.as_bytes())
        ))?;
        say(
            "the first line is the secret, which is stored nowhere; put the rest in the config, and reload with SIGHUP",
        );
        Ok(exit_code)
    }
}
