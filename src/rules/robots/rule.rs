//! One Allow or Disallow line, and a packed form of it, since rules are most of what the cache holds.

use std::cmp::Reverse;

use memchr::{memchr, memchr2};

use super::{Span, normalise};

/// Follows each pattern in the text. The normal form has no such byte.
const TERMINATOR: u8 = 0;

/// A pattern in normal form, in a file's text.
#[derive(Clone, Copy)]
pub struct Pattern {
    pub span: Span,
    /// By which it competes with others.
    length: usize,
}

impl Pattern {
    pub fn push(text: &mut Vec<u8>, written: &[u8]) -> Self {
        let start = text.len();
        let length = normalise::push_pattern(text, written);
        let span = Span::new(start..text.len());
        text.push(TERMINATOR);
        Self { span, length }
    }

    /// A pattern that only `host` followed by a path can match. The host adds nothing to its length.
    pub fn push_after_host(text: &mut Vec<u8>, host: &str, written: &[u8]) -> Self {
        let start = text.len();
        text.extend_from_slice(host.as_bytes());
        let path = Self::push(text, written);
        Self {
            span: Span::new(start..path.span.range().end),
            length: path.length,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    start: u32,
    prefix_length: u32,
    /// Twice the pattern's length, plus one for Allow: the longest wins, and Allow wins a tie.
    rank: u32,
    pub line: u32,
    /// One more than its parent's index in the group, or 0.
    parent: u32,
}

impl Rule {
    pub fn new(text: &[u8], pattern: Pattern, allows: bool, line: u32) -> Self {
        let range = pattern.span.range();
        let prefix_length = memchr2(b'*', b'$', &text[range.clone()]).unwrap_or(range.len());
        let rank = pattern.length as u32 * 2 + u32::from(allows);
        Self {
            start: pattern.span.start,
            prefix_length: prefix_length as u32,
            rank,
            line,
            parent: 0,
        }
    }

    pub fn allows(self) -> bool {
        self.rank % 2 == 1
    }

    /// Among equals the first line is cited.
    pub fn beats(self, other: Self) -> bool {
        (self.rank, Reverse(self.line)) > (other.rank, Reverse(other.line))
    }

    pub fn parent(self) -> Option<usize> {
        (self.parent as usize).checked_sub(1)
    }

    pub fn set_parent(&mut self, parent: Option<usize>) {
        self.parent = parent.map_or(0, |index| index as u32 + 1);
    }

    pub fn pattern(self, text: &[u8]) -> &[u8] {
        terminated(&text[self.start as usize..])
    }

    pub fn prefix_length(self) -> usize {
        self.prefix_length as usize
    }

    /// The literal text before any `*` or `$`.
    pub fn prefix(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..][..self.prefix_length()]
    }

    pub fn after_prefix(self, text: &[u8]) -> &[u8] {
        terminated(&text[self.start as usize + self.prefix_length()..])
    }

    /// The literal that follows the first `*`, if one does.
    pub fn first_floating_byte(self, text: &[u8]) -> Option<u8> {
        match text[self.start as usize + self.prefix_length()..] {
            [b'*', byte, ..] if !matches!(byte, b'*' | b'$' | TERMINATOR) => Some(byte),
            _ => None,
        }
    }
}

/// A rule in 8 bytes and not 20.
#[derive(Clone, Copy, Debug)]
pub struct Packed(u64);

/// The bits of each field, in their order. Only the largest files, or longest patterns, need more.
const WIDTHS: [u32; 5] = [18, 9, 10, 14, 13];

impl Packed {
    fn of(rule: &Rule) -> Option<Self> {
        let mut fields = [
            rule.start,
            rule.prefix_length,
            rule.rank,
            rule.line,
            rule.parent,
        ]
        .into_iter()
        .zip(WIDTHS)
        .rev();
        fields
            .try_fold(0, |bits, (field, width)| {
                (field < 1 << width).then_some(bits << width | u64::from(field))
            })
            .map(Self)
    }
}

impl From<Packed> for Rule {
    fn from(Packed(mut bits): Packed) -> Self {
        let [start, prefix_length, rank, line, parent] = WIDTHS.map(|width| {
            let field = bits as u32 & ((1 << width) - 1);
            bits >>= width;
            field
        });
        Self {
            start,
            prefix_length,
            rank,
            line,
            parent,
        }
    }
}

/// A file's rules, packed if all of them fit.
#[derive(Debug)]
pub enum Rules {
    Packed(Box<[Packed]>),
    Plain(Box<[Rule]>),
}

impl Default for Rules {
    fn default() -> Self {
        Self::Packed(Box::default())
    }
}

impl Rules {
    pub fn new(rules: &[Rule]) -> Self {
        let packed: Option<Vec<_>> = rules.iter().map(Packed::of).collect();
        packed.map_or_else(
            || Self::Plain(rules.into()),
            |packed| Self::Packed(packed[..].into()),
        )
    }

    pub fn bytes_held(&self) -> usize {
        match self {
            Self::Packed(rules) => size_of_val(&**rules),
            Self::Plain(rules) => size_of_val(&**rules),
        }
    }
}

fn terminated(text: &[u8]) -> &[u8] {
    match text {
        [TERMINATOR, ..] => &[],
        _ => &text[..memchr(TERMINATOR, text).unwrap_or(text.len())],
    }
}
