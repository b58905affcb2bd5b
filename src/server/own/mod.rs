//! The pages under `/own/`, where a client of `serve` reads its own decisions and nobody else's.
//!
//! Each takes one JSON value, percent-encoded, as its whole query.

mod event;
mod feed;
mod lines;
mod query;
mod record;
mod tag;

use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::event::Event;
pub use self::feed::{Feeds, RUN_PAGE, RunQuery, find_run};
pub use self::query::{RecordQuery, Wanted};
pub use self::record::{RECORD_PAGE, RecordEnd, RecordLine};
pub use self::tag::with_tag;
use super::Proxy;
use crate::http::{RequestHead, Response};
use crate::pipeline::{PLAIN_TEXT, Peer, page, refusal_page};
use crate::rules::refusal::{Reason, Refusal};

/// The header of `/healthz` by which a proxy says that it has these pages.
pub const OFFER: &str = "Crawlgate-Own-Pages";

/// The target that puts a query to one of the pages.
pub fn target_of(page: &str, query: &impl Serialize) -> String {
    let json = serde_json::to_string(query).expect("every key of its maps is text");
    format!("{page}?{}", utf8_percent_encode(&json, NON_ALPHANUMERIC))
}

/// Answers a request for a page under `/own/`.
pub(super) fn answer(proxy: &Proxy, peer: &mut Peer, head: &RequestHead) -> Response {
    try_answer(proxy, peer, head).unwrap_or_else(|refusal| {
        tracing::warn!(
            client = &*peer.name,
            "refused to show decisions: {}",
            refusal.cause
        );
        refusal_page(&refusal)
    })
}

fn try_answer(proxy: &Proxy, peer: &mut Peer, head: &RequestHead) -> Result<Response, Refusal> {
    let config = proxy.config();
    let client = peer.client(&config, peer.credentials(head).as_ref())?;
    let name = peer.name_as(client);
    let has_a_secret = client.is_some_and(|client| !client.secrets.is_empty());
    let (path, query) = head.target.split_once('?').unwrap_or((&head.target, ""));
    match path {
        RUN_PAGE => {
            let run = Some(read(query)?).filter(RunQuery::is_valid);
            let run = run.ok_or_else(|| Reason::BadRequest.because("this is no run's id"))?;
            Ok(feed::join(proxy, peer, name, run))
        }
        RECORD_PAGE if has_a_secret => Ok(record::answer(config, name, read(query)?)),
        // An address is shared by all who use that machine or network.
        RECORD_PAGE => Err(Reason::AuthRequired
            .because("only a client's secret opens its decisions")
            .cured_by("Ask the proxy's owner for a [[clients]] entry with a token_sha256")),
        _ => Ok(page(
            StatusCode::NOT_FOUND,
            PLAIN_TEXT,
            "there is no such page\n".into(),
        )),
    }
}

fn read<T: DeserializeOwned>(query: &str) -> Result<T, Refusal> {
    serde_json::from_str(&percent_decode_str(query).decode_utf8_lossy()).map_err(|error| {
        Reason::BadRequest
            .because(format!("the proxy cannot read this query ({error})"))
            .cured_by("Use the same release of crawlgate as the proxy")
    })
}
