use http::StatusCode;

use super::*;

const NOON: &str = "Thu, 01 Jan 2026 12:00:00 GMT";
const HOUR: Duration = Duration::from_secs(3600);

/// Headers, with `|` between them.
fn fields(lines: &str) -> Fields {
    let mut fields = Fields::default();
    for (name, value) in lines.split('|').filter_map(|line| line.split_once(": ")) {
        fields.append(name, value);
    }
    fields
}

fn after(seconds: u64) -> SystemTime {
    httpdate::parse_http_date(NOON).unwrap() + Duration::from_secs(seconds)
}

/// An answer that came at noon.
fn stored(status: u16, lines: &str) -> Stored {
    let mut head = ResponseHead::new(StatusCode::from_u16(status).unwrap());
    head.fields = fields(lines);
    Stored {
        head,
        requested: after(0),
        received: after(0),
    }
}

fn asker(lines: &str, fresh: Duration) -> Asker {
    let leeway = Leeway {
        fresh,
        heeds_the_site: true,
        is_offline: false,
    };
    Asker::new(fields(lines), leeway)
}

/// The first whole second at which the copy is stale.
fn stale_after(asker: &Asker, copy: &Stored) -> u64 {
    (0..)
        .find(|&seconds| !asker.is_fresh(copy, after(seconds)))
        .unwrap()
}

#[test]
fn rfc9111_4_2_the_site_says_how_long_a_copy_is_fresh() {
    for (lines, seconds) in [
        ("", 0),
        ("Cache-Control: MAX-AGE=\"090\"", 90),
        ("Cache-Control: max-age=90, s-maxage=5", 5),
        ("Cache-Control: max-age=90|Cache-Control: max-age=7", 7),
        ("Cache-Control: x=\"a, max-age=90\", max-age=1", 1),
        ("Cache-Control: max-age=-90", 0),
        ("Cache-Control: max-age=90, No-Cache", 0),
        ("Cache-Control: max-age=90; private", 0),
        ("Cache-Control: max-age=90 public", 90),
        ("Cache-Control: max-age=90, x=\", private", 0),
        ("Cache-Control: max-age=90|Age: 30, 1", 60),
        ("Cache-Control: max-age=90|Age: old", 0),
        ("Cache-Control: max-age=90|Age: 99999999999999999999999", 0),
        (
            "Cache-Control: max-age=90|Date: Thu, 01 Jan 2026 11:59:00 GMT",
            30,
        ),
        ("Cache-Control: max-age=90|Expires: 0", 90),
        ("Expires: Thu, 01 Jan 2026 12:02:00 GMT", 120),
        ("Expires: 0|Last-Modified: Wed, 01 Jan 2025 12:00:00 GMT", 0),
        ("Last-Modified: Thu, 01 Jan 2026 11:55:00 GMT", 30),
        ("Last-Modified: Wed, 01 Jan 2025 12:00:00 GMT", 60),
    ] {
        let found = stale_after(&asker("", Duration::ZERO), &stored(200, lines));
        assert_eq!(found, seconds, "{lines}");
    }
}

#[test]
fn fresh_only_lengthens_and_gives_way_to_the_request() {
    let minute = Duration::from_secs(60);
    for (request, status, answer, seconds) in [
        ("", 200, "Cache-Control: no-cache, private|Age: 500", 60),
        ("", 200, "Cache-Control: max-age=90", 90),
        ("", 404, "", 60),
        ("", 302, "Cache-Control: max-age=5", 5),
        ("Cache-Control: no-cache", 200, "", 0),
        ("Pragma: no-cache", 200, "", 0),
        ("Cache-Control: max-age=0", 200, "", 0),
        ("Cache-Control: max-age=10", 200, "", 11),
        ("Cache-Control: min-fresh=10", 200, "", 50),
        ("If-Match: \"1\"", 200, "", 0),
        ("Authorization: a", 200, "Cache-Control: max-age=90", 60),
        ("Authorization: a", 200, "Cache-Control: s-maxage=90", 90),
    ] {
        let found = stale_after(&asker(request, minute), &stored(status, answer));
        assert_eq!(found, seconds, "{request} and {answer}");
    }
}

#[test]
fn a_copy_from_the_future_is_stale() {
    let copy = stored(200, "Cache-Control: max-age=90");
    assert!(!asker("", HOUR).is_fresh(&copy, after(0) - HOUR));
}

#[test]
fn what_is_kept_without_fresh_and_with_it() {
    for (status, lines, expected) in [
        (200, "", [true, true]),
        (410, "Cache-Control: private", [true, true]),
        (200, "Cache-Control: no-store", [false, true]),
        (302, "", [false, false]),
        (302, "Cache-Control: max-age=9", [true, true]),
        (206, "Cache-Control: max-age=9", [false, false]),
        (403, "Cache-Control: max-age=9", [false, false]),
        (500, "Cache-Control: max-age=9", [false, false]),
        (200, "cf-mitigated: challenge", [false, false]),
        (200, "Content-Type: text/event-stream", [false, false]),
        (
            200,
            "Content-Signal: search=yes, use=immediate",
            [false, false],
        ),
        (200, "Vary: Accept, *", [false, false]),
    ] {
        let kept =
            [Duration::ZERO, HOUR].map(|fresh| asker("", fresh).may_keep(&stored(status, lines)));
        assert_eq!(kept, expected, "{status} {lines}");
    }
    assert!(!asker("Cache-Control: no-store", HOUR).may_keep(&stored(200, "")));
}

#[test]
fn a_request_with_credentials_has_a_shared_copy_only_on_the_sites_explicit_word() {
    for (answer, fresh, expected) in [
        ("Cache-Control: max-age=90", Duration::ZERO, true),
        ("Cache-Control: max-age=90", HOUR, false),
        (
            "Cache-Control: max-age=0|ETag: \"1\"",
            Duration::ZERO,
            false,
        ),
        (
            "Last-Modified: Wed, 01 Jan 2025 12:00:00 GMT",
            Duration::ZERO,
            false,
        ),
    ] {
        let found = asker("Cookie: a", fresh).may_have(&stored(200, answer), true, after(1));
        assert_eq!(found, expected, "{answer}");
    }
}

#[test]
fn an_answer_is_private_however_its_directives_are_parted() {
    for directives in [
        "private max-age=90",
        "max-age=90\tprivate",
        "no-cache no-store",
        "public;private",
        "private=\"Set-Cookie, X-User\"",
    ] {
        let answer = stored(200, &format!("Cache-Control: {directives}"));
        assert!(
            asker("", HOUR).must_keep_private(&answer.head),
            "{directives}"
        );
    }
}

#[test]
fn a_name_that_vary_repeats_counts_once() {
    let request = fields("Cookie: a|Accept: b");
    let repeated = fields(&format!("Vary: {}accept", "Cookie, COOKIE, ".repeat(1000)));
    assert_eq!(
        variant(&request, &repeated),
        variant(&request, &fields("Vary: Accept, Cookie"))
    );
}

#[test]
fn an_encoding_must_be_named_and_not_refused() {
    for (accepted, expected) in [
        ("br, GZIP", true),
        ("gzip; q=0.5", true),
        ("gzip;q=0.0", false),
        ("*", false),
        ("", false),
    ] {
        let asker = asker(&format!("Accept-Encoding: {accepted}"), HOUR);
        let found = asker.may_have(&stored(200, "Content-Encoding: gzip"), true, after(1));
        assert_eq!(found, expected, "{accepted}");
    }
}

#[test]
fn rfc9111_4_1_variants_differ_unless_their_headers_mean_the_same() {
    let answer = fields("Vary: Accept-Language, A|Vary: B");
    for (one, other, is_same) in [
        ("A: 1, 2|C: 1", "a: 1|A: 2|C: 2", true),
        ("Accept-Language: de,EN", "Accept-Language: de, en", true),
        ("Accept-Language: de, en", "Accept-Language: en, de", false),
        ("A: x", "A: X", false),
        ("A: 1", "B: 1", false),
        ("A: ", "", false),
        ("A: \"1, 2\"", "A: \"1,2\"", false),
    ] {
        let [first, second] = [one, other].map(|lines| variant(&fields(lines), &answer));
        assert_eq!(first == second, is_same, "{one} and {other}");
    }
}

#[test]
fn a_request_gets_the_part_that_it_asks_for_or_the_whole() {
    let copy = stored(200, &format!("ETag: \"1\"|Last-Modified: {NOON}"));
    for (request, part) in [
        ("If-None-Match: \"0\", W/\"1\"", Part::NotModified),
        (&format!("If-Modified-Since: {NOON}"), Part::NotModified),
        (
            &format!("If-None-Match: \"0\"|If-Modified-Since: {NOON}"),
            Part::Whole,
        ),
        ("Range: bytes=2-4|If-Range: \"1\"", Part::Range(2..5)),
        ("Range: bytes=2-4|If-Range: \"0\"", Part::Whole),
        ("Range: bytes=7-", Part::Range(7..10)),
        ("Range: bytes=-30", Part::Range(0..10)),
        ("Range: bytes=9-18446744073709551615", Part::Range(9..10)),
        ("Range: bytes=10-", Part::Whole),
        ("Range: bytes=0-1,4-5", Part::Whole),
    ] {
        assert_eq!(
            select_part(&fields(request), &copy.head, 10),
            part,
            "{request}"
        );
    }
}

#[test]
fn a_304_renews_the_headers_but_not_those_of_the_bytes() {
    let copy = stored(
        200,
        "ETag: W/\"1\"|Age: 9|Link: a|Link: b|Kept: 1|Content-Encoding: br",
    );
    let news = stored(304, "ETag: \"1\"|link: c|link: d|Content-Encoding: gzip");
    assert!(is_confirmed(&copy.head.fields, &news.head.fields));
    assert!(!is_confirmed(&copy.head.fields, &fields("ETag: \"2\"")));
    let expected = fields("ETag: W/\"1\"|Kept: 1|Content-Encoding: br|link: c|link: d");
    assert!(renew(&copy, &news).head.fields.iter().eq(expected.iter()));
}
