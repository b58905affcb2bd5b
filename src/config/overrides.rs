//! The flags and environment variables that beat the file.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use super::ConfigError;
use crate::rules::identity::Agent;
use crate::rules::visit::Assets;

/// Flags, which beat their environment variables, which beat the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub listen: Option<Override>,
    pub admin_listen: Option<Override>,
    pub upstream_proxy: Option<Override>,
    pub store: Option<Override>,
    pub webhook: Option<Override>,
    pub delay: Option<Duration>,
    pub assets: Option<Assets>,
    pub max_requests: Option<usize>,
    /// Replaces both `user_agent` and `robots_name`.
    pub agent: Option<Agent>,
}

/// A value for a key, and the flag or variable that it came from.
#[derive(Clone, Debug)]
pub struct Override {
    name: &'static str,
    text: String,
}

impl Override {
    fn from_variable(name: &'static str) -> Option<Self> {
        variable(name).map(|text| Self {
            name,
            text: text.to_string_lossy().into_owned(),
        })
    }

    pub fn read<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, ConfigError> {
        parse(self.text.trim()).map_err(|fault| ConfigError(format!("{}: {fault}", self.name)))
    }
}

impl Overrides {
    pub fn with_listen_flags(self, proxy: Option<String>, admin: Option<String>) -> Self {
        Self {
            listen: proxy.map(|text| Override {
                name: "--listen",
                text,
            }),
            admin_listen: admin.map(|text| Override {
                name: "--admin-listen",
                text,
            }),
            ..self
        }
    }

    /// Adds the variables for which no flag was given.
    pub(super) fn with_variables(self) -> Self {
        Self {
            config: self
                .config
                .or_else(|| variable("CRAWLGATE_CONFIG").map(PathBuf::from)),
            state_dir: self
                .state_dir
                .or_else(|| variable("CRAWLGATE_STATE_DIR").map(PathBuf::from)),
            listen: self
                .listen
                .or_else(|| Override::from_variable("CRAWLGATE_LISTEN")),
            admin_listen: self
                .admin_listen
                .or_else(|| Override::from_variable("CRAWLGATE_ADMIN_LISTEN")),
            upstream_proxy: Override::from_variable("CRAWLGATE_UPSTREAM_PROXY"),
            store: Override::from_variable("CRAWLGATE_STORE"),
            webhook: Override::from_variable("CRAWLGATE_ALERT_WEBHOOK"),
            ..self
        }
    }
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
