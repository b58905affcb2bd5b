//! Answers a DNS query (RFC 1035 §4.1) with one IPv4 address, and every other type with nothing.

use std::net::Ipv4Addr;
use std::sync::Arc;

use crate::http::Host;

const HEADER: usize = 12;
const MAX_LABEL: usize = 63;
/// Type A, class IN.
const A_RECORD: [u8; 4] = [0, 1, 0, 1];
/// A pointer to the question's name.
const SAME_NAME: [u8; 2] = [0xc0, HEADER as u8];
const TTL_SECONDS: u32 = 60;
const NO_SUCH_NAME: u8 = 3;

/// `None` for what is not a query with one question.
pub fn answer(query: &[u8], address_of: impl FnOnce(&Arc<str>) -> Ipv4Addr) -> Option<Vec<u8>> {
    let &[id_high, id_low, flags, _, 0, 1, ..] = query else {
        return None;
    };
    let is_standard_query = flags & 0xf8 == 0;
    let (name, name_length) = read_name(query.get(HEADER..).filter(|_| is_standard_query)?)?;
    let question = query.get(HEADER..HEADER + name_length + A_RECORD.len())?;
    let (address, code) = match Host::parse(&name) {
        Some(Host::Name(name)) => (question.ends_with(&A_RECORD).then(|| address_of(&name)), 0),
        _ => (None, NO_SUCH_NAME),
    };
    // A response, authoritative, with recursion available.
    let mut response = vec![
        id_high,
        id_low,
        0x84 | flags,
        0x80 | code,
        0,
        1,
        0,
        address.is_some().into(),
        0,
        0,
        0,
        0,
    ];
    response.extend(question);
    if let Some(address) = address {
        response.extend(
            [
                &SAME_NAME[..],
                &A_RECORD,
                &TTL_SECONDS.to_be_bytes(),
                &[0, 4],
                &address.octets(),
            ]
            .concat(),
        );
    }
    Some(response)
}

/// The name, and how many bytes it takes.
fn read_name(bytes: &[u8]) -> Option<(String, usize)> {
    let (mut labels, mut at) = (Vec::new(), 0);
    while let length @ 1.. = usize::from(*bytes.get(at)?) {
        labels.push(String::from_utf8_lossy(
            bytes
                .get(at + 1..=at + length)
                .filter(|_| length <= MAX_LABEL)?,
        ));
        at += 1 + length;
    }
    Some((labels.join("."), at + 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\x00\0\x01\0\0\0\0\0\x01\x01A\x04test\0";
    const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 9);

    #[test]
    fn an_a_query_gets_the_names_address_and_another_type_gets_none() {
        let address_of = |name: &Arc<str>| {
            if &**name == "a.test" {
                ADDRESS
            } else {
                Ipv4Addr::UNSPECIFIED
            }
        };
        let found = answer(&[QUERY, b"\0\x01\0\x01edns"].concat(), address_of).unwrap();
        assert_eq!(found, b"\x12\x34\x85\x80\0\x01\0\x01\0\0\0\0\x01A\x04test\0\0\x01\0\x01\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\x7f\x80\0\x09");
        let empty = answer(&[QUERY, b"\0\x1c\0\x01"].concat(), address_of).unwrap();
        assert_eq!(
            empty,
            b"\x12\x34\x85\x80\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x1c\0\x01"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_damaged_query_gets_no_answer_or_one_that_echoes_its_id(tail in prop::collection::vec(prop_oneof![0..6_u8, any::<u8>()], 0..30), kept in 0..20_usize) {
            let query = [&QUERY[..kept], &tail].concat();
            prop_assert!(answer(&query, |_| ADDRESS).is_none_or(|response| response[..2] == query[..2]));
        }
    }
}
