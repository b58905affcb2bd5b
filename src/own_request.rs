//! One request of crawlgate's own, to a proxy or a webhook and never to a site.

use std::io;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;

use crate::http::Stream;

/// A response, whose body can be read while `connection` is kept.
pub struct Asked {
    pub response: Response<Incoming>,
    /// Ends when the response has been read or dropped.
    pub connection: AbortOnDropHandle<hyper::Result<http1::Parts<Wire>>>,
}

type Wire = TokioIo<Box<dyn Stream>>;

pub async fn ask(stream: Box<dyn Stream>, request: Request<String>) -> io::Result<Asked> {
    let handshake = http1::handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = handshake.map_err(io::Error::other)?;
    let connection = AbortOnDropHandle::new(tokio::spawn(connection.without_shutdown()));
    let response = sender.send_request(request).await;
    Ok(Asked {
        response: response.map_err(io::Error::other)?,
        connection,
    })
}
