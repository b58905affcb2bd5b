//! The URLs that a host's earlier rules allowed.

use rusqlite::named_params;

use super::{Reader, Result};

/// How many of a host's latest decisions are looked at.
const MAX_DECISIONS: i64 = 100_000;
/// A refusal this close before another is taken for a part of the same news.
const AT_ONCE_MS: i64 = 1000;

/// A page that robots.txt allowed when it was last asked for.
pub struct AllowedUrl {
    pub url: String,
    pub agent: Option<String>,
    pub client: String,
    pub robots_digest: i64,
}

impl Reader {
    /// The pages whose last verdict before a refusal at `time` allowed them, under other rules than these.
    pub fn allowed_by_other_rules(
        &self,
        host: &str,
        robots_digest: Option<i64>,
        time: i64,
    ) -> Result<Vec<AllowedUrl>> {
        // Most hosts have only ever had one robots.txt, and their decisions need no reading.
        let other_rules = "SELECT 1 FROM robots_versions WHERE host = ? AND digest IS NOT ?";
        if !self
            .db
            .prepare(other_rules)?
            .exists((host, robots_digest))?
        {
            return Ok(Vec::new());
        }
        // With max(), SQLite takes the other columns from that very row.
        let query = "SELECT url, agent, client, robots FROM (
                SELECT url, agent, client, robots, is_allowed, max(time) FROM (
                    SELECT url, agent, client, robots, time, method, reason,
                        decision IN ('allowed', 'cached') AS is_allowed
                    FROM decisions WHERE host = :host ORDER BY id DESC LIMIT :limit)
                WHERE method IN ('GET', 'HEAD') AND url NOT NULL AND (is_allowed OR (time < :before
                    AND reason IN ('robots-disallow', 'robots-auth-error', 'usage-reserved')))
                GROUP BY url, agent)
            WHERE is_allowed AND robots NOT NULL AND robots IS NOT :robots";
        let arguments = named_params! {
            ":host": host,
            ":limit": MAX_DECISIONS,
            ":before": time - AT_ONCE_MS,
            ":robots": robots_digest,
        };
        let read = |row: &rusqlite::Row| {
            let (url, agent, client, robots_digest) = row.try_into()?;
            Ok(AllowedUrl {
                url,
                agent,
                client,
                robots_digest,
            })
        };
        let mut query = self.db.prepare(query)?;
        let found = query.query_map(arguments, read)?;
        Ok(found.collect::<Result<_, _>>()?)
    }
}
