//! What in a report a person should act on, worded once for the terminal and the dashboard.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::ClientReport;
use crate::http::Host;
use crate::record::changes::NO_RULE_CHANGED;
use crate::record::forecasts::JobForecast;
use crate::record::{HostReport, LossCause, Report, show_gap, show_time};
use crate::rules::foresight::Obstacle;
use crate::rules::presets::{APIS, looks_like_an_api};
use crate::rules::refusal::Reason;
use crate::text::count_of;

/// One kind of trouble.
pub struct Finding {
    pub title: &'static str,
    pub advice: &'static str,
    /// The weightiest first.
    pub items: Vec<Item>,
}

pub struct Item {
    /// A host, or a client.
    pub subject: String,
    pub is_host: bool,
    /// For a client's lost URLs, their cause and how many they are.
    pub loss: Option<(LossCause, i64)>,
    pub detail: String,
    /// What ranks it among its finding's items.
    pub(super) weight: i64,
}

pub fn findings(report: &Report) -> Vec<Finding> {
    let mut all = every_kind(report);
    all.retain(|finding| !finding.items.is_empty());
    all
}

/// Each kind of trouble in a fixed order, even if it has no items.
pub(super) fn every_kind(report: &Report) -> Vec<Finding> {
    let hosts = |weight: fn(&HostReport) -> i64, detail: fn(&HostReport) -> String| {
        weightiest(&report.hosts, weight)
            .map(|host| Item {
                subject: host.host.clone(),
                is_host: true,
                loss: None,
                detail: detail(host),
                weight: weight(host),
            })
            .collect()
    };
    let clients = |weight: fn(&ClientReport) -> i64, detail: fn(&ClientReport) -> String| {
        weightiest(&report.clients, weight)
            .map(|client| Item {
                subject: client.client.clone(),
                is_host: false,
                loss: None,
                detail: detail(client),
                weight: weight(client),
            })
            .collect()
    };
    let finding = |title, advice, items| Finding {
        title,
        advice,
        items,
    };
    vec![
        finding(
            "Fetched closer together than the site asked",
            "Report mode does not pace, and processes keep one pace only through one store. Enforce, and give these jobs the same [pace] store.",
            hosts(
                |host| host.figures.short_gaps,
                |host| {
                    format!(
                        "{} shorter than it asked",
                        count_of(host.figures.short_gaps, "gap")
                    )
                },
            ),
        ),
        finding(
            "Sites that turn you away",
            "Ask the site's operator for access, or slow down with a longer delay. crawlgate explain URL says who is stopped there.",
            hosts(|host| host.challenges + host.stopped(), turned_away),
        ),
        finding(
            "Blocked hosts that jobs still ask for",
            "Drop them from the jobs. crawlgate log --reason host-blocked says which jobs, and why each host is blocked.",
            hosts(
                |host| host.with_reason(Reason::HostBlocked),
                |host| count_of(host.with_reason(Reason::HostBlocked), "request"),
            ),
        ),
        finding(
            "Budgets that ran out",
            "Fetch less, or raise max_per_day or --max-requests. crawlgate log --reason budget-spent says which budget, and whose requests.",
            hosts(
                |host| host.with_reason(Reason::BudgetSpent),
                |host| {
                    format!(
                        "{} past it",
                        count_of(host.with_reason(Reason::BudgetSpent), "request")
                    )
                },
            ),
        ),
        finding(
            "Refused day after day",
            "Drop these URLs from the job, or ask the site's operator.",
            hosts(
                |host| {
                    if host.days_refused > 1 {
                        host.refused
                    } else {
                        0
                    }
                },
                |host| {
                    format!(
                        "{} of {} refused, on {} days{}",
                        host.refused,
                        host.figures.requests,
                        host.days_refused,
                        top_reason(&host.reasons)
                    )
                },
            ),
        ),
        finding(
            "Refused hosts that look like APIs",
            "robots.txt is meant for crawlers. If you use the service's official API under its terms, set api_calls = \"pass\", or for calls with no key add this to the config.",
            suggested_entries(report),
        ),
        finding(
            "Jobs that lose pages",
            "crawlgate log --client NAME --lost lists the pages.",
            losses(report, |cause| !cause.is_the_sites()),
        ),
        finding(
            "Pages that sites did not serve",
            "crawlgate log --client NAME --lost lists the pages, to try again later and more slowly.",
            losses(report, LossCause::is_the_sites),
        ),
        finding(
            "Sites that answer 429",
            "They find the pace too fast. Give each a [[hosts]] entry with a longer delay.",
            hosts(
                |host| host.figures.answered_429,
                |host| {
                    format!(
                        "{} of {}",
                        host.figures.answered_429,
                        count_of(host.figures.requests, "request")
                    )
                },
            ),
        ),
        finding(
            "Sites that answer 5xx",
            "Try again later. If it goes on, the load may be too much: give each a longer delay.",
            hosts(HostReport::server_errors, |host| {
                format!(
                    "{} of {}",
                    host.server_errors(),
                    count_of(host.figures.requests, "request")
                )
            }),
        ),
        finding(
            "robots.txt changed",
            "Check that the jobs still get what they need.",
            changed_rules(report),
        ),
        finding(
            "Report mode would have refused",
            "Before you enforce, drop these URLs, exempt your own hosts, record what owners have permitted, and pass API calls.",
            hosts(
                |host| host.would_refuse,
                |host| {
                    format!(
                        "{} of {}{}",
                        host.would_refuse,
                        count_of(host.figures.requests, "request"),
                        top_reason(&host.would_refuse_reasons)
                    )
                },
            ),
        ),
        finding(
            "Jobs that would lose pages once enforced",
            "They send more at once than the site's pace can serve in time. Send fewer at once, or raise that limit in [pace].",
            jobs(
                report,
                &[
                    Some(Obstacle::MaxWait),
                    Some(Obstacle::MaxHold),
                    Some(Obstacle::MaxQueue),
                ],
            ),
        ),
        finding(
            "Jobs that would need a longer time-out once enforced",
            "Give each a time-out above its wait, send fewer at once, or start it with crawlgate run or env, whose adapters make it wait.",
            jobs(report, &[Some(Obstacle::Timeout)]),
        ),
        finding(
            "Refused in spite of report mode",
            "Blocks, addresses and malformed requests are always enforced. If a host is your own, allow its address in [network].",
            jobs(report, &[None]),
        ),
        finding(
            "No contact in the User-Agent",
            "A site's operator cannot reach you. Set a user_agent with a URL or an e-mail address.",
            clients(
                |client| client.lacks_contact,
                |client| count_of(client.lacks_contact, "request"),
            ),
        ),
        finding(
            "Requests of no client",
            "Find the job at this address, and give it a [[clients]] entry or the right secret.",
            clients(
                |client| client.unauthenticated,
                |client| format!("{} got 407", count_of(client.unauthenticated, "request")),
            ),
        ),
        finding(
            "API calls that passed",
            "robots.txt is not checked for these. Is each host an API that you may call?",
            hosts(
                |host| host.api_calls,
                |host| count_of(host.api_calls, "call"),
            ),
        ),
        finding(
            "Permits in use",
            "robots.txt refuses nothing that these cover. Does each owner still agree?",
            hosts(
                |host| host.permitted,
                |host| {
                    format!(
                        "{}: {}",
                        count_of(host.permitted, "request"),
                        host.permit.as_deref().unwrap_or_default()
                    )
                },
            ),
        ),
        finding(
            "Exemptions in use",
            "robots.txt is not checked for these. Is each reason still true?",
            hosts(
                |host| host.exempted,
                |host| {
                    format!(
                        "{}: {}",
                        count_of(host.exempted, "request"),
                        host.exemption.as_deref().unwrap_or_default()
                    )
                },
            ),
        ),
    ]
}

fn weightiest<T>(all: &[T], weight: fn(&T) -> i64) -> impl Iterator<Item = &T> {
    let mut concerned: Vec<_> = all.iter().filter(|one| weight(one) > 0).collect();
    concerned.sort_by_key(|one| Reverse(weight(one)));
    concerned.into_iter()
}

/// An item for each client and cause, since each cause has a cure of its own.
fn losses(report: &Report, is_wanted: fn(LossCause) -> bool) -> Vec<Item> {
    let mut items = Vec::new();
    for client in &report.clients {
        for (code, &count) in &client.losses {
            let Some(cause) = LossCause::from_code(code).filter(|&cause| is_wanted(cause)) else {
                continue;
            };
            let urls = count_of(count, "URL");
            items.push(Item {
                subject: client.client.clone(),
                is_host: false,
                loss: Some((cause, count)),
                weight: count,
                detail: format!(
                    "{urls} never fetched: {}. {}.",
                    cause.in_words(),
                    cause.cure()
                ),
            });
        }
    }
    items.sort_by_key(|item| Reverse(item.weight));
    items
}

fn turned_away(host: &HostReport) -> String {
    let challenges = (host.challenges > 0).then(|| count_of(host.challenges, "challenge"));
    let stopped =
        (host.stopped() > 0).then(|| format!("{} met a stop", count_of(host.stopped(), "request")));
    Vec::from_iter(challenges.into_iter().chain(stopped)).join(", and ")
}

/// The jobs in report mode that would meet one of these obstacles. `None` stands for a refusal.
fn jobs(report: &Report, obstacles: &[Option<Obstacle>]) -> Vec<Item> {
    let item = |forecast: &JobForecast| {
        let name = &forecast.obstacle;
        let obstacle = Obstacle::ALL.into_iter().find(|it| it.name() == name);
        let wait = show_gap(Some(forecast.max_would_wait_ms));
        let fate = match obstacle {
            _ if !obstacles.contains(&obstacle) => return None,
            None => format!("got {name}"),
            Some(Obstacle::Timeout) => format!("would wait up to {wait}"),
            Some(_) => format!("would meet {name}, with waits up to {wait}"),
        };
        let job = forecast.job.as_ref().map(|job| format!("job \"{job}\" "));
        let host = Some(&*forecast.host).filter(|host| !host.is_empty());
        Some(Item {
            subject: forecast.client.clone(),
            weight: forecast.max_would_wait_ms,
            loss: None,
            is_host: false,
            detail: format!(
                "{}at {}: {} {fate}",
                job.unwrap_or_default(),
                host.unwrap_or("no valid host"),
                count_of(forecast.requests, "request")
            ),
        })
    };
    report.forecasts.iter().filter_map(item).collect()
}

fn top_reason(reasons: &BTreeMap<String, i64>) -> String {
    let top = reasons.iter().max_by_key(|&(_, count)| count);
    top.map(|(code, _)| {
        format!(
            " ({}{code})",
            if reasons.len() > 1 { "mostly " } else { "" }
        )
    })
    .unwrap_or_default()
}

fn suggested_entries(report: &Report) -> Vec<Item> {
    let is_in_preset = APIS.matcher();
    let refused_by_robots = |host: &HostReport| {
        host.reasons
            .iter()
            .filter(|(code, _)| code.starts_with("robots-") && *code != "robots-unreachable")
            .map(|(_, count)| count)
            .sum()
    };
    let item = |report: &HostReport| {
        let HostReport { host, exempted, .. } = report;
        let detail = match Host::parse(host)? {
            _ if *exempted > 0 => return None,
            known if is_in_preset(&known) => "presets = [\"apis\"]".into(),
            _ if looks_like_an_api(host) => format!(
                "[[hosts]] with match = \"{host}\", action = \"exempt\", reason = \"official API\""
            ),
            _ => return None,
        };
        Some(Item {
            subject: host.clone(),
            is_host: true,
            loss: None,
            detail,
            weight: refused_by_robots(report),
        })
    };
    weightiest(&report.hosts, refused_by_robots)
        .filter_map(item)
        .collect()
}

/// Newest first.
fn changed_rules(report: &Report) -> Vec<Item> {
    let item = |version: &crate::record::Version| {
        let change = version
            .change
            .as_ref()
            .filter(|change| *change != NO_RULE_CHANGED)?;
        let day = show_time(version.first_seen).split('T').next()?.to_owned();
        Some(Item {
            subject: version.host.clone(),
            is_host: true,
            loss: None,
            detail: format!("on {day}, {change}"),
            weight: version.id,
        })
    };
    report
        .robots_changes
        .iter()
        .rev()
        .filter_map(item)
        .collect()
}
