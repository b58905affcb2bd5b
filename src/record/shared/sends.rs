//! Each host's latest requests from all replicas, as a sorted set of times on Valkey's clock.

use foldhash::HashMap;
use redis::{Connection, RedisResult};

use super::clock::Offset;
use crate::http::Host;

const KEY: &str = "crawlgate:1:sent:";
/// With one more that is being added, this is the most that Valkey keeps in its compact encoding.
const KEPT_PER_HOST: usize = 127;
const KEPT_FOR_MS: i64 = 3_600_000;

/// A request that was written at `time` on this machine's clock.
pub struct Send {
    pub host: Host,
    /// From [`key_of_send`].
    pub key: i64,
    pub time: i64,
}

/// Milliseconds, by the keys of sends.
pub type Gaps = HashMap<i64, i64>;

/// Tells apart the writes of one decision, of which the later would otherwise replace the earlier.
pub fn key_of_send(decision: i64, time: i64) -> i64 {
    decision ^ time.rotate_left(32)
}

pub fn announce(valkey: &mut Connection, sends: &[Send], offset: Offset) -> RedisResult<()> {
    let mut by_host = HashMap::<_, Vec<_>>::default();
    for Send { host, key, time } in sends {
        by_host
            .entry(host)
            .or_default()
            .push((time + offset.0, key));
    }
    let mut commands = redis::pipe();
    for (host, members) in by_host {
        let key = format!("{KEY}{host}");
        let latest = &members[members.len().saturating_sub(KEPT_PER_HOST)..];
        commands
            .zadd_multiple(&key, latest)
            .zremrangebyrank(&key, 0, -1 - KEPT_PER_HOST as isize)
            .pexpire(&key, KEPT_FOR_MS);
    }
    commands.exec(valkey)
}

/// The gap before each request that these hosts' sets hold, but for the oldest.
pub fn gaps(valkey: &mut Connection, hosts: &[String]) -> RedisResult<Gaps> {
    let mut commands = redis::pipe();
    for host in hosts {
        commands.zrange_withscores(format!("{KEY}{host}"), 0, -1);
    }
    let sets: Vec<Vec<(i64, f64)>> = commands.query(valkey)?;
    let pairs = sets.iter().flat_map(|set| set.array_windows());
    Ok(pairs
        .map(|&[(_, before), (key, time)]| (key, (time - before) as i64))
        .collect())
}
