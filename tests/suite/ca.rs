//! The CA: made once, the user's own, or damaged.

use std::process::Stdio;

use crate::harness::*;

fn home_with(files: &[(&str, &str)]) -> Home {
    let home = Home::new("tls.ca_dir = 'own'");
    files
        .iter()
        .for_each(|(name, content)| home.write(&format!("own/{name}"), content));
    home
}

fn serve(home: Home) -> Proxy {
    let command = home.crawlgate(&["serve"]);
    Proxy::start_as(home, command)
}

#[test]
fn processes_that_start_together_make_one_ca_with_a_private_key() {
    let home = Home::new("");
    let children: Vec<_> = (0..8)
        .map(|_| {
            home.crawlgate(&["ca"])
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        })
        .collect();
    for child in children {
        assert_eq!(
            child.wait_with_output().unwrap().stdout,
            home.read("state/ca/ca.pem").as_bytes()
        );
    }
    assert_eq!(
        home.call(&["ca", "--path"]).ok().trim(),
        home.path("state/ca/ca.pem").to_str().unwrap()
    );
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&home.path("state/ca/ca.key").metadata().unwrap())
            & 0o777,
        0o600
    );
}

#[test]
fn the_users_own_pair_is_used_and_its_key_is_never_handed_out() {
    let own = Root::new("own");
    let both = format!("\u{feff}{}{}", own.key_pem(), own.pem()).replace('\n', "\r\n");
    let proxy = serve(home_with(&[("ca.pem", &both), ("ca.key", &own.key_pem())]));
    assert_eq!(proxy.ca(), own.pem());
    for host in [
        "a.test",
        "127.0.0.1",
        &format!("{0}.{0}.test", "x".repeat(60)),
    ] {
        assert_eq!(
            proxy.get(&Site::https(host, ""), "/").outcome(),
            "200",
            "{host}"
        );
    }
}

#[test]
fn a_pair_that_cannot_serve_exits_2_and_stays_untouched() {
    let (own, other) = (Root::new("own"), Root::new("other"));
    let expired = Root::with(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    let no_ca = Root::with(|params| params.is_ca = rcgen::IsCa::ExplicitNoCa);
    let newer = format!("# crawlgate CA format 2\n{}", own.key_pem());
    for (certificate, key, fault) in [
        (Some(own.pem()), None, "cannot read ca.key"),
        (None, Some(own.key_pem()), "cannot read ca.pem"),
        (
            Some("junk".into()),
            Some(own.key_pem()),
            "no readable PEM certificate",
        ),
        (Some(own.pem()), Some("junk".into()), "no readable PEM key"),
        (Some(own.pem()), Some(other.key_pem()), "not the key of"),
        (
            Some(expired.pem()),
            Some(expired.key_pem()),
            "valid only from",
        ),
        (Some(no_ca.pem()), Some(no_ca.key_pem()), "may sign others"),
        (Some(own.pem()), Some(newer), "newer crawlgate"),
    ] {
        let files = [("ca.pem", certificate), ("ca.key", key)];
        let home = home_with(
            &files
                .iter()
                .filter_map(|(name, content)| Some((*name, content.as_deref()?)))
                .collect::<Vec<_>>(),
        );
        home.call(&["serve"]).assert_exit(2, &[fault, "own"]);
        for (name, content) in files {
            assert_eq!(
                std::fs::read_to_string(home.path("own").join(name)).ok(),
                content
            );
        }
    }
}

#[test]
fn a_folder_that_cannot_be_written_says_what_to_do() {
    let home = Home::new("state_dir = 'site-root.pem/state'");
    home.call(&["ca"])
        .assert_exit(1, &["site-root.pem", "--state-dir"]);
}

#[test]
fn the_intercepting_ca_is_never_trusted_for_sites_even_if_the_environment_names_it() {
    let home = Home::new("");
    let pem = home.call(&["ca"]).ok().to_owned();
    let key = rcgen::KeyPair::from_pem(&home.read("state/ca/ca.key")).unwrap();
    let impostor = Site::start(
        "a.test",
        "",
        Some(server_signed_by(
            &rcgen::Issuer::from_ca_cert_pem(&pem, key).unwrap(),
            "a.test",
        )),
    );
    let system = Root::new("system");
    let honest = Site::start("b.test", "", Some(system.server("b.test")));
    home.write("bundle.pem", pem + &system.pem());
    let mut command = home.crawlgate(&["serve"]);
    command.env("SSL_CERT_FILE", home.path("bundle.pem"));
    let proxy = Proxy::start_as(home, command);
    assert_eq!(
        [&impostor, &honest].map(|site| proxy.get(site, "/").outcome().to_owned()),
        ["robots-unreachable", "200"]
    );
}

#[test]
fn a_client_that_rejects_the_ca_is_logged_with_the_host_and_the_cure() {
    let proxy = Proxy::start("");
    assert!(
        proxy
            .open_tunnel("a.test:443")
            .start_tls("a.test", &SITE_ROOT.pem())
            .is_err()
    );
    let line = proxy.wait_for_log("TLS handshake for a.test");
    assert!(
        line.contains("make it trust") && line.contains("ca.pem"),
        "{line}"
    );
}

#[test]
#[ignore = "needs openssl"]
fn leaves_pass_openssls_strict_checks_under_our_ca_and_under_a_company_one() {
    let company = home_with(&[]);
    std::fs::create_dir(company.path("own")).unwrap();
    let make = "req -x509 -newkey rsa:2048 -nodes -keyout own/ca.key -out own/ca.pem -subj /DC=test/DC=corp/OU=a/OU=b/CN=Corp \
                -addext keyUsage=critical,keyCertSign";
    finish(company.program("openssl").args(make.split_whitespace())).ok();
    for proxy in [serve(company), serve(home_with(&[]))] {
        for (host, check) in [("a.test", "-verify_hostname"), ("127.0.0.1", "-verify_ip")] {
            let args = format!(
                "s_client -proxy 127.0.0.1:{} -connect {host}:443 -CAfile own/ca.pem -x509_strict -purpose sslserver -verify_return_error {check} {host}",
                proxy.port
            );
            assert!(
                finish(proxy.home.program("openssl").args(args.split(' ')))
                    .ok()
                    .contains("Verification: OK")
            );
        }
    }
}
