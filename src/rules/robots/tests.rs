use proptest::prelude::*;

use super::naive::Group;
use super::*;

fn for_all(rules: &str) -> Robots {
    Robots::parse(format!("User-agent: *\n{rules}").as_bytes())
}

/// Each row is the rules, a path, and whether it is allowed.
fn assert_verdicts(rows: &[(&str, &str, bool)]) {
    for &(rules, path, allowed) in rows {
        assert_eq!(
            for_all(rules).check(Some("bot"), path).is_allowed(),
            allowed,
            "{path} by {rules:?}"
        );
    }
}

#[test]
fn rfc9309_2_2_1_groups_that_name_the_agent_merge_and_replace_the_star_group() {
    let robots = Robots::parse(
        b"Disallow: /orphan\nUser-agent: Bot/2\nDisallow: /a\nUser-agent: *\nDisallow: /b\n\
          User-agent: other\nSitemap: /map\n\nUser-agent: BOT\nDisallow: /c\nUser-agent: free\n",
    );
    for (agent, refused) in [
        (Some("bot"), &["/a", "/c"][..]),
        (Some("Other"), &["/c"]),
        (Some("free"), &[]),
        (Some("bot2"), &["/b"]),
        (Some("bo"), &["/b"]),
        (None, &["/b"]),
    ] {
        let paths = ["/a", "/b", "/c", "/orphan"].into_iter();
        let found: Vec<_> = paths
            .filter(|path| !robots.check(agent, path).is_allowed())
            .collect();
        assert_eq!(found, refused, "{agent:?}");
    }
}

#[test]
fn rfc9309_2_2_2_the_longest_match_wins_and_allow_wins_a_tie() {
    assert_verdicts(&[
        ("Disallow: /shop\nAllow: /shop/faq", "/shop/faq", true),
        ("Allow: /shop\nDisallow: /shop/cart", "/shop/cart", false),
        ("Disallow: /shop\nAllow: /shop", "/shop", true),
        ("Disallow: /shop", "/Shop", true),
        ("Disallow:", "/", true),
        ("Disallow: shop", "/shop", true),
        ("Disallow: /%61%62\nAllow: /abc", "/abc", true),
        ("Disallow: /é\nAllow: /*long", "/é/long", false),
        ("Disallow: /a%2A\nAllow: /a*z", "/a*z", false),
    ]);
}

#[test]
fn rfc9309_2_2_2_both_sides_are_normalised() {
    assert_verdicts(&[
        ("Disallow: /%7Eann", "/~ann", false),
        ("Disallow: /private", "/%70rivate", false),
        ("Disallow: /café", "/caf%c3%a9", false),
        ("Disallow: /x y", "/x%20y", false),
        ("Disallow: /a%2Fb", "/a%2fb", false),
        ("Disallow: /a%2Fb", "/a/b", true),
        ("Disallow: /*?q=%22a", "/x?q=\"a\"", false),
        ("Disallow: /%3C%60%3E", "//<`>", false),
        ("Disallow: /*\"no\"", "/?q=%22no%22", false),
        ("Disallow: /\nAllow: /s?q=\"a\"", "/s?q=\"a\"", true),
        ("Disallow: /\nAllow: /s?q=\"a\"", "/s?q=%22a%22", true),
        ("Disallow: /100%", "/100%", false),
    ]);
}

#[test]
fn rfc9309_2_2_3_a_star_is_any_run_and_a_final_dollar_is_the_end() {
    assert_verdicts(&[
        ("Disallow: /*.pdf$", "/a.pdf/b.pdf", false),
        ("Disallow: /*.pdf$", "/a.pdf?x", true),
        ("Disallow: *draft", "/x/drafts", false),
        ("Disallow: /a*a$", "/a", true),
        ("Disallow: /us$5", "/us$5", false),
        ("Disallow: /star%2A", "/star*", false),
        ("Disallow: /star%2A", "/stars", true),
        ("Disallow: /us%24", "/us$5", false),
        ("Disallow: /us%24", "/us", true),
    ]);
}

#[test]
fn an_allowed_index_page_allows_its_folders_own_url() {
    assert_verdicts(&[
        ("Disallow: /\nAllow: /docs/index.html", "/docs/", true),
        ("Disallow: /\nAllow: /docs/index.htm", "/docs/", true),
        ("Disallow: /\nAllow: /docs/index.html", "/docs/a", false),
        ("Disallow: /\nAllow: /docs/index.html?x", "/docs/", false),
        ("Disallow: /docs/index.html", "/docs/", true),
    ]);
}

#[test]
fn an_untidy_path_must_be_allowed_as_sent_and_as_tidied() {
    for path in [
        "//p/x",
        "/./p/x",
        "/x/../p/",
        "/x/%2e%2E/p/y",
        "/x//../p/y",
        "/p/../open",
        "/../p/x",
        "//p/.",
    ] {
        assert_verdicts(&[("Disallow: /p/", path, false)]);
    }
    for path in [
        "//open",
        "/x/../open",
        "/x//p/y",
        "/x?y=/../p/z",
        "/.p/x",
        "/..",
    ] {
        assert_verdicts(&[("Disallow: /p/", path, true)]);
    }
    assert_verdicts(&[
        ("Disallow: /a/../b", "/b", true),
        ("Disallow: //", "/", true),
    ]);
}

#[test]
fn sloppy_files_read_like_clean_ones() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        "\u{feff}User-agent: *\r\nDisallow: /p"
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    let files: [Vec<u8>; 10] = [
        b"\xef\xbb\xbfUser-agent: *\r\nDisallow: /p\r\n".into(),
        b"\xef\xbbUser-agent: *\rDisallow: /p\r".into(),
        b"USER-AGENT : * # caf\xe9\n\tDISALLOW:/p# not this".into(),
        b"useragent: * everyone\ndisalow: /p".into(),
        b"user agent *\ndissallow /p".into(),
        b"User-agent *\nDisallow /p:".into(),
        b"User-agents: *\nDisallowed path: /p".into(),
        b"User-agent: *\nDisallow: /p\nDisallow / and more prose".into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for file in files {
        let robots = Robots::parse(&file);
        assert_eq!(
            robots.check(None, "/p:").line(),
            Some(2),
            "{}",
            file.escape_ascii()
        );
        assert!(robots.check(None, "/open").is_allowed());
    }
}

#[test]
fn the_deciding_line_is_cited_as_written_and_fit_for_a_header() {
    let long = format!("/{}", "x".repeat(1000));
    let robots = for_all(&format!(
        "Disallow: /%7ea\nDisallow: /~a\n\ndisalow: /é\x1b\nAllow: /d/index.html\nDisallow: {long}"
    ));
    for (path, rule, line) in [
        ("/~a", "Disallow: /%7ea".to_owned(), 2),
        ("/é%1B", "Disallow: /%C3%A9%1B".to_owned(), 5),
        ("/d/", "Allow: /d/index.html".to_owned(), 6),
        (&long, format!("Disallow: {}...", &long[..300]), 7),
    ] {
        assert_eq!(
            robots.check(None, path).citation(),
            Some(Citation { rule, line })
        );
    }
}

#[test]
fn crawl_delay_binds_to_the_run_of_names_above_it() {
    for (file, seconds, why) in [
        (
            "User-agent: bot\nUser-agent: x\nCrawl-delay: .5",
            Some(0.5),
            "one run",
        ),
        (
            "User-agent: bot\nCrawl-delay: 1\nUser-agent: x\nCrawl-delay: 9",
            Some(1.0),
            "it ends the run",
        ),
        (
            "User-agent: x\nCrawl-delay: 9\nUser-agent: bot\nDisallow: /",
            None,
            "a later run",
        ),
        (
            "User-agent: *\nDisallow: /p\nCrawl-delay: 2\nCrawl-delay: 1",
            Some(2.0),
            "the largest",
        ),
        (
            "User-agent: bot\nCrawl-delay: 1\nUser-agent: bot\nCrawl-delay: 3",
            Some(3.0),
            "merged",
        ),
        (
            "User-agent: *\nCrawl-delay: 9\nAllow: /\nUser-agent: bot\nAllow: /",
            None,
            "not inherited",
        ),
        (
            "Crawl-delay: 9\nUser-agent: *\nCrawl-delay: 3\nUser-agent: bot\nAllow: /",
            Some(9.0),
            "one above every name binds those that have no other",
        ),
        (
            "Crawl-delay: 9\nUser-agent: *\nCrawl-delay: 0",
            Some(0.0),
            "and only those",
        ),
        ("Crawl-delay: 9", Some(9.0), "even in a file with no group"),
        (
            "User-agent: /\nCrawl-delay: 9",
            None,
            "a line that names nobody still stands above it",
        ),
        (
            "User-agent: *\nCrawl-delay: inf\nCrawl-delay: -1\nCrawl-delay: NaN",
            None,
            "not numbers",
        ),
        (
            "User-agent: *\nCrawl-delay: 1e300",
            Some(86_400.0),
            "a day at most",
        ),
    ] {
        let delay = Robots::parse(file.as_bytes()).crawl_delay(Some("bot"));
        assert_eq!(delay.map(|delay| delay.as_secs_f64()), seconds, "{why}");
    }
    let shared = Robots::parse(b"User-agent: bot\nCrawl-delay: 1\nUser-agent: x\nDisallow: /");
    assert!(
        !shared.check(Some("bot"), "/").is_allowed(),
        "it does not end the group"
    );
}

#[test]
fn a_disallow_that_is_a_full_url_binds_its_own_host_as_its_path_would() {
    let robots = Robots::parse(
        "User-agent: *\nDisallow: HTTPS://A.test.:8443/a/\nAllow: /a/b\nDisallow: http://a.test/a/b*.pdf$\n\
         Disallow: http://b.test\nDisallow: http://bücher.test?q\nDisallow: http://[::1]/v6\n\
         Allow: http://a.test/a/c\nDisallow: ftp://a.test/ftp\nDisallow: *.test\nUser-agent: free\nAllow: /x"
            .as_bytes(),
    );
    for (url, allowed, line) in [
        ("http://a.test/a/", false, Some(2)),
        ("http://a.test//x/../%61/", false, Some(2)),
        ("http://a.test/a/b", true, Some(3)),
        ("http://a.test/a/b/x.pdf", false, Some(4)),
        ("http://a.test/a/c", false, Some(2)),
        ("http://a.test/ftp", true, None),
        ("http://www.a.test/a/", true, None),
        ("https://b.test/any", false, Some(5)),
        ("https://b.test.c.test/any", true, None),
        ("http://xn--bcher-kva.test/?q=1", false, Some(6)),
        ("http://[::1]:8/v6", false, Some(7)),
    ] {
        let target = Target::parse(url).unwrap();
        let verdict = robots.check_target(None, &target);
        assert_eq!(
            (verdict.is_allowed(), verdict.line()),
            (allowed, line),
            "{url}"
        );
        assert!(robots.check_target(Some("free"), &target).is_allowed());
    }
    let cited = robots.check_target(None, &Target::parse("http://b.test/").unwrap());
    assert_eq!(cited.citation().unwrap().rule, "Disallow: http://b.test");
}

#[test]
fn an_invisible_space_is_white_space_around_a_value_and_a_character_inside_it() {
    assert_verdicts(&[
        ("Disallow:\u{a0}/a", "/a", false),
        ("Disallow: /a \u{200b}\u{feff} # why", "/a/x", false),
        ("\u{a0}Disallow \u{202f}: \u{2060} /a", "/a", false),
        ("Disallow:\u{a0}", "/", true),
        ("\u{feff}Disallow: /a", "/a", true),
        ("Disallow: /a\u{a0}b", "/ab", true),
        ("Disallow: /à", "/%C3%A9", true),
    ]);
    let latin_1 = Robots::parse(b"User-agent:\xa0*\xa0\nDisallow:\xa0/a\xa0");
    assert!(!latin_1.check(None, "/a").is_allowed());
}

#[test]
fn a_line_cut_by_the_size_limit_is_dropped_and_one_that_ends_there_is_kept() {
    let (start, last) = ("User-agent: *\n", "\nDisallow: /last");
    let full = [
        start,
        &"#".repeat(MAX_TEXT - start.len() - last.len()),
        last,
    ]
    .concat();
    for (beyond, allowed) in [("", false), ("\nDisallow: /late", false), ("ing\n", true)] {
        let robots = Robots::parse([&full, beyond].concat().as_bytes());
        assert_eq!(
            robots.check(None, "/lasting").is_allowed(),
            allowed,
            "{beyond:?}"
        );
        assert!(robots.check(None, "/late").is_allowed());
    }
}

#[test]
fn rules_at_and_past_what_can_be_packed_are_cited_alike() {
    for length in 505..520 {
        for lines in [1, 16_381, 16_382] {
            let long = format!("/{}", "a".repeat(length));
            let robots = for_all(&format!("Allow: /a{}Disallow: {long}", "\n".repeat(lines)));
            let cited = [&*long, &long[..length]].map(|path| robots.check(None, path).line());
            assert_eq!(cited, [Some(2 + lines as u32), Some(2)]);
        }
    }
}

#[test]
fn a_match_past_the_budget_is_disallowed_by_no_line() {
    let robots = for_all(&"Allow: /*aab\n".repeat(1000));
    let verdict = robots.check(None, &format!("/{}", "a".repeat(5000)));
    assert_eq!((verdict.is_allowed(), verdict.line()), (false, None));
}

#[test]
fn thousands_of_ordinary_wildcards_and_a_long_url_stay_within_the_budget() {
    let rules: String = (0..3000)
        .map(|n| format!("Disallow: /*/archive-{n}/*?sort=\n"))
        .collect();
    let path = format!("/a/b/c/d?{}", "filter=some-long-value&".repeat(80));
    assert!(for_all(&rules).check(None, &path).is_allowed());
}

fn groups() -> impl Strategy<Value = Vec<Group>> {
    let names = prop::collection::vec(prop::sample::select(&["*", "a", "ab"][..]), 1..3);
    // The long stems make prefixes tie beyond the first eight bytes.
    let pattern =
        prop::string::string_regex("(/|\\*|/abababa|/ababababababab)([ab/*$\"]|%2[aAf24]|é){0,5}")
            .unwrap();
    let rules = prop::collection::vec((any::<bool>(), pattern), 1..25);
    prop::collection::vec((names, rules), 1..4)
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn the_matcher_agrees_with_a_naive_one(
        groups in groups(),
        agent in "a|ab|b",
        path in "/(abababa|ababababababab)?(([ab*$\"]|\\.\\.?|%2[aAf24]|é)/?){0,6}",
    ) {
        let (file, expected) = naive::check(&groups, &agent, &path);
        let robots = Robots::parse(file.as_bytes());
        let verdict = robots.check(Some(&agent), &path);
        prop_assert_eq!((verdict.is_allowed(), verdict.line()), expected);
    }

    #[test]
    fn writing_each_disallow_as_a_full_url_changes_no_verdict(groups in groups(), path in "/[ab/.*]{0,9}") {
        let (file, expected) = naive::check(&groups, "a", &path);
        let robots = Robots::parse(file.replace("Disallow: /", "Disallow: https://h.test/").as_bytes());
        let verdict = robots.check_target(Some("a"), &Target::parse(&format!("http://h.test{path}")).unwrap());
        prop_assert_eq!((verdict.is_allowed(), verdict.line()), expected);
    }

    #[test]
    fn escaping_a_letter_never_changes_a_verdict(groups in groups(), path in "/[ab/.]{0,9}") {
        let (file, _) = naive::check(&groups, "a", &path);
        let robots = Robots::parse(file.as_bytes());
        let escaped = path.replace('a', "%61").replace('.', "%2e");
        prop_assert_eq!(robots.check(None, &escaped).line(), robots.check(None, &path).line());
    }

    #[test]
    fn any_bytes_parse_and_cite_a_valid_header(pattern in prop::collection::vec(any::<u8>(), 0..40), path in "\\PC{0,20}") {
        let robots = Robots::parse(&[b"User-agent: *\nDisallow: *", &pattern[..]].concat());
        let own_text = String::from_utf8_lossy(&pattern);
        for citation in [&*path, &own_text].iter().filter_map(|path| robots.check(None, path).citation()) {
            prop_assert!(citation.rule.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        }
    }
}
