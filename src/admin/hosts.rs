//! Each host as the record has it, joined with its queue at this moment.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::Admin;
use crate::config::Kept;
use crate::pacing::HostStatus;
use crate::record::HostReport;

#[derive(Serialize)]
pub struct HostView {
    #[serde(flatten)]
    pub report: HostReport,
    /// `None` for a host that this process has not paced.
    pub delay_ms: Option<i64>,
    pub waiting: usize,
    pub in_flight: usize,
    pub pause_ms: i64,
}

impl HostView {
    pub fn new(report: HostReport, status: Option<HostStatus>) -> Self {
        let HostStatus {
            waiting,
            in_flight,
            pause,
            ..
        } = status.unwrap_or_default();
        let delay_ms = status
            .and_then(|status| status.gap)
            .map(|gap| gap.as_millis() as i64);
        Self {
            report,
            delay_ms,
            waiting,
            in_flight,
            pause_ms: pause.as_millis() as i64,
        }
    }

    fn is_active(&self) -> bool {
        self.waiting + self.in_flight > 0 || self.pause_ms > 0
    }
}

impl Admin {
    /// Those with a queue or a pause first, and then the busiest.
    pub(super) fn host_views(&self, reports: Vec<HostReport>) -> Vec<HostView> {
        let mut statuses: HashMap<_, _> = self
            .proxy
            .pacer()
            .statuses()
            .into_iter()
            .map(|(host, status)| (host.to_string(), status))
            .collect();
        let mut view = |report: HostReport| {
            let status = statuses.remove(&report.host);
            HostView::new(report, status)
        };
        let mut views: Vec<_> = reports.into_iter().map(&mut view).collect();
        let unrecorded = statuses
            .into_iter()
            .map(|(host, status)| HostView::new(HostReport::empty(host), Some(status)));
        let has_record = self.proxy.config().record.kept == Kept::All;
        views.extend(unrecorded.filter(|view| view.is_active() || !has_record));
        views.sort_by_key(|view| {
            Reverse((
                view.waiting > 0 || view.pause_ms > 0,
                view.report.figures.requests,
            ))
        });
        views
    }
}
