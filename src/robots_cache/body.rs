//! Reads and parses a robots.txt, in bounded memory however many are large.

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::http::{Fields, Frame, Response};
use crate::rules::robots::{MAX_BODY, Robots, may_exceed, unpack};

/// Nearly all files are smaller than this. Larger ones take turns, which bounds their memory.
pub const LARGE_FILE: usize = 32 * 1024;
static LARGE_FILES: Semaphore = Semaphore::const_new(128);
/// Those that came small have turns of their own, which no slow site can hold.
static INFLATING_FILES: Semaphore = Semaphore::const_new(16);
/// Parsing takes several times a file's size.
static LARGE_PARSES: Semaphore = Semaphore::const_new(2);

pub struct Text {
    pub bytes: Bytes,
    /// A large file keeps its turn until it has been stored.
    _turn: Option<SemaphorePermit<'static>>,
}

impl Text {
    pub fn small(bytes: Vec<u8>) -> Self {
        Self {
            bytes: bytes.into(),
            _turn: None,
        }
    }
}

pub async fn read(response: Response) -> Result<(Robots, Text), String> {
    let Response {
        head,
        body: mut arriving,
        ..
    } = response;
    let mut body = Vec::new();
    let mut turn = None;
    let cut_short = |error| format!("its body was cut short: {error}");
    while body.len() < MAX_BODY
        && let Frame::Data(data) = arriving.frame().await.map_err(cut_short)?
    {
        let data = &data[..data.len().min(MAX_BODY - body.len())];
        if body.len() + data.len() > LARGE_FILE && turn.is_none() {
            turn = LARGE_FILES.acquire().await.ok();
            // Only what is written takes memory, and growing would leave copies behind.
            body.reserve_exact(MAX_BODY - body.len());
        }
        body.extend_from_slice(data);
    }
    drop(arriving);
    if turn.is_none() && may_exceed(&body, LARGE_FILE) {
        turn = INFLATING_FILES.acquire().await.ok();
    }
    let decoded = parse(turn.is_some(), move || decode(&head.fields, body)).await;
    let (robots, text) = decoded
        .unwrap_or(Err("it was cut off".into()))
        .map_err(|cause| format!("its body cannot be decoded: {cause}"))?;
    Ok((
        robots,
        Text {
            bytes: text,
            _turn: turn,
        },
    ))
}

/// The largest files take milliseconds, which other requests should not wait for.
pub async fn parse<T: Send + 'static>(
    is_large: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if !is_large {
        return Some(work());
    }
    let turn = LARGE_PARSES.acquire().await;
    tokio::task::spawn_blocking(move || (work(), turn).0)
        .await
        .ok()
}

fn decode(fields: &Fields, body: Vec<u8>) -> Result<(Robots, Bytes), String> {
    let text = unpack(body).map_err(|error| error.to_string())?;
    // Read as text, a coding that nobody asked for would look like a file with no rules.
    let foreign = ["br", "compress", "deflate", "zstd"]
        .into_iter()
        .find(|coding| fields.lists("Content-Encoding", coding));
    match foreign {
        Some(coding) if str::from_utf8(&text).is_err() => Err(format!(
            "it is compressed with {coding}, though only gzip was accepted"
        )),
        _ => Ok((
            Robots::parse_with_digest(&text),
            Bytes::copy_from_slice(&text),
        )),
    }
}
