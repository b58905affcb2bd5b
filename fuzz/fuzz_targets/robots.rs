//! Any body is a robots.txt, and whatever is cited from it fits a header.

#![no_main]

use crawlgate_fuzz::citations;
use crawlgate_fuzz::rules::robots::{MAX_BODY, Outline, Robots, plain_text, unpack};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Ok(file) = unpack(body.into()) else {
        return;
    };
    assert!(file.len() <= MAX_BODY);
    let (robots, text) = (Robots::parse(&file), plain_text(&file));
    // The last line doubles as the path, so that the fuzzer can make the two meet.
    let path = format!("/{}", text.lines().last().unwrap_or_default());
    for agent in [None, Some("Bot")] {
        for citation in citations(&robots, agent, &path) {
            assert!(
                citation
                    .rule
                    .bytes()
                    .all(|byte| (b' '..=b'~').contains(&byte))
            );
            assert!((1..=text.lines().count()).contains(&(citation.line as usize)));
        }
        Outline::of(&text, agent);
    }
});
