//! A site whose pages can be cached and changed, and that counts what it sends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::load::{self, Reply, header};

/// How the site behaves. Its pages are `/0`, `/1` and so on.
#[derive(Default)]
pub struct Site {
    pub robots_txt: &'static str,
    pub cache_control: &'static str,
    pub page: Bytes,
    pub delay: Duration,
    /// Goes into the ETag of every twentieth page.
    pub edition: AtomicU64,
    pub page_requests: AtomicU64,
    /// Of heads and bodies, robots.txt included.
    pub bytes_sent: AtomicU64,
}

impl Site {
    /// Returns the port.
    pub fn start(self: &Arc<Self>) -> u16 {
        let site = self.clone();
        load::start_answering(None, Arc::new(move |request| site.answer(request)))
    }

    /// The page requests and the bytes since the last call.
    pub fn take_counts(&self) -> [u64; 2] {
        [&self.page_requests, &self.bytes_sent].map(|count| count.swap(0, Ordering::Relaxed))
    }

    fn answer(&self, request: &str) -> Reply {
        let target = request.split(' ').nth(1).unwrap();
        let number = target.rsplit('/').next().unwrap().parse::<u64>().ok();
        let changes = number.is_some_and(|number| number % 20 == 0);
        let edition = if changes {
            self.edition.load(Ordering::Relaxed)
        } else {
            0
        };
        let tag = format!("\"{edition}\"");
        let (status, body) = match number {
            _ if header(request, "if-none-match") == Some(&tag) => {
                ("304 Not Modified", Bytes::new())
            }
            Some(_) => ("200 OK", self.page.clone()),
            None => ("200 OK", self.robots_txt.into()),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nServer: bench\r\nDate: {}\r\nContent-Type: text/html\r\nContent-Length: {}\r\n\
             ETag: {tag}\r\nCache-Control: {}\r\n\r\n",
            httpdate::fmt_http_date(SystemTime::now()),
            body.len(),
            self.cache_control
        );
        self.page_requests
            .fetch_add(number.is_some().into(), Ordering::Relaxed);
        self.bytes_sent
            .fetch_add((head.len() + body.len()) as u64, Ordering::Relaxed);
        Reply {
            delay: self.delay,
            head,
            body,
        }
    }
}
