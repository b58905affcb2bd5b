//! What the store holds of the turns at one host or queue, and every change to it. Its JSON is the stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;
use crate::rules::pace::{Feedback, HostPace, NextTurn, Terms};

const LEASE: Duration = Duration::from_secs(12);
/// Short enough to put a lost lease back before `FRESH_FOR` has passed.
pub const RENEW_EVERY: Duration = Duration::from_secs(1);
/// The owner of an expired lease may only have been cut off, and have a pause to report.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// A request is written within this time of asking about its lease, or asks again.
pub const FRESH_FOR: Duration = Duration::from_secs(2);
/// How late a waiting process may be before it loses its place.
pub const TICKET_GRACE: Duration = Duration::from_secs(2);
const ASK_AT_LEAST_EVERY: Duration = Duration::from_secs(5);
/// So many processes cannot jam the store, and one slow commit must not make them miss their turn.
const FEW_AHEAD: u32 = 4;
const MIN_POLL: Duration = Duration::from_millis(20);
const MAX_POLL: Duration = Duration::from_millis(100);
/// A site may raise its Crawl-delay just after a request.
const KEPT_WHEN_IDLE: Duration = Duration::from_secs(10 * 60);

#[derive(Default, Deserialize, Serialize)]
pub struct Ledger {
    pace: HostPace<Duration>,
    leases: Vec<Held>,
    /// The processes that wait, in the order in which they are served.
    tickets: Vec<Ticket>,
}

#[derive(Deserialize, Serialize)]
struct Held {
    id: u64,
    terms: Terms,
    gap_is_pending: bool,
    /// It counts against `concurrency`, but is no longer a turn.
    was_lost: bool,
    expires: Duration,
}

#[derive(Deserialize, Serialize)]
struct Ticket {
    process: u64,
    expires: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Take {
        lease: u64,
        process: u64,
        terms: Terms,
    },
    /// Puts the lease back if the store has lost it.
    Renew {
        lease: u64,
        terms: Terms,
    },
    /// Asks whether the turn still stands, and renews it.
    Confirm {
        lease: u64,
    },
    StartGap {
        lease: u64,
        terms: Terms,
    },
    Hear {
        gap: Duration,
        feedback: Feedback,
    },
    Release {
        lease: u64,
    },
    /// Ends a lease whose request may have reached the site.
    Expire {
        lease: u64,
    },
    Withdraw {
        process: u64,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Answer {
    Yes,
    No {
        earliest: Duration,
        ask_again: Duration,
    },
}

impl Step {
    /// A pause that no request's answer brings along.
    pub fn pause(length: Duration) -> Self {
        Self::Hear {
            gap: Duration::ZERO,
            feedback: Feedback::SlowDown(Some(length)),
        }
    }
}

impl Ledger {
    /// `age` is how long ago the step happened, which matters after an outage and in a crowd.
    pub fn apply(&mut self, moment: Moment, age: Duration, step: Step) -> Answer {
        let (now, then) = (moment.now, moment.now.saturating_sub(age));
        if self.leases.iter().any(|held| held.expires <= now) {
            self.pace
                .hear(now, Duration::ZERO, Feedback::SlowDown(Some(LAST_WORDS)));
        }
        self.expire(now);
        match step {
            Step::Take {
                lease,
                process,
                terms,
            } => {
                return self.take(moment, age, lease, process, terms);
            }
            Step::Renew { lease, terms } => match self.held(lease) {
                Some(held) => held.expires = now + LEASE,
                None => self.leases.push(Held {
                    id: lease,
                    terms,
                    gap_is_pending: terms.concurrency == 1,
                    was_lost: true,
                    expires: now + LEASE,
                }),
            },
            Step::Confirm { lease } => return self.confirm(now, lease),
            Step::StartGap { lease, terms } => {
                self.pace.start_gap(then, terms);
                self.held(lease)
                    .into_iter()
                    .for_each(|held| held.gap_is_pending = false);
            }
            Step::Hear { gap, feedback } => self.pace.hear(then, gap, feedback),
            Step::Release { lease } => self.leases.retain(|held| held.id != lease),
            Step::Expire { lease } => {
                self.held(lease)
                    .into_iter()
                    .for_each(|held| held.expires = now);
                self.expire(now);
            }
            Step::Withdraw { process } => self.tickets.retain(|ticket| ticket.process != process),
        }
        Answer::Yes
    }

    /// For text that cannot be read: the host may have been used at this moment.
    pub fn just_used(now: Duration) -> Self {
        let mut ledger = Self::default();
        ledger.pace.start_gap(now + FRESH_FOR, Terms::ONE_AT_A_TIME);
        ledger
    }

    /// Until forgetting it could not let any request go early.
    pub fn keep_for(&self, now: Duration) -> Duration {
        let leased = self
            .leases
            .iter()
            .map(|held| held.expires + held.terms.longest_gap)
            .max();
        leased
            .max(self.pace.idle_from())
            .unwrap_or(now)
            .saturating_sub(now)
            + KEPT_WHEN_IDLE
    }

    pub fn pace(&self) -> &HostPace<Duration> {
        &self.pace
    }

    pub fn next_turn(&self, now: Duration, terms: Terms) -> NextTurn<Duration> {
        let pending = self.leases.iter().filter(|held| held.gap_is_pending);
        self.pace
            .next_turn(now, terms, pending.map(|held| held.terms))
    }

    /// Undoes a turn that was just granted. The process heads the line until it asks again.
    pub fn give_back(&mut self, lease: u64, process: u64, asks_at: Duration) {
        self.leases.retain(|held| held.id != lease);
        self.tickets.retain(|ticket| ticket.process != process);
        let expires = asks_at + TICKET_GRACE;
        self.tickets.insert(0, Ticket { process, expires });
    }

    fn take(
        &mut self,
        moment: Moment,
        age: Duration,
        lease: u64,
        process: u64,
        terms: Terms,
    ) -> Answer {
        let now = moment.now;
        // The step is repeated if its answer was lost.
        if self.held(lease).is_some() {
            return Answer::Yes;
        }
        let turn = self.next_turn(now, terms);
        // Leases from before a loss may still be used while they are fresh.
        let after_loss = moment.lost_at.map(|lost| lost + FRESH_FOR + terms.gap);
        let earliest = turn.earliest.max(after_loss.unwrap_or(now)) - now;

        let own = self.tickets.iter().position(|it| it.process == process);
        let ahead = own.unwrap_or(self.tickets.len());
        let has_room = self.leases.len() < terms.concurrency && !turn.awaits_a_gap;
        // A file passes waiting pages, so it neither needs a ticket nor uses up its process's.
        if earliest.is_zero() && (ahead == 0 || terms.is_with_page) && has_room {
            if !terms.is_with_page {
                self.tickets.retain(|ticket| ticket.process != process);
            }
            self.leases.push(Held {
                id: lease,
                terms,
                gap_is_pending: true,
                was_lost: false,
                expires: now + LEASE,
            });
            return Answer::Yes;
        }
        let mut ask_again = if earliest.is_zero() {
            (terms.gap / 4).clamp(MIN_POLL, MAX_POLL)
        } else if turn.awaits_a_gap {
            // The wait does not shrink until the site answers, however short the gap is.
            earliest.clamp(MIN_POLL, ASK_AT_LEAST_EVERY)
        } else {
            earliest.min(ASK_AT_LEAST_EVERY)
        };
        if !terms.is_with_page {
            ask_again = ask_again.max(rest_in_line(ahead, terms.gap, age));
            let expires = now + ask_again + TICKET_GRACE;
            match own {
                Some(place) => self.tickets[place].expires = expires,
                None => self.tickets.push(Ticket { process, expires }),
            }
        }
        Answer::No {
            earliest,
            ask_again,
        }
    }

    fn confirm(&mut self, now: Duration, lease: u64) -> Answer {
        let is_paused = self.pace.is_paused(now);
        match self.held(lease) {
            Some(held) if !held.was_lost && !is_paused => {
                held.expires = now + LEASE;
                Answer::Yes
            }
            _ => Answer::No {
                earliest: Duration::ZERO,
                ask_again: Duration::ZERO,
            },
        }
    }

    /// A process that fell silent may have sent its request until the last moment of its lease.
    fn expire(&mut self, now: Duration) {
        self.tickets.retain(|ticket| now < ticket.expires);
        for held in self.leases.extract_if(.., |held| held.expires <= now) {
            if held.gap_is_pending {
                self.pace.start_gap(held.expires, held.terms);
            }
        }
    }

    fn held(&mut self, lease: u64) -> Option<&mut Held> {
        self.leases.iter_mut().find(|held| held.id == lease)
    }
}

/// How long a process may leave the store alone while `ahead` others wait before it.
///
/// It is half of the least time that they should take. So a process asks about as often as its place
/// can be halved, and is not late if some of them leave. Each turn also takes two commits, and
/// `delay` is how long this question waited for its own. So a crowd that has jammed the store backs off.
fn rest_in_line(ahead: usize, gap: Duration, delay: Duration) -> Duration {
    let ahead = u32::try_from(ahead).unwrap_or(u32::MAX);
    let for_gaps = gap.max(MIN_POLL).saturating_mul(ahead.saturating_sub(1)) / 2;
    let for_commits = delay.saturating_mul(ahead.saturating_sub(FEW_AHEAD));
    for_gaps.max(for_commits).min(ASK_AT_LEAST_EVERY)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const TERMS: Terms = Terms {
        gap: SECOND,
        longest_gap: SECOND,
        concurrency: 1,
        is_with_page: false,
    };

    fn at(ledger: &mut Ledger, millis: u64, step: Step) -> Answer {
        let moment = Moment {
            now: Duration::from_millis(millis),
            lost_at: None,
        };
        ledger.apply(moment, Duration::ZERO, step)
    }

    /// Process 1 has the leases 10 to 19, and so on.
    fn takes(ledger: &mut Ledger, millis: u64, lease: u64) -> bool {
        at(
            ledger,
            millis,
            Step::Take {
                lease,
                process: lease / 10,
                terms: TERMS,
            },
        ) == Answer::Yes
    }

    fn finish(ledger: &mut Ledger, millis: u64, lease: u64) {
        at(
            ledger,
            millis,
            Step::StartGap {
                lease,
                terms: TERMS,
            },
        );
        at(ledger, millis, Step::Release { lease });
    }

    #[test]
    fn waiting_processes_are_served_in_order_and_a_silent_one_loses_its_place() {
        let ledger = &mut Ledger::default();
        assert!(takes(ledger, 0, 10) && !takes(ledger, 1, 20) && !takes(ledger, 2, 30));
        finish(ledger, 500, 10);
        assert!(!takes(ledger, 1499, 20) && !takes(ledger, 1500, 11) && takes(ledger, 1500, 20));
        finish(ledger, 1500, 20);
        assert!(!takes(ledger, 3001, 11) && takes(ledger, 3002, 11));
    }

    #[test]
    fn a_crowd_asks_a_few_times_each_and_leaves_the_host_idle_for_no_time() {
        let gap = Duration::from_millis(50);
        let terms = Terms { gap, ..TERMS };
        let ledger = &mut Ledger::default();
        let mut due: BTreeSet<(u64, u64)> = (0..200).map(|process| (0, process)).collect();
        let (mut questions, mut turns) = (0, Vec::new());
        while let Some((millis, process)) = due.pop_first() {
            questions += 1;
            let lease = process;
            let take = Step::Take {
                lease,
                process,
                terms,
            };
            if let Answer::No { ask_again, .. } = at(ledger, millis, take) {
                due.insert((millis + ask_again.as_millis() as u64, process));
            } else {
                at(ledger, millis, Step::StartGap { lease, terms });
                at(ledger, millis, Step::Release { lease });
                turns.push((millis, process));
            }
        }
        assert_eq!(turns, Vec::from_iter((0..200).map(|n| (n * 50, n))));
        assert!(questions < 200 * 12, "{questions}");
    }

    #[test]
    fn only_a_long_line_backs_off_from_a_slow_store() {
        let [gap, slow] = [50, 500].map(Duration::from_millis);
        for (ahead, delay, millis) in [
            (1, slow, 0),
            (3, slow, 50),
            (9, gap / 10, 200),
            (9, slow, 2500),
            (99, slow, 5000),
        ] {
            assert_eq!(rest_in_line(ahead, gap, delay).as_millis(), millis);
        }
    }

    #[test]
    fn a_file_passes_another_processs_page_and_does_not_put_it_off() {
        let ledger = &mut Ledger::default();
        assert!(takes(ledger, 0, 10));
        finish(ledger, 0, 10);
        assert!(!takes(ledger, 1, 20));
        let terms = TERMS.with_page(SECOND / 10);
        let file = Step::Take {
            lease: 11,
            process: 1,
            terms,
        };
        assert_ne!(at(ledger, 99, file), Answer::Yes);
        assert_eq!(at(ledger, 100, file), Answer::Yes);
        at(ledger, 800, Step::StartGap { lease: 11, terms });
        at(ledger, 800, Step::Release { lease: 11 });
        let ledger = &mut serde_json::from_value(serde_json::to_value(ledger).unwrap()).unwrap();
        assert!(!takes(ledger, 999, 20) && takes(ledger, 1000, 20));
    }

    #[test]
    fn a_lease_that_expires_starts_a_gap_and_then_frees_nothing() {
        let ledger = &mut Ledger::default();
        assert!(takes(ledger, 0, 10));
        assert_eq!(at(ledger, 3000, Step::Confirm { lease: 10 }), Answer::Yes);
        assert!(
            !takes(ledger, 15_000, 20) && !takes(ledger, 16_999, 20) && takes(ledger, 17_000, 20)
        );
        assert_ne!(at(ledger, 17_001, Step::Confirm { lease: 10 }), Answer::Yes);
        at(ledger, 17_001, Step::Release { lease: 10 });
        assert!(!takes(ledger, 20_000, 11));
    }

    #[test]
    fn a_lost_lease_that_is_put_back_holds_the_host_but_is_no_turn() {
        let ledger = &mut Ledger::default();
        at(
            ledger,
            0,
            Step::Renew {
                lease: 10,
                terms: TERMS,
            },
        );
        assert!(!takes(ledger, 5000, 20));
        assert_ne!(at(ledger, 5000, Step::Confirm { lease: 10 }), Answer::Yes);
    }

    #[test]
    fn a_pause_that_another_process_hears_voids_a_turn() {
        let ledger = &mut Ledger::default();
        assert!(takes(ledger, 0, 10));
        let feedback = Feedback::SlowDown(Some(SECOND));
        at(
            ledger,
            1,
            Step::Hear {
                gap: SECOND,
                feedback,
            },
        );
        assert_ne!(at(ledger, 2, Step::Confirm { lease: 10 }), Answer::Yes);
    }

    #[test]
    fn a_turn_that_is_given_back_unused_costs_no_gap() {
        let ledger = &mut Ledger::default();
        assert!(takes(ledger, 0, 10));
        at(ledger, 1, Step::Release { lease: 10 });
        assert!(takes(ledger, 1, 20));
    }

    #[test]
    fn a_backoff_holds_behind_a_request_that_has_no_gap_of_its_own() {
        let terms = Terms {
            gap: Duration::ZERO,
            longest_gap: SECOND,
            concurrency: 2,
            is_with_page: false,
        };
        let (ledger, take) = (&mut Ledger::default(), |lease| Step::Take {
            lease,
            process: 1,
            terms,
        });
        at(
            ledger,
            0,
            Step::Hear {
                gap: terms.gap,
                feedback: Feedback::SlowDown(None),
            },
        );
        assert_eq!(at(ledger, 1000, take(10)), Answer::Yes);
        assert_ne!(at(ledger, 3000, take(11)), Answer::Yes);
        at(ledger, 3000, Step::StartGap { lease: 10, terms });
        assert_ne!(at(ledger, 3999, take(11)), Answer::Yes);
        assert_eq!(at(ledger, 4000, take(11)), Answer::Yes);
    }

    #[test]
    fn a_short_gap_behind_a_slow_answer_is_not_asked_about_without_rest() {
        let gap = Duration::from_millis(1);
        let terms = Terms { gap, ..TERMS };
        let (ledger, take) = (&mut Ledger::default(), |lease| Step::Take {
            lease,
            process: lease,
            terms,
        });
        assert_eq!(at(ledger, 0, take(1)), Answer::Yes);
        assert_eq!(
            at(ledger, 3000, take(2)),
            Answer::No {
                earliest: gap,
                ask_again: MIN_POLL
            }
        );
        at(ledger, 3000, Step::StartGap { lease: 1, terms });
        at(ledger, 3000, Step::Release { lease: 1 });
        assert_eq!(
            at(ledger, 3000, take(2)),
            Answer::No {
                earliest: gap,
                ask_again: gap
            }
        );
    }

    #[test]
    fn a_pause_that_is_stored_late_counts_from_when_it_was_asked() {
        let (mut ledger, moment) = (
            Ledger::default(),
            Moment {
                now: SECOND * 100,
                lost_at: None,
            },
        );
        let feedback = Feedback::SlowDown(Some(SECOND * 3600));
        ledger.apply(
            moment,
            SECOND * 60,
            Step::Hear {
                gap: SECOND,
                feedback,
            },
        );
        assert_eq!(ledger.keep_for(moment.now), SECOND * 3540 + KEPT_WHEN_IDLE);
        assert!(!takes(&mut ledger, 3_639_999, 10) && takes(&mut ledger, 3_640_000, 10));
    }

    #[test]
    fn format_1_is_read() {
        let text = r#"{"pace":{"last":{"secs":5,"nanos":0},"not_before":{"secs":9,"nanos":0},
            "idle_at":null,"backoff":{"secs":0,"nanos":0},"paused_until":null,"last_gap":null},
            "leases":[{"id":1,"gap_is_pending":true,"was_lost":false,"expires":{"secs":20,"nanos":0},"terms":
            {"gap":{"secs":3,"nanos":0},"longest_gap":{"secs":3,"nanos":0},"concurrency":1}}],
            "tickets":[{"process":7,"expires":{"secs":8,"nanos":0}}]}"#;
        let ledger = &mut serde_json::from_str(text).unwrap();
        assert!(
            !takes(ledger, 20_000, 10) && !takes(ledger, 22_999, 10) && takes(ledger, 23_000, 10)
        );
    }
}
