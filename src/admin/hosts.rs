//! Each host as the record has it, joined with its queue at this moment.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::Admin;
use super::queues::{QueueView, Queues};
use crate::config::Kept;
use crate::http::Host;
use crate::record::{self, HostReport, Reader};

#[derive(Serialize)]
pub struct HostView {
    #[serde(flatten)]
    pub report: HostReport,
    /// What its latest robots.txt asks for.
    pub asked_ms: Option<i64>,
    #[serde(flatten)]
    pub queue: QueueView,
    /// The block that covers it, in words.
    #[serde(skip)]
    pub block: Option<String>,
}

/// The views of the hosts in `names`, in that order. One that has none of `reports` gets an empty one.
pub fn views(
    reader: &Reader,
    queues: &Queues,
    names: &[String],
    reports: &[HostReport],
) -> record::Result<Vec<HostView>> {
    let reports: HashMap<_, _> = reports
        .iter()
        .map(|report| (&report.host, report))
        .collect();
    let view = |name: &String| {
        let report = reports.get(name).map(|&report| report.clone());
        let host = Host::parse(name);
        let block = host.and_then(|host| queues.config.blocks.covering(&host));
        Ok(HostView {
            report: report.unwrap_or_else(|| HostReport::empty(name.clone())),
            asked_ms: reader.asked_gap(name)?,
            queue: queues.of(name),
            block: block.map(|(site, block)| block.describe(site)),
        })
    };
    names.iter().map(view).collect()
}

/// The hosts that are listed for their queues, whatever the record has of them.
pub struct LiveHosts {
    /// Those with a queue, a pause or a stop, the longest queue first.
    pub first: Vec<String>,
    /// Those with a request in flight, or all that are paced if not every decision is recorded.
    pub last: Vec<String>,
    /// How many requests wait, in all.
    pub waiting: usize,
}

impl LiveHosts {
    pub fn new(admin: &Admin, queues: &Queues) -> Self {
        let has_record = admin.proxy.config().record.kept == Kept::All;
        let mut first = Vec::new();
        let mut last = Vec::new();
        let mut waiting = 0;
        for queue in queues.all() {
            waiting += queue.waiting;
            let Some(host) = &queue.host else { continue };
            if queue.needs_a_look() {
                first.push((Reverse(queue.waiting), host.to_string()));
            } else if queue.in_flight > 0 || !has_record {
                last.push(host.to_string());
            }
        }
        first.sort();
        last.sort();
        Self {
            first: first.into_iter().map(|(_, host)| host).collect(),
            last,
            waiting,
        }
    }

    /// `busiest` with these hosts around it, and each name once.
    pub fn around(self, busiest: Vec<String>) -> Vec<String> {
        let mut seen = HashSet::new();
        let all = [self.first, busiest, self.last].into_iter().flatten();
        all.filter(|host| seen.insert(host.clone())).collect()
    }
}
