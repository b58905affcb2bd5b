//! The words of an explanation.

use std::time::Duration;

use jiff::Timestamp;

use super::budgets::Spending;
use super::history::{Stored, describe_queue};
use super::permits::{describe_api_calls, describe_permits};
use crate::gate::{Question, Ruling};
use crate::robots_cache::Standing;
use crate::rules::api_call::ApiCalls;
use crate::rules::clients::Mode;
use crate::rules::host_policy::Action;
use crate::rules::purpose::PURPOSES;
use crate::rules::robots::{Outline, Robots};
use crate::rules::stop::Stopped;
use crate::text::{duration, printable, shorten};

const MAX_LISTED: usize = 10;
const CONTEXT: u32 = 2;

pub struct Case<'a> {
    pub question: &'a Question<'a>,
    pub verdict: &'a Ruling,
    pub mode: Mode,
    pub api_calls: ApiCalls,
    pub client: Option<&'a str>,
    pub stored: Stored,
    pub spending: Spending,
    /// How robots.txt was got.
    pub trail: Vec<String>,
    /// Whether it came from nginx.
    pub is_nginx: bool,
    /// `None` if the decision came before robots.txt.
    pub standing: Option<&'a Standing>,
    pub text: &'a str,
}

impl Case<'_> {
    pub fn answer(&self) -> String {
        let robots = self.standing.and_then(|standing| standing.as_deref().ok());
        let robots = robots.filter(|_| self.verdict.robots.is_some());
        let outline = Outline::of(
            robots.map_or("", |_| self.text),
            &self.question.target.origin.host,
            self.name(),
        );
        let quoted = |lines: &[u32]| {
            lines
                .iter()
                .take(MAX_LISTED + 1)
                .map(|&line| self.quote(line, ' '))
                .collect()
        };
        let sections = [
            ("Verdict", self.headline()),
            ("Warning", outline.warnings),
            ("User-Agent", self.identity()),
            ("Host entry", vec![self.entry()]),
            ("Permit", describe_permits(self.question, self.client)),
            (
                "API calls",
                Vec::from_iter(describe_api_calls(self.question, self.api_calls)),
            ),
            ("robots.txt", self.source()),
            (
                "Group",
                match robots {
                    Some(_) if outline.agent_lines.is_empty() => {
                        vec!["none binds this agent".into()]
                    }
                    _ => quoted(&outline.agent_lines),
                },
            ),
            ("Deciding line", self.deciding_lines()),
            ("Gap", self.gap(robots)),
            (
                "Queue",
                Vec::from_iter(describe_queue(
                    self.question.config,
                    &self.question.target.origin.host,
                )),
            ),
            ("The site", self.stored.lines()),
            ("Budgets", self.spending.lines.clone()),
            ("Hours", self.hours(robots)),
            ("Via", self.via()),
            (
                "Signals",
                robots
                    .map(|robots| self.signals(robots))
                    .unwrap_or_default(),
            ),
            (
                "Sitemaps",
                outline.sitemaps.iter().map(|&url| url.into()).collect(),
            ),
            ("Not understood", quoted(&outline.not_understood)),
        ];
        let mut answer = String::new();
        for (title, lines) in sections {
            for (index, line) in lines.iter().take(MAX_LISTED + 1).enumerate() {
                let title = if index == 0 { title } else { "" };
                let line = if index == MAX_LISTED {
                    "and more"
                } else {
                    line
                };
                answer += &format!("{title:16}{}\n", printable(&shorten(line, 600)));
            }
        }
        answer
    }

    fn name(&self) -> Option<&str> {
        self.question.agent.name.as_deref()
    }

    fn headline(&self) -> Vec<String> {
        let Question { config, target, .. } = self.question;
        let bars_client =
            |stop: &&Stopped| Some(&*stop.client) == self.client && !stop.rest_left.is_zero();
        let wait = self.verdict.outcome.clone().and_then(|_| {
            if let Some(spent) = &self.spending.refusal {
                return Err(spent.clone());
            }
            if let Some(stop) = self.stored.stops.iter().find(bars_client) {
                return Err(stop.refusal(&target.origin.host));
            }
            self.question.wait_for_hours(
                self.verdict.visit_time.as_ref(),
                Timestamp::now(),
                config.pace.max_wait,
            )
        });
        let mut lines = match &wait {
            Ok(Duration::ZERO) if !self.stored.pause.is_zero() => vec![format!(
                "allowed, once a pause ends in {}",
                duration(self.stored.pause)
            )],
            Ok(Duration::ZERO) if self.client.is_none() && !self.stored.stops.is_empty() => {
                vec!["allowed, except for the clients that are stopped".into()]
            }
            Ok(Duration::ZERO) if self.question.permit().is_some() => {
                vec!["allowed, by a permit".into()]
            }
            Ok(Duration::ZERO) => vec!["allowed".into()],
            Ok(wait) => vec![format!(
                "allowed, once its hours open in {}",
                duration(*wait)
            )],
            Err(refusal) => vec![
                format!("refused, {}: {}", refusal.reason.code(), refusal.cause),
                format!("{}.", refusal.cure),
            ],
        };
        if self.mode == Mode::Report
            && wait
                .err()
                .is_none_or(|refusal| refusal.reason.is_only_reported())
        {
            lines.push("In report mode, it is forwarded at once all the same.".into());
        }
        lines
    }

    fn identity(&self) -> Vec<String> {
        let sent = self
            .question
            .agent
            .user_agent
            .as_ref()
            .map_or(&[][..], |value| value.as_bytes());
        let name = self
            .name()
            .map_or("no name, so the * group applies".into(), |name| {
                format!(
                    "rules are looked up for {name}, in the file that the site serves to that name"
                )
            });
        vec![String::from_utf8_lossy(sent).into(), name]
    }

    fn entry(&self) -> String {
        let Question { config, target, .. } = self.question;
        let entry = config.entry(&target.origin.host);
        if !config.has_entry(&target.origin.host) {
            return "none, so the general settings apply".into();
        }
        let action = format!("{:?}", entry.action).to_lowercase();
        let reason = entry
            .reason
            .as_ref()
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        format!(
            "{action}{}{reason}",
            if entry.is_preset {
                ", from a preset"
            } else {
                ""
            }
        )
    }

    fn source(&self) -> Vec<String> {
        let result = match self.standing {
            Some(Err(refusal)) => refusal.cause.clone(),
            _ if self.verdict.robots.is_none() => return vec!["not consulted".into()],
            _ if self.text.trim().is_empty() => {
                "there are no rules, so everything is allowed".into()
            }
            _ => format!("{} lines", self.text.lines().count()),
        };
        let recent = self.trail.len().saturating_sub(MAX_LISTED - 1);
        self.trail[recent..]
            .iter()
            .cloned()
            .chain([result])
            .collect()
    }

    fn deciding_lines(&self) -> Vec<String> {
        if self.question.is_for_robots_txt() {
            return vec!["none: robots.txt itself is always allowed".into()];
        }
        if self.question.permit().is_some() {
            return vec!["none: the permit decides".into()];
        }
        let citation = self
            .verdict
            .outcome
            .as_ref()
            .unwrap_or_else(|refusal| &refusal.rule);
        let Some(line) = citation.as_ref().map(|citation| citation.line) else {
            let is_unmatched = self.verdict.outcome.is_ok() && self.verdict.robots.is_some();
            return Vec::from_iter(is_unmatched.then(|| "none matches".into()));
        };
        let last = (line + CONTEXT).min(self.text.lines().count() as u32);
        let around = line.saturating_sub(CONTEXT).max(1)..=last;
        around
            .map(|number| self.quote(number, if number == line { '>' } else { ' ' }))
            .collect()
    }

    fn quote(&self, line: u32, mark: char) -> String {
        let content = self
            .text
            .lines()
            .nth(line as usize - 1)
            .unwrap_or_default()
            .replace('\t', " ");
        format!("{mark} {line:>4}  {}", shorten(content.trim(), 200))
    }

    fn gap(&self, robots: Option<&Robots>) -> Vec<String> {
        let Question { config, target, .. } = self.question;
        let entry = config.entry(&target.origin.host);
        if !entry.is_paced() {
            return vec!["not paced".into()];
        }
        let floor = self.stored.floor;
        let terms = self.question.terms(self.verdict, false).at_least(floor);
        let sources = [
            (
                self.question.permit().and_then(|permit| permit.delay),
                "the permit, which replaces any delay below",
            ),
            (self.verdict.crawl_delay, "the site's Crawl-delay"),
            (
                robots.and_then(|robots| robots.request_rate(self.name())),
                "the site's Request-rate",
            ),
            (
                Some(floor).filter(|floor| !floor.is_zero()),
                "the limit that the site has shown",
            ),
            (entry.delay, "the host entry's delay"),
            (
                Some(config.pace.delay)
                    .filter(|_| entry.delay.is_none() && entry.action == Action::Enforce),
                "[pace] delay",
            ),
        ];
        let seconds = |gap: Duration| format!("{} s", gap.as_millis() as f64 / 1000.0);
        let head = format!(
            "{}, with concurrency {}",
            seconds(terms.gap),
            terms.concurrency
        );
        let sources = sources
            .into_iter()
            .filter_map(|(gap, name)| Some(format!("{} from {name}", seconds(gap?))));
        let asset_gap = self.question.terms(self.verdict, true).at_least(floor).gap;
        let assets = (asset_gap < terms.gap).then(|| {
            format!(
                "{} for a browser's assets, from asset_delay",
                seconds(asset_gap)
            )
        });
        [head].into_iter().chain(sources).chain(assets).collect()
    }

    fn hours(&self, robots: Option<&Robots>) -> Vec<String> {
        let own = self
            .question
            .own_hours()
            .map(|hours| format!("{hours}, from the config"));
        let unheeded = if self.question.permit().is_some() {
            ", which the permit overrides"
        } else if self.question.config.robots.visit_time {
            ""
        } else {
            ", which only [robots] visit_time = true obeys"
        };
        let asked = robots.and_then(|robots| robots.visit_time(self.name()));
        let lines: Vec<_> = own
            .into_iter()
            .chain(asked.map(|hours| format!("{hours}, the site's Visit-time{unheeded}")))
            .collect();
        if lines.is_empty() {
            vec!["any".into()]
        } else {
            lines
        }
    }

    fn via(&self) -> Vec<String> {
        let line = match self.question.config.network.via {
            None => {
                "left off requests, since the site runs nginx, which would not compress for them"
            }
            Some(true) => {
                "sent, so the site's nginx may not compress; via = \"auto\" leaves it off"
            }
            Some(false) => return Vec::new(),
        };
        Vec::from_iter(self.is_nginx.then(|| line.into()))
    }

    fn signals(&self, robots: &Robots) -> Vec<String> {
        let path = self.question.target.path_and_query();
        let describe = |&(name, purpose)| {
            let said = robots.preference(self.name(), path, purpose).map_or(
                "nothing said".into(),
                |found| {
                    let line = found
                        .citation
                        .map_or(", since matching would take too long".into(), |it| {
                            format!(", on line {}", it.line)
                        });
                    format!("{}{line}", if found.declines { "no" } else { "yes" })
                },
            );
            let is_ours = self.question.purposes.contains(&purpose);
            format!(
                "{name}: {said}{}",
                if is_ours {
                    " (one of your purposes)"
                } else {
                    ""
                }
            )
        };
        let has_purposes = !self.question.purposes.is_empty();
        let unseen =
            "the page's own headers may still decline a purpose, and its body is then withheld";
        let unseen = has_purposes.then(|| unseen.into());
        PURPOSES.iter().map(describe).chain(unseen).collect()
    }
}
