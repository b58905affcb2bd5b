//! Where settings come from, and how commands fail.

use crate::harness::*;

#[test]
fn the_config_comes_from_the_flag_the_variable_or_the_users_folder_but_never_from_here() {
    let home = Home::new("");
    let validate = |args: &[&str], variable: &str| {
        finish(
            home.program(BINARY)
                .arg("validate")
                .args(args)
                .env("CRAWLGATE_CONFIG", variable),
        )
    };
    for name in ["config", "variable", "flag"] {
        home.write(&format!("{name}.toml"), format!("from_{name} = 1"));
    }
    assert!(validate(&[], "").ok().contains("the defaults apply"));
    home.write(".config/crawlgate/config.toml", "from_folder = 1");
    validate(&[], "").assert_exit(2, &["config.toml:1: from_folder: unknown key"]);
    validate(&[], "variable.toml").assert_exit(2, &["from_variable"]);
    validate(&["--config", "flag.toml"], "variable.toml").assert_exit(2, &["from_flag"]);
    validate(&["--config", "gone.toml"], "").assert_exit(2, &["cannot read the config gone.toml"]);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let home = Home::new("");
    for (args, variable, folder) in [
        (&[][..], "", "state"),
        (&[], "v", "v"),
        (&["--state-dir", "f"], "v", "f"),
    ] {
        finish(
            home.crawlgate(&["ca"])
                .args(args)
                .env("CRAWLGATE_STATE_DIR", variable),
        )
        .ok();
        assert!(home.path(folder).join("ca/ca.pem").exists(), "{folder}");
    }
    let serve = |args: &[&str]| finish(home.crawlgate(args).env("CRAWLGATE_LISTEN", "nowhere"));
    serve(&["serve"]).assert_exit(2, &["CRAWLGATE_LISTEN: \"nowhere\""]);
    serve(&["serve", "--listen", "9309"]).assert_exit(2, &["--listen: \"9309\""]);
}

#[test]
fn a_port_in_use_exits_1_with_the_cure() {
    let taken = format!("127.0.0.1:{}", Site::http("a.test", "").port);
    Home::new("")
        .call(&["serve", "--listen", &taken])
        .assert_exit(1, &[&taken, "another address with --listen"]);
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let home = Home::new("");
    home.write("robots.txt", "");
    home.write("urls", "http://a.test/page\n".repeat(2000));
    for args in [
        &["ca"][..],
        &["validate"],
        &["--help"],
        &["check", "--robots", "robots.txt", "urls"],
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let ended = finish(home.crawlgate(args).stdout(writer));
        assert_eq!(ended.code, Some(0), "{args:?}: {ended:?}");
    }
}

#[test]
fn presets_lists_hosts_with_their_reasons() {
    let listed = Home::new("").call(&["presets", "n8n"]);
    assert!(
        listed
            .ok()
            .lines()
            .any(|line| line.contains("license.n8n.io") && line.ends_with("licences"))
            && !listed.stdout.contains("github")
    );
}

#[test]
fn health_says_whether_the_proxy_answers() {
    let (proxy, (_socket, closed)) = (Proxy::start(""), closed_port());
    let health = |port| {
        finish(
            proxy
                .home
                .crawlgate(&["health"])
                .env("CRAWLGATE_LISTEN", format!("127.0.0.1:{port}")),
        )
    };
    assert_eq!(health(proxy.port).ok(), "ok\n");
    health(closed).assert_exit(1, &["is not healthy"]);
}

#[test]
fn ca_out_writes_the_certificate_but_never_over_a_key() {
    let home = Home::new("");
    home.call(&["ca", "--out", "shared.pem"]).ok();
    assert_eq!(home.read("shared.pem"), home.read("state/ca/ca.pem"));
    home.call(&["ca", "--out", "state/ca/ca.key"])
        .assert_exit(1, &["holds a private key"]);
}
