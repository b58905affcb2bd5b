//! Finds whose a request is, and what it asks for.

use std::sync::Arc;
use std::time::Duration;

use super::{Context, Peer, form, headers, instructions, visit};
use crate::config::Config;
use crate::gate::{Case, grant_for};
use crate::http::{Body, Request, RequestHead, Target};
use crate::progress::Progress;
use crate::rules::api_call::{ApiCalls, is_api_call};
use crate::rules::clients::{Credentials, Mode};
use crate::rules::decision::Decision;
use crate::rules::foresight::Foreseen;
use crate::rules::host_policy::Action;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::visit::Part;

/// A well-formed request for a site, in all that no config can change.
pub struct SiteRequest<'a> {
    pub peer: &'a Peer,
    pub credentials: Option<Credentials>,
    pub target: Target,
    /// The head for the site, before the User-Agent and Via are set.
    pub head: RequestHead,
    pub has_body: bool,
    pub is_websocket: bool,
    /// The `Crawlgate-Timeout` of a client that will wait for its turn.
    pub timeout: Option<Duration>,
    pub job: Option<Arc<str>>,
    /// Whether it is one of the files of its client's visit.
    pub is_in_visit: bool,
    pub progress: Arc<Progress>,
}

/// Checks the client and then the request's form.
pub fn read_request<'a>(
    cx: &Context,
    peer: &'a Peer,
    request: Request,
    decision: &mut Decision,
) -> Result<(SiteRequest<'a>, Body), Refusal> {
    let Request { mut head, body } = request;
    let config = cx.upstream.config();
    decision.is_asset = form::is_asset(&head);
    let credentials = peer.credentials(&head);
    let target = form::target(&head, peer.tunnel_origin());
    if let Ok(target) = &target {
        decision.action = config.entry(&target.origin.host).action;
        decision.target = Some(target.clone());
    }
    // Whoever takes the proxy for a site is told how to use it, credentials or not.
    if !peer.asks_directly(&head) {
        check_client(&config, peer, credentials.as_ref(), decision)?;
    }
    decision.job = instructions::job(&head.fields);
    check_limit(&config, peer)?;
    let target = target?;
    form::check_host(&head, peer.tunnel_origin())?;
    decision.timeout = instructions::timeout(&head.fields)?;
    decision.visit = visit::join(cx, &decision.client, &head.fields);

    let has_body = !body.size().is_empty();
    let is_websocket = form::is_websocket(&head) && !has_body;
    headers::prepare_request(&mut head, &target);
    if is_websocket {
        headers::keep_websocket_upgrade(&mut head.fields);
    }
    let request = SiteRequest {
        peer,
        credentials,
        target,
        head,
        has_body,
        is_websocket,
        timeout: decision.timeout,
        job: decision.job.clone(),
        is_in_visit: decision.visit == Some(Part::File),
        progress: Progress::new(has_body),
    };
    Ok((request, body.edit_trailers(headers::prepare_trailers)))
}

/// Finds the request's client and agent under the config that is now in force.
pub fn identify<'a>(
    cx: &Context,
    request: &'a SiteRequest,
    decision: &mut Decision,
) -> Result<Case<'a>, Refusal> {
    let SiteRequest {
        peer, head, target, ..
    } = request;
    let settings = cx.upstream.settings();
    let config = &settings.config;
    let client = peer.client(config, request.credentials.as_ref())?;
    let entry = config.entry(&target.origin.host);
    let mode = config.mode_of(client);
    let fixed = config
        .agent_of(client)
        .filter(|_| entry.action != Action::Tunnel);
    let agent = match fixed {
        Some(fixed) => Arc::new(fixed.clone()),
        None => peer.agent_of(head.fields.get("User-Agent")),
    };
    decision.client = peer.name_as(client);
    decision.set_sender(&agent, entry);
    let passes =
        config.api_calls_of(client) == ApiCalls::Pass && is_api_call(&head.method, &head.fields);
    let grant = grant_for(
        config,
        target,
        &decision.client,
        passes,
        &cx.gate.wall_clock,
    );
    decision.set_grant(grant.as_ref());
    if fixed.is_none() && mode == Mode::Enforce && decision.action == Action::Enforce {
        form::check_user_agent(head)?;
    }
    Ok(Case {
        method: &head.method,
        target,
        client: decision.client.clone(),
        mode,
        agent,
        replaces_agent: fixed.is_some(),
        purposes: config.purposes_of(client).to_vec(),
        is_asset: decision.is_asset,
        grant,
        settings,
    })
}

/// Refuses a request that belongs to no client, and else notes the client's name and mode in the decision.
pub fn check_client(
    config: &Config,
    peer: &Peer,
    credentials: Option<&Credentials>,
    decision: &mut Decision,
) -> Result<(), Refusal> {
    let client = peer.client(config, credentials)?;
    if let Some(client) = client {
        decision.client = client.name.clone();
    }
    if config.mode_of(client) == Mode::Report {
        decision.foreseen = Some(Foreseen::default());
    }
    Ok(())
}

/// Refuses a request on a connection past `max_connections`.
pub fn check_limit(config: &Config, peer: &Peer) -> Result<(), Refusal> {
    if !peer.is_past_the_limit {
        return Ok(());
    }
    let limit = config.network.max_connections;
    let cause = format!("all {limit} connections that [network] max_connections allows are in use");
    Err(Reason::Overloaded
        .because(cause)
        .retry_after(Duration::from_secs(1)))
}
