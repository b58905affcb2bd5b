//! Headers or trailers, in their order and with their names as they were spelt.

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue};

/// A list of headers or trailers. Names compare in any letter case.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// Lines as they are sent, among them those that were removed.
    text: Vec<u8>,
    lines: Vec<Line>,
}

/// Offsets into the text.
#[derive(Clone, Copy, Debug)]
struct Line {
    start: u32,
    colon: u32,
    end: u32,
}

impl Fields {
    /// `size` is about that of their text.
    pub fn parsed(headers: &[httparse::Header], size: usize) -> Self {
        // With room for the few that a proxy adds.
        let mut fields = Self {
            text: Vec::with_capacity(size + 64),
            lines: Vec::with_capacity(headers.len() + 2),
        };
        headers
            .iter()
            .for_each(|header| fields.append(header.name, header.value));
        fields
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// `None` too if there are several.
    pub fn only(&self, name: &str) -> Option<&[u8]> {
        let mut values = self.all(name);
        values.next().filter(|_| values.next().is_none())
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self
            .lines
            .iter()
            .filter(move |line| line.is_named(name, &self.text));
        named.map(|line| line.value(&self.text))
    }

    /// The items of a comma-separated list, across all of its lines. Some may be empty.
    pub fn items<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.all(name)
            .flat_map(|line| line.split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii)
    }

    pub fn lists(&self, name: &str, item: &str) -> bool {
        self.items(name).any(|listed| is_any(listed, &[item]))
    }

    pub fn append(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let start = self.text.len();
        self.text.extend_from_slice(name.as_bytes());
        let line = self.end_line(start, value.as_ref());
        self.lines.push(line);
    }

    /// The first of that name keeps its place and its spelling, and any others go.
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let Some(at) = self
            .lines
            .iter()
            .position(|line| line.is_named(name, &self.text))
        else {
            return self.append(name, value);
        };
        let (old, start) = (self.lines[at], self.text.len());
        self.remove(name);
        self.text
            .extend_from_within(old.start as usize..old.colon as usize);
        let line = self.end_line(start, value.as_ref());
        self.lines.insert(at, line);
    }

    pub fn remove(&mut self, name: &str) {
        self.lines.retain(|line| !line.is_named(name, &self.text));
    }

    pub fn remove_where(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        self.lines
            .retain(|line| !is_unwanted(line.name(&self.text)));
    }

    /// Each name and value, in their order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let lines = self.lines.iter();
        lines.map(|line| (line.name(&self.text), line.value(&self.text)))
    }

    /// The same as hyper has them, with names in lower case. `None` if it cannot hold one.
    pub fn to_map(&self) -> Option<HeaderMap> {
        let mut map = HeaderMap::new();
        for (name, value) in self.iter() {
            let name = HeaderName::from_bytes(name).ok()?;
            map.try_append(name, HeaderValue::from_bytes(value).ok()?)
                .ok()?;
        }
        Some(map)
    }

    /// At least what [`Self::write_to`] writes.
    pub fn size(&self) -> usize {
        self.text.len() + 2
    }

    /// With the blank line that ends them.
    pub fn write_to(&self, out: &mut BytesMut) {
        for run in self.lines.chunk_by(|line, next| line.end == next.start) {
            out.extend_from_slice(
                &self.text[run[0].start as usize..run[run.len() - 1].end as usize],
            );
        }
        out.extend_from_slice(b"\r\n");
    }

    /// A line break in the value becomes a space (RFC 9112 §5.2), so no value can start a line.
    fn end_line(&mut self, start: usize, value: &[u8]) -> Line {
        let colon = self.text.len();
        self.text.extend_from_slice(b": ");
        let is_break = |byte: &u8| matches!(byte, b'\r' | b'\n');
        // No early exit, so that the loop is vectorised.
        if value
            .iter()
            .fold(false, |found, byte| found | is_break(byte))
        {
            let parts = value
                .split(is_break)
                .map(<[u8]>::trim_ascii)
                .filter(|part| !part.is_empty());
            self.text.extend(parts.collect::<Vec<_>>().join(&b' '));
        } else {
            self.text.extend_from_slice(value);
        }
        self.text.extend_from_slice(b"\r\n");
        Line {
            start: start as u32,
            colon: colon as u32,
            end: self.text.len() as u32,
        }
    }
}

impl From<&HeaderMap> for Fields {
    fn from(map: &HeaderMap) -> Self {
        let mut fields = Self::default();
        for (name, value) in map {
            fields.append(name.as_str(), value);
        }
        fields
    }
}

impl Line {
    fn value(self, text: &[u8]) -> &[u8] {
        &text[self.colon as usize + 2..self.end as usize - 2]
    }

    fn name(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.colon as usize]
    }

    fn is_named(self, name: &str, text: &[u8]) -> bool {
        (self.colon - self.start) as usize == name.len() && is_any(self.name(text), &[name])
    }
}

/// In any letter case.
#[inline]
pub fn is_any(word: &[u8], words: &[&str]) -> bool {
    words
        .iter()
        .any(|other| word.eq_ignore_ascii_case(other.as_bytes()))
}

/// In any letter case.
#[inline]
pub fn starts_with(text: &[u8], word: &str) -> bool {
    text.get(..word.len())
        .is_some_and(|start| is_any(start, &[word]))
}
