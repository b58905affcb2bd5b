//! Each host as the record has it, joined with its queue at this moment.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::Admin;
use crate::config::Kept;
use crate::http::Host;
use crate::pacing::QueueStatus;
use crate::record::HostReport;
use crate::rules::stop::Stopped;

/// All but the report is that of the host's whole queue, as far as this process knows.
#[derive(Default, Serialize)]
pub struct HostView {
    #[serde(flatten)]
    pub report: HostReport,
    /// `None` for a host that this process has not paced.
    pub queue: Option<String>,
    pub delay_ms: Option<i64>,
    pub floor_ms: i64,
    pub waiting: usize,
    pub in_flight: usize,
    pub pause_ms: i64,
    #[serde(serialize_with = "serialize_stops")]
    pub stops: Vec<Stopped>,
}

impl HostView {
    pub fn new(report: HostReport, status: Option<&QueueStatus>) -> Self {
        let Some(status) = status else {
            return Self {
                report,
                ..Self::default()
            };
        };
        Self {
            report,
            queue: Some(status.key.to_string()),
            delay_ms: status.gap.map(|gap| gap.as_millis() as i64),
            floor_ms: status.floor.as_millis() as i64,
            waiting: status.waiting,
            in_flight: status.in_flight,
            pause_ms: status.pause.as_millis() as i64,
            stops: status.stops.clone(),
        }
    }

    fn needs_a_look(&self) -> bool {
        self.waiting > 0 || self.pause_ms > 0 || !self.stops.is_empty()
    }
}

fn serialize_stops<S: Serializer>(stops: &[Stopped], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(stops.iter().map(|stop| {
        json!({"client": stop.client, "said": stop.said, "rest_ms": stop.rest_left.as_millis() as i64})
    }))
}

impl Admin {
    pub(super) fn host_view(&self, report: HostReport) -> HostView {
        let key = Host::parse(&report.host).map(|host| self.proxy.config().queue_of(&host));
        let status = key.and_then(|key| self.proxy.pacer().status(&key));
        HostView::new(report, status.as_ref())
    }

    /// Those with a queue, a pause or a stop first, and then the busiest.
    pub(super) fn host_views(&self, reports: Vec<HostReport>) -> Vec<HostView> {
        let mut views: Vec<_> = reports
            .into_iter()
            .map(|report| self.host_view(report))
            .collect();
        let recorded: HashSet<_> = views.iter().map(|view| view.report.host.clone()).collect();
        let has_record = self.proxy.config().record.kept == Kept::All;
        for status in self.proxy.pacer().statuses() {
            let view = HostView::new(HostReport::empty(status.host.to_string()), Some(&status));
            let is_active = view.needs_a_look() || view.in_flight > 0;
            if (is_active || !has_record) && !recorded.contains(&view.report.host) {
                views.push(view);
            }
        }
        views.sort_by_key(|view| Reverse((view.needs_a_look(), view.report.figures.requests)));
        views
    }
}
