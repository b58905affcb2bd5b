//! Rows from RFC 9112, and hyper as a second opinion on damaged requests.

use std::cell::RefCell;

use bytes::BytesMut;
use http::Method;
use http_body_util::{BodyExt, Empty};
use proptest::prelude::*;
use tokio::io::AsyncWriteExt;

use super::rewrite::{Rewritten, requests, responses};
use super::*;
use crate::http::{Fields, Frame};

const POST: &str = "POST / HTTP/1.1\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";

/// What is written on, the same however the input is cut up.
fn rewritten(read: fn(&[u8], usize) -> Rewritten, input: &str) -> Result<String, Malformed> {
    let (messages, fault) = read(input.as_bytes(), usize::MAX);
    assert_eq!(
        read(input.as_bytes(), 1),
        (messages.clone(), fault),
        "{input:?}"
    );
    let written = messages
        .iter()
        .flat_map(|message| message.written.clone())
        .collect();
    fault.map_or(Ok(String::from_utf8(written).unwrap()), Err)
}

#[test]
fn a_request_is_written_on_with_one_framing() {
    let chunks = format!("{CHUNKED}2\r\nhi\r\n0\r\n\r\n");
    for (sent, written, why) in [
        (
            "content-LENGTH:\t02 \n\nhi",
            "content-LENGTH: 02\r\n\r\nhi",
            "bare LF and spaces",
        ),
        (
            "Content-Length: 2, 2\r\nA: b\r\nContent-Length: 2\r\n\r\nhi",
            "Content-Length: 2\r\nA: b\r\n\r\nhi",
            "one length thrice",
        ),
        (
            &format!("Content-Length: 1\r\n{chunks}"),
            &chunks,
            "chunks beat a length",
        ),
        (
            &format!("Transfer-Encoding: identity\r\n{chunks}"),
            &chunks,
            "a coding that is none",
        ),
        (
            "Transfer-Encoding: gzip,CHUNKED\r\n\r\n0\r\n\r\n",
            "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
            "a coding beneath",
        ),
        (
            &format!("{CHUNKED}1 ;a=\"b\"\r\nh\r\n00000000000000000001\r\ni\r\n0\r\n\r\n"),
            &chunks,
            "extensions and zeros",
        ),
        (
            &format!("{CHUNKED}0\r\nA:b\r\n\r\n"),
            &format!("{CHUNKED}0\r\nA: b\r\n\r\n"),
            "trailers",
        ),
        (
            &format!("\r\n\r\n\n{POST}\r\n"),
            &format!("\r\n{POST}\r\n"),
            "stray line breaks",
        ),
    ] {
        assert_eq!(
            rewritten(requests, &format!("{POST}{sent}")),
            Ok(format!("{POST}{written}")),
            "{why}"
        );
    }
}

#[test]
fn a_request_whose_end_is_in_doubt_is_malformed() {
    use httparse::Error::{HeaderName, HeaderValue};
    for (sent, fault) in [
        (
            "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
            Malformed::Length,
        ),
        ("Content-Length: +1\r\n\r\n", Malformed::Length),
        ("Content-Length: 0x1\r\n\r\n", Malformed::Length),
        ("Content-Length:\r\n\r\n", Malformed::Length),
        (
            "Content-Length: 18446744073709551616\r\n\r\n",
            Malformed::Length,
        ),
        ("Content-Length : 1\r\n\r\n", Malformed::Syntax(HeaderName)),
        (
            "A: b\r\n Content-Length: 1\r\n\r\n",
            Malformed::Syntax(HeaderName),
        ),
        (
            "A: b\rContent-Length: 1\r\n\r\n",
            Malformed::Syntax(HeaderValue),
        ),
        (
            "Transfer-Encoding: chunked, gzip\r\n\r\n",
            Malformed::Coding,
        ),
        (
            "Transfer-Encoding:\r\nContent-Length: 1\r\n\r\n",
            Malformed::Coding,
        ),
        (&format!("{CHUNKED}\r\n"), Malformed::Chunk),
        (&format!("{CHUNKED}-1\r\n"), Malformed::Chunk),
        (&format!("{CHUNKED}1 1\r\n"), Malformed::Chunk),
        (&format!("{CHUNKED}1;a\nh\r\n"), Malformed::Chunk),
        (&format!("{CHUNKED}10000000000000000\r\n"), Malformed::Chunk),
        (&format!("{CHUNKED}1\r\nhi\r\n"), Malformed::Chunk),
        (
            &format!("{CHUNKED}0\r\nGET / HTTP/1.1\r\n\r\n"),
            Malformed::Chunk,
        ),
    ] {
        assert_eq!(
            rewritten(requests, &format!("{POST}{sent}")),
            Err(fault),
            "{sent:?}"
        );
    }
    assert_eq!(
        rewritten(requests, &format!("POST / HTTP/1.0\r\n{CHUNKED}")),
        Err(Malformed::Coding)
    );
}

#[test]
fn nothing_that_frames_a_message_can_be_endless() {
    let (long, limit) = ("1".repeat(70_000), 64 * 1024);
    for (sent, fault) in [
        (format!("GET /{long}"), Malformed::FirstLineTooLong(limit)),
        (
            format!("{POST}A: {long}\r\n\r\n"),
            Malformed::HeadTooLarge(limit),
        ),
        (
            format!("{POST}{}\r\n", "A: b\r\n".repeat(MAX_FIELDS + 1)),
            Malformed::TooManyFields,
        ),
        ("\r\n".repeat(40_000), Malformed::HeadTooLarge(limit)),
        (format!("{POST}{CHUNKED}1;{long}"), Malformed::Chunk),
        (format!("{POST}{CHUNKED}0\r\nA: {long}"), Malformed::Chunk),
    ] {
        for step in [1000, usize::MAX] {
            assert_eq!(requests(sent.as_bytes(), step).1, Some(fault));
        }
    }
    for filler in ["\r\n", "HTTP/1.1 100 Go\r\n\r\n"] {
        let fault = responses(filler.repeat(140_000).as_bytes(), 1000).1;
        assert_eq!(fault, Some(Malformed::HeadTooLarge(256 * 1024)));
    }
    let fits = format!("{POST}A: {}\r\n\r\n", &long[..limit - POST.len() - 7]);
    assert_eq!(rewritten(requests, &fits), Ok(fits));
}

#[test]
fn a_sloppy_head_is_written_on_clean_and_one_in_doubt_ends_its_connection() {
    const OK: &str = "HTTP/1.1 200 OK";
    const LAST: &str = "Content-Length: 2\r\nConnection: close";
    for (first_line, fields, written) in [
        (
            "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1  200 OK",
            "A : b\r\n \r\n\tc\r\njunk\nContent-Length: 2",
            "A: b c\r\nContent-Length: 2",
        ),
        ("HTTP/1.1 200\tOK", "Content-Length: 2", LAST),
        ("HTTP/1.1 200OK", "Content-Length: 2", LAST),
        (" http/1.2 200 OK\r", "Content-Length: 2\r", LAST),
        (OK, "Content-Length: 2,2", LAST),
        (OK, "Content-Length: +2 bytes", LAST),
        (
            OK,
            "Content-Length: 7\r\nContent-Length: 2\r\nContent-Length: x",
            LAST,
        ),
        (OK, "Content-Length: 2\r\nTransfer-Encoding: binary", LAST),
        (
            OK,
            "A: b\rCrawlgate-Reason: x\0\r\nContent-Length: 2",
            &format!("A: b Crawlgate-Reason: x\r\n{LAST}"),
        ),
    ] {
        let sent = format!("{first_line}\r\n{fields}\r\n\r\nhi");
        let expected = format!("{OK}\r\n{written}\r\n\r\nhi");
        assert_eq!(rewritten(responses, &sent), Ok(expected), "{sent:?}");
    }
    for sent in [
        "<html>\r\n\r\n",
        "HTTP/1.1 2000 OK\r\n\r\n",
        "HTTP/1.1 OK\r\n\r\n",
        "HTTP/1.1\r\n\r\n",
    ] {
        assert!(rewritten(responses, sent).is_err(), "{sent:?}");
    }
}

#[test]
fn sloppy_chunks_are_read_from_a_site_and_never_from_a_client() {
    for chunks in [
        "2\nhi\n0\n\n",
        "2\r\nhi\r\r\n0\r\n\r\n",
        " 0x2 bytes\r\nhi\r\n0\r\n\r\n",
        "2\r\nhi\r\n0\r\nX-Sum : 1\r\n\r\n",
    ] {
        let head = format!("HTTP/1.1 200 OK\r\n{CHUNKED}");
        let written = rewritten(responses, &format!("{head}{chunks}"));
        assert_eq!(
            written,
            Ok(format!("{head}2\r\nhi\r\n0\r\n\r\n")),
            "{chunks:?}"
        );
        let request = format!("{POST}{CHUNKED}{chunks}");
        assert_eq!(
            rewritten(requests, &request),
            Err(Malformed::Chunk),
            "{chunks:?}"
        );
        let mut decoder = Decoder::lenient(Framing::Chunked);
        let input = &mut BytesMut::from(chunks);
        while let Some(Frame::Data(_)) = decoder.next(input).unwrap() {}
        assert!(decoder.was_sloppy(), "{chunks:?}");
    }
}

#[test]
fn a_line_of_the_page_that_starts_with_a_zero_does_not_pass_for_its_end() {
    for (last_chunk, is_whole) in [("0\r\n", true), ("0\n", true), ("0 results\n", false)] {
        let mut decoder = Decoder::lenient(Framing::Chunked);
        let input = &mut BytesMut::from(&*format!("2\r\nhi\r\n{last_chunk}"));
        while decoder.next(input).unwrap().is_some() {}
        assert_eq!(decoder.ends_at_close(), is_whole, "{last_chunk:?}");
    }
}

#[test]
fn a_head_without_its_blank_line_counts_only_if_no_page_can_have_been_cut_off() {
    for (sent, is_read) in [
        ("200 OK\r\nContent-Length: 0\r\n", true),
        ("404 Gone\r\n", true),
        ("302 Moved\r\nLocation: /a\r\n", true),
        ("302 Moved\r\nLocation: /a", false),
        ("302 Moved\r\n", false),
        ("200 OK\r\nServer: a\r\n", false),
    ] {
        let input = &mut BytesMut::from(&*format!("HTTP/1.1 {sent}"));
        let mut reader = HeadReader::default();
        assert!(reader.response(input).unwrap().is_none());
        assert_eq!(
            reader.response_at_close(input).is_some(),
            is_read,
            "{sent:?}"
        );
    }
}

#[test]
fn a_response_ends_by_its_request_its_status_and_then_its_headers() {
    use Framing::{Absent, Chunked, Length, UntilClose};
    for (method, head, framing) in [
        (Method::HEAD, "1.1 200 OK\r\nContent-Length: 5", Absent),
        (
            Method::GET,
            "1.1 204 OK\r\nTransfer-Encoding: chunked",
            Absent,
        ),
        (Method::GET, "1.1 304 OK\r\nContent-Length: 5", Absent),
        (
            Method::GET,
            "1.1 200 OK\r\nContent-Length: x\r\nTransfer-Encoding: chunked",
            Chunked,
        ),
        (
            Method::GET,
            "1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: gzip",
            UntilClose,
        ),
        (
            Method::GET,
            "1.1 200 OK\r\nTransfer-Encoding: chunked,",
            Chunked,
        ),
        (
            Method::GET,
            "1.0 200 OK\r\nTransfer-Encoding: chunked",
            Chunked,
        ),
        (Method::GET, "1.1 200", UntilClose),
        (Method::GET, "1.1 200 OK\r\nContent-Length: -1", UntilClose),
        (Method::GET, "1.1 200 OK\r\nContent-Length: 5, 6", Length(5)),
    ] {
        let input = &mut BytesMut::from(&*format!("HTTP/{head}\r\n\r\n"));
        let response = HeadReader::default().response(input).unwrap().unwrap();
        assert_eq!(Framing::of_response(&response, &method), framing, "{head}");
    }
}

#[test]
fn no_value_can_start_a_line() {
    let (mut fields, mut out) = (Fields::default(), BytesMut::new());
    fields.append("A", "1\r\nB: 2\n\nC: 3\rD: 4");
    fields.write_to(&mut out);
    assert_eq!(out, "A: 1 B: 2 C: 3 D: 4\r\n\r\n");
}

/// The target and the body of each whole request that hyper's server finds.
fn as_hyper_reads(input: &[u8]) -> Vec<(String, Vec<u8>)> {
    let seen = RefCell::new(Vec::new());
    let service =
        hyper::service::service_fn(async |request: http::Request<hyper::body::Incoming>| {
            let target = request.uri().to_string();
            let body = request.into_body().collect().await?.to_bytes();
            seen.borrow_mut().push((target, body.into()));
            hyper::Result::Ok(http::Response::new(Empty::<&[u8]>::new()))
        });
    let (mut near, far) = tokio::io::duplex(1 << 16);
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(async {
            near.write_all(input).await.unwrap();
            near.shutdown().await.unwrap();
            let mut server = hyper::server::conn::http1::Builder::new();
            let _ = server
                .half_close(true)
                .serve_connection(hyper_util::rt::TokioIo::new(far), service)
                .await;
        });
    seen.take()
}

/// Requests whose headers and bodies are made of the parts that readers disagree about.
fn doubtful_requests() -> impl Strategy<Value = String> {
    const HIDDEN: &str = "GET /hidden HTTP/1.1\r\n\r\n";
    let pick = |parts: &'static [&'static str]| proptest::sample::select(parts);
    let name = pick(&[
        "Content-Length:",
        "content-length: ",
        "Transfer-Encoding:",
        "transfer-encoding:\t",
        "A: ",
        " ",
    ]);
    let value = pick(&[
        "0",
        "2",
        "24",
        "024",
        "+2",
        "2, 2",
        "chunked",
        "Chunked ",
        "gzip, chunked",
        "identity",
        "",
    ]);
    let end = prop_oneof![20 => Just("\r\n"), 2 => Just("\n"), 1 => Just("\r")];
    let part = pick(&[
        "hi",
        "2\r\nhi\r\n",
        "2;a\r\nhi\r\n",
        "18\r\n",
        "0\r\n\r\n",
        "0\r\n",
        "A: b\r\n",
        "\r\n",
        "\n",
        HIDDEN,
    ]);
    let request = (
        proptest::collection::vec((name, value, end), 0..3),
        proptest::collection::vec(part, 0..4),
    )
        .prop_map(|(lines, body)| {
            let head: String = lines.into_iter().flat_map(<[&str; 3]>::from).collect();
            format!("{POST}{head}\r\n{}", body.concat())
        });
    proptest::collection::vec(request, 1..3).prop_map(|requests| requests.concat())
}

proptest! {
    #![proptest_config(crate::seeded(4000))]

    #[test]
    fn hyper_finds_the_same_requests_in_what_came_and_in_what_is_written_on(input in doubtful_requests(), step in 1..40usize) {
        let (messages, _) = requests(input.as_bytes(), step);
        let ours: Vec<_> = messages.iter().map(|message| (message.subject.clone(), message.body.clone())).collect();
        let written: Vec<u8> = messages.into_iter().flat_map(|message| message.written).collect();
        prop_assert_eq!(&as_hyper_reads(&written), &ours);
        // Either may be the stricter, and stop sooner.
        prop_assert!(as_hyper_reads(input.as_bytes()).iter().zip(&ours).all(|(theirs, ours)| theirs == ours));
    }
}
