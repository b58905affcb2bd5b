//! `crawlgate check`. The shapes that a list can take are tested beside its reader.

use serde_json::json;

use crate::harness::*;

#[test]
fn allowed_urls_go_to_stdout_as_typed_and_the_rest_to_stderr_with_their_cause() {
    let home = Home::new("hosts = [{match = 'c.test', action = 'block'}]");
    let (slow, secure, down) = (
        Site::http("a.test", ""),
        Site::https("b.test", PRIVATE),
        Site::http("a.test", ""),
    );
    slow.on("/robots.txt", [Step::Sleep(ms(200)), ok(PRIVATE)]);
    down.on("/robots.txt", [reply(500, &[], "")]);
    let allowed = [
        slow.url("/z/../%7e é").replace("a.test", "A.test"),
        secure.url("/a,b"),
        slow.url(""),
    ];
    let skipped = [
        (secure.url("/private/x"), "robots-disallow (line 2 of"),
        (down.url("/"), "robots-unreachable (the rules in"),
        ("http://c.test/".into(), "host-blocked (c.test is blocked)"),
        (
            "a.test/page".into(),
            "invalid-url (the URL does not start with",
        ),
    ];
    let lines: Vec<_> = allowed
        .iter()
        .chain(skipped.iter().map(|(url, _)| url))
        .cloned()
        .collect();
    home.write("urls.txt", lines.join("\n"));

    let ended = home.call(&["check", "urls.txt"]);
    assert_eq!(
        ended.ok(),
        format!("url\n{}\n\"{}\"\n{}\n", allowed[0], allowed[1], allowed[2])
    );
    let stderr: Vec<_> = ended.stderr.lines().collect();
    for (line, (url, cause)) in stderr.iter().zip(&skipped) {
        assert!(line.starts_with(&format!("skip {url}: {cause}")), "{line}");
    }
    assert!(
        stderr[4].starts_with("crawlgate: 20")
            && stderr[4].contains("7 URLs as crawlgate: 3 allowed, 4 skipped"),
        "{stderr:?}"
    );
    assert_eq!(
        [&slow, &secure, &down].map(|site| site.requests().len()),
        [1; 3]
    );
    assert!(!home.path("state").exists(), "it needs no state");
    assert_eq!(home.call(&["check", "--strict", "urls.txt"]).code, Some(1));
}

#[test]
fn a_spreadsheets_table_keeps_its_columns_if_it_is_the_one_input() {
    let home = Home::new("");
    home.write("robots.txt", PRIVATE);
    let table = "\u{feff}Pages\r\n\r\nid\tURL\tNote\r\n1\thttp://a.test/private/\tno\r\n2\thttp://a.test/\tcafé, two\r\n";
    home.write(
        "list.csv",
        table
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let check = |more: &[&str]| {
        finish(
            home.crawlgate(&["check", "--robots", "robots.txt", "list.csv"])
                .args(more),
        )
    };
    assert_eq!(
        check(&[]).ok(),
        "id,url,Note\n2,http://a.test/,\"café, two\"\n"
    );
    assert_eq!(
        check(&["http://b.test/"]).ok(),
        "url\nhttp://a.test/\nhttp://b.test/\n"
    );
}

#[test]
fn json_has_an_object_for_every_url_on_stdin() {
    let home = Home::new("identity.user_agent = 'Configured/1'");
    let site = Site::http(
        "a.test",
        "User-agent: Acme\nCrawl-delay: 2.5\nDisallow: /\nAllow: /open",
    );
    home.write(
        "urls",
        [site.url("/open"), site.url("/shut"), "junk".into()].join("\n"),
    );
    let stdin = std::fs::File::open(home.path("urls")).unwrap();
    let ended = finish(
        home.crawlgate(&["check", "--json", "--agent", "Acme/1"])
            .stdin(stdin),
    );
    let row = |url: String, reason: Option<&str>, rule: Option<(&str, u32)>, delay: Option<f64>| {
        let (rule, line) = rule.unzip();
        json!({"url": url, "allowed": reason.is_none(), "reason": reason, "rule": rule, "line": line, "agent": "Acme", "crawl_delay": delay})
    };
    let expected = [
        row(
            site.url("/open"),
            None,
            Some(("Allow: /open", 4)),
            Some(2.5),
        ),
        row(
            site.url("/shut"),
            Some("robots-disallow"),
            Some(("Disallow: /", 3)),
            Some(2.5),
        ),
        row("junk".into(), Some("invalid-url"), None, None),
    ];
    assert_eq!(json_lines(ended.ok()), expected);
    assert_eq!(site.requests()[0].header("user-agent"), Some("Acme/1"));
}

#[test]
fn a_skipped_line_shows_no_password_and_cannot_drive_a_terminal() {
    let home = Home::new("");
    home.write("robots.txt", PRIVATE);
    let ended = home.call(&[
        "check",
        "--robots",
        "robots.txt",
        "http://ann:hush@a.test/private/",
        "http://ann:hu/sh@a.test/",
        "http://a.test/private/?page=2&token=hush",
        "http://a.test/\x1b[2J",
    ]);
    ended.assert_exit(
        0,
        &[
            "skip http://REDACTED@a.test/private/: robots-disallow",
            "skip http://REDACTED@a.test/: invalid-url",
            "skip http://a.test/private/?page=2&token=REDACTED: robots-disallow",
            r"\u{1b}[2J: invalid-url",
        ],
    );
}

#[test]
fn an_input_that_cannot_be_read_exits_2_before_anything_is_printed() {
    let home = Home::new("");
    home.write("list.xlsx", "PK\x03\x04");
    home.write("links.csv", "from,to\nhttp://a.test/,http://b.test/\n");
    home.write("index.xml", "<sitemapindex></sitemapindex>");
    home.write("cut.xml", "<urlset><url><loc>http://a.test/</loc></url>");
    home.write("cut.gz", b"\x1f\x8b\x08");
    for (input, saying) in [
        ("gone.txt", "name a file of URLs"),
        ("list.xlsx", "save it as CSV"),
        ("links.csv", "several columns of URLs"),
        ("index.xml", "an index of sitemaps"),
        ("cut.xml", "fetch it again"),
        ("cut.gz", "fetch it again"),
    ] {
        let ended = home.call(&["check", input]);
        ended.assert_exit(2, &[input, saying]);
        assert_eq!(ended.stdout, "");
    }
}

#[test]
fn a_gzipped_sitemap_on_stdin_is_a_list_and_each_origin_is_asked_once() {
    use std::io::Write;

    let home = Home::new("");
    let sites = ["a.test", "b.test"].map(|host| Site::http(host, PRIVATE));
    // Enough for several batches of each origin, all on one line.
    let url = |number: usize| {
        let folder = ["open", "private", "open"][number % 3];
        sites[number % 2].url(&format!("/{folder}/?n={number}&more"))
    };
    let urls: Vec<_> = (0..3000).map(url).collect();
    let entry = |url: &String| format!("<url><loc>{}</loc></url>", url.replace('&', "&amp;"));
    let entries: String = urls.iter().map(entry).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(gzip, "<?xml version='1.0'?><urlset>{entries}</urlset>").unwrap();
    home.write("map", gzip.finish().unwrap());

    let stdin = std::fs::File::open(home.path("map")).unwrap();
    let ended = finish(home.crawlgate(&["check"]).stdin(stdin));
    let allowed = urls.iter().filter(|url| url.contains("/open"));
    assert!(ended.ok().lines().skip(1).eq(allowed));
    ended.assert_exit(0, &["2000 allowed, 1000 skipped (1000 robots-disallow)"]);
    assert_eq!(sites.map(|site| site.requests().len()), [1; 2]);
}

#[test]
fn a_crawlers_export_keeps_its_columns_and_names_the_one_that_was_checked() {
    let home = Home::new("");
    home.write("robots.txt", PRIVATE);
    let export = "Code,Address,Redirect URL\n301,http://a.test/private/,http://a.test/\n200,http://a.test/,\n";
    home.write("export.csv", export);
    let ended = home.call(&["check", "--robots", "robots.txt", "export.csv"]);
    assert_eq!(ended.ok(), "Code,url,Redirect URL\n200,http://a.test/,\n");
    ended.assert_exit(0, &["from the column \"Address\""]);
}

#[test]
fn input_with_no_url_gets_a_warning_before_the_summary() {
    let home = Home::new("");
    home.write("robots.txt", PRIVATE);
    for (list, is_warned_of) in [
        ("", true),
        ("id,url\n", true),
        ("<urlset></urlset>", true),
        ("<html>\n<p>Sign in</p>\n", true),
        ("a.test/one\n", true),
        ("a.test/one\nhttp://a.test/private/", false),
    ] {
        home.write("list", list);
        let ended = home.call(&["check", "--robots", "robots.txt", "list"]);
        assert_eq!(ended.ok().lines().count(), 1, "{list}");
        let line = ended.stderr.lines().nth_back(1).unwrap();
        assert_eq!(
            line.starts_with("crawlgate: warning"),
            is_warned_of,
            "{list}"
        );
    }
}
