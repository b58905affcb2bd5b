//! Seeded traffic from clients with different credentials, variants and writes, against a model.
//!
//! The site writes into each body all that it knew of the request, so a body shows whom it was for.
//! Two proxies share the cache, several clients ask at once, and now and then it is cleared.
//! `CACHE_SEEDS` runs more seeds.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::*;

const THREADS: u64 = 4;
const REQUESTS_PER_THREAD: usize = 150;
const CREDENTIALS: [&str; 3] = ["Cookie", "Authorization", "X-Api-Key"];
/// What each page says of itself. Its path is its place here.
const PAGES: [&str; 9] = [
    "Cache-Control: public, max-age=600",
    "Cache-Control: max-age=600\r\nVary: Accept-Language",
    "Cache-Control: max-age=0\r\nVary: Accept-Language",
    "Cache-Control: private, max-age=600",
    "Cache-Control: no-store",
    "Cache-Control: max-age=600\r\nSet-Cookie: id=new",
    "Cache-Control: max-age=600\r\nContent-Encoding: gzip",
    "Cache-Control: no-cache",
    "Last-Modified: Mon, 05 Jan 2015 10:00:00 GMT",
];

#[derive(Default)]
struct Model {
    /// By page, how many writes the site has taken.
    versions: [AtomicU64; PAGES.len()],
    /// By page, the latest version whose writer has had its answer.
    acknowledged: [AtomicU64; PAGES.len()],
    hits: AtomicU64,
    revalidations: AtomicU64,
}

#[test]
fn no_client_gets_a_wrong_body() {
    for seed in 0..setting("CACHE_SEEDS", 2) {
        // A small cache, so that copies are evicted all along.
        let fresh = if seed % 2 == 0 { "1h" } else { "0s" };
        let state = tempfile::tempdir().unwrap();
        let settings = format!(
            "state_dir = {}\npace.concurrency = 3\ncache = {{ enabled = true, max_size = '600KB', fresh = '{fresh}' }}\n{}{}",
            toml::Value::from(state.path().to_str().unwrap()),
            client("ann", ""),
            client("bob", ""),
        );
        let proxies = [(); 2].map(|()| Proxy::start(&settings));
        let model = Arc::<Model>::default();
        let port = start_site(model.clone());
        thread::scope(|scope| {
            for thread in 0..THREADS {
                let (model, proxies) = (&model, &proxies);
                scope.spawn(move || {
                    let rng = &mut Rng::with_seed(seed * THREADS + thread);
                    for _ in 0..REQUESTS_PER_THREAD {
                        let proxy = &proxies[rng.usize(..2)];
                        // Windows moves no folder that has open files.
                        if cfg!(unix) && rng.u8(..150) == 0 {
                            proxy.home.call(&["cache", "clear"]).ok();
                        }
                        model.step(rng, proxy, port, fresh != "0s");
                    }
                });
            }
        });
        let count = |counter: &AtomicU64| counter.load(Ordering::SeqCst);
        assert!(count(&model.hits) > 10, "seed {seed} hardly used the cache");
        assert!(fresh != "0s" || count(&model.revalidations) > 0);
    }
}

impl Model {
    /// Makes one request, and checks its answer.
    fn step(&self, rng: &mut Rng, proxy: &Proxy, port: u16, has_fresh: bool) {
        let page = rng.usize(..PAGES.len());
        let who = rng.choice(["ann", "bob"]).unwrap();
        let agent = if rng.u8(..5) == 0 {
            "OtherBot"
        } else {
            "UsualBot"
        };
        let language = rng.choice(["de", "fr"]).unwrap();
        let encoding = if rng.u8(..4) == 0 { "identity" } else { "gzip" };
        let credential = match rng.usize(..8) {
            kind @ ..3 => format!("{}: {}", CREDENTIALS[kind], rng.u8(..2)),
            _ => String::new(),
        };
        let mut headers = vec![
            as_client(who),
            format!("X-Who: {who}"),
            format!("User-Agent: {agent}/1.0"),
            format!("Accept-Language: {language}"),
            format!("Accept-Encoding: {encoding}"),
            // So that a request with a key is no API call, and is cached.
            "Sec-Fetch-Site: none".into(),
            credential.clone(),
        ];
        headers.retain(|header| !header.is_empty());
        let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
        let method = if rng.u8(..25) == 0 { "DELETE" } else { "GET" };
        let least_version = self.acknowledged[page].load(Ordering::SeqCst);
        let mut wire = proxy.connect();
        wire.send(&format!("{method} http://a.test:{port}/{page}"), &headers);
        if method == "GET" && rng.u8(..30) == 0 {
            return;
        }
        let response = wire.response();
        assert_eq!(response.outcome(), "200");
        let text = response.text();
        let (line, filler) = text.split_once('\n').unwrap();
        let body: Value = serde_json::from_str(line).unwrap();
        let version = body["version"].as_u64().unwrap();
        if method == "DELETE" {
            self.acknowledged[page].fetch_max(version, Ordering::SeqCst);
            return;
        }

        let status = response.header("cache-status").unwrap();
        self.hits
            .fetch_add(status.ends_with("hit").into(), Ordering::SeqCst);
        self.revalidations
            .fetch_add(status.ends_with("304").into(), Ordering::SeqCst);
        let case = format!("{headers:?} got {line} ({status})");
        let says = |words| PAGES[page].contains(words);
        assert!(filler == filler_for(line), "not whole: {case}");
        assert!(body["page"] == page && body["method"] == "GET", "{case}");
        assert!(version >= least_version, "from before a write: {case}");
        assert!(body["agent"] == format!("{agent}/1.0"), "{case}");
        assert!(!says("Vary") || body["language"] == language, "{case}");
        assert_eq!(
            response.header("content-encoding").is_some(),
            body["is_packed"] == true,
            "{case}"
        );
        assert!(encoding == "gzip" || body["is_packed"] == false, "{case}");
        let is_own = body["who"] == who && body["credential"] == credential;
        let is_private =
            body["credential"] != "" || ["private", "no-store", "Set-Cookie"].into_iter().any(says);
        let may_be_anonymous = credential.is_empty() || (!has_fresh && says("max-age=600"));
        assert!(
            is_own || (!is_private && may_be_anonymous),
            "another's: {case}"
        );
        let must_ask = !has_fresh
            && ["max-age=0", "no-cache", "no-store", "private"]
                .into_iter()
                .any(says);
        assert!(!(must_ask && status.ends_with("hit")), "stale: {case}");
    }

    /// The site's whole answer to a request.
    fn answer(&self, method: &str, request: &Message) -> String {
        let Ok(page) = request.target()[1..].parse::<usize>() else {
            return "HTTP/1.1 404 None\r\nContent-Length: 0\r\n\r\n".into();
        };
        let is_write = u64::from(method != "GET");
        let version = self.versions[page].fetch_add(is_write, Ordering::SeqCst) + is_write;
        let credential = |name: &&str| Some(format!("{name}: {}", request.header(name)?));
        let is_packed =
            PAGES[page].contains("gzip") && request.header("accept-encoding") == Some("gzip");
        let line = json!({
            "page": page,
            "method": method,
            "version": version,
            "who": request.header("x-who"),
            "credential": CREDENTIALS.iter().find_map(credential).unwrap_or_default(),
            "agent": request.header("user-agent"),
            "language": request.header("accept-language"),
            "is_packed": is_packed,
        })
        .to_string();
        let mut headers = PAGES[page].to_owned();
        if !is_packed {
            headers = headers.replace("\r\nContent-Encoding: gzip", "");
        }
        // The same tag for everyone, as from a careless site, so that a 304 excuses no mix-up.
        let tag = format!("\"{version}\"");
        if request.header("if-none-match") == Some(&tag) {
            return format!("HTTP/1.1 304 Same\r\n{headers}\r\nETag: {tag}\r\n\r\n");
        }
        let body = format!("{line}\n{}", filler_for(&line));
        thread::sleep(ms(body.len() as u64 % 4));
        let head = format!("HTTP/1.1 200 OK\r\n{headers}\r\nETag: {tag}\r\n");
        match page % 2 {
            0 => format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()),
            _ => format!(
                "{head}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
                body.len()
            ),
        }
    }
}

/// The rest of a body, which follows from its first line. A few are too long for one write.
fn filler_for(line: &str) -> String {
    let sum: usize = line.bytes().map(usize::from).sum();
    line.repeat(if sum.is_multiple_of(32) { 600 } else { sum % 7 })
}

fn start_site(model: Arc<Model>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let model = model.clone();
            thread::spawn(move || {
                let mut wire = Wire::new(socket);
                while let Ok(request) = wire.head() {
                    let method = request.head.split(' ').next().unwrap();
                    let _ = wire.write(model.answer(method, &request));
                }
            });
        }
    });
    port
}
