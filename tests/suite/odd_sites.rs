//! Sites that bend HTTP, or whose TLS is wrong in one way each.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;

use crate::harness::*;

const CURES: [&str; 3] = ["extra_roots", "verify = false", "tunnel"];
const UNVERIFIED: &str = "hosts = [{match = 'a.test', verify = false, reason = 'it ran out'}]";

/// A site at a.test with a certificate for `name`, and that certificate. Without an issuer it is
/// self-signed and marked as a CA's, as `openssl req -x509` makes it.
fn certified(name: &str, last_year: i32, issuer: Option<&Root>) -> (Site, String) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.not_after = date_time_ymd(last_year, 1, 1);
    let certificate = match issuer {
        Some(root) => params.signed_by(&key, root.issuer()),
        None => {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.self_signed(&key)
        }
    };
    let certificate = certificate.unwrap();
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        );
    (
        Site::start("a.test", PRIVATE, Some(Arc::new(config.unwrap()))),
        certificate.pem(),
    )
}

/// A site that answers every TLS hello with a fatal `handshake_failure` alert.
fn without_a_common_cipher() -> Site {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut site = Site::https("a.test", "");
    site.port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut wire = Wire::new(socket);
            let _ = wire
                .take(5)
                .and_then(|_| wire.write([21, 3, 3, 0, 2, 2, 40]));
            let _ = wire.rest();
        }
    });
    site
}

#[test]
fn a_sloppy_response_arrives_clean_and_its_connection_is_not_used_again() {
    let proxy = Proxy::start("");
    for answer in [
        "HTTP/1.1 200OK\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nContent-Length: 2 bytes\r\n\r\nhi",
        "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\nhi\n0\n\n",
    ] {
        let site = Site::http("a.test", "");
        site.on("/odd", [raw(answer)]);
        let mut wire = proxy.connect();
        let response = wire.get(&site.url("/odd"));
        assert!(
            response.head.starts_with("HTTP/1.1 200 OK\r\n"),
            "{answer:?}"
        );
        assert_eq!(response.text(), "hi", "{answer:?}");
        assert_eq!(wire.get(&site.url("/next")).outcome(), "200");
        assert_eq!(site.connections(), 3, "{answer:?}");
    }
}

#[test]
fn a_tls_failure_names_its_own_cure_and_no_other() {
    let proxy = Proxy::start("");
    for (site, cure) in [
        (
            certified("a.test", 2999, Some(&Root::new("private"))).0,
            "extra_roots",
        ),
        (certified("a.test", 2999, None).0, "extra_roots"),
        (
            certified("a.test", 2001, Some(&SITE_ROOT)).0,
            "verify = false",
        ),
        (
            certified("b.test", 2999, Some(&SITE_ROOT)).0,
            "verify = false",
        ),
        (without_a_common_cipher(), "tunnel"),
    ] {
        // robots.txt needs no rules, so asking for it meets the failure as a page does.
        for (path, code) in [("/", "robots-unreachable"), ("/robots.txt", "upstream-tls")] {
            let response = proxy.get(&site, path);
            let text = response.text();
            let named: Vec<_> = CURES
                .into_iter()
                .filter(|cure| text.contains(cure))
                .collect();
            assert_eq!((response.outcome(), named), (code, vec![cure]), "{text}");
        }
    }
}

#[test]
fn a_self_signed_certificate_in_extra_roots_needs_the_right_name_and_dates() {
    for (name, last_year, outcome) in [
        ("a.test", 2999, "200"),
        ("b.test", 2999, "robots-unreachable"),
        ("a.test", 2001, "robots-unreachable"),
    ] {
        let (site, pem) = certified(name, last_year, None);
        let proxy = Proxy::start("");
        proxy.home.write("own.pem", pem);
        proxy.reload("tls.extra_roots = 'own.pem'");
        assert_eq!(
            proxy.get(&site, "/").outcome(),
            outcome,
            "{name} until {last_year}"
        );
    }
}

#[test]
fn an_unverified_host_is_still_checked_and_is_listed_and_others_are_still_verified() {
    let proxy = Proxy::start(UNVERIFIED);
    let (mut site, _) = certified("other.test", 2001, None);
    assert_eq!(
        proxy.outcomes(&site, ["/private/a", "/"]),
        ["robots-disallow", "200"]
    );
    site.host = "other.test".into();
    assert_eq!(proxy.get(&site, "/").outcome(), "robots-unreachable");
    proxy.home.recorded(3, &[]);
    let report = proxy.home.call(&["report"]);
    assert!(report.ok().contains("verify = false") && report.ok().contains("a.test  it ran out"));
}

#[test]
fn verify_false_needs_a_reason_and_named_hosts() {
    for (entry, saying) in [
        ("match = 'a.test', verify = false", "reason"),
        (
            "match = '*', verify = false, reason = 'all'",
            "cannot match",
        ),
    ] {
        Home::new(&format!("hosts = [{{{entry}}}]"))
            .call(&["validate"])
            .assert_exit(2, &[saying]);
    }
}
