//! The matcher and the parser, on ordinary files and on the worst that we can build.

use std::fmt::Write;

use crawlgate::Robots;
use divan::counter::BytesCount;
use divan::{Bencher, black_box};

const MAX_FILE: usize = 2 * 1024 * 1024;
/// A request's head, and so its target, is at most 64 KiB.
const MAX_PATH: usize = 65_000;

fn main() {
    divan::main();
}

/// Paths with shared folders and in no order, as a large shop's file has them.
fn path(number: u64) -> String {
    const FOLDERS: [&str; 6] = [
        "catalog/products",
        "catalog/reviews",
        "en-gb/help",
        "search",
        "user",
        "wiki",
    ];
    let scrambled = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
    format!(
        "/{}/{}/item-{scrambled:x}",
        FOLDERS[scrambled as usize % 6],
        scrambled % 97
    )
}

fn plain_file(rules: u64) -> String {
    (0..rules).fold("User-agent: *\n".into(), |mut file, number| {
        let _ = writeln!(
            file,
            "{}: {}",
            if number % 10 == 0 {
                "Allow"
            } else {
                "Disallow"
            },
            path(number)
        );
        file
    })
}

/// Comments, several groups, wildcards and escapes, in about a kilobyte.
fn typical_file() -> String {
    let mut file = String::from(
        "# See our terms before you crawl.\r\nSitemap: https://shop.example/sitemap.xml\r\n",
    );
    for (group, agent) in (0..).zip(["AcmeBot", "OtherBot", "*"]) {
        let _ = write!(
            file,
            "\r\nUser-agent: {agent}\r\nCrawl-delay: 10\r\nDisallow: /*?sort=\r\nDisallow: /caf%C3%A9/*.pdf$\r\n"
        );
        for number in 0..6 {
            let _ = write!(file, "Disallow: {}\r\n", path(group * 6 + number));
        }
    }
    file
}

#[divan::bench(args = ["30,000 plain rules", "typical"])]
fn parse(bencher: Bencher, kind: &str) {
    let file = if kind == "typical" {
        typical_file()
    } else {
        plain_file(30_000)
    };
    bencher
        .counter(BytesCount::of_str(&file))
        .bench(|| Robots::parse(black_box(file.as_bytes())));
}

/// Each check is of another path, and half of them match a rule.
#[divan::bench(sample_count = 200, sample_size = 1000)]
fn check_30000_plain_rules(bencher: Bencher) {
    let robots = Robots::parse(plain_file(30_000).as_bytes());
    let paths: Vec<_> = (0..60_000)
        .map(|number| path(number * 7919 % 60_000) + "?page=2")
        .collect();
    let mut paths = paths.iter().cycle();
    bencher.bench_local(|| {
        robots
            .check(Some("AcmeBot"), black_box(paths.next().unwrap()))
            .is_allowed()
    });
}

const HOSTILE: [&str; 8] = [
    "many stars",
    "a candidate at every byte",
    "long near misses",
    "scattered candidates",
    "long scans",
    "only stars",
    "many short rules",
    "many groups",
];

/// Each file fills the size limit, and each path is as long as a request allows.
#[divan::bench(args = HOSTILE, sample_count = 30)]
fn check_hostile(bencher: Bencher, kind: &str) {
    let rule = |pattern: String| format!("Allow:{pattern}\n");
    let (line, unit) = match kind {
        "many stars" => (rule(format!("/{}*b", "*a".repeat(30))), "a".into()),
        "a candidate at every byte" => (rule("/*aba".into()), "a".into()),
        "long near misses" => (rule(format!("/*{0}b{0}", "a".repeat(10_000))), "a".into()),
        // Uneven spacing defeats the branch predictor.
        "scattered candidates" => (
            rule("/*abz".into()),
            (0..2000)
                .map(|n| {
                    format!(
                        "a{}",
                        &"z".repeat(63)[..path(n).bytes().map(usize::from).sum::<usize>() % 63]
                    )
                })
                .collect(),
        ),
        "long scans" => (rule("/*b".into()), "a".into()),
        "only stars" => (rule(format!("/{}b", "*".repeat(1000))), "a".into()),
        "many short rules" => (rule("*b$".into()), "a".into()),
        _ => ("User-agent:*\nAllow:/a*b$\n".into(), "a".to_owned()),
    };
    let robots =
        Robots::parse(format!("User-agent: *\n{}", line.repeat(MAX_FILE / line.len())).as_bytes());
    // The doubled slash makes the path be matched twice.
    let path: String = "//"
        .chars()
        .chain(unit.chars().cycle())
        .take(MAX_PATH)
        .collect();
    bencher.bench(|| robots.check(None, black_box(&path)).is_allowed());
}
