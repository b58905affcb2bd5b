//! Tells a call to an API, which is made with a key or changes something, from crawling.

use std::time::Duration;

use http::Method;

use super::refusal::{Reason, Refusal};
use crate::http::{Fields, is_any};

/// Only browsers send these, and what a browser fetches is part of a page.
const BROWSER_HEADERS: &[&str] = &["Sec-Fetch-Site", "Origin", "Upgrade-Insecure-Requests"];
const KEY_ENDINGS: &[&str] = &["-key", "apikey", "-token"];
/// A name that holds one of these is not a credential, though it ends like one.
const NOT_KEYS: &[&str] = &["csrf", "xsrf", "sec-websocket-"];

/// What is done with API calls.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum ApiCalls {
    /// They are checked and paced as crawling is.
    #[default]
    Check,
    /// They go as to an exempt host.
    Pass,
}

/// What crawling has left in force at a host, which an API call keeps. A later one includes the earlier.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Restraint {
    None,
    /// A pause, or a stop for this client.
    Halt,
    /// The Crawl-delay or Request-rate of a robots.txt that is still fresh.
    Gap(Duration),
}

impl Restraint {
    pub fn halt_if(is_halted: bool) -> Self {
        if is_halted { Self::Halt } else { Self::None }
    }
}

/// Names `api_calls = "pass"` in the refusal of an API call that it could have spared.
///
/// It goes into the cause, which the log and `run` show too, and the usual cure stays.
pub fn with_cure(mut refusal: Refusal) -> Refusal {
    if matches!(
        refusal.reason,
        Reason::RobotsDisallow
            | Reason::RobotsAuthError
            | Reason::RobotsUnreachable
            | Reason::UsageReserved
            | Reason::IdentityRequired
            | Reason::OutsideHours
            | Reason::WaitTooLong
            | Reason::QueueFull
    ) {
        refusal.cause += "; if this is an API that you may call, set api_calls = \"pass\", or use run --api-calls pass";
    }
    refusal
}

/// Whether a request writes, or carries Authorization or a key header, and is not a browser's.
pub fn is_api_call(method: &Method, fields: &Fields) -> bool {
    let names = || fields.iter().map(|(name, _)| name);
    let writes = matches!(
        *method,
        Method::POST | Method::PUT | Method::PATCH | Method::DELETE
    );
    let is_credential = |name| is_any(name, &["Authorization"]) || is_key_header(name);
    (writes || names().any(is_credential)) && !names().any(|name| is_any(name, BROWSER_HEADERS))
}

/// Whether a header of this name carries an API's key or token.
pub fn is_key_header(name: &[u8]) -> bool {
    let ends_in =
        |ending: &&str| is_any(&name[name.len().saturating_sub(ending.len())..], &[ending]);
    let holds = |word: &&str| name.windows(word.len()).any(|part| is_any(part, &[word]));
    KEY_ENDINGS.iter().any(ends_in) && !NOT_KEYS.iter().any(holds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_header_is_known_by_the_end_of_its_name() {
        for name in [
            "X-Api-Key",
            "apikey",
            "X-APIKEY",
            "Private-Token",
            "api-key",
        ] {
            assert!(is_key_header(name.as_bytes()), "{name}");
        }
        for name in [
            "X-CSRF-Token",
            "x-xsrf-token",
            "Sec-WebSocket-Key",
            "X-Monkey",
            "X-Token-Id",
            "key",
            "",
        ] {
            assert!(!is_key_header(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn an_api_call_writes_or_has_a_credential_and_is_no_browsers() {
        for (method, names, expected, why) in [
            (Method::GET, "Cookie", false, "a page behind a login"),
            (Method::GET, "authorization", true, "a credential"),
            (Method::HEAD, "X-Auth-Token", true, "a key"),
            (Method::POST, "Accept", true, "a write"),
            (Method::DELETE, "Accept", true, "a write"),
            (Method::OPTIONS, "Accept", false, "no write"),
            (Method::POST, "Origin", false, "a browser's form"),
            (
                Method::GET,
                "X-Api-Key Sec-Fetch-Site",
                false,
                "a page's script",
            ),
            (Method::PUT, "Upgrade-Insecure-Requests", false, "a browser"),
        ] {
            let mut fields = Fields::default();
            for name in names.split(' ') {
                fields.append(name, "1");
            }
            assert_eq!(is_api_call(&method, &fields), expected, "{why}");
        }
    }
}
