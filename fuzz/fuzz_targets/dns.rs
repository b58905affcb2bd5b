//! An answer repeats its query's id and question, and adds one address at most.

#![no_main]

use std::net::Ipv4Addr;

const HEADER: usize = 12;
const RECORD: usize = 16;

libfuzzer_sys::fuzz_target!(|query: &[u8]| {
    let address_of = |name: &std::sync::Arc<str>| {
        assert!(name.len() <= 253 && name.is_ascii());
        Ipv4Addr::LOCALHOST
    };
    let Some(answer) = crawlgate_fuzz::dns::answer(query, address_of) else {
        return;
    };
    let question = HEADER..answer.len() - RECORD * usize::from(answer[7]);
    assert_eq!(
        (&answer[..2], &answer[question.clone()]),
        (&query[..2], &query[question])
    );
    assert!(
        crawlgate_fuzz::dns::answer(&answer, address_of).is_none(),
        "it answers an answer"
    );
});
