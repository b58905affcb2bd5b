//! Moves the copies of robots.txt from the local store's format 1 to format 2.

use rusqlite::{Connection, params};

use super::pace_file::from_nanos;
use super::shared_robots::{ANY_NAME, to_json};
use crate::rules::robots::digest_of;
use crate::rules::robots_fetch::{Fault, Setback};

/// Format 1 does not say who fetched a copy, so each becomes every name's last good copy.
pub fn migrate(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(include_str!("pace_file_2.sql"))?;
    copy_rows(db)?;
    db.execute_batch("DROP TABLE robots")
}

fn copy_rows(db: &Connection) -> rusqlite::Result<()> {
    // A site that has shut some agent out must not be entered on what may be another's copy.
    let mut old = db.prepare(
        "SELECT origin, iif(unshared_until < now, text, NULL), fetched_at, cause, failed_until - now, now
         FROM robots, clock",
    )?;
    let mut add_text = db.prepare("INSERT OR IGNORE INTO robots_texts VALUES (?, ?)")?;
    let mut add_copy = db.prepare(
        "INSERT INTO robots_copies (route, name, digest, fetched_at, validators, setback, setback_at)
         VALUES (?, ?, ?, ?, '', ?, ?)",
    )?;
    let mut rows = old.query([])?;
    while let Some(row) = rows.next()? {
        let route: String = row.get("origin")?;
        let text: Option<Vec<u8>> = row.get(1)?;
        let fetched_at: Option<i64> = row.get("fetched_at")?;
        let cause: Option<String> = row.get("cause")?;
        let left = row.get::<_, Option<i64>>(4)?.filter(|left| *left > 0);
        let now: i64 = row.get("now")?;

        let digest = text.as_deref().map(digest_of);
        if let Some(text) = &text {
            add_text.execute(params![digest, text])?;
        }
        let setback = cause.zip(left).map(|(cause, left)| Setback::Failed {
            cause,
            retry_after: Some(from_nanos(left)),
            fault: Fault::Site,
            follows_auth_error: false,
        });
        let setback_at = setback.as_ref().map(|_| now);
        let setback = setback.as_ref().map(to_json);
        add_copy.execute(params![
            route, ANY_NAME, digest, fetched_at, setback, setback_at
        ])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::SharedRobots;

    #[tokio::test]
    async fn a_retry_after_is_kept_and_a_withheld_copy_stays_withheld() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pace.db");
        std::fs::write(&path, include_bytes!("../../tests/fixtures/pace-1.db")).unwrap();
        let rows = "UPDATE clock SET wall = unixepoch() * 1000000000;
            INSERT INTO robots SELECT 'busy', now, now + 3600000000000, 'a 429', 0, x'41' FROM clock;
            INSERT INTO robots SELECT 'over', now, now - 1, 'a 429', 0, x'41' FROM clock;
            INSERT INTO robots SELECT 'shut', now, NULL, NULL, now + 1, x'42' FROM clock;";
        Connection::open(&path)
            .unwrap()
            .execute_batch(rows)
            .unwrap();

        let shared = SharedRobots::new(path);
        let load = async |route: &str| shared.load(route.into(), "bot".into()).await.unwrap();
        let busy = load("busy").await;
        let expected = Setback::Failed {
            cause: "a 429".into(),
            retry_after: Some(Duration::from_secs(3600)),
            fault: Fault::Site,
            follows_auth_error: false,
        };
        assert!(busy.is_inherited && busy.setback.unwrap().1 == expected);
        assert_eq!(shared.text(busy.good.unwrap().digest).await.unwrap(), b"A");
        assert!(load("over").await.setback.is_none());
        assert!(load("shut").await.good.is_none());
    }
}
