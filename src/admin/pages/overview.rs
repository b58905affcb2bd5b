//! The first page, and the list of all hosts.

use maud::{Markup, html};

use super::range::Range;
use super::tables::{self, number};
use super::{Context, chart};
use crate::admin::Problem;
use crate::record::{Filter, Finding, findings};
use crate::rules::proxy_url::ProxyUrl;
use crate::text::{printable, shorten};

const FEW: usize = 8;
const ITEMS_PER_FINDING: usize = 3;
const HOSTS_PER_PAGE: usize = 100;

pub fn page(
    Context {
        admin,
        reader,
        query,
    }: &Context,
) -> Result<Markup, Problem> {
    let range = Range::of(query);
    let mut report = reader.report(&range.period(None))?;
    let (latest, _) = reader.page(&Filter::default(), None, FEW)?;
    let (findings, hosts) = (
        findings(&report),
        admin.host_views(std::mem::take(&mut report.hosts)),
    );
    if latest.is_empty() && hosts.is_empty() {
        return Ok(
            html! { div #content data-live { (first_steps(&ProxyUrl::local(admin.proxy_address), !admin.proxy.config().clients.is_empty())) } },
        );
    }
    let sum = |figure: fn(&_) -> i64| number(report.clients.iter().map(figure).sum());
    Ok(html! {
        div .heading { h1 { "Overview" } (range.picker(query)) }
        div #content data-live {
            @if report.dropped > 0 { p .notice.bad { (number(report.dropped)) " decisions of this period are missing, because they could not be stored." } }
            (tables::tiles(&[
                ("Requests", sum(|client| client.requests)),
                ("Refused", sum(|client| client.refused)),
                ("Lost", sum(|client| client.lost)),
                ("Waiting now", number(admin.proxy.pacer().statuses().iter().map(|queue| queue.waiting as i64).sum())),
            ]))
            @if let Some(spared) = report.cache.in_words() { p .dim { (spared) } }
            section { h2 { "Requests over time" } (chart::chart(&report, range)) }
            section {
                h2 { "Hosts" a href=(format!("/hosts?range={}", range.name)) { "All " (number(hosts.len() as i64)) } }
                (tables::hosts(&hosts[..hosts.len().min(FEW)]))
            }
            @if !findings.is_empty() {
                section { h2 { "Needs a look" } div .findings { @for one in &findings { (finding(one)) } } }
            }
            section { h2 { "Latest decisions" a href="/decisions" { "All" } } (tables::decisions(&latest)) }
        }
    })
}

pub fn all_hosts(
    Context {
        admin,
        reader,
        query,
    }: &Context,
) -> Result<Markup, Problem> {
    let (range, search) = (Range::of(query), query.text("search").unwrap_or_default());
    let mut hosts = admin.host_views(reader.report(&range.period(None))?.hosts);
    let wanted = search.to_lowercase();
    hosts.retain(|view| view.report.host.contains(&wanted));
    let skipped = query
        .get("cursor", str::parse::<usize>)?
        .unwrap_or(0)
        .min(hosts.len());
    let end = hosts.len().min(skipped + HOSTS_PER_PAGE);
    Ok(html! {
        div .heading { h1 { "Hosts" } (range.picker(query)) }
        form {
            label { "Name contains" input type="search" name="search" value=(search); }
            input type="hidden" name="range" value=(range.name);
            button { "Search" }
        }
        section #content data-live {
            @if hosts.is_empty() { p .empty { "No host matches in this period." } } @else { (tables::hosts(&hosts[skipped..end])) }
            @if end < hosts.len() { a .more href=(query.with("cursor", &end.to_string())) { "Next hosts" } }
        }
    })
}

fn finding(
    Finding {
        title,
        advice,
        items,
    }: &Finding,
) -> Markup {
    html! {
        div {
            h3 { (title) }
            ul { @for item in items.iter().take(ITEMS_PER_FINDING) {
                li {
                    @if item.is_host { (tables::host_link(&item.subject)) }
                    @else { a href=(tables::decisions_of("client", &item.subject)) { (printable(&item.subject)) } }
                    ": " (printable(&shorten(&item.detail, 160)))
                }
            } }
            p .dim {
                (advice)
                @if items.len() > ITEMS_PER_FINDING { " " code { "crawlgate report" } " has " (number((items.len() - ITEMS_PER_FINDING) as i64)) " more." }
            }
        }
    }
}

fn first_steps(proxy: &ProxyUrl, needs_credentials: bool) -> Markup {
    let credentials = if needs_credentials {
        " -U NAME:SECRET"
    } else {
        ""
    };
    html! {
        section .first-steps {
            h1 { "No requests yet" }
            p { "Send a first one through the proxy, and it will show up here." }
            pre { "curl -o ca.pem " (proxy) "/ca.pem\ncurl -x " (proxy) (credentials) " --cacert ca.pem https://SITE/" }
            p { "Or send a whole script, unchanged:" }
            pre { "crawlgate run --proxy " (proxy.to_string().replace("//", if needs_credentials { "//NAME:SECRET@" } else { "//" })) " --ca ca.pem -- python scrape.py" }
        }
    }
}
