//! Clients and sites light enough to run by the thousand on one thread.

mod client;
mod site;

use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};

pub use self::client::{Client, Route};
pub use self::site::{Page, Reply, start_answering, start_site};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Link = BufReader<Box<dyn Stream>>;

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

/// The parts that the command line names, or all of them.
pub fn chosen<'a>(parts: &[&'a str]) -> Vec<&'a str> {
    let named: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    assert!(
        named.iter().all(|name| parts.contains(&&**name)),
        "choose among {parts:?}"
    );
    let is_chosen = |part: &&str| named.is_empty() || named.iter().any(|name| name == part);
    parts.iter().copied().filter(is_chosen).collect()
}

/// The value below which this share of the values lies.
pub fn quantile<T: Copy + PartialOrd>(values: &mut [T], share: f64) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap());
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub async fn timed(work: impl Future) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

async fn read_head(link: &mut Link) -> io::Result<String> {
    let mut head = String::with_capacity(512);
    while !head.ends_with("\r\n\r\n") {
        if link.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(found, _)| found.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim())
}
