//! Starting an unmodified program behind a proxy: its environment, its process, and its tally.

mod adapters;
#[cfg(target_os = "linux")]
pub mod capture;
#[cfg_attr(unix, path = "child_unix.rs")]
#[cfg_attr(windows, path = "child_windows.rs")]
mod child;
#[cfg(target_os = "linux")]
pub mod direct;
mod environment;
mod files;
mod format;
mod forward;
mod job;
mod keystore;
mod patience;
#[cfg(target_os = "linux")]
mod processes;
mod search_path;
mod site_errors;
mod slowed_files;
#[cfg(target_os = "linux")]
mod strays;
mod tally;
mod trust;

use std::ffi::OsStr;
use std::io;

pub use self::adapters::Adapters;
pub use self::child::{Supervisor, command_for};
pub use self::environment::{DEFAULT_NO_PROXY, Environment, dropped_from_no_proxy};
pub use self::format::Format;
pub use self::forward::Forward;
pub use self::job::{new_run_id, script_name};
pub use self::slowed_files::SlowedFiles;
pub use self::tally::{Summary, Tally};
pub use self::trust::Trust;
use crate::failure::Failure;

#[cfg(target_os = "linux")]
const WEB_PORTS: [u16; 2] = [80, 443];

/// The exit codes are those of `env` and the shells.
pub fn cannot_start(program: &OsStr, error: &io::Error) -> Failure {
    let (exit_code, cure) = match error.kind() {
        io::ErrorKind::NotFound
            if std::path::Path::new(program).is_file()
                && program.as_encoded_bytes().contains(&b'/') =>
        {
            (
                127,
                "its #! line names no installed program, or ends in a Windows line break",
            )
        }
        io::ErrorKind::NotFound => (
            127,
            "check its spelling and PATH, and write ./ before a script in this folder",
        ),
        _ => (126, "make it executable, or put its interpreter first"),
    };
    Failure {
        exit_code,
        message: Some(format!("cannot run {}: {error}; {cure}", program.display())),
    }
}
