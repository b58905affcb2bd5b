//! Recognises the answer that a firewall gives in place of a page, to ask for proof of a browser.

use crate::http::Fields;

/// Shopify's "Security Rejection".
const SECURITY_REJECTION: u16 = 430;

/// What shows that an answer is a challenge, in words for the user. `None` if it is not one.
///
/// The status alone tells little: AWS challenges with 202 or 405, Cloudflare with 403, Vercel with 429.
pub fn challenge(status: u16, fields: &Fields) -> Option<&'static str> {
    if fields.lists("cf-mitigated", "challenge") {
        Some("cf-mitigated: challenge")
    } else if fields.get("x-amzn-waf-action").is_some() {
        Some("x-amzn-waf-action")
    } else if fields.get("x-vercel-mitigated").is_some() {
        Some("x-vercel-mitigated")
    } else {
        (status == SECURITY_REJECTION).then_some("status 430")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_known_by_its_marker_and_not_by_its_status() {
        for (status, name, value, is_challenge, why) in [
            (403, "cf-mitigated", "challenge", true, "Cloudflare"),
            (200, "CF-Mitigated", "Challenge", true, "in any case"),
            (403, "cf-mitigated", "other", false, "only that value"),
            (202, "x-amzn-waf-action", "challenge", true, "AWS"),
            (405, "x-amzn-waf-action", "captcha", true, "AWS's CAPTCHA"),
            (429, "x-vercel-mitigated", "challenge", true, "Vercel"),
            (403, "x-vercel-mitigated", "deny", true, "any value"),
            (430, "server", "cloudflare", true, "Shopify"),
            (403, "server", "cloudflare", false, "a plain refusal"),
            (202, "x-amzn-requestid", "1", false, "a plain 202"),
            (200, "cf-ray", "8f2b-SJC", false, "merely behind a CDN"),
        ] {
            let mut fields = Fields::default();
            fields.append(name, value);
            assert_eq!(challenge(status, &fields).is_some(), is_challenge, "{why}");
        }
    }
}
