//! The dashboard. maud escapes every value, and the content policy allows no inline script.

mod chart;
mod decisions;
mod host;
mod overview;
mod range;
mod tables;

use std::sync::atomic::Ordering;

use maud::{DOCTYPE, Markup, html};

use super::query::Query;
use super::{Admin, Problem};
use crate::config::Kept;
use crate::record::{self, Reader};

/// What every page is made from.
struct Context<'a> {
    admin: &'a Admin,
    reader: &'a Reader,
    query: &'a Query,
}

#[derive(Clone)]
pub enum Page {
    Overview,
    Hosts,
    Host(String),
    Decisions,
}

impl Page {
    fn title(&self) -> &str {
        match self {
            Self::Overview => "Overview",
            Self::Hosts => "Hosts",
            Self::Host(host) => host,
            Self::Decisions => "Decisions",
        }
    }

    /// The path of the menu's entry that this page is under.
    fn section(&self) -> &'static str {
        match self {
            Self::Overview => "/",
            Self::Hosts | Self::Host(_) => "/hosts",
            Self::Decisions => "/decisions",
        }
    }
}

/// Renders a whole page. A record that cannot be read is a notice on it.
pub fn render(admin: &Admin, reader: record::Result<Reader>, page: &Page, query: &Query) -> Markup {
    let content = reader.map_err(Problem::from).and_then(|reader| {
        let context = Context {
            admin,
            reader: &reader,
            query,
        };
        match page {
            Page::Overview => overview::page(&context),
            Page::Hosts => overview::all_hosts(&context),
            Page::Host(host) => host::page(&context, host),
            Page::Decisions => decisions::page(&context),
        }
    });
    let content = content
        .unwrap_or_else(|Problem(_, message)| html! { p .notice.bad role="alert" { (message) } });
    layout(admin, page, &content)
}

fn layout(admin: &Admin, page: &Page, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title()) " · crawlgate" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script src="/refresh.js" defer {}
            }
            body {
                header {
                    a .brand href="/" { img src="/icon.svg" alt=""; span { "crawlgate" } }
                    nav {
                        @for (href, name) in [("/", "Overview"), ("/hosts", "Hosts"), ("/decisions", "Decisions")] {
                            @let is_here = href == page.section();
                            a href=(href) aria-current=[is_here.then_some("page")] { (name) }
                        }
                    }
                    button #pause type="button" hidden { "Live" }
                }
                main {
                    div #notices data-live { (notices(admin)) }
                    (content)
                }
                footer { "crawlgate " (env!("CARGO_PKG_VERSION")) " · pace store: " (admin.proxy.pacer().store.as_ref().map_or("memory", |store| &store.name)) " · times are in UTC · " a href="/metrics" { "metrics" } }
            }
        }
    }
}

fn notices(admin: &Admin) -> Markup {
    let (config, dropped) = (
        admin.proxy.config(),
        admin.recorder.dropped.load(Ordering::Relaxed),
    );
    html! {
        @if let Some(store) = &admin.proxy.pacer().store {
            @if let Some(fault) = store.fault() {
                @let cost = if store.refuses_when_down() { "paced requests are refused" } else { "this process paces alone" };
                p .notice.bad role="alert" { "The pace store " (store.name) " is down, so " (cost) ": " (fault) "." }
            }
        }
        @if let Some(fault) = admin.recorder.fault() {
            p .notice.bad role="alert" { "Decisions are not being stored, though requests are still checked and paced: " (fault) "." }
        }
        @if dropped > 0 {
            p .notice.bad { (tables::number(dropped as i64)) " decisions could not be stored since this process started." }
        }
        @if let Some(whom) = config.who_is_only_reported() {
            p .notice { "Report mode for " (whom) ": nothing is paced, and what would be refused is forwarded." }
        }
        @match config.record.kept {
            Kept::All => {}
            Kept::Refused => p .notice { "Only refusals are recorded. Set " code { "[log] record = \"all\"" } " to see every request." },
            Kept::Nothing => p .notice { "The record is off. Set " code { "[log] record = \"all\"" } " to see requests here." },
        }
    }
}
