//! Where alerts go.

use std::fmt;

use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::http::Origin;
use crate::rules::clients::basic_authorization;

/// A webhook's URL. Any part of it may be the secret, so none is ever shown.
#[derive(Clone)]
pub struct Webhook {
    pub origin: Origin,
    pub path_and_query: PathAndQuery,
    /// The value of an Authorization header, if the URL has a name or a password.
    pub authorization: Option<String>,
}

impl Webhook {
    /// An error never repeats the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        // The URL library would quietly drop a line break, and encode a space.
        let url = Url::parse(text).ok();
        url.filter(|_| !text.contains(char::is_whitespace))
            .and_then(|url| Self::of(&url))
            .ok_or("this is no webhook's URL; write one like \"https://chat.example/hooks/SECRET\", with no spaces".into())
    }

    fn of(url: &Url) -> Option<Self> {
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let credentials: Vec<u8> = percent_decode_str(&credentials).collect();
        Some(Self {
            origin: Origin::parse(url.scheme(), authority).ok()?,
            path_and_query: url[Position::BeforePath..Position::AfterQuery]
                .parse()
                .ok()?,
            authorization: (credentials != b":").then(|| basic_authorization(credentials)),
        })
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_is_an_http_url_of_which_nothing_is_shown() {
        let webhook = Webhook::parse("https://ann:hu%73h@Chat.test/hooks/é?key=hush#x").unwrap();
        assert_eq!(webhook.origin.to_string(), "https://chat.test");
        assert_eq!(webhook.path_and_query, "/hooks/%C3%A9?key=hush");
        assert_eq!(webhook.authorization.as_deref(), Some("Basic YW5uOmh1c2g="));
        assert_eq!(format!("{webhook:?}"), "Webhook");
        assert_eq!(
            Webhook::parse("http://[::1]:81").unwrap().authorization,
            None
        );
        for text in [
            "",
            "chat.test/hush",
            "htp://chat.test/hush",
            "mailto:hush@chat.test",
            "https://chat.test:99999/hush",
            "https://chat.test/hush https://chat.test/other",
        ] {
            assert!(!Webhook::parse(text).unwrap_err().contains("hush"));
        }
    }
}
