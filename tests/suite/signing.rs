//! Signed requests, as sites see them, and the commands that make and publish keys.

use std::collections::{BTreeMap, HashSet};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::clients::source;
use crate::harness::*;

const BOT: &str = "user_agent = 'AcmeBot/1.0'";
const BROWSER: &str = "Mozilla/5.0 (X11; Linux x86_64) Chrome/130.0 Safari/537.36";

/// A key that `key new` made, and where it is said to be published.
struct Key {
    home: Home,
    public: Vec<u8>,
    agent: &'static str,
}

impl Key {
    fn new(agent: &'static str) -> Self {
        let home = Home::new("");
        home.call(&["key", "new", "bot.key"]).ok();
        let der = pem::parse(home.read("bot.key")).unwrap().into_contents();
        let pair = Ed25519KeyPair::from_pkcs8(&der).unwrap();
        let public = pair.public_key().as_ref().into();
        Self {
            home,
            public,
            agent,
        }
    }

    fn path(&self) -> String {
        self.home.path("bot.key").display().to_string()
    }

    fn setting(&self) -> String {
        format!("signing_key = '{}'", self.path())
    }

    fn settings(&self) -> String {
        format!("{}\nsignature_agent = '{}'", self.setting(), self.agent)
    }

    fn identity(&self) -> String {
        format!("[identity]\n{BOT}\n{}\n", self.settings())
    }

    #[track_caller]
    fn assert_signed(&self, request: &Message) {
        let header = |name| request.header(name).expect(&request.head);
        assert_eq!(header("signature-agent"), format!("\"{}\"", self.agent));
        let base = format!(
            "\"@authority\": {}\n\"signature-agent\": \"{}\"\n\"@signature-params\": {}",
            header("host"),
            self.agent,
            header("signature-input").strip_prefix("sig1=").unwrap()
        );
        let signature = BASE64_STANDARD.decode(header("signature").split(':').nth(1).unwrap());
        UnparsedPublicKey::new(&ED25519, &self.public)
            .verify(base.as_bytes(), &signature.unwrap())
            .expect(&request.head);
    }
}

fn parameter<'a>(request: &'a Message, name: &str) -> &'a str {
    let mut parameters = request.header("signature-input").unwrap().split(';');
    let value = parameters.find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    value.unwrap().trim_matches('"')
}

fn is_unsigned(request: &Message) -> bool {
    !request.head.to_lowercase().contains("signature")
}

#[test]
fn each_page_and_each_hop_of_robots_txt_is_signed_afresh_for_its_own_host() {
    let key = Key::new("https://acme.test");
    let proxy = Proxy::start(&format!("log.level = 'debug'\n{}", key.identity()));
    let [plain, secure] = Site::both("a.test", "");
    let other = Site::http("b.test", PRIVATE);
    let moved = format!("Location: {}", other.url("/robots.txt"));
    plain.on("/robots.txt", [reply(301, &[&moved], "")]);
    for site in [&plain, &secure] {
        assert_eq!(proxy.outcomes(site, ["/", "/"]), ["200"; 2]);
    }
    let requests = [plain, secure, other].map(|site| site.requests()).concat();
    requests.iter().for_each(|it| key.assert_signed(it));
    let nonces: HashSet<_> = requests.iter().map(|it| parameter(it, "nonce")).collect();
    assert_eq!(nonces.len(), 7);
    proxy.decisions(4);
    let secret = key.home.read("bot.key");
    assert!(!proxy.log().contains(secret.lines().nth(1).unwrap()));
    assert!(!proxy.log().contains("sig1"));
}

#[test]
fn a_request_in_http2_is_signed_only_after_a_slow_handshake() {
    let key = Key::new("https://acme.test");
    let proxy = Proxy::start(&format!("network.http2 = 'always'\n{}", key.identity()));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let authority = format!("a.test:{}", listener.local_addr().unwrap().port());
    let (seen, requests) = mpsc::channel();
    std::thread::spawn(move || {
        // robots.txt has the first connection.
        for (socket, delay) in listener.incoming().flatten().zip([0, 2100]) {
            std::thread::sleep(ms(delay));
            let (seen, ready) = (seen.clone(), SystemTime::now());
            let answer = move |request, mut response: h2::server::SendResponse<_>| {
                seen.send((request, ready)).unwrap();
                drop(response.send_response(http::Response::new(()), true));
                async {}
            };
            std::thread::spawn(move || serve_http2(socket, tls_with_http2("a.test"), answer));
        }
    });
    let tunnel = proxy.open_tunnel(&authority);
    let mut tunnel = tunnel.start_tls("a.test", &proxy.ca()).unwrap();
    let host = format!("Host: {}", authority.to_uppercase());
    assert_eq!(tunnel.send("GET /", &[&host]).response().outcome(), "200");
    for (request, ready) in [requests.recv().unwrap(), requests.recv().unwrap()] {
        key.assert_signed(&request);
        assert_eq!(request.header("host"), Some(&*authority));
        let created = Duration::from_secs(parameter(&request, "created").parse().unwrap());
        assert!(SystemTime::UNIX_EPOCH + created + ms(1000) > ready);
    }
}

#[test]
fn only_requests_to_checked_hosts_are_signed_and_never_over_a_clients_own_signature() {
    let key = Key::new("https://acme.test");
    let proxy = Proxy::start(&format!(
        "api_calls = 'pass'
         hosts = [{{match = 'own.test', action = 'exempt', reason = 'ours'}}]
         permits = [{{match = 'a.test', paths = '/private/', reason = 'their mail'}}]\n{}",
        key.identity()
    ));
    let (site, own) = (
        Site::http("a.test", PRIVATE),
        Site::http("own.test", PRIVATE),
    );
    let moved = format!("Location: {}", own.url("/robots.txt"));
    site.on("/robots.txt", [reply(301, &[&moved], "")]);
    proxy.get(&own, "/");
    proxy.get(&site, "/private/permitted");
    proxy.send("DELETE", &site, "/api", &[]).response();
    let theirs = ["Signature: odd"];
    proxy.send("GET", &site, "/theirs", &theirs).response();

    assert_eq!(
        own.requests().iter().filter(|it| is_unsigned(it)).count(),
        2
    );
    let [permitted, api_call, theirs] = site.pages().try_into().unwrap();
    key.assert_signed(&permitted);
    assert!(is_unsigned(&api_call));
    assert_eq!(theirs.header("signature"), Some("odd"));
    assert_eq!(theirs.head.matches("Signature").count(), 1);
}

#[test]
fn a_client_inherits_each_setting_that_its_entry_lacks() {
    let [general, anns, bobs] =
        ["https://acme.test", "https://ann.test", "https://acme.test"].map(Key::new);
    let clients = [
        client("ann", &anns.settings()),
        client("bob", &bobs.setting()),
        client("cy", "user_agent = 'CyBot/1'"),
    ];
    let proxy = Proxy::start(&(general.identity() + &clients.concat()));
    for (name, key, user_agent) in [
        ("ann", &anns, "AcmeBot/1.0"),
        ("bob", &bobs, "AcmeBot/1.0"),
        ("cy", &general, "CyBot/1"),
    ] {
        let site = Site::http("a.test", "");
        let headers = [&*as_client(name), &format!("User-Agent: {BROWSER}")];
        proxy.send("GET", &site, "/", &headers).response();
        assert_eq!(site.requests().len(), 2);
        for request in site.requests() {
            key.assert_signed(&request);
            assert_eq!(request.header("user-agent"), Some(user_agent));
        }
    }
}

#[test]
fn what_a_site_gave_to_a_signed_request_is_not_served_to_an_unsigned_one_of_that_name() {
    let key = Key::new("https://acme.test");
    let clients = [
        client("ann", &key.settings()),
        client("bob", ""),
        client("cy", &key.settings()),
    ];
    let settings = format!(
        "cache.enabled = true\n[identity]\n{BOT}\n{}",
        clients.concat()
    );
    let (proxy, site) = (Proxy::start(&settings), Site::http("a.test", ""));
    let page = |text| [reply(200, &["Cache-Control: max-age=600"], text)];
    site.on("/", page("verified")).then("/", page("anyone"));
    let get = |name| {
        proxy
            .send("GET", &site, "/", &[&as_client(name)])
            .response()
    };
    let texts = ["ann", "bob", "cy"].map(|name| get(name).text());
    assert_eq!(texts, ["verified", "anyone", "verified"]);
}

#[test]
#[cfg(unix)]
fn a_reload_takes_up_a_new_key_and_one_that_has_gone_leaves_the_old_in_force() {
    let [old, new] = ["https://acme.test"; 2].map(Key::new);
    let (proxy, site) = (Proxy::start(&old.identity()), Site::http("a.test", ""));
    let (gate, _busy) = proxy.occupy(&site);
    let mut waiting = proxy.start_get(&site, "/waiting");
    proxy.reload(&new.identity());
    gate.open();
    waiting.response();
    std::fs::remove_file(new.path()).unwrap();
    proxy.reload(&new.identity());
    proxy.wait_for_log("not reloaded");
    proxy.get(&site, "/later");
    let [busy, waiting, later] = site.pages().try_into().unwrap();
    old.assert_signed(&busy);
    new.assert_signed(&waiting);
    new.assert_signed(&later);
}

#[test]
fn an_agent_from_a_flag_is_signed_too_unless_it_is_a_browser() {
    let key = Key::new("https://acme.test");
    let home = Home::new(&key.identity());
    for command in ["check", "explain"] {
        let site = Site::http("a.test", "");
        let call = |agent| home.call(&[command, "--agent", agent, &site.url("/")]);
        call(BROWSER).assert_exit(2, &["--agent: ", "browser"]);
        call("OtherBot/1").ok();
        let [fetch] = site.requests().try_into().unwrap();
        key.assert_signed(&fetch);
        assert_eq!(fetch.header("user-agent"), Some("OtherBot/1"));
    }
    home.call(&["run", "--user-agent", BROWSER, "--", BINARY])
        .assert_exit(2, &["--user-agent: ", "browser"]);
}

#[test]
fn settings_that_could_not_sign_are_errors_that_name_the_key_and_show_no_secret() {
    let key = Key::new("https://acme.test");
    let (both, saved) = (key.settings(), key.home.read("bot.key"));
    let secret = saved.lines().nth(1).unwrap();
    let with_key = |file: &str| {
        format!("[identity]\n{BOT}\nsignature_agent = 'https://a.test'\nsigning_key = '''{file}'''")
    };
    for (settings, saying) in [
        (
            format!("[identity]\n{both}"),
            "signing_key: signing needs a user_agent",
        ),
        (
            client("ann", &both),
            "signing_key: signing needs a user_agent",
        ),
        (
            format!("[identity]\n{BOT}\n{}", key.setting()),
            "add signature_agent",
        ),
        (
            "identity.signature_agent = 'https://a.test'".into(),
            "add a signing_key",
        ),
        (
            key.identity() + &client("ann", &format!("user_agent = '{BROWSER}'")),
            "clients.user_agent: signing needs",
        ),
        (
            format!("[identity]\nuser_agent = '{BROWSER}'\nrobots_name = 'Linux'\n{both}"),
            "identity.user_agent: signing needs",
        ),
        (with_key("gone.key"), "gone.key"),
        (with_key("."), "crawlgate key new"),
        (
            with_key("site-root.pem"),
            "only a public key or a certificate",
        ),
        (with_key(&saved), "this is a key itself"),
        (with_key(secret), "this is a key itself"),
    ] {
        let ended = Home::new(&settings).call(&["validate"]);
        ended.assert_exit(2, &["crawlgate.toml:", saying]);
        assert!(!ended.stderr.contains(secret));
    }
}

#[test]
fn a_key_beside_the_config_reads_alike_however_it_was_saved() {
    let saved = Key::new("").home.read("bot.key");
    let settings = "signing_key = 'bot.key'\nsignature_agent = 'https://acme.test'";
    let home = Home::new(&format!("[identity]\n{BOT}\n{settings}"));
    let windows = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [saved.trim().into(), windows.into_bytes(), utf16];
    let printed = files.map(|bytes: Vec<u8>| {
        home.write("bot.key", bytes);
        home.call(&["key", "directory"]).ok().to_owned()
    });
    assert!(printed.iter().all(|json| *json == printed[0]));
}

#[test]
fn key_new_needs_no_valid_config_and_never_writes_over_a_file() {
    let home = Home::new("identity.signing_key = 'bot.key'");
    let made = home.call(&["key", "new", "bot.key"]);
    let saved = home.read("bot.key");
    assert!(made.ok().is_empty() && !made.stderr.contains(saved.lines().nth(1).unwrap()));
    home.call(&["key", "new", "bot.key"])
        .assert_exit(2, &["bot.key exists"]);
    assert_eq!(home.read("bot.key"), saved);
    home.call(&["key", "new", "gone/bot.key"])
        .assert_exit(1, &["cannot write gone/bot.key"]);
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, symlink};
        assert_eq!(
            home.path("bot.key").metadata().unwrap().mode() & 0o777,
            0o600
        );
        symlink("elsewhere", home.path("link")).unwrap();
        home.call(&["key", "new", "link"]).assert_exit(2, &[]);
        assert!(!home.path("elsewhere").exists());
    }
}

#[test]
fn a_directory_lists_each_key_that_is_published_in_that_place_once() {
    let [general, anns, bobs, next] =
        ["https://acme.test", "https://ann.test", "", ""].map(Key::new);
    let assert_lists = |settings: &str, flags: &[&str], keys: &[&Key]| {
        let ended = Home::new(settings).call(&[&["key", "directory"], flags].concat());
        let printed: Value = serde_json::from_str(ended.ok()).unwrap();
        let printed = printed["keys"].as_array().unwrap();
        assert_eq!(printed.len(), keys.len());
        for key in keys {
            let public = BASE64_URL_SAFE_NO_PAD.encode(&key.public);
            assert!(printed.iter().any(|jwk| jwk["x"] == public));
        }
        ended.assert_exit(0, &[&format!("at {}/.well-known/", keys[0].agent)]);
    };
    let ann = client("ann", &format!("{BOT}\n{}", anns.settings()));
    let team = general.identity() + &ann + &client("bob", &bobs.setting()) + &client("cy", "");
    assert_lists(&team, &[], &[&general, &bobs]);
    assert_lists(&team, &["--client", "ann"], &[&anns]);
    assert_lists(&ann, &["--also", &next.path()], &[&anns, &next]);

    let two = ann + &client("bob", &format!("{BOT}\n{}", general.settings()));
    for (settings, saying) in [("", "has no key"), (&two, "--client NAME")] {
        let ended = Home::new(settings).call(&["key", "directory"]);
        ended.assert_exit(2, &[saying]);
    }
}

#[test]
#[ignore = "needs curl, Python's http-message-signatures and Node's web-bot-auth"]
fn two_other_implementations_verify_what_curl_sent_and_reject_it_for_another_host() {
    let [key, next] = ["https://acme.test"; 2].map(Key::new);
    let (home, site) = (Home::new(&key.identity()), Site::https("a.test", ""));
    home.call(&["run", "--", "curl", "-fsS", &site.url("/page")])
        .ok();
    let published = home.call(&["key", "directory", "--also", &next.path()]);
    let headers_in = |text: &str| -> BTreeMap<String, String> {
        let fields = text.lines().filter_map(|line| line.split_once(": "));
        fields
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    };
    let directory = json!({
        "url": "https://acme.test/.well-known/http-message-signatures-directory",
        "headers": headers_in(&published.stderr),
        "body": published.ok(),
    });
    assert_eq!(site.requests().len(), 2);
    for request in site.requests() {
        for (program, script, rejection) in [
            ("python3", "verify_signature.py", "InvalidSignature"),
            ("node", "verify_signature.mjs", "invalid signature"),
        ] {
            let verify = |url: &str| {
                let request = json!({"url": url, "headers": headers_in(&request.head)});
                let seen = json!({"request": request, "directory": directory});
                home.write("seen.json", seen.to_string());
                finish(home.program(program).args([&source(script), "seen.json"]))
            };
            let url = site.url(request.target());
            assert_eq!(verify(&url).ok().trim(), parameter(&request, "keyid"));
            verify(&url.replace("a.test", "b.test")).assert_exit(1, &[rejection]);
        }
    }
}
