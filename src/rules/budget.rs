//! Caps on the number of requests: a queue's and a client's for a UTC day, and a run's.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::clients::Mode;
use super::queue::QueueKey;
use super::refusal::{Reason, Refusal};
use crate::http::Host;
use crate::text::count_of;

const DAY_MS: i64 = 24 * 60 * 60 * 1000;
/// A run's budget never comes back, and a client that obeys Retry-After should not hang for long.
const RUN_RETRY_AFTER: Duration = Duration::from_secs(60);

/// The budgets that one request counts towards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// For all clients together, in a day at its queue.
    pub queue: Option<usize>,
    /// For its client, in a day at its queue.
    pub client: Option<usize>,
    /// For its run, at all hosts.
    pub run: Option<usize>,
}

/// One request's demand on its budgets.
#[derive(Clone, Debug)]
pub struct Claim {
    pub host: Host,
    pub queue: QueueKey,
    pub client: Arc<str>,
    pub mode: Mode,
    pub limits: Limits,
    pub time: Timestamp,
}

/// What one queue's budgets have been charged on one day. Its JSON is the stored format.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Usage {
    all: Account,
    clients: BTreeMap<String, Account>,
}

/// What one budget has been charged. Report mode is kept apart, since it spends no enforced client's.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Account {
    enforced: Count,
    reported: Count,
}

/// Both numbers only grow, so of two copies the larger of each is the later.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Count {
    charged: usize,
    refunded: usize,
}

/// What is done to a claim's budgets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Booking {
    /// Fails if any of them is spent.
    Check,
    /// Does the same, and otherwise takes one request from each.
    Charge,
    /// Gives back the charge for a request that was not sent.
    Refund,
}

/// How much of one daily budget is used.
#[derive(Clone, Debug)]
pub struct Standing {
    /// `None` for all clients together.
    pub client: Option<Arc<str>>,
    pub used: usize,
    /// The requests of report mode, beside those.
    pub reported: usize,
    pub limit: usize,
}

/// The number of a time's UTC day.
pub fn day_of(time: Timestamp) -> i64 {
    time.as_millisecond().div_euclid(DAY_MS)
}

impl Limits {
    pub fn has_daily(&self) -> bool {
        self.queue.is_some() || self.client.is_some()
    }
}

impl Claim {
    /// Books it in its run's account.
    pub fn book_for_run(&self, account: &mut Account, booking: Booking) -> Result<(), Refusal> {
        let Some(limit) = self.limits.run else {
            return Ok(());
        };
        if booking != Booking::Refund && account.is_spent(self.mode, limit) {
            let limit = count_of(limit as i64, "request");
            return Err(Reason::BudgetSpent
                .because(format!("this run has sent the {limit} of --max-requests"))
                .cured_by("Fetch the rest in another run, or raise --max-requests")
                .retry_after(RUN_RETRY_AFTER));
        }
        account.book(self.mode, booking);
        Ok(())
    }

    fn refusal(&self, whose: &str, limit: usize) -> Refusal {
        let limit = count_of(limit as i64, "request");
        let left = DAY_MS - self.time.as_millisecond().rem_euclid(DAY_MS);
        Reason::BudgetSpent
            .because(format!(
                "{whose} budget of {limit} a day for {} is spent",
                self.host
            ))
            .retry_after(Duration::from_millis(left as u64))
    }
}

impl Usage {
    /// Books a claim in its daily budgets, in all of them or in none.
    pub fn book(&mut self, claim: &Claim, booking: Booking) -> Result<(), Refusal> {
        let Limits { queue, client, .. } = claim.limits;
        let mode = claim.mode;
        if booking != Booking::Refund {
            if let Some(limit) = queue.filter(|&limit| self.all.is_spent(mode, limit)) {
                return Err(claim.refusal("the", limit));
            }
            let own = self.account_of(Some(&claim.client));
            if let Some(limit) = client.filter(|&limit| own.is_spent(mode, limit)) {
                return Err(claim.refusal("this client's", limit));
            }
        }
        if queue.is_some() {
            self.all.book(mode, booking);
        }
        if client.is_some() && booking != Booking::Check {
            let own = self.clients.entry(claim.client.to_string()).or_default();
            own.book(mode, booking);
        }
        Ok(())
    }

    /// Takes in what another copy knows.
    pub fn merge(&mut self, other: &Self) {
        self.all.merge(&other.all);
        for (client, account) in &other.clients {
            let own = self.clients.entry(client.clone()).or_default();
            own.merge(account);
        }
    }

    /// The standing of a client's budget, or with `None` of the queue's.
    pub fn standing(&self, client: Option<Arc<str>>, limit: usize) -> Standing {
        let account = self.account_of(client.as_deref());
        Standing {
            client,
            used: account.enforced.used(),
            reported: account.reported.used(),
            limit,
        }
    }

    fn account_of(&self, client: Option<&str>) -> Account {
        client.map_or(self.all, |name| {
            self.clients.get(name).copied().unwrap_or_default()
        })
    }
}

impl Account {
    fn is_spent(&self, mode: Mode, limit: usize) -> bool {
        let reported = match mode {
            Mode::Enforce => 0,
            Mode::Report => self.reported.used(),
        };
        self.enforced.used().saturating_add(reported) >= limit
    }

    fn book(&mut self, mode: Mode, booking: Booking) {
        let count = match mode {
            Mode::Enforce => &mut self.enforced,
            Mode::Report => &mut self.reported,
        };
        match booking {
            Booking::Check => {}
            Booking::Charge => count.charged = count.charged.saturating_add(1),
            Booking::Refund => count.refunded = count.refunded.saturating_add(1).min(count.charged),
        }
    }

    fn merge(&mut self, other: &Self) {
        self.enforced.merge(other.enforced);
        self.reported.merge(other.reported);
    }
}

impl Count {
    fn used(self) -> usize {
        self.charged.saturating_sub(self.refunded)
    }

    fn merge(&mut self, other: Self) {
        self.charged = self.charged.max(other.charged);
        self.refunded = self.refunded.max(other.refunded);
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = count_of(self.limit as i64, "request");
        let whom = self.client.as_deref().unwrap_or("all clients");
        write!(f, "{} of {limit} today, by {whom}", self.used)?;
        if self.reported > 0 {
            write!(f, ", and {} in report mode", self.reported)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All clients have 3 requests together, and ann has 2 of her own.
    fn claim(client: &str, mode: Mode) -> Claim {
        let host = Host::parse("a.test").unwrap();
        Claim {
            queue: QueueKey::Site(host.clone()),
            host,
            client: client.into(),
            mode,
            limits: Limits {
                queue: Some(3),
                client: (client == "ann").then_some(2),
                run: None,
            },
            time: "2030-01-01T23:59:00Z".parse().unwrap(),
        }
    }

    fn charges(usage: &mut Usage, client: &str, mode: Mode) -> bool {
        usage.book(&claim(client, mode), Booking::Charge).is_ok()
    }

    #[test]
    fn a_request_that_one_budget_refuses_is_charged_to_none() {
        let usage = &mut Usage::default();
        let found = ["ann", "ann", "ann", "bob", "bob"].map(|it| charges(usage, it, Mode::Enforce));
        assert_eq!(found, [true, true, false, true, false]);
        let refusal = usage.book(&claim("bob", Mode::Enforce), Booking::Check);
        assert_eq!(
            refusal.unwrap_err().retry_after,
            Some(Duration::from_secs(60))
        );
    }

    #[test]
    fn report_mode_counts_what_others_have_spent_and_spends_nothing_of_theirs() {
        use Mode::{Enforce, Report};
        let usage = &mut Usage::default();
        let modes = [Enforce, Report, Report, Report, Enforce, Enforce, Enforce];
        let found = modes.map(|mode| charges(usage, "bob", mode));
        assert_eq!(found, [true, true, true, false, true, true, false]);
    }

    #[test]
    fn an_older_copy_undoes_no_refund_and_fills_an_emptied_store() {
        let mut stored = Usage::default();
        assert!((0..3).all(|_| charges(&mut stored, "bob", Mode::Enforce)));
        let older = stored.clone();
        let refund = stored.book(&claim("bob", Mode::Enforce), Booking::Refund);
        stored.merge(&older);
        assert!(refund.is_ok() && charges(&mut stored, "bob", Mode::Enforce));
        let mut emptied = Usage::default();
        emptied.merge(&stored);
        assert!(!charges(&mut emptied, "bob", Mode::Enforce));
    }

    #[test]
    fn format_1_is_read() {
        let account =
            r#"{"enforced":{"charged":3,"refunded":1},"reported":{"charged":4,"refunded":0}}"#;
        let text = format!(r#"{{"all":{account},"clients":{{"ann":{account}}}}}"#);
        let usage: Usage = serde_json::from_str(&text).unwrap();
        let standing = usage.standing(Some("ann".into()), 9).to_string();
        assert_eq!(
            standing,
            "2 of 9 requests today, by ann, and 4 in report mode"
        );
    }
}
