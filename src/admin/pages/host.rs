//! One host: what is in force there, its figures, its robots.txt and its latest decisions.

use maud::{Markup, html};

use super::links::{self, Scope};
use super::{Context, chart, policy, robots, rows};
use crate::admin::Problem;
use crate::admin::hosts::HostView;
use crate::admin::search::in_unicode;
use crate::admin::show::{self, count_of, number};
use crate::http::Host;
use crate::record::{Filter, HostReport, show_gap};
use crate::rules::refusal::Reason;
use crate::text::printable;

const LATEST: usize = 15;

pub fn page(context: &Context, host: &str) -> Result<Markup, Problem> {
    let &Context {
        reader,
        query,
        range,
        ..
    } = context;
    let scope = Scope::all(range).of_host(host);
    let report = reader.report(&scope.period())?;
    let view = context.host_views(&[host.into()], &report)?.remove(0);
    let config = context.admin.proxy.config();
    let parsed = Host::parse(host);
    let paced = parsed.as_ref().filter(|host| config.entry(host).is_paced());
    let queue = paced.map(|host| config.queue_of(host).describe(config.pace.per));
    let of_host = Filter {
        host: Some(host.into()),
        ..Filter::default()
    };
    let (latest, _) = reader.page(&of_host, None, LATEST)?;
    let since = show::time(range.since);
    let owners_page = links::with_query(&format!("/hosts/{host}/report"), &[("since", &since)]);
    let figures = view.report.figures;
    Ok(html! {
        div .heading {
            h1 { (host) @if let Some(unicode) = in_unicode(host) { " " bdi .dim { (unicode) } } }
            a .owners-page href=(owners_page) { "Page for its owner" }
            (range.picker(query))
        }
        div #standing {
            @if let Some(host) = &parsed { (policy::of_host(context, host)) }
            (standing(&view))
        }
        dl .tiles {
            (links::tile("Requests", figures.requests, scope.decisions(&[])))
            (links::tile("Refused", view.report.refused, scope.refusals()))
            (links::tile("Lost", view.report.lost, scope.losses(&[])))
            (show::tile("Waiting now", &number(view.queue.waiting as i64), None))
            (show::tile("Gap asked", &show_gap(view.asked_ms), None))
            (show::tile("Smallest gap", &show_gap(figures.min_gap_ms), None))
        }
        div #remarks .remarks {
            (gaps(&view, scope))
            (answers(&view.report))
            @if let Some(spared) = view.report.cache.in_words() { p { (spared) } }
            @if let Some(wait @ 1..) = view.report.max_would_wait_ms { p { "Once enforced, requests in report mode would have waited up to " (show_gap(Some(wait))) "." } }
            @if let Some(host) = &parsed { (policy::budgets(context, host)) }
            @if let Some(queue) = &queue { p { "One pace holds for " (queue) "." } }
        }
        section #chart { h2 { "Requests over time" } (chart::chart(&report, scope)) }
        (robots::of_host(context, host)?)
        section #latest {
            h2 { "Latest decisions" a href=(links::with_query("/decisions", &[("host", host)])) { "All" } }
            @if latest.is_empty() { p .empty { "None yet." } } @else { (rows::table(&latest, range)) }
        }
    })
}

fn standing(HostView { report, queue, .. }: &HostView) -> Markup {
    html! {
        @if let Some(reason) = &report.exemption { p .notice { "Exempt from robots.txt: " (printable(reason)) } }
        @if let Some(reason) = &report.permit { p .notice { (count_of(report.permitted, "request")) " went under a permit: " (printable(reason)) } }
        @if report.api_calls > 0 { p .notice { (count_of(report.api_calls, "API call")) " passed with no check of robots.txt." } }
        @if queue.pause_ms > 0 { p .notice { "Paused for another " (show_gap(Some(queue.pause_ms))) ", because the site asked to slow down." } }
        @if queue.floor_ms > 0 { p .notice { "The site answered 429 to gaps below " (show_gap(Some(queue.floor_ms))) ", so none is shorter. Give it a [[hosts]] entry with at least that delay." } }
        @for stop in &queue.stops { p .notice.bad { (printable(&stop.to_string())) ". " (Reason::SiteRefusing.cure()) "." } }
    }
}

fn gaps(view: &HostView, scope: Scope) -> Markup {
    let figures = view.report.figures;
    html! {
        @if figures.short_gaps > 0 {
            p { a .short href=(scope.decisions(&[("gaps", "short")])) { (count_of(figures.short_gaps, "gap")) " shorter than it asked" } "." }
        }
        @if figures.min_gap_ms.is_some() && figures.crawl_delay_ms != view.asked_ms {
            p {
                "At the time of the smallest gap, "
                @match figures.crawl_delay_ms {
                    Some(asked) => { "the gap asked was " (show_gap(Some(asked))) "." }
                    None => "no gap was asked.",
                }
            }
        }
    }
}

fn answers(report: &HostReport) -> Markup {
    let count = |(status, &count)| format!("{} with {status}", number(count));
    let counts: Vec<_> = report.statuses.iter().map(count).collect();
    html! {
        @if !counts.is_empty() {
            p {
                "The site answered " (counts.join(", ")) "."
                @if report.challenges > 0 { " Challenges among them: " (number(report.challenges)) "." }
            }
        }
    }
}
