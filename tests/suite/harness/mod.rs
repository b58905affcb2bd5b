//! Sites, clients and the product, each started afresh by the test that uses it.

mod fleet;
mod http2;
mod job;
mod pki;
mod product;
mod relay;
mod site;
mod store;
#[cfg(target_os = "linux")]
mod usage;
mod wire;

use std::time::{Duration, Instant};

pub use self::fleet::*;
pub use self::http2::*;
pub use self::job::*;
pub use self::pki::*;
pub use self::product::*;
pub use self::relay::*;
pub use self::site::*;
pub use self::store::*;

pub use self::wire::*;

pub const PRIVATE: &str = "User-agent: *\nDisallow: /private/\n";
/// The time allowed for anything that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A number from the environment, by which a test's long form is chosen.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is no number"))
    })
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(ms(10));
    }
}

/// Gives the proxy time to act on something whose effect cannot be seen from outside.
pub fn settle() {
    std::thread::sleep(ms(400));
}

/// The site saw this many pages, none sooner than `gap` after the one before.
#[track_caller]
pub fn assert_paced(mut pages: Vec<Message>, gap: Duration, count: usize) {
    assert_eq!(pages.len(), count, "the number of pages that the site saw");
    pages.sort_by_key(|page| page.at);
    for pair in pages.windows(2) {
        let found = pair[1].at - pair[0].at;
        assert!(
            found >= gap,
            "{} came only {found:?} after {}",
            pair[1].target(),
            pair[0].target()
        );
    }
}

/// A time in the record's JSON, in milliseconds.
pub fn time_of(value: &serde_json::Value) -> i64 {
    let time: jiff::Timestamp = value.as_str().unwrap().parse().unwrap();
    time.as_millisecond()
}

/// The library that gives a process a wrong wall clock.
#[cfg(target_os = "linux")]
pub fn libfaketime() -> String {
    let architecture = std::env::consts::ARCH;
    let library = format!("/usr/lib/{architecture}-linux-gnu/faketime/libfaketimeMT.so.1");
    assert!(std::fs::exists(&library).unwrap(), "install libfaketime");
    library
}

pub fn basic(credentials: &str) -> String {
    format!(
        "Basic {}",
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, credentials)
    )
}

/// The header that makes a request this client's. Each test client's secret is `hush`.
pub fn as_client(name: &str) -> String {
    format!("Proxy-Authorization: {}", basic(&format!("{name}:hush")))
}

pub fn sha256(secret: &str) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, secret.as_bytes());
    hash.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A `[[clients]]` entry.
pub fn client(name: &str, more: &str) -> String {
    format!(
        "\n[[clients]]\nname = {}\ntoken_sha256 = '{}'\n{more}\n",
        toml::Value::from(name),
        sha256("hush")
    )
}

/// A port that refuses connections for as long as the socket lives.
pub fn closed_port() -> (socket2::Socket, u16) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket
        .bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    (socket, port)
}
