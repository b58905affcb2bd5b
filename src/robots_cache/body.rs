//! Reads and parses a robots.txt, in bounded memory however many are large.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::http::{Frame, Response};
use crate::rules::robots::{MAX_BODY, Robots, decode, may_exceed};

/// Nearly all files are smaller than this. Larger ones take turns, which bounds their memory.
pub const LARGE_FILE: usize = 32 * 1024;
static LARGE_FILES: Semaphore = Semaphore::const_new(128);
/// Those that came small have turns of their own, which no slow site can hold.
static INFLATING_FILES: Semaphore = Semaphore::const_new(16);
/// Parsing takes several times a file's size.
static LARGE_PARSES: Semaphore = Semaphore::const_new(2);

#[derive(Default)]
pub struct Text {
    pub bytes: Bytes,
    /// A large file keeps its turn until it has been stored.
    _turn: Option<SemaphorePermit<'static>>,
}

/// Sets `was_held_up` if it has to wait for other files, which is not the site's fault.
pub async fn read(response: Response, was_held_up: &AtomicBool) -> Result<(Robots, Text), String> {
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
            turn = take_turn(&LARGE_FILES, was_held_up).await;
            // Only what is written takes memory, and growing would leave copies behind.
            body.reserve_exact(MAX_BODY - body.len());
        }
        body.extend_from_slice(data);
    }
    drop(arriving);
    if turn.is_none() && may_exceed(&body, LARGE_FILE) {
        turn = take_turn(&INFLATING_FILES, was_held_up).await;
    }
    let decode_and_parse = move || {
        let text = decode(&head.fields, body).map_err(|error| error.to_string())?;
        Ok((
            Robots::parse_with_digest(&text),
            Bytes::copy_from_slice(&text),
        ))
    };
    let decoded: Option<Result<_, String>> = parse(turn.is_some(), decode_and_parse).await;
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

async fn take_turn(
    turns: &'static Semaphore,
    was_held_up: &AtomicBool,
) -> Option<SemaphorePermit<'static>> {
    was_held_up.fetch_or(turns.available_permits() == 0, Ordering::Relaxed);
    turns.acquire().await.ok()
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
    let work_in_turn = move || {
        let _turn = turn;
        work()
    };
    tokio::task::spawn_blocking(work_in_turn).await.ok()
}
