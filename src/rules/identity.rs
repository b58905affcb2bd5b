//! Who a request says it is: the User-Agent that the site sees, and the name in it.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use http::HeaderValue;

use super::purpose::Purpose;

use crate::http::is_name_byte;
use crate::signing::Signer;
use crate::text::hex;

/// What crawlgate calls itself when nobody gave it another User-Agent.
pub const OWN_USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("crawlgate/", env!("CARGO_PKG_VERSION")));

const LONGEST_KEY: usize = 63;

/// Words in browsers' User-Agents, which name no crawler.
const BROWSER_WORDS: &[&str] = &[
    "AppleWebKit",
    "Brave",
    "Chrome",
    "Chromium",
    "CriOS",
    "Edg",
    "EdgA",
    "Edge",
    "EdgiOS",
    "Firefox",
    "FxiOS",
    "Gecko",
    "HeadlessChrome",
    "KHTML",
    "Konqueror",
    "like",
    "Mobile",
    "Mozilla",
    "MSIE",
    "Opera",
    "OPR",
    "Presto",
    "Safari",
    "SamsungBrowser",
    "Trident",
    "Ubuntu",
    "Version",
    "Vivaldi",
    "YaBrowser",
];

#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// Replaces every request's own.
    pub fixed: Option<Agent>,
    pub require_contact: bool,
    pub purposes: Vec<Purpose>,
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub user_agent: Option<HeaderValue>,
    /// The name that robots.txt is searched for. With none, the `*` group applies.
    pub name: Option<String>,
    /// Whether the User-Agent holds a URL or an e-mail address.
    pub has_contact: bool,
    /// Signs its requests to checked hosts.
    pub signer: Option<Arc<Signer>>,
}

impl Agent {
    pub fn new(user_agent: HeaderValue) -> Self {
        let text = String::from_utf8_lossy(user_agent.as_bytes());
        let has_contact = text
            .split(is_separator)
            .any(|word| contact_start(word).is_some());
        Self {
            name: name_in(&text).map(str::to_owned),
            has_contact,
            user_agent: Some(user_agent),
            signer: None,
        }
    }

    /// Reads a User-Agent that a person typed.
    pub fn parse(text: &str) -> Option<Self> {
        let value = HeaderValue::from_str(text.trim()).ok()?;
        (!value.is_empty()).then(|| Self::new(value))
    }

    /// Gives it a signer, which only a User-Agent that names a crawler may have.
    pub fn signed_by(self, signer: Option<Arc<Signer>>) -> Result<Self, &'static str> {
        // `robots_name` does not count, since it may be any word of a browser's User-Agent.
        let user_agent = self.user_agent.as_ref().map(HeaderValue::as_bytes);
        let user_agent = String::from_utf8_lossy(user_agent.unwrap_or_default());
        if signer.is_some() && name_in(&user_agent).is_none() {
            return Err(
                "signing needs a user_agent with a name of its own, so that no signed request poses as a browser; use one like \"AcmeBot/1.0 (+https://acme.example/bot)\"",
            );
        }
        Ok(Self { signer, ..self })
    }

    /// The name under which its copies of robots.txt are stored: in lower case, and empty for none.
    pub fn key(&self) -> String {
        let name = self.name.as_deref().unwrap_or_default();
        if name.len() <= LONGEST_KEY {
            return name.to_ascii_lowercase();
        }
        // Cutting it short would make one name of two.
        let hash = digest(&SHA256, name.to_ascii_lowercase().as_bytes());
        hex(hash.as_ref())
    }
}

/// The leading run of letters, digits, `_` and `-`.
pub fn leading_name(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|&&byte| is_name_byte(byte)).count()]
}

fn name_in(user_agent: &str) -> Option<&str> {
    let mut first_product = None;
    let mut comment_depth = 0_usize;
    let mut after_compatible = false;
    for piece in user_agent.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let word = &word[..contact_start(word).unwrap_or(word.len())];
        let name = &word[..leading_name(word.as_bytes()).len()];
        if name.eq_ignore_ascii_case("compatible") {
            after_compatible = true;
        } else if !name.is_empty() {
            let is_browsers = BROWSER_WORDS
                .iter()
                .any(|word| word.eq_ignore_ascii_case(name));
            if !is_browsers && after_compatible {
                return Some(name);
            }
            if !is_browsers && comment_depth == 0 {
                first_product = first_product.or(Some(name));
            }
            after_compatible = false;
        }
        if piece.ends_with(['(', '[']) {
            comment_depth += 1;
        } else if piece.ends_with([')', ']']) {
            comment_depth = comment_depth.saturating_sub(1);
            after_compatible = false;
        }
    }
    first_product
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || "()[]<>;,\"".contains(character)
}

/// Where a URL or an e-mail address starts in a word.
fn contact_start(word: &str) -> Option<usize> {
    if let Some((before, host)) = word.split_once("://") {
        let has_host = host.starts_with(char::is_alphanumeric);
        return has_host.then(|| {
            before
                .trim_end_matches(|c: char| c.is_ascii_alphabetic())
                .len()
        });
    }
    if word
        .trim_start_matches('+')
        .strip_prefix("www.")
        .is_some_and(is_domain)
    {
        return Some(0);
    }
    let (before, domain) = word.split_once('@')?;
    let outside = before.trim_end_matches(|c: char| c.is_alphanumeric() || "._+-".contains(c));
    (outside.len() < before.len() && is_domain(domain))
        .then(|| outside.trim_end_matches("mailto:").len())
}

/// Tells `bot.example` from a version such as the one in `node-fetch@2.6.1`.
fn is_domain(text: &str) -> bool {
    let host = text.split('/').next().unwrap_or(text).trim_end_matches('.');
    host.rsplit_once('.')
        .is_some_and(|(_, top)| top.starts_with(char::is_alphabetic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_the_crawlers_and_never_a_browsers_or_a_contacts() {
        for (user_agent, name) in [
            (
                "MyResearchBot/1.0 (contact: me@example.org)",
                Some("MyResearchBot"),
            ),
            ("python-requests/2.32.3", Some("python-requests")),
            ("n8n", Some("n8n")),
            ("Dot.Bot/1", Some("Dot")),
            ("node-fetch@2.6.1", Some("node-fetch")),
            (
                "Mozilla/5.0 (compatible; AcmeBot/2.1; +https://acme.example/googlebot)",
                Some("AcmeBot"),
            ),
            (
                "Suite/1 (KHTML, like Gecko; Compatible;AcmeBot/1)",
                Some("AcmeBot"),
            ),
            (
                "Mozilla/5.0 (compatible; me@bot.example; AcmeBot)",
                Some("AcmeBot"),
            ),
            (
                "Mozilla/5.0 (compatible) Chrome/130.0 AcmeBot/1",
                Some("AcmeBot"),
            ),
            (
                "https://acme.example/bot mailto:me@acme.example AcmeBot",
                Some("AcmeBot"),
            ),
            ("AcmeBot/1.0+https://acme.example", Some("AcmeBot")),
            (
                "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0 Safari/537.36",
                None,
            ),
            ("Mozilla/4.0 (compatible; MSIE 8.0; Windows NT 6.1)", None),
            (
                "Mozilla/5.0 (Windows NT 10.0; Trident/7.0; rv:11.0) like Gecko",
                None,
            ),
            ("me@bot.example", None),
            ("ボット))((", None),
        ] {
            assert_eq!(name_in(user_agent), name, "{user_agent}");
        }
    }

    #[test]
    fn a_contact_is_a_url_or_an_email_address() {
        for (user_agent, expected) in [
            ("Bot/1 (+https://bot.example/about)", true),
            ("Bot/1 (+www.bot.example)", true),
            ("Bot/1 <me@bot.example>", true),
            ("Bot/1", false),
            ("Bot/1 (http://)", false),
            ("Bot/1 (@handle.example)", false),
            ("node-fetch@2.6.1", false),
        ] {
            assert_eq!(
                Agent::parse(user_agent).unwrap().has_contact,
                expected,
                "{user_agent}"
            );
        }
        assert!(!Agent::default().has_contact);
    }
}
