//! What a shared cache may keep, and who may have it (RFC 9111).
//!
//! A wrong body is far worse than a miss, so every doubt here ends in a fetch.

mod conditions;
mod directives;
mod freshness;
#[cfg(test)]
mod tests;
mod variant;

use std::time::{Duration, SystemTime};

use http::Method;

pub use self::conditions::{Part, add_validators, is_confirmed, renew, select_part};
use self::directives::Directives;
pub use self::variant::{credentials, variant};
use super::api_call::is_api_call;
use super::challenge::challenge;
use super::host_policy::{Action, HostEntry};
use super::robots::is_for_immediate_use;
use crate::http::{Fields, ResponseHead, is_any, starts_with};

/// The statuses that say what is at a URL. `fresh` holds for these, and they are always kept.
const LASTING: [u16; 6] = [200, 203, 301, 308, 404, 410];
/// Parts, refusals, and answers to one request's conditions. No header makes them fit to keep.
const NEVER_KEPT: [u16; 10] = [206, 304, 401, 402, 403, 407, 408, 412, 416, 429];
/// The most bytes of headers that a copy may have. Each 304 can add to them.
const MAX_HEADERS: usize = 64 * 1024;

/// A site's answer to a GET, without its body.
#[derive(Clone, Debug)]
pub struct Stored {
    pub head: ResponseHead,
    /// A time just before the request was sent.
    pub requested: SystemTime,
    pub received: SystemTime,
}

/// What the config allows one request.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Leeway {
    /// A copy that was fetched this recently will do, whatever the site says.
    pub fresh: Duration,
    /// Whether the site's own word can keep a copy fresh.
    pub heeds_the_site: bool,
    /// Whether a copy of any age will do.
    pub is_offline: bool,
}

/// A GET or HEAD, as the cache's rules see it.
pub struct Asker {
    /// The headers, as the site would get them.
    pub fields: Fields,
    leeway: Leeway,
    directives: Directives,
    has_credentials: bool,
}

/// How the cache served a request, with the bytes that the site did not have to send.
#[derive(Clone, Copy, Debug, serde::Deserialize, Eq, PartialEq, serde::Serialize)]
pub enum Saving {
    /// The site was not asked.
    Hit(u64),
    /// The site said that the copy is still good.
    Revalidated(u64),
}

impl Leeway {
    /// `None` if the request is not to be cached. `fresh` is the client's value or the general one.
    pub fn of(
        method: &Method,
        fields: &Fields,
        entry: &HostEntry,
        fresh: Duration,
        is_offline: bool,
    ) -> Option<Self> {
        // A URL may have both a page and an event stream, and no Vary.
        let wants_events = fields
            .items("Accept")
            .any(|kind| starts_with(kind, "text/event-stream"));
        if !matches!(*method, Method::GET | Method::HEAD)
            || entry.action == Action::Tunnel
            || wants_events
        {
            return None;
        }
        // What is not crawling was never meant to be cached, unless its host's entry says so.
        let is_crawling = entry.action == Action::Enforce && !is_api_call(method, fields);
        let fresh = match entry.cache_fresh {
            own if is_crawling => own.unwrap_or(fresh),
            own => own.filter(|fresh| !fresh.is_zero())?,
        };
        Some(Self {
            fresh,
            heeds_the_site: is_crawling,
            is_offline,
        })
    }
}

impl Asker {
    pub fn new(fields: Fields, leeway: Leeway) -> Self {
        let has_credentials = fields.iter().any(|(name, _)| variant::is_credential(name));
        Self {
            directives: Directives::of_request(&fields),
            fields,
            leeway,
            has_credentials,
        }
    }

    pub fn has_credentials(&self) -> bool {
        self.has_credentials
    }

    /// Whether the request would rather fail than reach the site.
    pub fn is_only_for_the_cache(&self) -> bool {
        self.directives.only_if_cached
    }

    /// Whether it takes no copy that the site has not confirmed for this very request.
    pub fn insists_on_the_site(&self) -> bool {
        let is_reload = self.directives.no_cache || self.directives.max_age == Some(Duration::ZERO);
        // These two are the site's to evaluate (RFC 9111 §4.3.2).
        let has_precondition = ["If-Match", "If-Unmodified-Since"]
            .iter()
            .any(|name| self.fields.get(name).is_some());
        has_precondition || (is_reload && !self.leeway.is_offline)
    }

    /// Whether a copy of the right variant may go to this request, at least once it is confirmed.
    pub fn may_have(&self, stored: &Stored, is_shared: bool, now: SystemTime) -> bool {
        if !variant::names_the_encoding(&self.fields, &stored.head.fields) {
            return false;
        }
        // A site that never expected a cache sends no Vary, and its page for a stranger is the
        // wrong one for whoever is logged in. Only its explicit word makes that safe.
        !(is_shared && self.has_credentials)
            || (self.leeway.fresh.is_zero()
                && !self.leeway.is_offline
                && freshness::is_explicit(stored)
                && self.is_fresh(stored, now))
    }

    /// Whether a copy that it may have will do without a word from the site.
    pub fn is_fresh(&self, stored: &Stored, now: SystemTime) -> bool {
        if self.insists_on_the_site() {
            return false;
        }
        if self.leeway.is_offline {
            return true;
        }
        // After the clock was set back, the copy's age is unknown.
        let Ok(since_fetch) = now.duration_since(stored.requested) else {
            return false;
        };
        let age = stored.age(now);
        if self.directives.max_age.is_some_and(|most| age > most) {
            return false;
        }
        let margin = self.directives.min_fresh.unwrap_or_default();
        (is_lasting(&stored.head) && since_fetch + margin < self.leeway.fresh)
            || age + margin < self.lifetime(stored)
    }

    /// Whether an answer that has just come would do for a request like this one.
    pub fn would_reuse(&self, stored: &Stored) -> bool {
        (is_lasting(&stored.head) && !self.leeway.fresh.is_zero())
            || stored.age(stored.received) < self.lifetime(stored)
    }

    /// Whether the site's answer to this GET may be kept.
    pub fn may_keep(&self, stored: &Stored) -> bool {
        let ResponseHead { status, fields, .. } = &stored.head;
        let sizes = fields.iter().map(|(name, value)| name.len() + value.len());
        let is_barred = !(200..500).contains(&status.as_u16())
            || NEVER_KEPT.contains(&status.as_u16())
            || challenge(status.as_u16(), fields).is_some()
            || stored.head.is_event_stream()
            || is_for_immediate_use(fields)
            || fields.lists("Vary", "*")
            || sizes.sum::<usize>() > MAX_HEADERS
            || self.directives.no_store;
        if is_barred {
            false
        } else if is_lasting(&stored.head) {
            !self.leeway.fresh.is_zero() || !Directives::of(fields).no_store
        } else {
            !self.lifetime(stored).is_zero()
        }
    }

    /// Whether that answer is only for the same client with the same credentials.
    pub fn must_keep_private(&self, head: &ResponseHead) -> bool {
        let directives = Directives::of(&head.fields);
        self.has_credentials
            || directives.private
            || directives.no_store
            || ["Set-Cookie", "Set-Cookie2"]
                .iter()
                .any(|name| head.fields.get(name).is_some())
    }

    /// The age up to which the site lets this request have the copy.
    fn lifetime(&self, stored: &Stored) -> Duration {
        if !self.leeway.heeds_the_site {
            return Duration::ZERO;
        }
        freshness::lifetime(stored, self.fields.get("Authorization").is_some())
    }
}

/// Whether an answer says what is now at its URL, and so outdates an earlier copy.
pub fn supersedes(head: &ResponseHead) -> bool {
    is_lasting(head) && challenge(head.status.as_u16(), &head.fields).is_none()
}

fn is_lasting(head: &ResponseHead) -> bool {
    LASTING.contains(&head.status.as_u16())
}

/// Whether a body is still coded when it has been read, which a copy could not say.
pub fn has_transfer_coding(fields: &Fields) -> bool {
    fields
        .items("Transfer-Encoding")
        .any(|coding| !is_any(coding, &["", "chunked", "identity"]))
}
