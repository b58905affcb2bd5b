//! A period summed up by host, by client and over time.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::answers::Answers;
use super::forecasts::JobForecast;
use super::robots::{self, Version};
use super::row::serialize_time;
use super::savings::Savings;
use super::totals::{Figures, Period, Sum, Total};
use super::{DAY, Reader, Result};
use crate::rules::decision::WORDS;
use crate::rules::refusal::Reason;

/// How many decisions there were of each of [`WORDS`].
pub type Counts = [i64; WORDS.len()];

#[derive(Default, Serialize)]
pub struct Report {
    #[serde(serialize_with = "serialize_time")]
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
    #[serde(skip)]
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

#[derive(Default, Serialize)]
pub struct ClientReport {
    pub client: String,
    pub requests: i64,
    pub refused: i64,
    pub would_refuse: i64,
    pub lost: i64,
    pub lacks_contact: i64,
    pub unauthenticated: i64,
    /// From the code of each [`LossCause`](super::LossCause) to how many URLs were lost to it.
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

    fn add_answers(&mut self, answers: Answers) {
        *self.statuses.entry(answers.status).or_default() += answers.count;
        self.challenges += answers.challenges;
    }

    fn add(&mut self, total: &Total) {
        let (count, day) = (total.figures.requests, total.time.div_euclid(DAY));
        self.figures.add(&total.figures);
        match total.decision {
            "refused" => {
                self.refused += count;
                self.days_refused += i64::from(self.last_day_refused.replace(day) != Some(day));
            }
            "would-refuse" => {
                self.would_refuse += count;
                *self
                    .would_refuse_reasons
                    .entry(total.reason.into())
                    .or_default() += count;
            }
            "api" => self.api_calls += count,
            _ => {}
        }
        if let Some(reason) = total.exemption {
            let (sum, last) = match total.decision {
                "permitted" => (&mut self.permitted, &mut self.permit),
                _ => (&mut self.exempted, &mut self.exemption),
            };
            *sum += count;
            reason.clone_into(last.get_or_insert_default());
        }
        if !total.reason.is_empty() {
            match self.reasons.get_mut(total.reason) {
                Some(sum) => *sum += count,
                None => drop(self.reasons.insert(total.reason.into(), count)),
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

/// Allocates a key only the first time that it is seen.
fn update<T: Default>(map: &mut HashMap<String, T>, key: &str, change: impl FnOnce(&mut T)) {
    match map.get_mut(key) {
        Some(value) => change(value),
        None => change(map.entry(key.into()).or_default()),
    }
}

impl Reader {
    pub fn report(&self, period: &Period) -> Result<Report> {
        let (mut hosts, mut clients) = (
            HashMap::<_, HostReport>::new(),
            HashMap::<_, ClientReport>::new(),
        );
        let mut report = Report {
            since: period.since,
            ..Report::default()
        };
        self.each_total(period, |sum| {
            let total = match sum {
                Sum::Decisions(total) => total,
                Sum::Savings(host, savings) => {
                    report.cache.add(savings);
                    return update(&mut hosts, host, |host| host.cache.add(savings));
                }
                Sum::Answers(host, answers) => {
                    return update(&mut hosts, host, |host| host.add_answers(answers));
                }
            };
            update(&mut hosts, total.host, |host| host.add(total));
            update(&mut clients, total.client, |client| {
                let Figures {
                    requests,
                    lacks_contact,
                    ..
                } = total.figures;
                client.add(total.decision, total.reason, requests, lacks_contact);
            });
            if let Some(word) = WORDS.iter().position(|word| *word == total.decision) {
                report
                    .timeline
                    .entry(period.bar_of(total.time))
                    .or_default()[word] += total.figures.requests;
            }
        })?;

        self.each_loss(&period.filter(), |loss| {
            update(&mut hosts, loss.host, |host| host.lost += 1);
            update(&mut clients, loss.client, |client| {
                client.add_loss(loss.cause)
            });
        })?;
        for version in self.changes(period)? {
            if let Some(host) = hosts.get_mut(&version.host) {
                host.robots_changes += 1;
                report.robots_changes.push(version);
            }
        }
        let forecasts = self.forecasts(period)?;
        for (host, longest) in forecasts.hosts {
            update(&mut hosts, &host, |host| {
                host.max_would_wait_ms = Some(longest)
            });
        }
        report.forecasts = forecasts.jobs;
        report.dropped = self.dropped_since(period.since)?;

        hosts.remove("");
        report.hosts = hosts
            .into_iter()
            .map(|(host, sums)| HostReport { host, ..sums })
            .collect();
        report
            .hosts
            .sort_by(|a, b| (b.figures.requests, &a.host).cmp(&(a.figures.requests, &b.host)));
        report.clients = clients
            .into_iter()
            .map(|(client, sums)| ClientReport { client, ..sums })
            .collect();
        report
            .clients
            .sort_by(|a, b| (b.requests, &a.client).cmp(&(a.requests, &b.client)));
        Ok(report)
    }

    fn changes(&self, period: &Period) -> Result<Vec<Version>> {
        let conditions = period
            .filter()
            .on_host()
            .and("first_seen >= ?", Some(period.since))
            .and("first_seen <= ?", period.until);
        let query = format!(
            "SELECT {} FROM robots_versions {conditions} AND change NOT NULL ORDER BY id",
            robots::COLUMNS
        );
        Ok(self
            .db
            .prepare(&query)?
            .query_map(conditions.values(), Version::read)?
            .collect::<Result<_, _>>()?)
    }
}
