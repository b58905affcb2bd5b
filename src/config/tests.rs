use super::*;

fn host(text: &str) -> Host {
    Host::parse(text).unwrap()
}

#[test]
fn the_example_config_shows_the_defaults() {
    let example = Config::from_text(include_str!("../../config.toml")).unwrap();
    let defaults = Config::from_text(
        "log.keep = '30d'\ntls.ca_dir = 'certs'\nnetwork.resolve.'site.test' = '127.0.0.1'",
    )
    .unwrap();
    assert_eq!(format!("{example:#?}"), format!("{defaults:#?}"));
    assert_eq!(
        (defaults.pace.delay, defaults.listen.port()),
        (Duration::from_secs(1), 9309)
    );
}

#[test]
fn a_duration_has_a_unit_or_is_seconds() {
    for (written, millis) in [
        ("\"500ms\"", 500),
        ("\" 1.5 s \"", 1500),
        ("\"5m\"", 300_000),
        ("\"1d\"", 86_400_000),
        ("\"2\"", 2000),
        ("1_0", 10_000),
        ("0.25", 250),
    ] {
        let config = Config::from_text(&format!("[pace]\ndelay = {written}")).unwrap();
        assert_eq!(
            config.pace.delay,
            Duration::from_millis(millis),
            "{written}"
        );
    }
}

#[test]
fn an_error_names_the_file_the_line_the_key_and_the_cure() {
    for (text, place, cure) in [
        ("[pace]\ndealy = 1", "2: pace.dealy", "did you mean delay?"),
        ("\ncolour = 1", "2: colour", "the keys here are listen"),
        ("pace = 1", "1: pace", "write [pace]"),
        ("[pace]\n\ndelay = \"fast\"", "3: pace.delay", "\"500ms\""),
        ("[pace]\ndelay = inf", "2: pace.delay", "not a duration"),
        ("[pace]\ndelay = -1", "2: pace.delay", "not a duration"),
        (
            "[pace]\ndelay = \"99999d\"",
            "2: pace.delay",
            "not a duration",
        ),
        ("[pace]\ndelay = 2s", "2: delay", "in quotes"),
        ("[pace]\ndelay = “2s”", "2: delay", "straight quotes"),
        ("[pace]\ndelay = 1\ndelay = 2", "3: delay", "once"),
        ("[pace]\nconcurrency = 0", "2: pace.concurrency", "from 1"),
        ("[robots]\nttl = \"25h\"", "2: robots.ttl", "\"24h\""),
        ("[robots]\ntimeout = 0", "2: robots.timeout", "\"10s\""),
        (
            "[robots]\non_auth_error = true",
            "2: robots.on_auth_error",
            "\"deny\", \"allow\"",
        ),
        (
            "state_dir = \"C:\\Users\\ann\"",
            "1: state_dir",
            "single quotes",
        ),
        ("state_dir = \"C:\\temp\"", "1: state_dir", "single quotes"),
        ("listen = \"0.0.0.0:80\"", "1: listen", "use 127.0.0.1:80"),
        ("[admin]\nlisten = '0.0.0.0:80'", "1: admin", "token_sha256"),
        ("[log]\nmax_size = '1 gig'", "2: log.max_size", "1GiB"),
        (
            "[[clients]]\nname = 'a'",
            "1: clients",
            "nothing identifies",
        ),
        ("[[clients]]\nname = 'a:b'", "2: clients.name", "colon"),
        (
            "[[clients]]\nname = 'a'\ntoken_sha256 = 'hush'",
            "3: clients.token_sha256",
            "not the secret",
        ),
        (
            "clients = [{name = 'a', from = '::1'},\n{name = 'b', from = '::1'}]",
            "2: clients",
            "told apart",
        ),
        ("listen = \"9309\"", "1: listen", "127.0.0.1:9309"),
        (
            "[tls]\nextra_roots = [\"gone.pem\"]",
            "2: tls.extra_roots",
            "gone.pem",
        ),
        (
            "[network]\ndeny = [\n\"::1\",\n\"10.0.0.0/99\"]",
            "4: network.deny",
            "10.1.0.0/16",
        ),
        ("[network]\nvia = \"no\"", "2: network.via", "true or false"),
        (
            "[network.resolve]\na.test = \"127.0.0.1\"",
            "2: network.resolve.a",
            "in quotes",
        ),
        (
            "[identity]\nrobots_name = \"Bot\"",
            "2: identity.robots_name",
            "user_agent",
        ),
        (
            "[identity]\nuser_agent = \"a\\nb\"",
            "2: identity.user_agent",
            "one line",
        ),
        ("[[hosts]]\ndelay = 1", "1: hosts", "add match"),
        (
            "[[hosts]]\nmatch = \"https://a.test/\"",
            "2: hosts.match",
            "no scheme",
        ),
        (
            "[[hosts]]\nmatch = [\"a.test\", \"A.test.\"]",
            "2: hosts.match",
            "twice",
        ),
        (
            "[[hosts]]\nmatch = \"a.test\"\naction = \"exempt\"\nreason = \" \"",
            "1: hosts",
            "reason",
        ),
        (
            "[[hosts]]\nmatch = \"*\"\naction = \"tunnel\"\nreason = \"x\"",
            "2: hosts.match",
            "name the hosts",
        ),
    ] {
        let error = Config::from_text(text).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("/etc/config.toml:{place}: ")) && error.contains(cure),
            "{error}"
        );
    }
}

#[test]
fn a_file_saved_on_windows_or_pasted_from_a_page_reads_like_a_clean_one() {
    let text = "\u{feff}# café\r\n[pace]\r\n\u{a0}\u{a0}delay = \"7s\"\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16, b"# caf\xe9\r[pace]\rdelay = 7"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let config = Config::from_text(&read_text(&file).unwrap()).unwrap();
        assert_eq!(config.pace.delay, Duration::from_secs(7));
    }
}

#[test]
fn relative_paths_start_at_the_files_folder() {
    let config = Config::from_text("state_dir = \"state\"").unwrap();
    assert_eq!(
        config.ca_dir().unwrap(),
        std::path::absolute("/etc/state/ca").unwrap()
    );
}

#[test]
fn an_entry_inherits_nothing_from_a_wider_one() {
    let text = "[[hosts]]\nmatch = \"*.a.test\"\non_auth_error = \"allow\"\n[[hosts]]\nmatch = \"www.a.test\"";
    let config = Config::from_text(text).unwrap();
    assert_eq!(
        config.on_auth_error(&host("shop.a.test")),
        OnAuthError::Allow
    );
    assert_eq!(config.on_auth_error(&host("www.a.test")), OnAuthError::Deny);
}

#[test]
fn a_likely_mistake_is_warned_of() {
    for (text, warning) in [
        (
            "hosts = [{match = 'a.test', action = 'tunnel', reason = 'pinned', delay = 1}]",
            "no effect",
        ),
        (
            "hosts = [{match = 'a.test', reason = 'their letter'}]",
            "no action",
        ),
        ("pace.delay = 500", "longer than max_wait"),
        (
            "identity = {user_agent = 'Bot/1', require_contact = true}",
            "refuse every request",
        ),
    ] {
        assert!(
            Config::from_text(text).unwrap().warnings[0].contains(warning),
            "{text}"
        );
    }
}

#[test]
fn the_most_specific_resolve_key_wins() {
    let text = r#"[network.resolve]
        "*.test" = "127.0.0.1"
        "*.test:81" = "127.0.0.2"
        "a.test" = "127.0.0.3"
        "b.test:443" = "[::1]:8443""#;
    let table = Config::from_text(text).unwrap().network.resolve;
    for (name, port, address) in [
        ("c.test", 80, "127.0.0.1:80"),
        ("b.test", 81, "127.0.0.2:81"),
        ("a.test", 81, "127.0.0.3:81"),
        ("b.test", 443, "[::1]:8443"),
    ] {
        assert_eq!(
            table.get(&host(name), port),
            address.parse().ok(),
            "{name}:{port}"
        );
    }
    assert_eq!(table.get(&host("a.example"), 80), None);
}

#[test]
fn a_reload_cannot_open_up_a_proxy_that_still_listens_beyond_loopback() {
    let team = "clients = [{name = 'lab', from = '10.0.0.0/8'}]";
    let started = Config::from_text(&format!("listen = '0.0.0.0:1'\n{team}")).unwrap();
    assert!(
        Config::from_text("")
            .unwrap()
            .keep_fixed_parts(&started)
            .unwrap_err()
            .to_string()
            .contains("open proxy")
    );
    let mut moved = Config::from_text(team).unwrap();
    assert_eq!(moved.keep_fixed_parts(&started).unwrap(), ["listen"]);
    assert!(!moved.network.addresses.allow_private);
}

#[test]
fn a_preset_tunnels_its_hosts_unless_the_users_entry_is_as_specific() {
    let text = "presets = ['apis']\nhosts = [{match = ['api.github.com', '*.openai.com'], action = 'block'}]";
    let config = Config::from_text(text).unwrap();
    let actions = ["api.github.com", "api.openai.com", "api.n8n.io"]
        .map(|name| config.entry(&host(name)).action);
    assert_eq!(actions, [Action::Block, Action::Tunnel, Action::Enforce]);
}

#[test]
fn each_of_many_warnings_names_its_own_line() {
    let entry = |number| format!("[[hosts]]\nmatch = 'h{number}.test'\nreason = 'none'\n");
    let text: String = (1..=20_000).map(entry).collect();
    let warnings = Config::from_text(&text).unwrap().warnings;
    assert_eq!(warnings.len(), 20_000);
    for (number, warning) in (1..).zip(warnings) {
        let place = format!("/etc/config.toml:{}: ", number * 3);
        assert!(warning.starts_with(&place), "{warning}");
    }
}
