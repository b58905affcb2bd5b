//! A site to try crawlgate on: `cargo run --example site [PORT]`.
//!
//! It forbids `/private/`, asks for 2 seconds between requests, and prints what reaches it.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

const ROBOTS_TXT: &str = "User-agent: *\nCrawl-delay: 2\nDisallow: /private/\n";

#[tokio::main]
async fn main() -> Result<(), String> {
    let port = std::env::args().nth(1).unwrap_or("9380".into());
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await;
    let listener =
        listener.map_err(|error| format!("port {port}: {error}; name another as the argument"))?;
    println!(
        "serving http://site.test:{port}/ on 127.0.0.1, with this robots.txt:\n\n{ROBOTS_TXT}"
    );
    let last_page = Arc::new(Mutex::new(None));
    loop {
        let (stream, _) = listener.accept().await.map_err(|error| error.to_string())?;
        let last_page = last_page.clone();
        let service = service_fn(move |request| {
            let text = answer(&request, &mut last_page.lock().unwrap());
            async { Ok::<_, Infallible>(Response::new(Full::new(Bytes::from(text)))) }
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn answer(request: &Request<Incoming>, last_page: &mut Option<Instant>) -> String {
    let path = request.uri().path();
    if path == "/robots.txt" {
        println!("{path}");
        return ROBOTS_TXT.into();
    }
    let line = match last_page.replace(Instant::now()) {
        Some(last) => {
            format!(
                "{path}: {:.1} s after the last page\n",
                last.elapsed().as_secs_f64()
            )
        }
        None => format!("{path}: the first page\n"),
    };
    print!("{line}");
    line
}
