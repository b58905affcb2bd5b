//! The metrics that are read from the parts at each scrape.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Admin;
use super::queues::{QueueView, Queues};
use crate::metrics::Reading;

#[derive(Default)]
struct QueueSums {
    waiting: usize,
    most_waiting: usize,
    in_flight: usize,
    paused: usize,
    stops: usize,
}

impl QueueSums {
    fn add(&mut self, queue: &QueueView) {
        self.waiting += queue.waiting;
        self.most_waiting = self.most_waiting.max(queue.waiting);
        self.in_flight += queue.in_flight;
        self.paused += usize::from(queue.pause_ms > 0);
        self.stops += queue.stops.len();
    }
}

impl Admin {
    pub(super) fn readings(&self) -> Vec<Reading> {
        let (origins, cached_bytes) = self.proxy.robots().copies.size();
        let recorder = &self.recorder;
        let mut queues = QueueSums::default();
        Queues::new(self).all().for_each(|queue| queues.add(&queue));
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
                queues.waiting as f64,
            ),
            (
                "crawlgate_queue_depth_max",
                "Requests waiting at the busiest host.",
                queues.most_waiting as f64,
            ),
            (
                "crawlgate_requests_in_flight",
                "Paced requests that hold a slot.",
                queues.in_flight as f64,
            ),
            (
                "crawlgate_hosts_paused",
                "Hosts that asked for a pause.",
                queues.paused as f64,
            ),
            (
                "crawlgate_stops",
                "Clients that are stopped, counted for each queue.",
                queues.stops as f64,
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
                "crawlgate_record_unshared_total",
                "Decisions that could not be passed to the other replicas, or had from them.",
                recorder.unshared() as f64,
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
