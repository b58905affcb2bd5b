//! The list of hosts.

use maud::{Markup, html};

use super::Context;
use super::forms::choice;
use super::links::{self, Scope};
use crate::admin::Problem;
use crate::admin::hosts::{HostView, LiveHosts};
use crate::admin::search::Search;
use crate::admin::show::{cell, count_of, number};
use crate::record::{MAX_RANKED, show_gap};
use crate::text::printable;

const PER_PAGE: usize = 100;

pub fn page(context: &Context) -> Result<Markup, Problem> {
    let &Context {
        reader,
        query,
        range,
        ..
    } = context;
    let scope = Scope {
        client: query.text("client"),
        ..Scope::all(range)
    };
    let search = Search::new(query.text("search").unwrap_or_default());
    let skipped = query.get("cursor", str::parse::<usize>)?.unwrap_or(0);
    let end = skipped.saturating_add(PER_PAGE);
    let ranking = reader.rank_hosts(&scope.period(), |host| search.finds(host))?;
    let mut names = ranking.top(end.saturating_add(1));
    // A queue is not one client's.
    if scope.client.is_none() {
        names = LiveHosts::new(context.admin, context.queues).around(names);
        names.retain(|host| search.finds(host));
    }
    let has_more = names.len() > end;
    let names = Vec::from_iter(names.into_iter().take(end).skip(skipped));
    let report = reader.report_on(&scope.period(), names.clone())?;
    let views = context.host_views(&names, &report)?;
    Ok(html! {
        div .heading { h1 { "Hosts" } (range.picker(query)) }
        form {
            label { "Name or URL" input type="search" name="search" value=[query.text("search")] placeholder="shop, or a pasted link"; }
            (choice(query, "client", "Client", &reader.client_names()?))
            input type="hidden" name="range" value=(range.name);
            button { "Search" }
        }
        section {
            @if views.is_empty() { p .empty { "No host matches in this period." } } @else { (table(&views, scope)) }
            @if ranking.count().is_none() {
                p .dim { "More than " (number(MAX_RANKED as i64)) " hosts match, so only those that stand out are sure to be listed in order. A search finds any." }
            }
            @if has_more { a .more href=(query.with("cursor", &end.to_string())) { "Next hosts" } }
        }
    })
}

/// The heading of a few hosts, with a link to all `count`. `None` stands for too many to count.
pub fn heading(count: Option<usize>, scope: Scope) -> Markup {
    html! {
        h2 { "Hosts" a href=(scope.hosts()) {
            @match count {
                Some(count) => { "All " (number(count as i64)) }
                None => { "All, over " (number(MAX_RANKED as i64)) }
            }
        } }
    }
}

pub fn table(views: &[HostView], scope: Scope) -> Markup {
    html! {
        table .list.hosts {
            thead { tr {
                th { "Host" } th .figure { "Requests" } th .figure { "Refused" } th .figure { "Lost" } th .figure { "Delay" }
                th .figure title="The Crawl-delay or Request-rate of its latest robots.txt" { "Asked" }
                th .figure { "Smallest gap" } th .figure { "Queue" } th .figure { "Pause" }
            } }
            tbody { @for view in views { (line(view, scope.of_host(&view.report.host))) } }
        }
    }
}

fn line(view: &HostView, scope: Scope) -> Markup {
    let HostView { report, queue, .. } = view;
    let span = |millis: Option<i64>| millis.map(|millis| show_gap(Some(millis)));
    let pause = (queue.pause_ms > 0).then(|| show_gap(Some((queue.pause_ms + 999) / 1000 * 1000)));
    let smallest_gap = span(report.figures.min_gap_ms).map(|gap| {
        html! {
            @if report.figures.short_gaps > 0 {
                a .short href=(scope.decisions(&[("gaps", "short")])) { (gap) }
            } @else {
                (gap)
            }
        }
    });
    html! {
        tr data-key=(report.host) {
            td .name { (links::host(&report.host, scope.range)) (badges(view)) }
            (cell("requests", Some(links::count(report.figures.requests, &scope.decisions(&[])))))
            (cell("refused", Some(links::count(report.refused, &scope.refusals()))))
            (cell("lost", Some(links::count(report.lost, &scope.losses(&[])))))
            (cell("delay", span(queue.delay_ms)))
            (cell("asked", span(view.asked_ms)))
            (cell("smallest gap", smallest_gap))
            (cell("queue", (queue.waiting > 0).then(|| number(queue.waiting as i64))))
            (cell("pause", pause.map(|pause| html! { span .badge.failed { (pause) } })))
        }
    }
}

/// The host's own page spells each out, for a screen on which nothing hovers.
fn badges(
    HostView {
        report,
        queue,
        block,
        ..
    }: &HostView,
) -> Markup {
    let badge = |class: &str, word: &str, title: &str| html! { " " span .badge.(class) title=(printable(title)) { (word) } };
    html! {
        @if let Some(block) = block { (badge("refused", "blocked", block)) }
        @if let Some(reason) = &report.exemption { (badge("exempt", "exempt", reason)) }
        @if let Some(reason) = &report.permit { (badge("permitted", "permitted", reason)) }
        @if report.api_calls > 0 { (badge("api", "api", &count_of(report.api_calls, "API call"))) }
        @if let Some(stop) = queue.stops.first() { (badge("refused", "stopped", &stop.to_string())) }
    }
}
