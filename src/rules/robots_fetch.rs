//! What the answer to a request for robots.txt means (RFC 9309 §2.3.1).

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::challenge::challenge;
use super::retry_after::retry_after;
use crate::http::{Fields, Origin, Target, starts_with};

/// The meaning of one response's head.
#[derive(Debug, PartialEq)]
pub enum Answer<'a> {
    /// The body holds the rules.
    File,
    /// The site plainly has none.
    NoFile,
    NotModified,
    /// With its Location.
    Redirect(&'a [u8]),
    Setback {
        setback: Setback,
        /// Whether trying again in a moment could help.
        may_pass: bool,
    },
}

/// The end of a fetch that neither brought a file nor showed that there is none.
///
/// Its JSON is part of the local store's format.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// A 4xx that means no rules, unless a recent copy shows that the site has some.
    Unavailable { status: u16 },
    /// A 401 or 403.
    AuthError { status: u16, is_challenge: bool },
    Failed {
        cause: String,
        retry_after: Option<Duration>,
        fault: Fault,
        /// Whether the site's last real answer was a 401 or 403.
        #[serde(default)]
        follows_auth_error: bool,
    },
}

/// Where a failure lies, which tells whether another process would meet it too.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The site answered so.
    Site,
    /// No whole answer came.
    Network,
    /// It may come from this process's own config, such as its roots or its blocked hosts.
    Config,
}

impl<'a> Answer<'a> {
    pub fn of(status: u16, fields: &'a Fields, now: SystemTime) -> Self {
        let marker = challenge(status, fields);
        let lasting = |setback| Self::Setback {
            setback,
            may_pass: false,
        };
        match status {
            401 | 403 => lasting(Setback::AuthError {
                status,
                is_challenge: marker.is_some(),
            }),
            _ if marker.is_some() => Self::barrier(status, marker, retry_after(fields, now)),
            202 | 408 | 425 | 429 => Self::barrier(status, None, retry_after(fields, now)),
            200..300 => Self::File,
            304 => Self::NotModified,
            300..400 => fields.get("Location").map_or(Self::NoFile, Self::Redirect),
            404 | 410 => Self::NoFile,
            400..500 => lasting(Setback::Unavailable { status }),
            _ => Self::barrier(status, None, retry_after(fields, now)),
        }
    }

    fn barrier(status: u16, marker: Option<&str>, retry_after: Option<Duration>) -> Self {
        let cause = match marker {
            Some(marker) => format!("the site answered {status} with a challenge ({marker})"),
            None => format!("the site answered {status}"),
        };
        Self::Setback {
            setback: Setback::Failed {
                cause,
                retry_after,
                fault: Fault::Site,
                follows_auth_error: false,
            },
            may_pass: marker.is_none() && retry_after.is_none() && status != 429,
        }
    }
}

impl Setback {
    pub fn failed(fault: Fault, cause: impl Into<String>) -> Self {
        Self::Failed {
            cause: cause.into(),
            retry_after: None,
            fault,
            follows_auth_error: false,
        }
    }

    /// Whether the site's last real answer, this one or one before it, was a 401 or 403.
    pub fn is_after_auth_error(&self) -> bool {
        match *self {
            Self::Unavailable { .. } => false,
            Self::AuthError { .. } => true,
            Self::Failed {
                follows_auth_error, ..
            } => follows_auth_error,
        }
    }
}

/// How long an answer to a request for robots.txt pauses its host, for pages too.
pub fn pause(status: u16, fields: &Fields, now: SystemTime) -> Option<Duration> {
    retry_after(fields, now).filter(|wait| matches!(status, 429 | 503) && !wait.is_zero())
}

/// Whether a redirect from this origin's robots.txt leads to another host's page, such as its home page.
pub fn asks_for_a_page(origin: &Origin, target: &Target) -> bool {
    let path = target.path_and_query().to_ascii_lowercase();
    target.origin.host != origin.host && !path.contains("robots")
}

/// Whether a response comes from nginx, which does not compress for a request that has a Via.
pub fn is_nginx(response: &Fields) -> bool {
    let mut servers = response.all("Server");
    servers.any(|server| starts_with(server, "nginx") || starts_with(server, "openresty"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(line: &str) -> Fields {
        let mut fields = Fields::default();
        if let Some((name, value)) = line.split_once(": ") {
            fields.append(name, value);
        }
        fields
    }

    #[test]
    fn a_barrier_is_never_taken_for_a_file_or_for_the_lack_of_one() {
        let challenge = "cf-mitigated: challenge";
        for (statuses, line, expected) in [
            (&[200, 203, 204][..], "", "file"),
            (&[404, 410, 302], "", "none"),
            (&[301, 308], "Location: /r", "redirect"),
            (&[304], "Location: /r", "not modified"),
            (&[400, 405, 406, 451], "", "unavailable"),
            (&[401, 403], "", "auth error"),
            (&[401, 403], challenge, "auth challenge"),
            (&[101, 202, 408, 425, 500, 503, 999], "", "may pass"),
            (&[202, 408, 503], "Retry-After: 5", "failed"),
            (&[429, 430], "", "failed"),
            (&[200, 202, 302, 304, 404, 405, 503], challenge, "failed"),
        ] {
            for &status in statuses {
                let found = match Answer::of(status, &fields(line), SystemTime::UNIX_EPOCH) {
                    Answer::File => "file",
                    Answer::NoFile => "none",
                    Answer::NotModified => "not modified",
                    Answer::Redirect(_) => "redirect",
                    Answer::Setback { may_pass: true, .. } => "may pass",
                    Answer::Setback { setback, .. } => match setback {
                        Setback::Unavailable { .. } => "unavailable",
                        Setback::AuthError { is_challenge, .. } if is_challenge => "auth challenge",
                        Setback::AuthError { .. } => "auth error",
                        Setback::Failed { .. } => "failed",
                    },
                };
                assert_eq!(found, expected, "{status} {line}");
            }
        }
    }

    #[test]
    fn a_page_is_on_another_host_and_has_no_robots_in_its_path_or_query() {
        let origin = Origin::parse("http", "a.test").unwrap();
        for (url, is_page) in [
            ("https://a.test:8443/", false),
            ("http://www.a.test/", true),
            ("http://robots.test/", true),
            ("http://b.test/static/Robots.txt", false),
            ("http://b.test/get?file=robots", false),
        ] {
            let target = Target::parse(url).unwrap();
            assert_eq!(asks_for_a_page(&origin, &target), is_page, "{url}");
        }
    }

    #[test]
    fn only_a_429_or_503_with_retry_after_pauses_pages() {
        for (status, line, seconds) in [
            (429, "Retry-After: 7", Some(7)),
            (503, "Retry-After: 99999999", Some(86_400)),
            (503, "", None),
            (404, "Retry-After: 7", None),
        ] {
            let found = pause(status, &fields(line), SystemTime::UNIX_EPOCH);
            assert_eq!(found.map(|wait| wait.as_secs()), seconds, "{status} {line}");
        }
    }
}
