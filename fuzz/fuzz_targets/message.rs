//! HTTP messages read the same however they arrive, and what is written on holds them and no more.

#![no_main]

use crawlgate_fuzz::rewrite::{requests, responses};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for read in [requests, responses] {
        let (messages, _) = read(input, usize::MAX);
        for step in [1, 7] {
            assert_eq!(read(input, step).0, messages);
        }
        let written: Vec<u8> = messages
            .iter()
            .flat_map(|message| message.written.clone())
            .collect();
        assert_eq!(read(&written, usize::MAX), (messages, None));
    }
});
