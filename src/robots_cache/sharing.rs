//! Passes what is known of a robots.txt between the processes of one `state_dir`.

use std::time::Instant;

use super::body::{self, LARGE_FILE};
use super::entry::Entry;
use super::fetch::Fetched;
use crate::config::Config;
use crate::http::Origin;
use crate::rules::robots::Robots;
use crate::store::SharedRobots;

pub async fn adopt(
    shared_robots: &SharedRobots,
    config: &Config,
    origin: &Origin,
    entry: &mut Entry,
) {
    let asked = Instant::now();
    let copy = shared_robots.load(key(config, origin)).await;
    if let Some((text, age)) = copy.good
        && let Some(fetched_at) = asked.checked_sub(age)
        && let Some(robots) = body::parse(text.len() > LARGE_FILE, move || {
            Robots::parse_with_digest(&text)
        })
        .await
    {
        entry.adopt_rules(fetched_at, robots);
    }
    if let Some((cause, left)) = copy.failure {
        entry.adopt_failure(origin, &cause, Instant::now() + left);
    }
}

/// Other failures are not shared, because they may come from one process's own config.
pub async fn publish(
    shared_robots: &SharedRobots,
    config: &Config,
    origin: &Origin,
    fetched: &Fetched,
) {
    let key = key(config, origin);
    match fetched {
        Fetched::Rules(_, text) => shared_robots.save_rules(key, text.bytes.clone()).await,
        Fetched::AuthError(_) => shared_robots.stop_sharing(key).await,
        Fetched::Failed {
            cause,
            retry_after: Some(wait),
        } => shared_robots.save_failure(key, cause.clone(), *wait).await,
        Fetched::Failed { .. } => {}
    }
}

/// What a parent proxy or a stand-in from `[network.resolve]` says must not pass for the site's word.
fn key(config: &Config, origin: &Origin) -> String {
    let address = config
        .network
        .resolve
        .get(&origin.host, origin.port)
        .map(|it| format!(" at {it}"));
    let parent = config
        .network
        .upstream_proxy
        .as_ref()
        .map(|it| format!(" via {}:{}", it.host, it.port));
    format!(
        "{origin}{}{}",
        address.unwrap_or_default(),
        parent.unwrap_or_default()
    )
}
