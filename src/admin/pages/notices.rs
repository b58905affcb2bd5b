//! What is amiss with this process, at the top of every page.

use std::sync::atomic::Ordering;

use maud::{Markup, html};

use crate::admin::Admin;
use crate::admin::queues::Queues;
use crate::admin::show::number;
use crate::config::Kept;
use crate::text::printable;

pub fn notices(admin: &Admin, queues: &Queues) -> Markup {
    let config = admin.proxy.config();
    let dropped = admin.recorder.dropped.load(Ordering::Relaxed);
    html! {
        @if let Some(failed) = admin.proxy.failed_reload() {
            p #reload .notice.bad role="alert" { (printable(&failed.to_string())) }
        }
        @if let Some(store) = &admin.proxy.pacer().store {
            @if let Some(fault) = store.fault() {
                @let cost = if store.refuses_when_down() { "paced requests are refused" } else { "this process paces alone" };
                p .notice.bad role="alert" { "The pace store " (store.name) " is down, so " (cost) ": " (fault) "." }
            } @else if let Some(fault) = &queues.fault {
                p .notice { "Only the pauses and stops that this process has met are shown, because the pace store cannot be listed: " (fault) "." }
            }
        }
        @if let Some(fault) = admin.recorder.fault() {
            p .notice.bad role="alert" { "Decisions are not being stored, though requests are still checked and paced: " (fault) "." }
        }
        @if dropped > 0 {
            p .notice.bad { (number(dropped as i64)) " decisions could not be stored since this process started." }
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
