//! All that the store holds for one queue, and how one change applies to it as a whole.
//!
//! A queue has a [`Ledger`] and a [`History`]. Each of its hosts has a ledger too, which is all
//! that a process knows of that groups hosts differently. A queue that is named after a host
//! shares that host's ledger.

use std::time::{Duration, Instant};

use super::ledger::{Answer, Ledger, Step};
use super::{Document, Moment, Snapshot};
use crate::config::Config;
use crate::http::Host;
use crate::rules::answer::SiteAnswer;
use crate::rules::history::History;
use crate::rules::pace::Terms;
use crate::rules::queue::QueueKey;
use crate::rules::stop::{Outcome, Requester};

/// The places of a queue's documents. Those of its other hosts' ledgers follow.
const HISTORY: usize = 0;
pub const QUEUE: usize = 1;
/// What the key of a queue's history has before the queue's name.
pub const HISTORY_PREFIX: &str = "history:";

/// A store keeps nothing for no time at all.
const KEPT_AT_LEAST: Duration = Duration::from_secs(1);
const BARRED: Answer = Answer::No {
    earliest: Duration::ZERO,
    ask_again: Duration::ZERO,
};

/// A host, and the queue that it is in.
#[derive(Clone, Debug)]
pub struct Site {
    pub host: Host,
    pub queue: QueueKey,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Applies to the queue's ledger and the host's alike.
    Step(Step),
    /// Takes the queue's turn and the host's, both or neither, unless the history bars the request.
    Take {
        lease: u64,
        process: u64,
        terms: Terms,
        requester: Requester,
    },
    /// Lets a request with no gap go without a turn, unless it is barred or others take turns there.
    Admit(Requester),
    /// The answer to a request that was held to `gap`.
    Answered {
        answer: SiteAnswer,
        gap: Duration,
        /// The asking process's own back-off. `None` if it took a turn, and so goes by the ledger's.
        own_backoff: Option<Duration>,
    },
    Ended(Requester, Outcome),
    /// Changes nothing. The answer's `earliest` is what is left of a pause.
    Look,
    /// Puts back what is left of a pause that the store has lost.
    RestorePause(Duration),
    /// Puts back the floor and the stops of a history that the store has lost.
    RestoreHistory(Box<Snapshot>),
}

pub struct QueueState<'a> {
    moment: Moment,
    documents: &'a mut [Document],
    history_as_read: History,
    history: History,
    /// By their documents' places. Only those that a change needs are parsed and written.
    ledgers: Vec<Option<Ledger>>,
    /// The places of the hosts that a look has found paused, and until when.
    paused: Vec<(usize, Duration)>,
}

/// The keys of the documents that every queue has. No host's name has a colon after a letter.
pub fn keys_of(queue: &QueueKey) -> Vec<String> {
    vec![format!("{HISTORY_PREFIX}{queue}"), queue.to_string()]
}

impl Site {
    pub fn of(config: &Config, host: &Host) -> Self {
        Self {
            host: host.clone(),
            queue: config.queue_of(host),
        }
    }

    pub fn is_named_as_its_queue(&self) -> bool {
        matches!(&self.queue, QueueKey::Site(site) if *site == self.host)
    }
}

impl<'a> QueueState<'a> {
    pub fn read(moment: Moment, documents: &'a mut [Document]) -> Self {
        let text = documents[HISTORY].text.as_deref();
        let history: Option<History> = text.and_then(|text| serde_json::from_str(text).ok());
        let mut history = history.unwrap_or_default();
        history.expire(moment.now);
        Self {
            moment,
            history_as_read: history.clone(),
            history,
            ledgers: documents.iter().map(|_| None).collect(),
            paused: Vec::new(),
            documents,
        }
    }

    /// `host` is the place of the host's ledger, and `age` is how long ago the change happened.
    pub fn apply(&mut self, host: usize, age: Duration, change: &Change) -> Answer {
        let now = self.moment.now;
        let then = now.saturating_sub(age);
        match *change {
            Change::Step(step) => return self.step(host, age, step),
            Change::Take { ref requester, .. } | Change::Admit(ref requester)
                if self.history.stops.barring(now, requester).is_some() =>
            {
                return BARRED;
            }
            Change::Take {
                lease,
                process,
                terms,
                ref requester,
            } => {
                let terms = terms.at_least(self.history.limit.floor(now));
                let answer = self.take(host, age, lease, process, terms);
                if answer != Answer::Yes {
                    return answer;
                }
                self.history.stops.let_through(now, requester);
            }
            Change::Admit(ref requester) => {
                self.history.stops.let_through(now, requester);
                // Another name's copy of robots.txt, or another host of the queue, has set a gap.
                let has_ledger = |place: usize| self.documents[place].text.is_some();
                if has_ledger(QUEUE) || has_ledger(host) {
                    return BARRED;
                }
            }
            Change::Answered {
                ref answer,
                gap,
                own_backoff,
            } => {
                let gap = gap.max(self.history.limit.floor(then));
                let backoff = own_backoff.unwrap_or_else(|| self.ledger(QUEUE).pace().backoff());
                let is_overloaded = self.history.limit.hear(then, gap.max(backoff), answer);
                if own_backoff.is_none() {
                    for feedback in answer.feedback(is_overloaded) {
                        self.step(host, age, Step::Hear { gap, feedback });
                    }
                }
            }
            Change::Ended(ref requester, outcome) => {
                self.history.stops.hear(then, requester, outcome);
            }
            Change::RestorePause(left) => {
                self.step(host, age, Step::pause(left));
            }
            Change::RestoreHistory(ref known) => {
                let known_now = known.clock_at(Instant::now());
                self.history.restore(now, &known.history, known_now);
            }
            Change::Look => {
                let ends = [QUEUE, host].map(|place| self.parse(place).pace().paused_until());
                let end = ends.into_iter().flatten().max().unwrap_or_default();
                self.paused.extend((end > now).then_some((host, end)));
                return Answer::No {
                    earliest: end.saturating_sub(now),
                    ask_again: Duration::ZERO,
                };
            }
        }
        Answer::Yes
    }

    /// What is left of a host's pause, as far as the changes have had to read its ledgers.
    pub fn pause_seen(&self, host: usize) -> Duration {
        let ends = [QUEUE, host].map(|place| self.ledgers[place].as_ref()?.pace().paused_until());
        let looked_up = self.paused.iter().rfind(|(place, _)| *place == host);
        let end = ends.into_iter().flatten().max();
        let end = end.max(looked_up.map(|(_, end)| *end)).unwrap_or_default();
        end.saturating_sub(self.moment.now)
    }

    /// Puts what has changed into the documents, and returns the history.
    pub fn write(self) -> History {
        let now = self.moment.now;
        for (document, ledger) in self.documents.iter_mut().zip(self.ledgers) {
            if let Some(ledger) = ledger {
                document.replace(&ledger, ledger.keep_for(now));
            }
        }
        if self.history != self.history_as_read {
            let left = self.history.expires().unwrap_or(now).saturating_sub(now);
            self.documents[HISTORY].replace(&self.history, left.max(KEPT_AT_LEAST));
        }
        self.history
    }

    fn step(&mut self, host: usize, age: Duration, step: Step) -> Answer {
        let moment = self.moment;
        let at_queue = self.ledger(QUEUE).apply(moment, age, step);
        if host == QUEUE {
            return at_queue;
        }
        match self.ledger(host).apply(moment, age, step) {
            Answer::Yes => at_queue,
            no => no,
        }
    }

    /// A process joins the host's line only once it heads the queue's, so that no two can each
    /// head a line that the other waits in.
    fn take(
        &mut self,
        host: usize,
        age: Duration,
        lease: u64,
        process: u64,
        terms: Terms,
    ) -> Answer {
        let moment = self.moment;
        let take = Step::Take {
            lease,
            process,
            terms,
        };
        let at_queue = self.ledger(QUEUE).apply(moment, age, take);
        if host == QUEUE {
            return at_queue;
        }
        let ledger = self.ledger(host);
        if let Answer::No {
            earliest,
            ask_again,
        } = at_queue
        {
            ledger.apply(moment, Duration::ZERO, Step::Withdraw { process });
            return Answer::No {
                earliest: earliest.max(ledger.next_turn(moment.now, terms).earliest - moment.now),
                ask_again,
            };
        }
        let at_host = ledger.apply(moment, age, take);
        if let Answer::No { ask_again, .. } = at_host {
            let asks_at = moment.now + ask_again;
            self.ledger(QUEUE).give_back(lease, process, asks_at);
        }
        at_host
    }

    fn ledger(&mut self, place: usize) -> &mut Ledger {
        let ledger = self.ledgers[place].take();
        let ledger = ledger.unwrap_or_else(|| self.parse(place));
        self.ledgers[place].insert(ledger)
    }

    fn parse(&self, place: usize) -> Ledger {
        match &self.documents[place].text {
            Some(text) => {
                serde_json::from_str(text).unwrap_or_else(|_| Ledger::just_used(self.moment.now))
            }
            None => Ledger::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::rules::pace::Feedback;
    use crate::rules::stop::StopRules;

    const SECOND: Duration = Duration::from_secs(1);
    const TERMS: Terms = Terms {
        gap: SECOND,
        longest_gap: SECOND,
        concurrency: 1,
        is_with_page: false,
    };

    /// A store's text by its keys.
    #[derive(Default)]
    struct Texts(HashMap<String, String>);

    impl Texts {
        /// `site` is a host and its queue, as `www.a/a`.
        fn apply(&mut self, second: u32, site: &str, change: Change) -> Answer {
            let (host, queue) = site.split_once('/').unwrap();
            let mut keys = keys_of(&QueueKey::Site(Host::parse(queue).unwrap()));
            keys.extend((host != queue).then(|| host.to_owned()));
            let read = |key| Document::new(self.0.get(key).cloned());
            let mut documents: Vec<_> = keys.iter().map(read).collect();
            let moment = Moment {
                now: SECOND * second,
                lost_at: None,
            };
            let mut state = QueueState::read(moment, &mut documents);
            let answer = state.apply(keys.len() - 1, Duration::ZERO, &change);
            state.write();
            for (key, document) in keys.into_iter().zip(documents) {
                self.0.extend(document.update.map(|(text, _)| (key, text)));
            }
            answer
        }

        /// Process 1 has the leases 10 to 19, and so on.
        fn takes(&mut self, second: u32, site: &str, lease: u64) -> bool {
            let take = Change::Take {
                lease,
                process: lease / 10,
                terms: TERMS,
                requester: requester(lease),
            };
            self.apply(second, site, take) == Answer::Yes
        }

        fn finish(&mut self, second: u32, site: &str, lease: u64, status: u16) {
            let answer = SiteAnswer::plain(status, 0);
            for change in [
                Change::Ended(requester(lease), Outcome::Answered(answer)),
                Change::Answered {
                    answer,
                    gap: SECOND,
                    own_backoff: None,
                },
                Change::Step(Step::StartGap {
                    lease,
                    terms: TERMS,
                }),
                Change::Step(Step::Release { lease }),
            ] {
                self.apply(second, site, change);
            }
        }

        fn fetch(&mut self, second: u32, site: &str, lease: u64, status: u16) {
            assert!(self.takes(second, site, lease), "{site} at {second}");
            self.finish(second, site, lease, status);
        }
    }

    fn requester(id: u64) -> Requester {
        Requester {
            client: "ann".into(),
            id,
            rules: StopRules {
                stop_after: 20,
                rest: SECOND * 60,
                counts_403: true,
            },
        }
    }

    #[test]
    fn a_site_that_refuses_nothing_and_names_its_queue_costs_one_document() {
        let mut texts = Texts::default();
        texts.fetch(0, "a/a", 10, 200);
        assert_eq!(Vec::from_iter(texts.0.keys()), ["a"]);
    }

    #[test]
    fn a_turn_holds_both_the_queue_and_the_host() {
        let mut texts = Texts::default();
        assert!(texts.takes(0, "m.a/a", 10));
        assert!(!texts.takes(0, "www.a/a", 20) && !texts.takes(0, "m.a/m.a", 30));
        texts.finish(0, "m.a/a", 10, 200);
        assert!(texts.takes(1, "www.a/a", 20) && texts.takes(1, "m.a/m.a", 30));
    }

    #[test]
    fn a_process_that_waits_for_its_host_takes_nothing_but_keeps_its_place_in_the_queue() {
        let mut texts = Texts::default();
        assert!(texts.takes(0, "m.a/m.a", 30));
        assert!(!texts.takes(0, "m.a/a", 10) && !texts.takes(0, "www.a/a", 20));
        texts.finish(0, "m.a/m.a", 30, 200);
        assert!(!texts.takes(1, "www.a/a", 20) && texts.takes(1, "m.a/a", 11));
    }

    #[test]
    fn two_processes_never_wait_for_each_other() {
        let mut texts = Texts::default();
        assert!(texts.takes(0, "www.a/a", 30));
        // The first in the queue's line turns to the host at which the second has asked already.
        assert!(!texts.takes(0, "www.a/a", 10) && !texts.takes(0, "m.a/a", 20));
        texts.finish(0, "www.a/a", 30, 200);
        assert!(texts.takes(1, "m.a/a", 11));
    }

    #[test]
    fn a_pause_that_only_the_host_knows_of_is_foreseen_behind_a_busy_queue() {
        let mut texts = Texts::default();
        let pause = Step::Hear {
            gap: SECOND,
            feedback: Feedback::SlowDown(Some(SECOND * 3600)),
        };
        texts.apply(0, "www.a/www.a", Change::Step(pause));
        assert!(texts.takes(0, "a/a", 10));
        let take = Change::Take {
            lease: 20,
            process: 2,
            terms: TERMS,
            requester: requester(20),
        };
        for change in [take, Change::Look] {
            let answer = texts.apply(0, "www.a/a", change);
            assert!(matches!(answer, Answer::No { earliest, .. } if earliest == SECOND * 3600));
        }
    }

    #[test]
    fn processes_add_up_to_a_stop_and_only_one_gets_the_probe() {
        let mut texts = Texts::default();
        for (second, site, lease) in [(0, "a/a", 10), (1, "www.a/a", 20), (2, "a/a", 30)] {
            texts.fetch(second, site, lease, 430);
        }
        assert!(!texts.takes(61, "www.a/a", 11) && texts.takes(62, "a/a", 21));
        assert_eq!(texts.apply(62, "a/a", Change::Admit(requester(31))), BARRED);
        texts.finish(62, "a/a", 21, 200);
        assert!(texts.takes(63, "www.a/a", 12));
    }

    #[test]
    fn processes_add_up_to_a_floor_which_outlasts_the_ledger() {
        let mut texts = Texts::default();
        for (second, lease, status) in [(0, 10, 429), (2, 20, 200), (3, 30, 429)] {
            texts.fetch(second, "a/a", lease, status);
        }
        texts.0.remove("a");
        texts.fetch(5000, "a/a", 40, 200);
        assert!(!texts.takes(5001, "a/a", 41) && texts.takes(5002, "a/a", 41));
    }

    #[test]
    fn a_floor_and_a_stop_are_put_back_on_another_clock_and_an_ended_rest_is_not() {
        let mut lost = Texts::default();
        let answers = [
            (0, 429),
            (2, 200),
            (3, 429),
            (20, 430),
            (30, 430),
            (40, 430),
        ];
        for (second, status) in answers {
            lost.fetch(second, "a/a", 10, status);
        }
        let restored_at = |second: u32| {
            let known = Snapshot {
                history: serde_json::from_str(&lost.0["history:a"]).unwrap(),
                clock: SECOND * second,
                taken_at: Instant::now(),
            };
            let mut texts = Texts::default();
            texts.apply(9000, "a/a", Change::RestoreHistory(known.into()));
            texts
        };
        let mut texts = restored_at(50);
        assert!(!texts.takes(9049, "a/a", 10));
        texts.fetch(9050, "a/a", 10, 200);
        assert!(!texts.takes(9051, "a/a", 11) && texts.takes(9052, "a/a", 11));
        assert!(!restored_at(100).0["history:a"].contains("ann"));
    }

    #[test]
    fn a_history_of_format_1_is_read_and_a_damaged_one_is_replaced() {
        let stored = r#"{"limit":{"last_429":null,"failures":null,"floor":
            {"gap":{"secs":9,"nanos":0},"good_answers":0,"expires":{"secs":900,"nanos":0}}},
            "stops":{"ann":{"refusals":3,"challenges":3,"urls":0,"url_hashes":[],"last":"a 430",
            "expires":{"secs":900,"nanos":0},
            "stop":{"rest":{"secs":60,"nanos":0},"until":{"secs":60,"nanos":0},"probe":null}}}}"#;
        let mut texts = Texts::default();
        texts.0.insert("history:a".into(), stored.into());
        assert!(!texts.takes(59, "a/a", 10));
        texts.fetch(60, "a/a", 10, 200);
        assert!(!texts.takes(68, "a/a", 11) && texts.takes(69, "a/a", 11));
        texts.0.insert("history:b".into(), "{\"stops\":7".into());
        texts.fetch(0, "b/b", 10, 430);
        assert!(texts.0["history:b"].contains("ann"));
    }
}
