//! A report for one client's eyes, which tells nothing of any other.

use rusqlite::params;

use super::{Period, Reader, Report, Result};

impl Reader {
    /// The report on `period.client`, without what the record knows only through others.
    pub fn own_report(&self, period: &Period) -> Result<Report> {
        let mut report = self.report(period)?;
        report.dropped = 0;
        let mut has_decided = self
            .db
            .prepare("SELECT 1 FROM decisions WHERE host = ? AND client = ? AND robots = ?")?;
        for version in std::mem::take(&mut report.robots_changes) {
            if has_decided.exists(params![version.host, period.client, version.digest])? {
                report.robots_changes.push(version);
            } else if let Some(host) = report.hosts.iter_mut().find(|it| it.host == version.host) {
                host.robots_changes -= 1;
            }
        }
        Ok(report)
    }
}
