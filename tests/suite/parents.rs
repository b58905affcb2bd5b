//! `upstream_proxy`, against mock parents that dial only the site they were given.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use crate::harness::*;

/// Gives each connection to `greet`, and reports what that says the proxy asked for.
fn parent(
    site: &Site,
    greet: fn(&mut Wire, &mut Wire) -> io::Result<String>,
) -> (u16, Receiver<String>) {
    let (listener, (report, asked), site_port) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        channel(),
        site.port,
    );
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut far = TcpStream::connect(("127.0.0.1", site_port)).unwrap();
            let [mut near_copy, mut far_copy] =
                [&near, &far].map(|socket| socket.try_clone().unwrap());
            let [mut proxy, mut site] =
                [&near, &far].map(|socket| Wire::new(socket.try_clone().unwrap()));
            report.send(greet(&mut proxy, &mut site).unwrap()).unwrap();
            std::thread::spawn(move || io::copy(&mut near_copy, &mut far_copy));
            std::thread::spawn(move || io::copy(&mut far, &mut near));
        }
    });
    (port, asked)
}

fn http(proxy: &mut Wire, site: &mut Wire) -> io::Result<String> {
    let request = proxy.head()?;
    if request.head.starts_with("CONNECT") {
        proxy.write("HTTP/1.0 200 Established\r\n\r\n")?;
    } else {
        site.send(
            &format!("GET /{}", request.target().splitn(4, '/').last().unwrap()),
            &[],
        );
    }
    Ok(format!(
        "{} {}",
        request.target(),
        request.header("proxy-authorization").unwrap_or_default()
    ))
}

/// RFC 1928, with RFC 1929's name and password.
fn socks(proxy: &mut Wire, _: &mut Wire) -> io::Result<String> {
    let field = |proxy: &mut Wire, after: usize| {
        let length = proxy.take(after + 1)?[after];
        proxy
            .take(length.into())
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    field(proxy, 1)?;
    proxy.write([5, 2])?;
    let (name, secret) = (field(proxy, 1)?, field(proxy, 0)?);
    proxy.write([1, 0])?;
    let host = field(proxy, 4)?;
    proxy.take(2)?;
    proxy.write([5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(format!("{host} {name}:{secret}"))
}

/// What the parent was asked for, after a refused and an allowed request.
fn asked_of(
    scheme: &str,
    site: &Site,
    greet: fn(&mut Wire, &mut Wire) -> io::Result<String>,
) -> Vec<String> {
    let (port, asked) = parent(site, greet);
    // The name is the parent's to resolve, so this denial of its local address does not apply.
    let proxy = Proxy::start(&format!(
        "network = {{upstream_proxy = '{scheme}://ann:p%40ss@127.0.0.1:{port}', private = 'deny'}}"
    ));
    assert_eq!(
        proxy.outcomes(site, ["/private/x", "/open"]),
        ["robots-disallow", "200"]
    );
    assert_eq!(
        proxy
            .connect()
            .get(&format!("http://127.0.0.1:{}/", site.port))
            .outcome(),
        "address-denied"
    );
    asked.try_iter().collect()
}

#[test]
fn robots_txt_and_pages_go_through_the_parent_with_its_credentials() {
    let ([plain, secure], basic) = (Site::both("a.test", PRIVATE), "Basic YW5uOnBAc3M=");
    assert_eq!(
        asked_of("http", &plain, http),
        ["/robots.txt", "/open"].map(|path| format!("{} {basic}", plain.url(path)))
    );
    assert_eq!(
        asked_of("http", &secure, http),
        vec![format!("{} {basic}", secure.authority()); 2]
    );
    assert_eq!(asked_of("socks5", &secure, socks), ["a.test ann:p@ss"; 2]);
    assert!(
        secure
            .requests()
            .iter()
            .all(|request| request.header("proxy-authorization").is_none())
    );
}

#[test]
fn a_parent_that_refuses_or_is_silent_never_reads_as_a_site_with_no_rules() {
    let refuse = |proxy: &mut Wire, _: &mut Wire| {
        proxy
            .head()
            .and(proxy.write("HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"))
            .map(|()| String::new())
    };
    let [plain, secure] = Site::both("a.test", "");
    let ((refusing, _asked), silent) = (
        parent(&plain, refuse),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    for (port, site, cause) in [
        (refusing, &plain, "answered 407"),
        (refusing, &secure, "answered 407"),
        (
            silent.local_addr().unwrap().port(),
            &secure,
            "no answer within 1s",
        ),
    ] {
        let proxy = Proxy::start(&format!(
            "network = {{upstream_proxy = 'http://ann:hush@127.0.0.1:{port}', connect_timeout = 1}}"
        ));
        let refusal = proxy.get(site, "/");
        assert!(
            refusal.outcome() == "robots-unreachable" && refusal.text().contains(cause),
            "{}",
            refusal.text()
        );
        assert!(!proxy.decisions(1)[0].to_string().contains("hush"));
    }
}

#[test]
fn an_error_that_the_parent_marks_as_its_own_is_not_the_sites() {
    let answer = |proxy: &mut Wire, _: &mut Wire| {
        proxy.head()?;
        proxy.write("HTTP/1.1 404 No\r\nProxy-Status: parent; error=dns_error\r\nContent-Length: 0\r\n\r\n").map(|()| String::new())
    };
    let site = Site::http("a.test", "");
    let (port, _asked) = parent(&site, answer);
    let proxy = Proxy::start(&format!(
        "network.upstream_proxy = 'http://127.0.0.1:{port}'"
    ));
    assert_eq!(
        proxy.outcomes(&site, ["/", "/robots.txt"]),
        ["robots-unreachable", "upstream-connect"]
    );
}
