//! The one form in which paths and patterns are compared (RFC 9309 §2.2.2).

use std::borrow::Cow;

use percent_encoding::percent_encode_byte;

// The normal form is ASCII, which leaves these bytes free for a `*` and a `$` that are not special.
const LITERAL_STAR: u8 = 0x80;
const LITERAL_DOLLAR: u8 = 0x81;

pub const MAX_CITED: usize = 300;

pub fn path(raw: &[u8]) -> Cow<'_, [u8]> {
    if is_normal(raw) && !raw.contains(&b'*') {
        return Cow::Borrowed(raw);
    }
    let mut normal = Vec::with_capacity(raw.len());
    push_normal(&mut normal, raw, LITERAL_STAR);
    Cow::Owned(normal)
}

/// Appends a pattern's normal form, and returns the length by which it competes with others.
pub fn push_pattern(out: &mut Vec<u8>, raw: &[u8]) -> usize {
    let body = raw.strip_suffix(b"$").unwrap_or(raw);
    if is_normal(body) {
        out.extend_from_slice(raw);
        return raw.len();
    }
    let start = out.len();
    let escaped_literals = push_normal(out, body, b'*');
    out.extend_from_slice(&raw[body.len()..]);
    // `%2A` and `%24` are held as one byte but count as three.
    out.len() - start + 2 * escaped_literals
}

fn is_normal(raw: &[u8]) -> bool {
    // No early exit, so that the loop is vectorised.
    raw.iter().fold(true, |normal, &byte| {
        normal & stays_raw(byte) & (byte != b'%') & (byte != b'$')
    })
}

/// Browsers encode the other bytes, and curl does not, so both spellings must read the same.
fn stays_raw(byte: u8) -> bool {
    byte.is_ascii_graphic() & !matches!(byte, b'"' | b'<' | b'>' | b'`')
}

/// Returns how many `%2A` and `%24` there were.
fn push_normal(out: &mut Vec<u8>, mut raw: &[u8], raw_star: u8) -> usize {
    let mut escaped_literals = 0;
    while let Some((&byte, rest)) = raw.split_first() {
        if let Some(decoded) = leading_escape(raw) {
            match decoded {
                b'*' => out.push(LITERAL_STAR),
                b'$' => out.push(LITERAL_DOLLAR),
                _ if is_unreserved(decoded) => out.push(decoded),
                _ => out.extend(percent_encode_byte(decoded).as_bytes()),
            }
            escaped_literals += usize::from(matches!(decoded, b'*' | b'$'));
            raw = &raw[3..];
        } else {
            match byte {
                b'*' => out.push(raw_star),
                b'$' => out.push(LITERAL_DOLLAR),
                _ if stays_raw(byte) => out.push(byte),
                _ => out.extend(percent_encode_byte(byte).as_bytes()),
            }
            raw = rest;
        }
    }
    escaped_literals
}

fn leading_escape(raw: &[u8]) -> Option<u8> {
    let &[b'%', high, low, ..] = raw else {
        return None;
    };
    let digit = |byte| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

/// A normal path as servers tidy it, if that differs: slashes merged, then dots resolved.
pub fn tidied(normal: &[u8]) -> Option<Vec<u8>> {
    let (path, query) = normal.split_at(memchr::memchr(b'?', normal).unwrap_or(normal.len()));
    if !path.windows(2).any(|pair| matches!(pair, b"//" | b"/.")) {
        return None;
    }
    let mut tidy = Vec::with_capacity(normal.len());
    let mut is_folder = false;
    for segment in path.split(|&byte| byte == b'/') {
        is_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            tidy.truncate(memchr::memrchr(b'/', &tidy).unwrap_or(0));
        } else if !is_folder {
            tidy.push(b'/');
            tidy.extend_from_slice(segment);
        }
    }
    if is_folder {
        tidy.push(b'/');
    }
    tidy.extend_from_slice(query);
    (tidy != normal).then_some(tidy)
}

/// A pattern as it was written, with whatever is not visible ASCII or a space escaped.
pub fn for_display(written: &[u8]) -> String {
    let mut shown = String::with_capacity(written.len().min(MAX_CITED));
    for &byte in written {
        if shown.len() >= MAX_CITED {
            return shown + "...";
        }
        match byte {
            b' '..=b'~' => shown.push(char::from(byte)),
            _ => shown.push_str(percent_encode_byte(byte)),
        }
    }
    shown
}
