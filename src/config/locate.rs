//! Finds the config file and the user's folders, and gathers what beats the file.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use super::reader::Source;
use super::{Config, ConfigError, sections};

const MAX_FILE: u64 = 16 * 1024 * 1024;

/// Flags, which beat their environment variables, which beat the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub listen: Option<Override>,
    pub admin_listen: Option<Override>,
    pub upstream_proxy: Option<Override>,
    pub store: Option<Override>,
}

/// A value for a key, and the flag or variable that it came from.
#[derive(Clone, Debug)]
pub struct Override {
    name: &'static str,
    text: String,
}

impl Override {
    fn from_variable(name: &'static str) -> Option<Self> {
        variable(name).map(|text| Self { name, text: text.to_string_lossy().into_owned() })
    }

    pub fn read<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, ConfigError> {
        parse(self.text.trim()).map_err(|fault| ConfigError(format!("{}: {fault}", self.name)))
    }
}

impl Overrides {
    pub fn with_listen_flags(self, proxy: Option<String>, admin: Option<String>) -> Self {
        Self {
            listen: proxy.map(|text| Override { name: "--listen", text }),
            admin_listen: admin.map(|text| Override { name: "--admin-listen", text }),
            ..self
        }
    }
}

pub fn load(flags: &Overrides) -> Result<Config, ConfigError> {
    let flags = flags.clone();
    let overrides = Overrides {
        config: flags.config.or_else(|| variable("CRAWLGATE_CONFIG").map(PathBuf::from)),
        state_dir: flags.state_dir.or_else(|| variable("CRAWLGATE_STATE_DIR").map(PathBuf::from)),
        listen: flags.listen.or_else(|| Override::from_variable("CRAWLGATE_LISTEN")),
        admin_listen: flags
            .admin_listen
            .or_else(|| Override::from_variable("CRAWLGATE_ADMIN_LISTEN")),
        upstream_proxy: Override::from_variable("CRAWLGATE_UPSTREAM_PROXY"),
        store: Override::from_variable("CRAWLGATE_STORE"),
    };
    let source = match overrides.config.clone().or_else(users_config) {
        Some(path) => {
            let unreadable = |error| {
                ConfigError(format!(
                    "cannot read the config {}: {error}; check its path and permissions",
                    path.display()
                ))
            };
            let bytes = read_bounded(&path).map_err(unreadable)?;
            Source::new(Some(path), &bytes)
        }
        None => Source::new(None, b""),
    };
    sections::read(&source, &overrides)
}

pub fn default_state_dir() -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    Some(folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("crawlgate"))
}

pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE).read_to_end(&mut bytes)? as u64 == MAX_FILE {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(bytes)
}

fn users_config() -> Option<PathBuf> {
    let path =
        etcetera::choose_base_strategy().ok()?.config_dir().join("crawlgate").join("config.toml");
    // A broken link counts as present: falling back to the defaults would drop the user's policy.
    path.symlink_metadata().is_ok().then_some(path)
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
