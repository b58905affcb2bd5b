//! The one way by which a request reaches a site.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use super::{Exchange, Settings, Upstream};
use crate::config::Http2;
use crate::http::{Body, Fields, Origin, Request, RequestHead, Scheme, starts_with};
use crate::http2;
use crate::progress::Progress;
use crate::rules::refusal::{RAISE_OWN_TIMEOUT, Reason, Refusal};
use crate::signing::Signer;
use crate::text::duration;

/// The right to write one request to one origin, for as long as the verdict behind it stands.
///
/// There are two kinds: a page's, which the gate and the pacer give together, and robots.txt's.
pub trait Permit: Send {
    /// What remains once it is spent, such as the slot that the request holds.
    type Receipt;

    /// The settings under which it was given. A reload voids it.
    fn settings(&self) -> &Arc<Settings>;

    fn origin(&self) -> &Origin;

    /// What signs the request, if it is to be signed.
    fn signer(&self) -> Option<&Signer>;

    /// The client's own limit on the time to connect, beside `connect_timeout`.
    fn dial_limit(&self) -> Option<Duration> {
        None
    }

    /// The last check. `has_dialled` tells that a connection was waited for since it was given.
    fn confirm(&mut self, has_dialled: bool) -> impl Future<Output = bool> + Send;

    /// Notes that the site is being asked.
    fn spend(self) -> Self::Receipt;
}

/// A request that is ready for its site.
pub struct Outgoing<'a> {
    /// The head, with a Host and a target that is a path.
    pub head: RequestHead,
    /// The body, which is taken only if the request is written.
    pub body: &'a mut Body,
    pub progress: &'a Arc<Progress>,
    /// Whether `http2 = "auto"` offers HTTP/2 for this request.
    pub wants_http2: bool,
    /// Whether it may take an idle connection.
    pub may_reuse: bool,
    /// The longest that the site may be silent.
    pub response_timeout: Duration,
}

impl Upstream {
    /// Finds a connection, checks the permit, signs, and starts to write the request.
    ///
    /// `None` means that the permit or the connection no longer held, and nothing was written. Otherwise the caller
    /// awaits the exchange at once, and nothing else before it.
    pub async fn send<P: Permit>(
        &self,
        mut permit: P,
        outgoing: Outgoing<'_>,
    ) -> Result<Option<(Exchange, P::Receipt)>, Refusal> {
        let settings = permit.settings().clone();
        let origin = permit.origin();
        let offers_http2 = outgoing.offers_http2(settings.config.network.http2, origin);
        let is_repeatable = outgoing.is_repeatable();
        let idle = outgoing
            .may_reuse
            .then(|| settings.pool.take(origin, offers_http2, is_repeatable));
        let idle = idle.flatten();
        let is_reused = idle.is_some();
        let mut connection = match idle {
            Some(connection) => connection,
            // Boxed, so that a request that does not dial is spared its memory.
            None => match Box::pin(self.connect_within(
                permit.dial_limit(),
                &settings,
                origin,
                offers_http2,
            ))
            .await
            {
                Ok(connection) => connection,
                Err(refusal) => {
                    // A site that is down should not be knocked at any faster than one that is up.
                    permit.spend();
                    return Err(refusal);
                }
            },
        };
        let is_confirmed = permit.confirm(!is_reused).await && !settings.is_replaced();
        // The store may have taken long enough for the site to start closing the connection.
        if is_reused && !connection.idle_limits.allow(Instant::now(), is_repeatable) {
            return Ok(None);
        }
        if !is_confirmed {
            settings.keep(connection);
            return Ok(None);
        }

        let Outgoing {
            mut head,
            body,
            progress,
            ..
        } = outgoing;
        // Only now, since a signature lasts a minute and every wait is over.
        if let Some(signer) = permit.signer() {
            let signed = signer.sign(&mut head.fields, permit.origin(), Timestamp::now());
            signed.map_err(|_| Refusal::overloaded("the request could not be signed"))?;
        }
        let receipt = permit.spend();
        let may_pool = !head.fields.lists("Connection", "close")
            && !authenticates_the_connection(&head.fields);
        let body = progress.track_upload(std::mem::take(body));
        progress.touch();
        connection.start(Request { head, body });
        let exchange = Exchange {
            connection,
            progress: progress.clone(),
            response_timeout: outgoing.response_timeout,
            settings,
            may_pool,
            may_repeat: is_reused && is_repeatable,
        };
        Ok(Some((exchange, receipt)))
    }

    async fn connect_within(
        &self,
        limit: Option<Duration>,
        settings: &Arc<Settings>,
        origin: &Origin,
        offers_http2: bool,
    ) -> Result<Box<Connection>, Refusal> {
        let limit = limit.unwrap_or(Duration::MAX);
        let connected = timeout(limit, self.connect(settings, origin, offers_http2)).await;
        connected.map_err(|_| {
            Reason::UpstreamTimeout
                .because(format!(
                    "no connection to {origin} was made within the client's own time-out of {}",
                    duration(limit)
                ))
                .cured_by(RAISE_OWN_TIMEOUT)
        })?
    }
}

impl Outgoing<'_> {
    fn offers_http2(&self, setting: Http2, origin: &Origin) -> bool {
        let is_wanted = match setting {
            Http2::Auto => self.wants_http2,
            Http2::Always => true,
            Http2::Never => false,
        };
        is_wanted
            && origin.scheme == Scheme::Https
            && !authenticates_the_connection(&self.head.fields)
            && http2::can_carry(&self.head)
    }

    /// A body is streamed and not kept, so a request that has one is never repeated.
    fn is_repeatable(&self) -> bool {
        self.head.method.is_idempotent() && self.body.size().is_empty()
    }
}

/// NTLM and Negotiate log in an HTTP/1 connection itself, which another client must not inherit.
fn authenticates_the_connection(fields: &Fields) -> bool {
    fields
        .all("Authorization")
        .any(|value| starts_with(value, "ntlm") || starts_with(value, "negotiate"))
}
