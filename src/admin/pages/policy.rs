//! What the team itself has put in force: blocks, budgets and permits.

use jiff::Timestamp;
use maud::{Markup, html};
use tokio::runtime::Handle;

use super::{Context, links};
use crate::admin::show::{cell, time};
use crate::http::Host;
use crate::rules::permits::PermitEntry;
use crate::text::printable;

/// Every block, and each permit that has ended.
pub fn of_all(context: &Context) -> Markup {
    let config = context.admin.proxy.config();
    let ended = Vec::from_iter(config.permits.ended(Timestamp::now()));
    let mut blocks = Vec::from_iter(config.blocks.iter());
    blocks.sort_by_key(|(site, block)| (std::cmp::Reverse(block.since), site.to_string()));
    html! {
        @if !blocks.is_empty() {
            section #blocks {
                h2 { "Blocks" }
                table .list {
                    thead { tr { th { "Site, with its subdomains" } th { "Reason" } th .figure { "Since (UTC)" } th .figure { "Until" } } }
                    tbody { @for (site, block) in blocks {
                        tr data-key=(site) {
                            td .name { (links::host(&site.to_string(), context.range)) }
                            td .name { (printable(&block.reason)) }
                            (cell("since", Some(time(block.since.as_millisecond()))))
                            (cell("until", block.until.map(|until| time(until.as_millisecond()))))
                        }
                    } }
                }
            }
        }
        @if !ended.is_empty() {
            section #ended-permits {
                h2 { "Permits that have ended" }
                ul .remarks { @for permit in ended { li { (describe_ended(permit)) } } }
            }
        }
    }
}

/// Notices of a host's block, and of its permits that have ended.
pub fn of_host(context: &Context, host: &Host) -> Markup {
    let config = context.admin.proxy.config();
    let permits = config.permits.at(host);
    html! {
        @if let Some((site, block)) = config.blocks.covering(host) {
            p .notice.bad { (printable(&block.describe(site))) }
        }
        @for permit in permits.filter(|permit| permit.has_ended(Timestamp::now())) {
            p .notice { (describe_ended(permit)) }
        }
    }
}

/// Today's use of a host's budgets. It waits for the store.
pub fn budgets(context: &Context, host: &Host) -> Markup {
    html! {
        @match Handle::current().block_on(context.admin.proxy.budgets(host)) {
            Ok(standings) => @for standing in standings { p { "Budget: " (printable(&standing.to_string())) "." } },
            Err(fault) => p { "The use of its budgets is unknown: " (fault) "." },
        }
    }
}

fn describe_ended(permit: &PermitEntry) -> String {
    let end = permit.until.as_ref().map_or("", |until| &until.as_written);
    let words = format!(
        "The permit for {} ({}) ended with {end}, so robots.txt binds again. Ask the owner to renew it, or remove it.",
        permit.hosts(),
        permit.reason
    );
    printable(&words).into_owned()
}
