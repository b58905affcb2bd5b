//! The stream in Valkey that holds the latest batches of all replicas.

use std::collections::HashMap;
use std::sync::LazyLock;

use redis::{Connection, InfoDict, RedisResult, Script};

use super::Label;
use super::clock::Offset;
use super::outbox::Parcel;
use crate::record::{DAY, HOUR};

const STREAM_KEY: &str = "crawlgate:1:record";
const SUMS_KEY: &str = "crawlgate:1:record:sums";
const PROCESS_KEY: &str = "crawlgate:1:record:process:";
/// An hour, and time to start and to catch up.
const KEPT_FOR: i64 = HOUR + HOUR / 6;
const SUMS_KEPT_FOR: i64 = 90 * DAY;
const MAX_BYTES: u64 = 256 * 1024 * 1024;
const BYTES_PER_READ: usize = 1024 * 1024;

static APPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("append.lua")));
static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));

/// How far a record has read.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Position {
    pub id: String,
    /// How many decisions the stream had taken until then. `None` if it has read nothing.
    pub decisions: Option<i64>,
}

/// The entries that follow a position.
pub struct Excerpt {
    pub after: Position,
    pub entries: Vec<StreamEntry>,
}

/// One batch in the stream.
pub struct StreamEntry {
    pub id: String,
    pub label: Label,
    pub decisions: i64,
    /// How many decisions the stream had taken before these.
    pub before: i64,
    /// How many its process had to drop since its last entry.
    pub dropped: i64,
    /// What turns its process's times into this machine's, in milliseconds.
    pub shift: i64,
    pub body: Vec<u8>,
}

/// How large the stream may grow. It must leave the pace room, or requests would be refused.
pub fn allowance(valkey: &mut Connection) -> RedisResult<u64> {
    let info: InfoDict = match redis::cmd("INFO").arg("memory").query(valkey) {
        // An ACL may forbid it.
        Err(error) if error.code().is_some() => return Ok(MAX_BYTES),
        info => info?,
    };
    let memory = info.get::<u64>("maxmemory").filter(|&bytes| bytes > 0);
    Ok(memory.map_or(MAX_BYTES, |bytes| MAX_BYTES.min(bytes / 4)))
}

pub fn append(
    valkey: &mut Connection,
    process: i64,
    parcel: &Parcel,
    dropped: u64,
    offset: Offset,
    allowance: u64,
) -> RedisResult<()> {
    APPEND
        .key(STREAM_KEY)
        .key(SUMS_KEY)
        .key(format!("{PROCESS_KEY}{process}"))
        .arg((process, parcel.number, parcel.decisions, dropped, offset.0))
        .arg(&parcel.body)
        .arg((KEPT_FOR, allowance, SUMS_KEPT_FOR))
        .invoke(valkey)
}

pub fn read(valkey: &mut Connection, after: Position, offset: Offset) -> RedisResult<Excerpt> {
    let found: Vec<redis::Value> = READ
        .key(STREAM_KEY)
        .arg((&after.id, BYTES_PER_READ))
        .invoke(valkey)?;
    let mut entries = Vec::new();
    for entry in found {
        let (id, mut fields): (_, HashMap<String, Vec<u8>>) = redis::from_redis_value(entry)?;
        let body = fields.remove("body").unwrap_or_default();
        let number = |name: &str| {
            let text = fields.get(name).and_then(|text| str::from_utf8(text).ok());
            text.and_then(|text| text.parse().ok()).unwrap_or(0_i64)
        };
        let count = |name| number(name).clamp(0, u32::MAX.into());
        entries.push(StreamEntry {
            id,
            label: Label {
                process: number("process"),
                number: number("number"),
            },
            decisions: count("decisions"),
            before: number("before").clamp(0, i64::MAX / 4),
            dropped: count("dropped"),
            shift: number("offset").saturating_sub(offset.0),
            body,
        });
    }
    Ok(Excerpt { after, entries })
}
