//! Text from files and from strangers: decoding it, and making it safe to show.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// DOS tools end a file with Ctrl-Z.
pub const DOS_END: char = '\u{1a}';

/// Decodes a file as editors and spreadsheets save it, with every line ending as `\n`.
pub fn decode_saved(bytes: &[u8]) -> String {
    let text = match utf16_encoding(bytes) {
        Some(encoding) => decode_lines(encoding.decode_without_bom_handling(bytes).0.as_bytes()),
        None => decode_lines(bytes),
    };
    let text = text.trim_start_matches('\u{feff}');
    text.trim_end_matches(DOS_END).into()
}

/// Which UTF-16 a file that starts with these bytes is in, if it is in either.
pub fn utf16_encoding(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => Some(UTF_16BE),
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => Some(UTF_16LE),
        _ => None,
    }
}

/// Decodes lines in UTF-8 or Windows-1252, with every line ending as `\n`.
pub fn decode_lines(bytes: &[u8]) -> String {
    // By line, so that one Latin-1 comment does not garble the UTF-8 around it.
    let decode_line = |line| {
        str::from_utf8(line).map_or_else(
            |_| WINDOWS_1252.decode_without_bom_handling(line).0,
            Cow::Borrowed,
        )
    };
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let lines = bytes.split_inclusive(|byte| matches!(byte, b'\r' | b'\n'));
    let text: String = lines.map(decode_line).collect();
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Escapes whatever could start a new line, drive a terminal or reorder the text around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape_unprintable(text, |out, character| {
        write!(out, "{}", character.escape_default())
    })
}

/// Does the same for one line of JSON, whose own escaping stops at U+001F.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape_unprintable(json, |out, character| {
        write!(out, "\\u{:04x}", u32::from(character))
    })
}

fn escape_unprintable(text: &str, escape: fn(&mut String, char) -> fmt::Result) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unprintable(character) {
            let _ = escape(&mut escaped, character);
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Control characters, line separators and bidirectional overrides.
fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// At most `limit` bytes of `text`, marked where it was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}...", &text[..text.floor_char_boundary(limit)]))
}

/// A duration in the form that the config accepts, rounded for people.
pub fn duration(span: Duration) -> String {
    let seconds = span.as_secs_f64();
    let (amount, unit) = match span.as_secs() {
        0 => (seconds * 1000.0, "ms"),
        1..600 => (seconds, "s"),
        600..7200 => (seconds / 60.0, "m"),
        _ => (seconds / 3600.0, "h"),
    };
    format!("{}{unit}", (amount * 10.0).round() / 10.0)
}

/// `1 request`, `2 requests`.
pub fn count_of(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A number of bytes, rounded for people.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    let amount = bytes as f64 / 1024_f64.powi(power as i32);
    format!("{} {}", (amount * 10.0).round() / 10.0, UNITS[power])
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_and_line_ending_reads_alike() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(unit).collect()
        };
        for bytes in [
            "café\nb".as_bytes().to_vec(),
            "\u{feff}café\r\nb".as_bytes().to_vec(),
            "\u{feff}\u{feff}café\rb\u{1a}".as_bytes().to_vec(),
            b"caf\xe9\r\nb".to_vec(),
            utf16("\u{feff}café\r\nb", u16::to_le_bytes),
            utf16("\u{feff}café\r\nb", u16::to_be_bytes),
            utf16("café\nb", u16::to_le_bytes),
            utf16("café\nb", u16::to_be_bytes),
        ] {
            assert_eq!(decode_saved(&bytes), "café\nb", "{bytes:x?}");
        }
    }

    #[test]
    fn a_line_in_another_encoding_does_not_garble_the_rest() {
        assert_eq!(decode_saved(b"# J\xfcrgen\ncaf\xc3\xa9"), "# Jürgen\ncafé");
    }

    #[test]
    fn printable_text_cannot_drive_a_terminal() {
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}é"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}é"
        );
        assert_eq!(printable_json("\"\u{9b}é\""), r#""\u009bé""#);
    }

    #[test]
    fn shortening_never_splits_a_character() {
        assert_eq!(shorten("aéb", 2), "a...");
        assert_eq!(shorten("aéb", 4), "aéb");
    }

    #[test]
    fn sizes_take_a_fitting_unit() {
        assert_eq!(
            [0, 1023, 1536, 2 << 30].map(size),
            ["0 B", "1023 B", "1.5 KiB", "2 GiB"]
        );
    }

    #[test]
    fn durations_take_a_fitting_unit() {
        let shown =
            [250, 1500, 270_000, 600_000, 86_400_000].map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(shown, ["250ms", "1.5s", "270s", "10m", "24h"]);
    }
}
