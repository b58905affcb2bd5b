//! Heads in the form that hyper's HTTP/2 client takes and gives.

use http::{Uri, Version};

use crate::http::{RequestHead, ResponseHead, Size, is_any};

/// Whether a request would reach the site unchanged, the case of its header names aside.
pub fn can_carry(head: &RequestHead) -> bool {
    request(head, Size::Absent).is_some()
}

pub fn request(head: &RequestHead, size: Size) -> Option<http::Request<()>> {
    // HTTP/2 has neither upgrades nor transfer codings (RFC 9113 §8.2.2).
    let mut codings = head.fields.items("Transfer-Encoding");
    if head.fields.get("Upgrade").is_some() || codings.any(|coding| !is_any(coding, &["chunked"])) {
        return None;
    }
    let uri = Uri::builder()
        .scheme("https")
        .authority(head.fields.only("Host")?)
        .path_and_query(&head.target)
        .build()
        .ok()?;
    if !head.target.starts_with('/') || uri.path_and_query()?.as_str() != head.target {
        return None;
    }
    // Removing from hyper's map would change the order of the rest.
    let mut fields = head.fields.clone();
    fields.remove_where(|name| is_any(name, &["Connection", "Host", "Transfer-Encoding"]));
    match size {
        Size::Known(length) => fields.set("Content-Length", length.to_string()),
        Size::Absent | Size::Unknown => fields.remove("Content-Length"),
    }
    let mut request = http::Request::new(());
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = uri;
    *request.version_mut() = Version::HTTP_2;
    *request.headers_mut() = fields.to_map()?;
    Some(request)
}

pub fn response(parts: &http::response::Parts) -> ResponseHead {
    ResponseHead {
        fields: (&parts.headers).into(),
        ..ResponseHead::new(parts.status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Fields;

    #[test]
    fn what_http2_would_change_is_not_carried() {
        for (target, header, is_carried) in [
            ("/a/../b%2f//c?z=1&a=%41+b", ("Accept", "*/*"), true),
            ("/?", ("Transfer-Encoding", "chunked"), true),
            ("/?q=\"raw\"", ("Accept", "*/*"), false),
            ("*", ("Accept", "*/*"), false),
            ("/", ("Upgrade", "websocket"), false),
            ("/", ("Transfer-Encoding", "gzip, chunked"), false),
        ] {
            let mut fields = Fields::default();
            fields.append("Host", "a.test:8443");
            fields.append(header.0, header.1);
            let head = RequestHead {
                method: http::Method::OPTIONS,
                target: target.into(),
                is_http_10: false,
                fields,
            };
            assert_eq!(can_carry(&head), is_carried, "{target} {header:?}");
        }
    }
}
