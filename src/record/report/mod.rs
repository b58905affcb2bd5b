//! A period summed up by host, by client and over time.

mod findings;
mod full;
#[cfg(test)]
mod full_tests;
mod ranking;
mod sums;
mod survey;
mod text;

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

pub use self::findings::{Finding, Item, findings};
use self::sums::{Piece, Summary};
pub use self::survey::MAX_RANKED;
pub use self::text::report_text;
use crate::record::forecasts::JobForecast;
use crate::record::robots::Version;
use crate::record::savings::Savings;
use crate::record::totals::{Figures, Period};
use crate::record::{Reader, RecordError, Result};
use crate::rules::decision::WORDS;
use crate::rules::refusal::Reason;

/// The most clients, and the most changes of rules, that a [`Report`] holds.
const MAX_CLIENTS: usize = 10_000;
const MAX_CHANGES: usize = 1000;

/// How many decisions there were of each of [`WORDS`].
pub type Counts = [i64; WORDS.len()];

#[derive(Default)]
pub struct Report {
    pub since: i64,
    /// The busiest first.
    pub hosts: Vec<HostReport>,
    pub clients: Vec<ClientReport>,
    /// Oldest first.
    pub robots_changes: Vec<Version>,
    /// Decisions that could not be stored.
    pub dropped: i64,
    pub cache: Savings,
    /// The jobs in report mode that would meet a limit, or were refused all the same.
    pub forecasts: Vec<JobForecast>,
    /// By the start of each minute or hour.
    pub timeline: BTreeMap<i64, Counts>,
}

#[derive(Clone, Default, Serialize)]
pub struct HostReport {
    pub host: String,
    #[serde(flatten)]
    pub figures: Figures,
    pub refused: i64,
    pub would_refuse: i64,
    /// The part of `reasons` that report mode only marked.
    pub would_refuse_reasons: BTreeMap<String, i64>,
    /// The longest wait that report mode foresaw.
    pub max_would_wait_ms: Option<i64>,
    pub lost: i64,
    pub reasons: BTreeMap<String, i64>,
    /// The site's own, each with its count.
    pub statuses: BTreeMap<u16, i64>,
    pub challenges: i64,
    pub cache: Savings,
    pub days_refused: i64,
    pub robots_changes: i64,
    pub exemption: Option<String>,
    /// How many requests passed as API calls.
    pub api_calls: i64,
    /// How many requests went under a permit.
    pub permitted: i64,
    /// The reason of the permit that was used last.
    pub permit: Option<String>,
    #[serde(skip)]
    pub exempted: i64,
    #[serde(skip)]
    last_day_refused: Option<i64>,
}

#[derive(Clone, Default, Serialize)]
pub struct ClientReport {
    pub client: String,
    pub requests: i64,
    pub refused: i64,
    pub would_refuse: i64,
    pub lost: i64,
    pub lacks_contact: i64,
    pub unauthenticated: i64,
    /// From the code of each [`LossCause`](crate::record::LossCause) to how many URLs were lost to it.
    #[serde(skip)]
    pub losses: BTreeMap<String, i64>,
}

impl HostReport {
    pub fn empty(host: String) -> Self {
        Self {
            host,
            ..Self::default()
        }
    }

    pub fn server_errors(&self) -> i64 {
        self.statuses.range(500..).map(|(_, count)| count).sum()
    }

    /// How many requests met a stop.
    pub fn stopped(&self) -> i64 {
        self.with_reason(Reason::SiteRefusing)
    }

    /// How many decisions have this reason.
    pub fn with_reason(&self, reason: Reason) -> i64 {
        self.reasons.get(reason.code()).copied().unwrap_or(0)
    }

    fn add_decisions(
        &mut self,
        day: i64,
        decision: &str,
        reason: &str,
        exemption: Option<&str>,
        figures: &Figures,
    ) {
        let count = figures.requests;
        self.figures.add(figures);
        match decision {
            "refused" => {
                self.refused += count;
                self.days_refused += i64::from(self.last_day_refused.replace(day) != Some(day));
            }
            "would-refuse" => {
                self.would_refuse += count;
                *self.would_refuse_reasons.entry(reason.into()).or_default() += count;
            }
            "api" => self.api_calls += count,
            _ => {}
        }
        if let Some(reason) = exemption {
            let (sum, last) = match decision {
                "permitted" => (&mut self.permitted, &mut self.permit),
                _ => (&mut self.exempted, &mut self.exemption),
            };
            *sum += count;
            reason.clone_into(last.get_or_insert_default());
        }
        if !reason.is_empty() {
            match self.reasons.get_mut(reason) {
                Some(sum) => *sum += count,
                None => drop(self.reasons.insert(reason.into(), count)),
            }
        }
    }
}

impl ClientReport {
    pub(super) fn add(&mut self, decision: &str, reason: &str, count: i64, lacks_contact: i64) {
        self.requests += count;
        self.lacks_contact += lacks_contact;
        if reason == Reason::AuthRequired.code() {
            self.unauthenticated += count;
        }
        match decision {
            "refused" => self.refused += count,
            "would-refuse" => self.would_refuse += count,
            _ => {}
        }
    }

    pub(super) fn add_loss(&mut self, cause: &str) {
        self.lost += 1;
        *self.losses.entry(cause.into()).or_default() += 1;
    }
}

impl Summary for HostReport {
    fn empty(name: String) -> Self {
        Self::empty(name)
    }

    fn name(&self) -> &str {
        &self.host
    }

    fn requests(&self) -> i64 {
        self.figures.requests
    }

    fn add_piece(&mut self, piece: &Piece) {
        match piece {
            Piece::Decisions(day, decision, reason, exemption, figures) => {
                self.add_decisions(*day, decision, reason, exemption.as_deref(), figures);
            }
            Piece::Answers(answers) => {
                *self.statuses.entry(answers.status).or_default() += answers.count;
                self.challenges += answers.challenges;
            }
            Piece::Savings(savings) => self.cache.add(*savings),
            Piece::Loss(_) => self.lost += 1,
            Piece::Wait(wait) => self.max_would_wait_ms = self.max_would_wait_ms.max(Some(*wait)),
            Piece::RobotsChange => self.robots_changes += 1,
        }
    }
}

impl Summary for ClientReport {
    fn empty(client: String) -> Self {
        Self {
            client,
            ..Self::default()
        }
    }

    fn name(&self) -> &str {
        &self.client
    }

    fn requests(&self) -> i64 {
        self.requests
    }

    fn add_piece(&mut self, piece: &Piece) {
        match piece {
            Piece::Decisions(_, decision, reason, _, figures) => {
                self.add(decision, reason, figures.requests, figures.lacks_contact);
            }
            Piece::Loss(cause) => self.add_loss(cause),
            _ => {}
        }
    }
}

impl Reader {
    /// The report on a period that names its few hosts, with the busiest clients and the latest changes.
    pub fn report(&self, period: &Period) -> Result<Report> {
        let full = self.full_report(period)?;
        let mut hosts = Vec::new();
        full.hosts.each(|host| {
            hosts.push(host);
            Ok::<_, RecordError>(())
        })?;
        let mut clients = Vec::new();
        full.clients.each(|client| {
            if clients.len() < MAX_CLIENTS {
                clients.push(client);
            }
            Ok::<_, RecordError>(())
        })?;
        let mut changes = VecDeque::new();
        full.each_change(|version| {
            if changes.len() == MAX_CHANGES {
                changes.pop_front();
            }
            changes.push_back(version);
            Ok::<_, RecordError>(())
        })?;
        Ok(Report {
            hosts,
            clients,
            robots_changes: changes.into(),
            ..full.rest
        })
    }
}
