//! For the tests and the fuzzer: reads a stream of messages, and writes each anew as the proxy does.

use bytes::BytesMut;
use http::Method;

use super::{
    Decoder, Framing, HeadReader, Malformed, write_chunk, write_request_head, write_response_head,
};
use crate::http::Frame;

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Message {
    /// The target, or the status.
    pub subject: String,
    pub body: Vec<u8>,
    /// With its body as one piece.
    pub written: Vec<u8>,
}

/// The whole messages, and the fault behind them.
pub type Rewritten = (Vec<Message>, Option<Malformed>);

/// The input arrives `step` bytes at a time.
pub fn requests(input: &[u8], step: usize) -> Rewritten {
    messages(input, step, Decoder::strict, |reader, inbox, out| {
        let Some(mut head) = reader.request(inbox)? else {
            return Ok(None);
        };
        let framing = Framing::of_request(&head)?;
        framing.state_in(&mut head.fields);
        write_request_head(&head, out);
        Ok(Some((head.target, framing)))
    })
}

pub fn responses(input: &[u8], step: usize) -> Rewritten {
    messages(input, step, Decoder::lenient, |reader, inbox, out| {
        let Some(mut head) = reader.response(inbox)? else {
            return Ok(None);
        };
        let framing = Framing::of_response(&head, &Method::GET);
        framing.state_in(&mut head.fields);
        write_response_head(&head, out);
        Ok(Some((head.status.as_str().into(), framing)))
    })
}

type ReadHead = fn(
    &mut HeadReader,
    &mut BytesMut,
    &mut BytesMut,
) -> Result<Option<(String, Framing)>, Malformed>;

fn messages(
    input: &[u8],
    step: usize,
    new_decoder: fn(Framing) -> Decoder,
    read_head: ReadHead,
) -> Rewritten {
    let (mut arriving, mut inbox, mut whole) = (input.chunks(step), BytesMut::new(), Vec::new());
    loop {
        let mut read = || {
            let (mut reader, mut out, mut body) =
                (HeadReader::default(), BytesMut::new(), Vec::new());
            let (subject, framing) = until_whole(&mut arriving, &mut inbox, |inbox| {
                read_head(&mut reader, inbox, &mut out)
            })?;
            let mut decoder = new_decoder(framing);
            let end = loop {
                match until_whole(&mut arriving, &mut inbox, |inbox| decoder.next(inbox))? {
                    Frame::Data(data) => body.extend(data),
                    end => break end,
                }
            };
            if framing == Framing::Chunked {
                if !body.is_empty() {
                    write_chunk(&Frame::Data(body.clone().into()), &mut out);
                }
                write_chunk(&end, &mut out);
            } else {
                out.extend_from_slice(&body);
            }
            Ok(Message {
                subject,
                body,
                written: out.into(),
            })
        };
        match read() {
            Ok(message) => whole.push(message),
            Err(fault) => return (whole, fault),
        }
    }
}

/// The error is `None` at the end of the input.
fn until_whole<'a, T>(
    arriving: &mut impl Iterator<Item = &'a [u8]>,
    inbox: &mut BytesMut,
    mut parse: impl FnMut(&mut BytesMut) -> Result<Option<T>, Malformed>,
) -> Result<T, Option<Malformed>> {
    loop {
        match parse(inbox)? {
            Some(parsed) => return Ok(parsed),
            None => inbox.extend_from_slice(arriving.next().ok_or(None)?),
        }
    }
}
