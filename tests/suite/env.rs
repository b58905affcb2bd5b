//! `crawlgate env` and the completions, as the shells themselves read them.

use std::collections::BTreeMap;

use crate::harness::*;

const AWKWARD: &str = r#"it's a "$folder" `x` \ ’"#;

fn variables(home: &Home, flags: &[&str]) -> BTreeMap<String, String> {
    serde_json::from_str(finish(home.crawlgate(&["env", "--format", "json"]).args(flags)).ok())
        .unwrap()
}

/// The reader loads the file `settings`, and prints its environment as `env` does.
fn assert_read_back(format: &str, reader: &[&str]) {
    let home = Home::new("listen = '127.0.0.1:9309'");
    home.write(
        "settings",
        home.call(&["env", "--state-dir", AWKWARD, "--format", format])
            .ok(),
    );
    let ended = finish(home.program(reader[0]).args(&reader[1..]));
    for (name, value) in variables(&home, &["--state-dir", AWKWARD]) {
        assert!(
            ended
                .ok()
                .lines()
                .any(|line| line == format!("{name}={value}")),
            "{name}={value}: {ended:?}"
        );
    }
}

#[cfg(unix)]
#[test]
fn sh_reads_back_every_value() {
    assert_read_back("sh", &["sh", "-c", "eval \"$(cat settings)\"; env"]);
}

#[test]
#[ignore = "needs fish"]
fn fish_reads_back_every_value() {
    assert_read_back("fish", &["fish", "-c", "source settings; env"]);
}

#[test]
#[ignore = "needs pwsh"]
fn powershell_reads_back_every_value() {
    let offline = [
        "env",
        "POWERSHELL_TELEMETRY_OPTOUT=1",
        "POWERSHELL_UPDATECHECK=Off",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1",
    ];
    assert_read_back(
        "powershell",
        &[
            &offline[..],
            &[
                "pwsh",
                "-c",
                "Get-Content -Raw settings | Invoke-Expression; env",
            ],
        ]
        .concat(),
    );
}

#[test]
#[ignore = "needs python3 with python-dotenv"]
fn dotenv_reads_back_every_value() {
    assert_read_back(
        "dotenv",
        &[
            "python3",
            "-c",
            "import dotenv, os; dotenv.load_dotenv('settings'); os.execvp('env', ['env'])",
        ],
    );
}

#[test]
fn the_bundle_holds_the_systems_roots_and_the_ca_of_the_proxy_that_is_named() {
    let (home, other) = (Home::new("listen = '127.0.0.1:9309'"), Proxy::start(""));
    let own_ca = home.call(&["ca"]).ok().to_owned();
    for (flags, url, ca) in [
        (&[][..], "http://127.0.0.1:9309", own_ca),
        (&["--proxy", &other.url()], &other.url(), other.ca()),
    ] {
        let found = variables(&home, flags);
        assert_eq!([&found["http_proxy"], &found["HTTPS_PROXY"]], [url; 2]);
        let bundle = home.read(&found["SSL_CERT_FILE"]);
        assert!(
            bundle.contains(&ca)
                && bundle.matches("BEGIN CERTIFICATE").count() > 10
                && !bundle.contains("KEY-----")
        );
        assert!(home.read(&found["NODE_EXTRA_CA_CERTS"]).contains(&ca));
    }
    home.call(&["env", "--proxy", "http://gate.test:9309"])
        .assert_exit(0, &["assuming that", "pass --ca"]);
}

#[test]
#[ignore = "needs fish"]
fn completions_offer_commands_and_flags() {
    let home = Home::new("");
    home.write("completions", home.call(&["completions", "fish"]).ok());
    let offered = finish(home.program("fish").args([
        "-c",
        "source completions; complete -C 'crawlgate run --cap'",
    ]));
    assert!(offered.ok().starts_with("--capture"), "{offered:?}");
}
