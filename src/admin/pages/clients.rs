//! The list of clients, and one client with its jobs, runs and losses.

use std::panic::resume_unwind;
use std::thread;

use maud::{Markup, html};

use super::links::{self, Scope};
use super::{Context, chart, hosts, losses, rows};
use crate::admin::Problem;
use crate::admin::show::{cell, number, time};
use crate::record::{ClientReport, Filter, MAX_SEARCHED, WorkList};
use crate::rules::refusal::Reason;
use crate::text::printable;

const PER_PAGE: usize = 100;
const FEW: usize = 8;
/// How many of its stops a client's page names.
const MAX_STOPS: usize = 20;

pub fn list(context: &Context) -> Result<Markup, Problem> {
    let &Context { query, range, .. } = context;
    let clients = context.reader.clients(&range.period())?;
    let skipped = query.get("cursor", str::parse::<usize>)?.unwrap_or(0);
    let end = skipped.saturating_add(PER_PAGE);
    Ok(html! {
        div .heading { h1 { "Clients" } (range.picker(query)) }
        section {
            @if clients.is_empty() {
                p .empty { "No client sent a request in this period." }
            } @else {
                table .list {
                    thead { tr { th { "Client" } th .figure { "Requests" } th .figure { "Refused" } th .figure { "Would be refused" } th .figure { "Lost" } } }
                    tbody { @for client in clients.iter().take(end).skip(skipped) {
                        @let scope = Scope::all(range).of_client(&client.client);
                        @let would_refuse = scope.decisions(&[("decision", "would-refuse")]);
                        tr data-key=(client.client) {
                            td .name { (links::client(&client.client, range)) }
                            (cell("requests", Some(links::count(client.requests, &scope.decisions(&[])))))
                            (cell("refused", Some(links::count(client.refused, &scope.refusals()))))
                            (cell("would be refused", Some(links::count(client.would_refuse, &would_refuse))))
                            (cell("lost", Some(links::count(client.lost, &scope.losses(&[])))))
                        }
                    } }
                }
            }
            @if end < clients.len() { a .more href=(query.with("cursor", &end.to_string())) { "Next clients" } }
        }
    })
}

pub fn page(context: &Context, name: &str) -> Result<Markup, Problem> {
    let &Context {
        reader,
        query,
        range,
        ..
    } = context;
    let scope = Scope::all(range).of_client(name);
    let period = &scope.period();
    let second_reader = reader.try_clone()?;
    // On a large record each takes most of a second.
    let (survey, works) = thread::scope(|threads| {
        let works = threads.spawn(move || second_reader.works(period));
        (reader.survey(period, FEW, Vec::new()), works.join())
    });
    let survey = survey?;
    let works = works.unwrap_or_else(|panic| resume_unwind(panic))?;
    let report = &survey.report;
    let none = ClientReport::default();
    let client = report.clients.first().unwrap_or(&none);
    let busiest = report.hosts.iter().take(FEW).map(|host| host.host.clone());
    let busiest = context.host_views(&Vec::from_iter(busiest), report)?;
    let of_client = Filter {
        client: Some(name.into()),
        ..Filter::default()
    };
    let (latest, _) = reader.page(&of_client, None, FEW)?;
    Ok(html! {
        div .heading { h1 { (printable(name)) } (range.picker(query)) }
        div #standing { (stops(context, name)) }
        dl .tiles {
            (links::tile("Requests", client.requests, scope.decisions(&[])))
            (links::tile("Refused", client.refused, scope.refusals()))
            (links::tile("Lost", client.lost, scope.losses(&[])))
        }
        @if let Some(spared) = report.cache.in_words() { p .dim { (spared) } }
        section #chart { h2 { "Requests over time" } (chart::chart(report, scope)) }
        @if client.lost > 0 {
            section #losses {
                h2 { "Losses" a href=(scope.losses(&[])) { "All " (number(client.lost)) } }
                (losses::causes(&client.losses, |code| scope.losses(&[("cause", code)])))
            }
        }
        (super::findings::section(report, scope))
        section #jobs {
            h2 { "Jobs" }
            (work_table(&works.jobs, scope, "Job", "No request named its job with Crawlgate-Job in this period."))
        }
        section #runs {
            h2 { "Runs" }
            (work_table(&works.runs, scope, "Run", "No request came from crawlgate run in this period."))
        }
        @if works.is_partial {
            p .notice { "This period has too many decisions, so the requests of jobs and runs are counted only among the latest, " (number(MAX_SEARCHED)) " at most. Choose a shorter one for whole figures." }
        }
        @if !busiest.is_empty() {
            section #hosts { (hosts::heading(survey.host_count, scope)) (hosts::table(&busiest, scope)) }
        }
        section #latest {
            h2 { "Latest decisions" a href=(links::with_query("/decisions", &[("client", name)])) { "All" } }
            @if latest.is_empty() { p .empty { "None yet." } } @else { (rows::table(&latest, range)) }
        }
    })
}

fn stops(context: &Context, client: &str) -> Markup {
    let stopped = context.queues.all().filter_map(|queue| {
        let stop = queue.stops.into_iter().find(|stop| stop.client == client)?;
        Some((queue.queue?, queue.host, stop))
    });
    let mut stopped = Vec::from_iter(stopped);
    stopped.sort_by(|a, b| a.0.cmp(&b.0));
    html! {
        @for (queue, host, stop) in stopped.iter().take(MAX_STOPS) {
            p .notice.bad data-key=(queue) {
                "At " @if let Some(host) = host { (links::host(&host.to_string(), context.range)) } @else { (queue) }
                ", " (printable(&stop.to_string())) ". " (Reason::SiteRefusing.cure()) "."
            }
        }
        @if stopped.len() > MAX_STOPS { p .notice.bad { "It is stopped at " (number((stopped.len() - MAX_STOPS) as i64)) " more." } }
    }
}

/// `heading` in lower case is the filter that finds a row's decisions.
fn work_table(list: &WorkList, scope: Scope, heading: &str, if_empty: &str) -> Markup {
    let works = list.newest_first();
    let kind = heading.to_lowercase();
    html! {
        @if works.is_empty() {
            p .empty { (if_empty) }
        } @else {
            table .list {
                thead { tr {
                    th { (heading) } th .figure { "First request (UTC)" } th .figure { "Last request" }
                    th .figure { "Requests" } th .figure { "Refused" } th .figure { "Lost" }
                } }
                tbody { @for work in &works {
                    @let only = (&*kind, &*work.name);
                    tr data-key=(work.name) {
                        td .name { a href=(scope.decisions(&[only])) { (printable(&work.name)) } }
                        (cell("from", Some(time(work.first))))
                        (cell("to", Some(time(work.last))))
                        (cell("requests", Some(links::count(work.requests, &scope.decisions(&[only])))))
                        (cell("refused", Some(links::count(work.refused, &scope.decisions(&[only, ("decision", "refused")])))))
                        (cell("lost", Some(links::count(work.lost, &scope.losses(&[only])))))
                    }
                } }
            }
        }
        @if list.has_more { p .dim { "These are the latest " (works.len()) "." } }
    }
}
