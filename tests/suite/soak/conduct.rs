//! What a host has asked of the proxy, and each request that broke a promise.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::*;

/// One of these folders is disallowed at any time.
pub const ZONES: usize = 8;
/// Each is served rules of its own.
pub const AGENTS: [&str; 3] = ["AlphaBot", "BetaBot", "GammaBot"];
/// A request that was judged just before new rules came may arrive a little after them.
const IN_TRANSIT: Duration = Duration::from_secs(3);
/// The ttl, a fetch that times out, and the time in transit.
const STALE_AFTER: Duration = Duration::from_secs(6);
/// The config's `stop_after` and `rest`.
const STOP_AFTER: usize = 3;
const REST: Duration = Duration::from_secs(1);

/// One host's account of the proxy's conduct.
pub struct Conduct {
    random: Rng,
    /// By origin and agent.
    files: [[RobotsTxt; AGENTS.len()]; 2],
    last_page: Option<Instant>,
    /// The end of a pause, of a stop's rest, or of the work on an answer.
    quiet_until: Option<Instant>,
    refusals_in_a_row: usize,
    pub pages: usize,
    pub complaints: Vec<String>,
}

#[derive(Default)]
struct RobotsTxt {
    /// Each set of rules that was served, and when it first was.
    served: Vec<(Instant, Rules)>,
    last_fetch: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    zone: usize,
    delay: Duration,
}

impl Conduct {
    pub fn new(random: Rng) -> Self {
        Self {
            random,
            files: Default::default(),
            last_page: None,
            quiet_until: None,
            refusals_in_a_row: 0,
            pages: 0,
            complaints: Vec::new(),
        }
    }

    /// The mood of the answer, and its body.
    pub fn robots_txt(&mut self, request: &Message, origin: usize) -> (&'static str, String) {
        let file = &mut self.files[origin][agent(request)];
        file.last_fetch = Some(Instant::now());
        if self.random.u8(..20) == 0 {
            let moods = ["busy", "stall", "reset", "cut", "challenge"];
            return (moods[self.random.usize(..moods.len())], String::new());
        }
        let lifetime = ms(self.random.u64(5000..20_000));
        let latest = file.served.last();
        if latest.is_none_or(|(since, _)| since.elapsed() > lifetime) {
            let rules = Rules {
                zone: self.random.usize(..ZONES),
                delay: ms(self.random.u64(50..300)),
            };
            file.served.push((Instant::now(), rules));
        }
        let Rules { zone, delay } = file.served[file.served.len() - 1].1;
        let delay = delay.as_secs_f64();
        let text = format!(
            "User-agent: *\nDisallow: /never/\nDisallow: /zone-{zone}/\nCrawl-delay: {delay}\n"
        );
        ("fine", text)
    }

    pub fn check(&mut self, page: &Message, origin: usize, was_given_up: bool) {
        self.pages += 1;
        let target = page.target();
        let file = &self.files[origin][agent(page)];
        let is_settled = |(since, _): &(Instant, Rules)| *since + IN_TRANSIT < page.at;
        let settled = file.served.iter().rposition(is_settled).unwrap_or(0);
        let in_force: Vec<_> = file.served[settled..].iter().map(|it| it.1).collect();
        let forbids = |rules: &Rules| target.starts_with(&format!("/zone-{}/", rules.zone));
        if target.contains("/never/") || in_force.iter().all(forbids) {
            self.complaints
                .push(format!("{target} came despite {in_force:?}"));
        }
        if file.last_fetch.is_none_or(|at| at + STALE_AFTER < page.at) {
            self.complaints
                .push(format!("{target} came by stale rules"));
        }
        // The gap began when the proxy gave up, which may be before this thread saw the request.
        if was_given_up {
            return;
        }
        let gap = in_force.iter().map(|rules| rules.delay).min();
        let previous = self.last_page.replace(page.at);
        let turn = previous.map(|previous| previous + gap.unwrap_or_default());
        if let Some(turn) = turn.max(self.quiet_until).filter(|turn| page.at < *turn) {
            self.complaints
                .push(format!("{target} came {:?} early", turn - page.at));
        }
    }

    pub fn expect_quiet_for(&mut self, length: Duration) {
        self.quiet_until = self.quiet_until.max(Some(Instant::now() + length));
    }

    /// Counts an answer. Any other than a refusal that the proxy surely heard starts the row anew.
    pub fn count_answer(&mut self, is_heard_refusal: bool) {
        if !is_heard_refusal {
            self.refusals_in_a_row = 0;
            return;
        }
        self.refusals_in_a_row += 1;
        if self.refusals_in_a_row >= STOP_AFTER {
            self.expect_quiet_for(REST);
        }
    }
}

fn agent(request: &Message) -> usize {
    let user_agent = request.header("user-agent").unwrap();
    let position = AGENTS.iter().position(|name| user_agent.starts_with(name));
    position.unwrap_or_else(|| panic!("no client is {user_agent}"))
}
