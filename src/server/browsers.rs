//! Remembers which clients are browsers that trust the CA.
//!
//! A browser opens connections that it may never use, and drops them at any point. That looks just
//! like another client's silent rejection of a certificate.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::http::{RequestHead, Scheme};
use crate::pipeline::Peer;

const MAX_CLIENTS: usize = 1000;
const REMEMBER_FOR: Duration = Duration::from_secs(5 * 60);

/// When each client last sent a browser's request over TLS.
pub struct Browsers(Cache<Arc<str>, Instant>);

impl Default for Browsers {
    fn default() -> Self {
        Self(Cache::new(MAX_CLIENTS))
    }
}

impl Browsers {
    pub fn note(&self, peer: &Peer, request: &RequestHead) {
        let is_over_tls = peer
            .tunnel_origin()
            .is_some_and(|origin| origin.scheme == Scheme::Https);
        if is_over_tls && request.fields.get("Sec-Fetch-Dest").is_some() {
            self.0.insert(peer.name.clone(), Instant::now());
        }
    }

    pub fn includes(&self, peer: &Peer) -> bool {
        let last_seen = self.0.get(&peer.name);
        last_seen.is_some_and(|last_seen| last_seen.elapsed() < REMEMBER_FOR)
    }
}
