//! A response's headers may hold anything, and one more never lifts a reservation.
//!
//! Each line of the input is a value, whose first byte picks its header.

#![no_main]

use crawlgate_fuzz::http::Fields;
use crawlgate_fuzz::rules::purpose::PURPOSES;
use crawlgate_fuzz::rules::robots::reservation;

const HEADERS: [&str; 4] = [
    "Content-Usage",
    "Content-Signal",
    "X-Robots-Tag",
    "TDM-Reservation",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut fields = Fields::default();
    let mut were_declined = [false; PURPOSES.len()];
    let lines = input.split(|&byte| byte == b'\n');
    for (kind, value) in lines.filter_map(<[u8]>::split_first).take(20) {
        fields.append(HEADERS[usize::from(*kind) % HEADERS.len()], value);
        for (&(_, purpose), was_declined) in PURPOSES.iter().zip(&mut were_declined) {
            let found = reservation(&fields, Some("Bot"), &[purpose]);
            assert!(found.is_some() || !*was_declined);
            *was_declined = found.is_some();
            let cited = found.map(|found| found.header).unwrap_or_default();
            assert!(cited.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        }
    }
});
