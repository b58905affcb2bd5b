//! Sends a permitted request to its site, and keeps the pace informed until the response has ended.

use std::future::pending;
use std::pin::pin;
use std::task::{self, Poll};

use http::StatusCode;

use super::answer_reader::{AnswerReader, Heard};
use super::cache_step::{self, CacheStep};
use super::decision_guard::DecisionGuard;
use super::identify::SiteRequest;
use super::see_through::SeeThrough;
use super::waiter::PagePermit;
use super::{Answer, Context, Tunnel, TunnelKind, client_timeout, foresee, headers};
use crate::cache::Fetch;
use crate::config::Config;
use crate::gate::Screen;
use crate::http::{Body, BodyError, BodySource, Frame, Response};
use crate::pacing::Slot;
use crate::rules::caching::Saving;
use crate::rules::refusal::{Reason, Refusal};
use crate::upstream::{Exchange, Outgoing, Unanswered};

/// One request's attempts to reach its site.
pub struct Forwarder<'a> {
    request: &'a SiteRequest<'a>,
    body: Body,
    /// False once a reused connection has died under it, so it is written at most twice.
    may_reuse: bool,
}

impl<'a> Forwarder<'a> {
    pub fn new(request: &'a SiteRequest, body: Body) -> Self {
        Self {
            request,
            body,
            may_reuse: true,
        }
    }

    /// The site's answer. `None` means that the request needs a new verdict and a new turn: its
    /// permit was voided, a reused connection had died and the request is safe to repeat, or the site
    /// confirmed a copy that the cache cannot serve.
    pub async fn send(
        &mut self,
        cx: &Context,
        permit: PagePermit<'_>,
        cache: &mut CacheStep,
        decision: &mut DecisionGuard<'_>,
    ) -> Result<Option<Answer>, Refusal> {
        let SiteRequest { peer, progress, .. } = self.request;
        if peer.has_hung_up {
            // The server drops this future as soon as it waits.
            return pending().await;
        }
        let config = permit.case().settings.config.clone();
        let mut reader = AnswerReader::new(self.request);
        reader.watch(&cx.pacer, permit.case(), decision).await;
        let charge = cx.gate.charge(permit.case(), decision).await?;
        foresee::join(cx, self.request, permit.allowed(), decision);
        let screen = Screen::of(permit.case());
        let mut outgoing = Outgoing {
            head: headers::finish_request(&self.request.head, permit.allowed()),
            body: &mut self.body,
            progress,
            wants_http2: peer
                .inside
                .as_ref()
                .is_some_and(|inside| inside.offers_http2),
            may_reuse: self.may_reuse,
            response_timeout: config.network.response_timeout,
        };
        let fetch = cache.start_fetch(&mut outgoing.head.fields);
        let user_agent = outgoing.head.user_agent();
        let sent = peer
            .unless_stopping(pin!(cx.upstream.send(permit, outgoing)))
            .await?;
        let Some((exchange, slot)) = sent else {
            if let Some(charge) = charge {
                charge.refund().await;
            }
            return Ok(None);
        };
        decision.sent(user_agent);
        if let Some(charge) = charge {
            charge.spend();
        }
        let is_paced = slot.is_some();
        let response = SeeThrough::new(receive(exchange, slot, reader, fetch), progress, is_paced);
        let response = {
            let mut response = pin!(client_timeout::limit(self.request, response));
            // Boxed, so that no other request carries its timer.
            if config.record.is_shared
                && let Some(prompt) = Box::pin(decision.prompt_answer(response.as_mut())).await
            {
                prompt
            } else {
                response.await
            }
        };
        let response = response.map(|(response, heard)| {
            heard.enter_in(decision);
            response
        });
        match response {
            Ok(None) => {
                cache.stop_revalidating();
                Ok(None)
            }
            Ok(Some((mut response, saving))) => {
                let copies = &cx.gate.robots.copies;
                copies.note_server(&config, &self.request.target.origin, &response.head.fields);
                if let Some(screen) = screen {
                    screen.judge(&response.head, decision)?;
                }
                decision.saving = saving;
                // A body from the cache is not the site's to be slow with.
                if saving.is_none() {
                    response.body = client_timeout::limit_body(self.request, response.body);
                }
                self.pass_back(response, &config).map(Some)
            }
            Err(unanswered) if unanswered.may_repeat => {
                self.may_reuse = false;
                Ok(None)
            }
            Err(unanswered) => Err(unanswered.refusal),
        }
    }

    /// Makes the site's response fit for the client.
    fn pass_back(&self, response: Response, config: &Config) -> Result<Answer, Refusal> {
        let Response {
            mut head,
            body,
            upgraded,
        } = response;
        let request = self.request;
        let is_websocket = request.is_websocket && headers::upgrades_to_websocket(&head.fields);
        let refuses_the_upload = !head.keeps_alive() && request.progress.is_uploading();
        headers::prepare_response(&mut head.fields, config);
        if refuses_the_upload {
            head.fields.append("Connection", "close");
        }
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            let body = body.edit_trailers(headers::prepare_trailers);
            return Ok(Answer::Response(Response::new(head, body)));
        }
        let origin = &request.target.origin;
        let Some(site) = upgraded.filter(|_| is_websocket) else {
            let cause = format!("{origin} switched protocols unasked");
            return Err(Reason::UpstreamProtocol.because(cause));
        };
        headers::keep_websocket_upgrade(&mut head.fields);
        let tunnel = Tunnel {
            origin: origin.clone(),
            credentials: request.credentials.clone(),
            kind: TunnelKind::WebSocket(site),
        };
        Ok(Answer::Tunnel(head, tunnel.into()))
    }
}

/// Waits for the head and tells the pacer and the cache of it, whether or not the client is still there.
async fn receive(
    exchange: Exchange,
    mut slot: Option<Slot>,
    reader: AnswerReader,
    fetch: Option<Box<Fetch>>,
) -> Result<(Option<(Response, Option<Saving>)>, Heard), Unanswered> {
    let mut response = match exchange.response().await {
        Ok(response) => response,
        Err(unanswered) => {
            reader.failure(&unanswered.refusal, slot.as_mut());
            return Err(unanswered);
        }
    };
    let heard = reader.head(&response.head, slot.as_mut());
    // An event stream gives up its slot at the head, as a WebSocket does by having no body.
    if let Some(slot) = slot.filter(|_| !response.head.is_event_stream()) {
        response.body = response.body.wrap(|body| HoldSlot { body, _slot: slot });
    }
    Ok((cache_step::receive(fetch, response).await, heard))
}

/// A response's body that holds its request's slot, so every way in which it can end frees that.
struct HoldSlot {
    /// Dropped first, so that the next request finds the connection closed or in the pool.
    body: Body,
    _slot: Slot,
}

impl BodySource for HoldSlot {
    fn poll_frame(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Frame, BodyError>> {
        self.body.poll_frame(cx)
    }
}
