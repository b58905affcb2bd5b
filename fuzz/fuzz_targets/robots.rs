//! Any body is a robots.txt, and whatever is cited from it fits a header.

#![no_main]

use crawlgate_fuzz::citations;
use crawlgate_fuzz::http::{Fields, Origin, Target};
use crawlgate_fuzz::rules::robots::{MAX_BODY, Outline, Robots, decode, plain_text, unpack};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let mut head = Fields::default();
    head.append("Content-Encoding", "deflate");
    let labelled = decode(&head, body.into()).ok();
    let Ok(file) = unpack(body.into()) else {
        return assert!(labelled.is_none());
    };
    // A label may fail a body, but never changes how it is read.
    assert!(labelled.is_none_or(|text| text == file));
    assert!(file.len() <= MAX_BODY);
    let (robots, text) = (Robots::parse(&file), plain_text(&file));
    // The last line doubles as the path, so that the fuzzer can make the two meet.
    let path = format!("/{}", text.lines().last().unwrap_or_default());
    let target = Target::new(Origin::parse("http", "a.test").unwrap(), &path);
    for agent in [None, Some("Bot")] {
        for citation in citations(&robots, agent, &target) {
            assert!(
                citation
                    .rule
                    .bytes()
                    .all(|byte| (b' '..=b'~').contains(&byte))
            );
            assert!((1..=text.lines().count()).contains(&(citation.line as usize)));
        }
        Outline::of(&text, &target.origin.host, agent);
    }
});
