//! Remembers refusals until it is known whether they led to a stop, which makes their URLs lost.

use std::collections::VecDeque;
use std::sync::Arc;

use super::decision::Decision;
use super::queue::QueueKey;
use super::stop::Counted;

const MAX_REMEMBERED: usize = 2000;

/// The place of a site's refusal in its client's streak at one queue.
#[derive(Clone, Debug)]
pub struct InStreak {
    pub queue: QueueKey,
    pub counted: Counted,
}

/// The latest refusals, oldest first. `T` is what an observer needs to mark one as lost.
pub struct Streaks<T>(VecDeque<(QueueKey, Arc<str>, T)>);

impl<T> Default for Streaks<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Streaks<T> {
    /// If this decision began a stop, returns the refusals before it that led there.
    pub fn follow(&mut self, decision: &Decision, describe: impl FnOnce() -> T) -> Vec<T> {
        let Some(InStreak { queue, counted }) = &decision.streak else {
            return Vec::new();
        };
        match *counted {
            Counted::Refusal => {
                if self.0.len() >= MAX_REMEMBERED {
                    self.0.pop_front();
                }
                self.0
                    .push_back((queue.clone(), decision.client.clone(), describe()));
                Vec::new()
            }
            Counted::BeganStop { earlier } => {
                let (own, others): (VecDeque<_>, _) = self
                    .0
                    .drain(..)
                    .partition(|(other, client, _)| other == queue && *client == decision.client);
                self.0 = others;
                // Any before those belong to streaks that a good answer ended.
                let ended = own.len().saturating_sub(earlier);
                own.into_iter().skip(ended).map(|(.., it)| it).collect()
            }
            Counted::KeptStop => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Host;

    fn refusal(client: &str, host: &str, counted: Counted) -> Decision {
        let queue = QueueKey::Site(Host::parse(host).unwrap());
        Decision {
            streak: Some(InStreak { queue, counted }),
            ..Decision::new(client.into(), None, http::Method::GET)
        }
    }

    #[test]
    fn a_stop_takes_its_own_streak_and_no_other() {
        let mut streaks = Streaks::default();
        let senders = [
            ("ann", "a"),
            ("ann", "a"),
            ("bob", "a"),
            ("ann", "b"),
            ("ann", "a"),
        ];
        for (number, (client, host)) in senders.into_iter().enumerate() {
            streaks.follow(&refusal(client, host, Counted::Refusal), || number);
        }
        let mut stop = |client| {
            streaks.follow(
                &refusal(client, "a", Counted::BeganStop { earlier: 2 }),
                || 9,
            )
        };
        assert_eq!(stop("ann"), [1, 4]);
        assert_eq!(stop("bob"), [2]);
    }

    #[test]
    fn refusals_that_lead_nowhere_are_forgotten() {
        let mut streaks = Streaks::default();
        for number in 0..MAX_REMEMBERED * 2 {
            streaks.follow(&refusal("ann", "a", Counted::Refusal), || number);
        }
        assert_eq!(streaks.0.len(), MAX_REMEMBERED);
    }
}
