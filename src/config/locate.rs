//! The user's own folders.

use std::path::PathBuf;

use etcetera::BaseStrategy;

pub fn default_state_dir() -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    Some(
        folders
            .state_dir()
            .unwrap_or_else(|| folders.data_dir())
            .join("crawlgate"),
    )
}

pub fn users_config() -> Option<PathBuf> {
    let path = etcetera::choose_base_strategy()
        .ok()?
        .config_dir()
        .join("crawlgate")
        .join("config.toml");
    // A broken link counts as present: falling back to the defaults would drop the user's policy.
    path.symlink_metadata().is_ok().then_some(path)
}
