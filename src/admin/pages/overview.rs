//! The first page.

use maud::{Markup, html};

use super::links::{self, Scope};
use super::{Context, chart, findings, hosts, policy, rows};
use crate::admin::Problem;
use crate::admin::hosts::LiveHosts;
use crate::admin::show::{self, number};
use crate::record::Filter;
use crate::rules::decision::WORDS;
use crate::rules::proxy_url::ProxyUrl;

const FEW: usize = 8;

pub fn page(context: &Context) -> Result<Markup, Problem> {
    let &Context {
        admin,
        reader,
        query,
        range,
        ..
    } = context;
    let scope = Scope::all(range);
    let live = LiveHosts::new(admin, context.queues);
    let waiting = live.waiting as i64;
    let urgent = live.first.iter().take(FEW).cloned().collect();
    let survey = reader.survey(&scope.period(), FEW, urgent)?;
    let report = &survey.report;
    let mut names = live.around(report.hosts.iter().map(|host| host.host.clone()).collect());
    let host_count = survey.host_count.map(|count| count.max(names.len()));
    names.truncate(FEW);
    let (latest, _) = reader.page(&Filter::default(), None, FEW)?;
    if latest.is_empty() && names.is_empty() {
        let proxy = ProxyUrl::local(admin.proxy_address);
        let needs_credentials = !admin.proxy.config().clients.is_empty();
        return Ok(html! { (first_steps(&proxy, needs_credentials)) (policy::of_all(context)) });
    }
    let sum = |is_counted: fn(&str) -> bool| -> i64 {
        let counts = report
            .timeline
            .values()
            .flat_map(|bar| WORDS.iter().zip(bar));
        counts
            .filter(|(word, _)| is_counted(word))
            .map(|(_, count)| count)
            .sum()
    };
    let lost = report.clients.iter().map(|client| client.lost).sum();
    Ok(html! {
        div .heading { h1 { "Overview" } (range.picker(query)) }
        @if report.dropped > 0 { p #dropped .notice.bad { (number(report.dropped)) " decisions of this period are missing, because they could not be stored." } }
        dl .tiles {
            (links::tile("Requests", sum(|_| true), scope.decisions(&[])))
            (links::tile("Refused", sum(|word| word == "refused"), scope.refusals()))
            (links::tile("Lost", lost, scope.losses(&[])))
            (show::tile("Waiting now", &number(waiting), None))
        }
        @if let Some(spared) = report.cache.in_words() { p .dim { (spared) } }
        section #chart { h2 { "Requests over time" } (chart::chart(report, scope)) }
        section #hosts { (hosts::heading(host_count, scope)) (hosts::table(&context.host_views(&names, report)?, scope)) }
        (findings::section(report, scope))
        (policy::of_all(context))
        section #latest { h2 { "Latest decisions" a href="/decisions" { "All" } } (rows::table(&latest, range)) }
    })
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
