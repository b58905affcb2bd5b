//! The cookies of one fetch. Some sites redirect a visitor until it sends theirs back.

use cookie_store::{CookieStore, RawCookie};
use url::Url;

use crate::http::Fields;

/// Servers refuse longer headers.
const MAX_BYTES: usize = 8 * 1024;

#[derive(Default)]
pub struct Cookies {
    jar: CookieStore,
}

impl Cookies {
    pub fn take_from(&mut self, url: &Url, response: &Fields) {
        let held: usize = self.jar.iter_any().map(|cookie| size(cookie)).sum();
        let mut room = MAX_BYTES.saturating_sub(held);
        for line in response.all("Set-Cookie") {
            if let Ok(line) = str::from_utf8(line)
                && let Ok(cookie) = RawCookie::parse(line)
                && line.len() <= MAX_BYTES
                && size(&cookie) <= room
                && !is_for_a_public_suffix(&cookie, url)
                && self.jar.insert_raw(&cookie, url).is_ok()
            {
                room -= size(&cookie);
            }
        }
    }

    /// The value of the Cookie header, if there is anything to send.
    pub fn header_for(&self, url: &Url) -> Option<String> {
        let pairs = self.jar.get_request_values(url);
        let pairs: Vec<_> = pairs
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }
}

/// In a Cookie header.
fn size(cookie: &RawCookie) -> usize {
    cookie.name().len() + cookie.value().len() + "=; ".len()
}

/// Such a cookie would go to other people's sites (RFC 6265 §5.3).
fn is_for_a_public_suffix(cookie: &RawCookie, url: &Url) -> bool {
    let domain = cookie.domain().map(str::to_ascii_lowercase);
    domain
        .is_some_and(|domain| psl::domain_str(&domain).is_none() && url.host_str() != Some(&domain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_goes_back_only_where_a_browser_would_send_it() {
        let huge = format!("a={}", "x".repeat(MAX_BYTES));
        for (line, next, is_sent) in [
            ("a=1", "https://shop.test/robots.txt", true),
            ("a=1", "https://www.shop.test/robots.txt", false),
            ("a=1; Domain=.Shop.test", "https://www.shop.test/", true),
            ("a=1; Domain=other.test", "https://other.test/", false),
            ("a=1; Domain=test", "https://other.test/", false),
            ("a=1; Path=/gate", "https://shop.test/robots.txt", false),
            ("a=1; Secure", "http://shop.test/robots.txt", false),
            ("a=1; Max-Age=0", "https://shop.test/robots.txt", false),
            (
                "a=1; Max-Age=99999999999999999999",
                "https://shop.test/",
                true,
            ),
            (&huge, "https://shop.test/robots.txt", false),
        ] {
            let mut response = Fields::default();
            response.append("Set-Cookie", line);
            let mut cookies = Cookies::default();
            cookies.take_from(&"https://shop.test/robots.txt".parse().unwrap(), &response);
            let header = cookies.header_for(&next.parse().unwrap());
            assert_eq!(header.as_deref(), is_sent.then_some("a=1"), "{line:.40}");
        }
    }
}
