//! The metrics that are read from the parts at each scrape.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Admin;
use crate::metrics::Reading;

impl Admin {
    pub(super) fn readings(&self) -> Vec<Reading> {
        let (hosts, (origins, cached_bytes), recorder) = (
            self.proxy.pacer().statuses(),
            self.proxy.robots().copies.size(),
            &self.recorder,
        );
        let waiting = || hosts.iter().map(|status| status.waiting);
        let load = |counter: &AtomicU64| counter.load(Ordering::Relaxed) as f64;
        vec![
            (
                "crawlgate_connections",
                "Open client connections.",
                self.proxy.open_connections() as f64,
            ),
            (
                "crawlgate_queue_depth",
                "Requests waiting for their turn.",
                waiting().sum::<usize>() as f64,
            ),
            (
                "crawlgate_queue_depth_max",
                "Requests waiting at the busiest host.",
                waiting().max().unwrap_or(0) as f64,
            ),
            (
                "crawlgate_requests_in_flight",
                "Paced requests that hold a slot.",
                hosts.iter().map(|status| status.in_flight).sum::<usize>() as f64,
            ),
            (
                "crawlgate_hosts_paused",
                "Hosts that asked for a pause.",
                hosts
                    .iter()
                    .filter(|status| !status.pause.is_zero())
                    .count() as f64,
            ),
            (
                "crawlgate_stops",
                "Clients that are stopped, counted for each queue.",
                hosts.iter().map(|status| status.stops.len()).sum::<usize>() as f64,
            ),
            (
                "crawlgate_robots_cache_origins",
                "Origins whose robots.txt is cached.",
                origins as f64,
            ),
            (
                "crawlgate_robots_cache_bytes",
                "The cache's size, as counted against its bound.",
                cached_bytes as f64,
            ),
            (
                "crawlgate_config_ok",
                "1 unless the last reload failed.",
                f64::from(self.proxy.failed_reload().is_none()),
            ),
            (
                "crawlgate_pace_store_up",
                "1 unless the pace store is down.",
                f64::from(
                    self.proxy
                        .pacer()
                        .store
                        .as_ref()
                        .is_none_or(|store| store.fault().is_none()),
                ),
            ),
            (
                "crawlgate_record_up",
                "1 unless the record cannot be written.",
                f64::from(recorder.fault().is_none()),
            ),
            (
                "crawlgate_record_stored_total",
                "Decisions stored.",
                load(&recorder.stored),
            ),
            (
                "crawlgate_record_dropped_total",
                "Decisions that could not be stored.",
                load(&recorder.dropped),
            ),
            (
                "crawlgate_record_pending",
                "Decisions waiting to be stored.",
                recorder.pending() as f64,
            ),
            (
                "crawlgate_record_bytes",
                "The record's size.",
                load(&recorder.bytes),
            ),
        ]
    }
}
