//! The owner's page as a response of the admin port.

use std::io::{self, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use tokio::sync::mpsc;

use super::{OwnersPage, POLICY, PageError};
use crate::admin::query::Query;
use crate::admin::{Admin, Problem};
use crate::record::{self, DAY, Reader};

/// The parts of a page that may wait for a slow reader.
const PARTS_AHEAD: usize = 4;

/// Sends what is written to the response, and waits while that is behind.
struct Parts(mpsc::Sender<Result<Bytes, Problem>>);

pub async fn respond(admin: Arc<Admin>, host: String, query: Query) -> Result<Response, Problem> {
    query.allow_only(&["since", "until"])?;
    let since = query.get("since", record::parse_time)?;
    let since = since.unwrap_or(record::now() - 7 * DAY);
    let until = query.get("until", record::parse_end)?;
    let file_name = format!("inline; filename=\"{host}.html\"");
    let page = OwnersPage::new(&admin.proxy.config(), host, since, until);

    // Its pace is its reader's, so it must not take a thread from the other pages.
    let permit = admin.owners_pages.clone().acquire_owned().await;
    let (sender, mut parts) = mpsc::channel(PARTS_AHEAD);
    tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let reader = Reader::open(&admin.recorder.path).map_err(PageError::from);
        let written = reader.and_then(|reader| page.write(&reader, Parts(sender.clone())));
        if let Err(PageError::Record(error)) = written {
            let _ = sender.blocking_send(Err(error.into()));
        }
    });
    // A fault up to here has its status. A later one breaks the response off.
    let mut first = parts.recv().await.transpose()?;
    let body = futures_util::stream::poll_fn(move |context| match first.take() {
        Some(first) => Some(Ok(first)).into(),
        None => parts.poll_recv(context).map_err(|Problem(_, fault)| fault),
    });
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8".into()),
        (CONTENT_DISPOSITION, file_name),
        (
            CONTENT_SECURITY_POLICY,
            format!("{POLICY}; frame-ancestors 'none'"),
        ),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}

impl Write for Parts {
    fn write(&mut self, part: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(part)));
        sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
