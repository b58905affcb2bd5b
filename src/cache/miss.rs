//! A request that must go to its site, and what its answer means for the cache.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use http::StatusCode;
use url::Url;

use super::entry::Entry;
use super::fill::Fill;
use super::flights::{Flight, Interest};
use super::hit::{self, add_status};
use super::index::{Found, NewCopy};
use super::subject::Subject;
use super::{Cache, Query};
use crate::http::{Fields, Response, ResponseHead, Size, Target, is_any};
use crate::rules::caching::{self, Saving, Stored};

/// These are about one message or one proxy, and not about the page (RFC 9111 §3.1).
const NOT_STORED: &[&str] = &[
    "Content-Length",
    "Proxy-Authentication-Info",
    "Proxy-Authorization",
    "Trailer",
    "Transfer-Encoding",
];

/// A request for which there is no fresh copy, until its turn comes.
pub struct Miss {
    cache: Arc<Cache>,
    kind: Kind<Interest>,
}

/// A request on its way to its site. It borrows nothing, so it can outlive its client.
pub struct Fetch {
    cache: Arc<Cache>,
    kind: Kind<Flight>,
    requested: SystemTime,
    /// Whether the request asks if the stale copy is still good.
    is_revalidation: bool,
}

enum Kind<F> {
    /// A read whose answer is not kept.
    Bypass,
    Write(Target),
    Read {
        subject: Arc<Subject>,
        stale: Option<Box<Found>>,
        flight: F,
    },
}

impl Miss {
    pub(super) fn new(
        cache: &Arc<Cache>,
        subject: Arc<Subject>,
        interest: Interest,
        stale: Option<Found>,
    ) -> Self {
        Self {
            cache: cache.clone(),
            kind: Kind::Read {
                subject,
                stale: stale.map(Box::new),
                flight: interest,
            },
        }
    }

    pub(super) fn uncached(cache: &Arc<Cache>, query: &Query) -> Self {
        let kind = if query.method.is_safe() {
            Kind::Bypass
        } else {
            Kind::Write(query.target.clone())
        };
        Self {
            cache: cache.clone(),
            kind,
        }
    }

    /// Whether the request says `only-if-cached`.
    pub fn is_final(&self) -> bool {
        matches!(&self.kind, Kind::Read { subject, .. } if subject.asker.is_only_for_the_cache())
    }

    /// Whether another request's fetch may answer this one.
    pub fn is_being_served(&self) -> bool {
        self.interest().is_some_and(Interest::is_being_served)
    }

    /// Waits until another request's fetch has brought a copy.
    pub async fn landing(&self) {
        match self.interest() {
            Some(interest) => interest.landing().await,
            None => std::future::pending().await,
        }
    }

    /// Waits for the fetch that is under way. False if waiting for another would be no use either.
    pub async fn follow(&self, deadline: Instant) -> bool {
        match self.interest() {
            Some(interest) => interest.follow(deadline.into()).await,
            None => false,
        }
    }

    /// Starts the fetch. With `gives_way`, it does not if another's may answer the request.
    pub fn take_off(&self, gives_way: bool) -> Option<Fetch> {
        let kind = match &self.kind {
            Kind::Bypass => Kind::Bypass,
            Kind::Write(target) => Kind::Write(target.clone()),
            Kind::Read { .. } if gives_way && self.is_being_served() => return None,
            Kind::Read { subject, .. } if subject.is_head => Kind::Bypass,
            Kind::Read {
                subject,
                stale,
                flight,
            } => Kind::Read {
                subject: subject.clone(),
                stale: stale.clone(),
                flight: flight.take_off(gives_way && self.interest().is_some())?,
            },
        };
        Some(Fetch {
            cache: self.cache.clone(),
            kind,
            requested: SystemTime::now(),
            is_revalidation: false,
        })
    }

    /// `None` for a request that no other's answer will do for.
    fn interest(&self) -> Option<&Interest> {
        match &self.kind {
            Kind::Read {
                subject, flight, ..
            } if !subject.asker.insists_on_the_site() => Some(flight),
            _ => None,
        }
    }
}

impl Fetch {
    /// Whether its answer may be kept, and so must come without the headers of its connection.
    pub fn may_keep(&self) -> bool {
        matches!(self.kind, Kind::Read { .. })
    }

    /// Makes the request conditional, if there is a stale copy that the site can confirm.
    pub fn add_validators(&mut self, request: &mut Fields) {
        if let Kind::Read {
            stale: Some(stale), ..
        } = &self.kind
        {
            self.is_revalidation = caching::add_validators(request, &stale.entry.stored.head);
        }
    }

    /// The response for the client, whose body is kept as it passes.
    ///
    /// `None` if the site confirmed a copy that cannot be served, so the page must be asked for whole.
    pub async fn receive(self, mut response: Response) -> Option<(Response, Option<Saving>)> {
        let cache = self.cache;
        let status = match self.kind {
            Kind::Bypass => "fwd=bypass",
            Kind::Write(target) => {
                for changed in changed_by(target, &response.head) {
                    cache.invalidate(&changed).await;
                }
                "fwd=method"
            }
            Kind::Read {
                subject,
                stale,
                flight,
            } => {
                let stored = to_stored(&response.head, self.requested);
                let read = Read {
                    cache,
                    subject,
                    flight,
                };
                let status = if stale.is_some() {
                    "fwd=stale"
                } else {
                    "fwd=miss"
                };
                match stale {
                    Some(stale)
                        if self.is_revalidation
                            && stored.head.status == StatusCode::NOT_MODIFIED =>
                    {
                        return read.renew(*stale, stored).await;
                    }
                    stale => response = read.keep(response, stored, stale).await,
                }
                status
            }
        };
        add_status(&mut response.head.fields, status);
        Some((response, None))
    }
}

/// A GET whose answer has begun.
pub(super) struct Read {
    pub cache: Arc<Cache>,
    pub subject: Arc<Subject>,
    pub flight: Flight,
}

impl Read {
    async fn keep(
        self,
        mut response: Response,
        stored: Stored,
        stale: Option<Box<Found>>,
    ) -> Response {
        let limits = self.subject.limits;
        let is_too_large =
            matches!(response.body.size(), Size::Known(length) if length > limits.max_body);
        let may_keep = !is_too_large
            && !caching::has_transfer_coding(&response.head.fields)
            && self.subject.asker.may_keep(&stored);
        let room = may_keep.then(|| self.cache.fills.clone().try_acquire_owned().ok());
        match room.flatten() {
            Some(room) => response.body = Fill::start(self, stored, room, response.body).await,
            None => {
                self.flight.end(false);
                if let Some(stale) = stale.filter(|_| caching::supersedes(&response.head)) {
                    remove(&self.cache, &stale.entry).await;
                }
            }
        }
        response
    }

    async fn renew(self, stale: Found, not_modified: Stored) -> Option<(Response, Option<Saving>)> {
        let Self {
            cache,
            subject,
            flight,
        } = self;
        let Found { entry: old, queued } = stale;
        if !caching::is_confirmed(&old.stored.head.fields, &not_modified.head.fields) {
            return None;
        }
        let stored = caching::renew(&old.stored, &not_modified);
        let entry = Entry {
            key: subject.key_for(&stored.head, subject.is_private(&old.key)),
            stored,
            body: old.body,
        };
        let (found, sought) = (
            Found {
                entry: entry.clone(),
                queued,
            },
            subject.clone(),
        );
        let opened = cache
            .worker_for(&subject.url)
            .ask(move |store| store.attempt(|index| Ok(hit::open(index, found, &sought)))?)
            .await?;
        if subject.asker.may_keep(&entry.stored) {
            let is_of_use = subject.asker.would_reuse(&entry.stored);
            let copy = NewCopy {
                entry,
                host: subject.host.clone(),
                is_page: true,
                draft: None,
            };
            flight.end(cache.put(&subject, copy, None).await && is_of_use);
        } else {
            flight.end(false);
            remove(&cache, &entry).await;
        }
        let served = opened.serve(&cache, "fwd=stale; fwd-status=304");
        Some((served.response, Some(Saving::Revalidated(served.bytes))))
    }
}

async fn remove(cache: &Cache, entry: &Entry) {
    let id = entry.body.id;
    cache
        .change_index(move |store| store.attempt(|index| index.remove(id)))
        .await;
}

fn to_stored(head: &ResponseHead, requested: SystemTime) -> Stored {
    let received = SystemTime::now();
    let mut head = head.clone();
    head.fields.remove_where(|name| is_any(name, NOT_STORED));
    if head.fields.get("Date").is_none() {
        head.fields
            .append("Date", httpdate::fmt_http_date(received));
    }
    Stored {
        head,
        requested,
        received,
    }
}

/// The URLs that a write with this answer has changed: its own, and those of its origin that it
/// names (RFC 9111 §4.4).
fn changed_by(target: Target, head: &ResponseHead) -> Vec<Target> {
    if !(200..400).contains(&head.status.as_u16()) {
        return Vec::new();
    }
    let base = Url::parse(&target.url());
    let named = |name| {
        let reference = str::from_utf8(head.fields.get(name)?).ok()?;
        let named = Target::parse(base.as_ref().ok()?.join(reference).ok()?.as_str()).ok()?;
        (named.origin == target.origin && named != target).then_some(named)
    };
    let others = ["Location", "Content-Location"].map(named);
    [target]
        .into_iter()
        .chain(others.into_iter().flatten())
        .collect()
}
