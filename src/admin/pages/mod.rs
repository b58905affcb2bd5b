//! The dashboard. maud escapes every value, and the content policy allows no inline script.
//!
//! `refresh.js` keeps a page up to date in place. It matches an element with its fresh copy by its
//! `id` or `data-key`, so whatever can move or come between others has one.

mod chart;
mod clients;
mod decision;
mod decisions;
mod findings;
mod forms;
mod host;
mod hosts;
mod links;
mod losses;
mod notices;
mod overview;
mod policy;
mod range;
mod robots;
mod rows;

use maud::{DOCTYPE, Markup, html};

use self::range::Range;
use super::hosts::{HostView, views};
use super::query::Query;
use super::queues::Queues;
use super::{Admin, Problem};
use crate::record::{self, Reader, Report};
use crate::text::printable;

/// What every page is made from.
struct Context<'a> {
    admin: &'a Admin,
    reader: &'a Reader,
    queues: &'a Queues<'a>,
    query: &'a Query,
    range: Range,
}

#[derive(Clone)]
pub enum Page {
    Overview,
    Hosts,
    Host(String),
    Clients,
    Client(String),
    Decisions,
    Decision(i64),
    Losses,
}

impl Context<'_> {
    fn host_views(&self, names: &[String], report: &Report) -> record::Result<Vec<HostView>> {
        views(self.reader, self.queues, names, &report.hosts)
    }
}

impl Page {
    fn title(&self) -> &str {
        match self {
            Self::Overview => "Overview",
            Self::Hosts => "Hosts",
            Self::Clients => "Clients",
            Self::Host(name) | Self::Client(name) => name,
            Self::Decisions => "Decisions",
            Self::Decision(_) => "Decision",
            Self::Losses => "Lost URLs",
        }
    }

    /// The path of the menu's entry that this page is under.
    fn section(&self) -> &'static str {
        match self {
            Self::Overview => "/",
            Self::Hosts | Self::Host(_) => "/hosts",
            Self::Clients | Self::Client(_) => "/clients",
            Self::Decisions | Self::Decision(_) | Self::Losses => "/decisions",
        }
    }
}

/// Renders a whole page. A record that cannot be read is a notice on it.
pub fn render(admin: &Admin, reader: record::Result<Reader>, page: &Page, query: &Query) -> Markup {
    let queues = Queues::new(admin);
    let content = reader.map_err(Problem::from).and_then(|reader| {
        let context = Context {
            admin,
            reader: &reader,
            queues: &queues,
            query,
            range: Range::of(query),
        };
        match page {
            Page::Overview => overview::page(&context),
            Page::Hosts => hosts::page(&context),
            Page::Host(host) => host::page(&context, host),
            Page::Clients => clients::list(&context),
            Page::Client(name) => clients::page(&context, name),
            Page::Decisions => decisions::page(&context),
            Page::Decision(id) => decision::page(&context, *id),
            Page::Losses => losses::page(&context),
        }
    });
    let content = content
        .unwrap_or_else(|Problem(_, message)| html! { p .notice.bad role="alert" { (message) } });
    layout(admin, &queues, page, &content)
}

fn layout(admin: &Admin, queues: &Queues, page: &Page, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(page.title())) " · crawlgate" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script src="/refresh.js" defer {}
            }
            body {
                header {
                    a .brand href="/" { img src="/icon.svg" alt=""; span { "crawlgate" } }
                    nav {
                        @for (href, name) in [("/", "Overview"), ("/hosts", "Hosts"), ("/clients", "Clients"), ("/decisions", "Decisions")] {
                            @let is_here = href == page.section();
                            a href=(href) aria-current=[is_here.then_some("page")] { (name) }
                        }
                    }
                    button #pause type="button" hidden { "Live" }
                }
                main {
                    div #notices { (notices::notices(admin, queues)) }
                    (content)
                }
                footer { "crawlgate " (env!("CARGO_PKG_VERSION")) " · pace store: " (admin.proxy.pacer().store.as_ref().map_or("memory", |store| &store.name)) " · times are in UTC · " a href="/metrics" { "metrics" } }
            }
        }
    }
}
