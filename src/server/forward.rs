//! Sends an admitted request to its site, and keeps the pace informed until the answer starts.

use std::sync::Arc;
use std::time::SystemTime;

use http::StatusCode;

use super::admission::Admitted;
use super::client::Client;
use super::decision_guard::DecisionGuard;
use super::exchange::{Exchange, Unanswered};
use super::headers;
use super::session::{Session, Stop};
use super::settings::Settings;
use crate::http::Origin;
use crate::http1::{Framing, Request, Response};
use crate::pacing::Slot;
use crate::progress::Progress;
use crate::rules::pace::Feedback;
use crate::rules::refusal::Refusal;
use crate::rules::retry_after::retry_after;
use crate::upstream::Connection;

pub struct Attempt<'a> {
    pub session: &'a Session,
    /// In all that does not depend on the config.
    pub request: &'a Request,
    pub origin: &'a Origin,
    pub progress: &'a Arc<Progress>,
    pub may_reuse: bool,
}

pub struct Answered {
    pub head: Response,
    pub body: Framing,
    pub exchange: Exchange,
}

impl Attempt<'_> {
    /// `None` if it must be sent again: its turn has lapsed, or a reused connection had died and
    /// the request is safe to repeat.
    pub async fn send(
        self,
        Admitted {
            settings,
            mut slot,
            user_agent,
        }: Admitted,
        client: &mut Client,
        journal: &mut DecisionGuard,
    ) -> Result<Option<Answered>, Stop> {
        if client.is_gone().await {
            return Err(Stop::ClientLeft);
        }
        let pooled = if self.may_reuse {
            settings.pool.take(self.origin)
        } else {
            None
        };
        let is_reused = pooled.is_some();
        let site = match pooled {
            Some(site) => site,
            None => {
                self.session
                    .while_wanted(client, Box::pin(self.connect(&settings, &mut slot)))
                    .await?
            }
        };
        if let Some(slot) = &mut slot
            && !slot.confirm(!is_reused).await
        {
            return Ok(None);
        }

        let mut request = self.request.clone();
        headers::sign_request(&mut request.fields, user_agent, &settings.config);
        journal.sent(self.progress.touch());
        slot.iter_mut().for_each(Slot::sent);
        let mut exchange = Exchange::new(
            request,
            client.body(),
            site,
            slot,
            settings,
            self.progress.clone(),
        );
        // A body is streamed and not kept, so a request that has one is never repeated.
        let may_repeat =
            is_reused && self.request.method.is_idempotent() && client.body().is_empty();
        match exchange.head(client).await {
            Ok((head, body)) => {
                exchange
                    .slot
                    .iter_mut()
                    .for_each(|slot| slot.answered(feedback(&head)));
                Ok(Some(Answered {
                    head,
                    body,
                    exchange,
                }))
            }
            Err(Unanswered::Died(_)) if may_repeat => Ok(None),
            Err(Unanswered::Died(refusal) | Unanswered::Failed(refusal)) => Err(refusal.into()),
            Err(Unanswered::ClientLeft) => Err(Stop::ClientLeft),
        }
    }

    async fn connect(
        &self,
        settings: &Settings,
        slot: &mut Option<Slot>,
    ) -> Result<Box<Connection>, Refusal> {
        self.session.proxy.make_room();
        let connected = settings
            .upstream
            .connect(&settings.config, self.origin)
            .await;
        // A site that is down should not be knocked at any faster than one that is up.
        connected.inspect_err(|_| slot.iter_mut().for_each(Slot::sent))
    }
}

fn feedback(head: &Response) -> Feedback {
    match head.status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            Feedback::SlowDown(retry_after(&head.fields, SystemTime::now()))
        }
        _ => Feedback::Fine,
    }
}
