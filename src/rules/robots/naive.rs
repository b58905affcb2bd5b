//! A matcher that is slow and plainly right, which the tests and the fuzzer hold the real one to.

use std::cmp::Reverse;

/// Its names, and its rules: whether each allows, and its pattern.
pub type Group = (Vec<&'static str>, Vec<(bool, String)>);

/// Whether the path is allowed, and by which line.
pub type Outcome = (bool, Option<u32>);

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Byte(u8),
    AnyRun,
    End,
}

struct Rule {
    pieces: Vec<Piece>,
    rank: (usize, bool, Reverse<u32>),
}

/// The file that holds these groups, and what a scan of every rule says about the path.
pub fn check(groups: &[Group], agent: &str, path: &str) -> (String, Outcome) {
    let name = if groups.iter().any(|(names, _)| names.contains(&agent)) {
        agent
    } else {
        "*"
    };
    let (mut lines, mut binding) = (Vec::new(), Vec::new());
    for (names, rules) in groups {
        lines.extend(names.iter().map(|name| format!("User-agent: {name}")));
        for (allows, pattern) in rules {
            lines.push(format!(
                "{}: {pattern}",
                if *allows { "Allow" } else { "Disallow" }
            ));
            if names.contains(&name) && pattern.starts_with(['/', '*']) {
                binding.push(rule(pattern, *allows, lines.len()));
                let folder = pattern
                    .strip_suffix("/index.html")
                    .or(pattern.strip_suffix("/index.htm"));
                let folder = folder.filter(|_| *allows);
                binding
                    .extend(folder.map(|folder| rule(&format!("{folder}/$"), true, lines.len())));
            }
        }
    }
    let judge = |path: &[u8]| {
        let matching = binding.iter().filter(|rule| matches(&rule.pieces, path));
        let best = matching.map(|rule| rule.rank).max();
        best.map_or((true, None), |(_, allows, line)| (allows, Some(line.0)))
    };
    let path = normal(path.as_bytes()).0;
    let as_sent = judge(&path);
    (
        lines.join("\n"),
        if as_sent.0 {
            judge(&tidied(&path))
        } else {
            as_sent
        },
    )
}

fn rule(pattern: &str, allows: bool, line: usize) -> Rule {
    let body = pattern.strip_suffix('$').unwrap_or(pattern);
    let (mut pieces, mut length) = (Vec::new(), 0);
    for (index, part) in body.split('*').enumerate() {
        let (bytes, counts_as) = normal(part.as_bytes());
        pieces.extend((index > 0).then_some(Piece::AnyRun));
        pieces.extend(bytes.into_iter().map(Piece::Byte));
        length += counts_as + usize::from(index > 0);
    }
    pieces.extend((body != pattern).then_some(Piece::End));
    length += pattern.len() - body.len();
    Rule {
        pieces,
        rank: (length, allows, Reverse(line as u32)),
    }
}

/// The normal form, with `%2A` and `%24` decoded, and its length with them encoded.
fn normal(mut raw: &[u8]) -> (Vec<u8>, usize) {
    let (mut bytes, mut extra_length) = (Vec::new(), 0);
    while let Some(&first) = raw.first() {
        let digits = raw
            .get(1..3)
            .filter(|hex| first == b'%' && hex.iter().all(u8::is_ascii_hexdigit));
        let escaped = digits.and_then(|hex| u8::from_str_radix(str::from_utf8(hex).ok()?, 16).ok());
        match escaped {
            None if first.is_ascii_graphic() && !b"\"<>`".contains(&first) => bytes.push(first),
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~*$".contains(&byte) => {
                bytes.push(byte);
                extra_length += if b"*$".contains(&byte) { 2 } else { 0 };
            }
            _ => bytes.extend(format!("%{:02X}", escaped.unwrap_or(first)).bytes()),
        }
        raw = &raw[if escaped.is_some() { 3 } else { 1 }..];
    }
    let length = bytes.len() + extra_length;
    (bytes, length)
}

/// Follows every way to match at once.
fn matches(pattern: &[Piece], path: &[u8]) -> bool {
    let mut places = vec![0];
    for &piece in pattern {
        places = match piece {
            Piece::AnyRun => places
                .first()
                .map_or(Vec::new(), |&at| (at..=path.len()).collect()),
            Piece::End => places.into_iter().filter(|&at| at == path.len()).collect(),
            Piece::Byte(byte) => places
                .into_iter()
                .filter(|&at| path.get(at) == Some(&byte))
                .map(|at| at + 1)
                .collect(),
        };
    }
    !places.is_empty()
}

fn tidied(normal: &[u8]) -> Vec<u8> {
    let text = str::from_utf8(normal).expect("the normal form is ASCII");
    let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    if ["/", "/.", "/.."].iter().any(|end| path.ends_with(end)) {
        kept.push("");
    }
    format!("/{}{query}", kept.join("/")).into()
}
