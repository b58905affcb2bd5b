//! Why a command could not do its job, and the exit code that says whose fault it was.

use std::io;

use crate::config::ConfigError;
use crate::store::StoreError;
use crate::tls::CaError;

#[derive(Debug)]
pub struct Failure {
    pub exit_code: u8,
    /// What failed, where, and what to do. `None` if there is nothing to say.
    pub message: Option<String>,
}

impl Failure {
    /// A wrong call, a bad config or an unreadable input.
    pub fn usage(message: impl Into<String>) -> Self {
        Self {
            exit_code: 2,
            message: Some(message.into()),
        }
    }

    pub fn other(message: impl Into<String>) -> Self {
        Self {
            exit_code: 1,
            message: Some(message.into()),
        }
    }

    /// A reader that has seen enough, as `head` does, is no error.
    pub fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self {
                exit_code: 0,
                message: None,
            },
            _ => Self::other(format!(
                "cannot write the output: {error}; check where it is redirected to"
            )),
        }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error.to_string())
    }
}

impl From<CaError> for Failure {
    fn from(error: CaError) -> Self {
        match error {
            CaError::Unwritable { .. } => Self::other(error.to_string()),
            CaError::Unusable { .. } | CaError::Newer { .. } => Self::usage(error.to_string()),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Down(message) => Self::other(message),
            StoreError::Unusable(message) => Self::usage(message),
        }
    }
}
