//! The run's id and key in front of a proxy URL's user name, for a command that reaches the proxy directly.
//!
//! The name becomes `cgrun.ID.KEY.NAME`. The proxy takes the tag off before anything else reads it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::RunQuery;
use crate::http::Fields;
use crate::rules::clients::basic_authorization;
use crate::rules::proxy_url::ProxyUrl;

const HEADER: &str = "Proxy-Authorization";
const PREFIX: &str = "cgrun.";
/// The prefix in Base64, which spares other requests the decoding.
const ENCODED_PREFIX: &[u8] = b"Y2dydW4u";
/// Some clients send no name unless it has a password.
const NO_SECRET: &str = "none";

/// The proxy's URL, with the run's tag in its credentials.
pub fn with_tag(url: &ProxyUrl, run: &RunQuery) -> ProxyUrl {
    let credentials = url.credentials.clone();
    let (name, secret) = credentials.unwrap_or_else(|| (String::new(), NO_SECRET.into()));
    ProxyUrl {
        credentials: Some((format!("{PREFIX}{}.{}.{name}", run.id, run.key), secret)),
        ..url.clone()
    }
}

/// Leaves a request with the credentials that its run was given, if any, and returns that run.
pub fn take(fields: &mut Fields) -> Option<RunQuery> {
    let (scheme, encoded) = fields.get(HEADER)?.split_at_checked("Basic ".len())?;
    if !encoded.starts_with(ENCODED_PREFIX) || !scheme.eq_ignore_ascii_case(b"Basic ") {
        return None;
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (run, mut rest) = split(&pair)?;
    // A run inside another's command has both tags.
    while let Some((_, inner)) = split(rest) {
        rest = inner;
    }
    fields.remove(HEADER);
    if !rest.starts_with(':') {
        fields.append(HEADER, basic_authorization(rest));
    }
    Some(run)
}

fn split(pair: &str) -> Option<(RunQuery, &str)> {
    let (id, rest) = pair.strip_prefix(PREFIX)?.split_once('.')?;
    let (key, rest) = rest.split_once('.')?;
    let run = RunQuery {
        id: id.into(),
        key: key.into(),
        is_verbose: false,
    };
    run.is_valid().then_some((run, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent_for(url: &ProxyUrl) -> Fields {
        let mut fields = Fields::default();
        if let Some(value) = url.authorization() {
            fields.append(HEADER, value);
        }
        fields
    }

    #[test]
    fn a_tag_comes_off_and_leaves_the_credentials_as_they_were() {
        let run = RunQuery {
            id: "20260101T000000Z-abcdef".into(),
            key: "12345678".into(),
            is_verbose: false,
        };
        for text in ["gate", "a.n.n:hu:s.h@gate", "cgrun.a.b.c:hush@gate"] {
            let url = ProxyUrl::parse_team(text).unwrap();
            assert!(take(&mut sent_for(&url)).is_none());
            let tagged = with_tag(&url, &run);
            for tagged in [with_tag(&tagged, &run), tagged] {
                let mut fields = sent_for(&tagged);
                assert!(take(&mut fields).as_ref() == Some(&run));
                assert_eq!(fields.get(HEADER), sent_for(&url).get(HEADER));
            }
        }
    }
}
