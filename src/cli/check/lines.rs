//! What a line or a cell of a list is: a comment, a heading or a URL.

pub const SEPARATORS: [char; 3] = [',', ';', '\t'];

/// Only the first would be judged, and a job that splits the line would fetch both.
pub fn second_url_fault(url: &str) -> Option<&'static str> {
    let mut after_a_space = url.split(char::is_whitespace).skip(1);
    let mut after_a_separator = url.split('?').next()?.split(SEPARATORS).skip(1);
    let has_second = starts_like_a_url(url)
        && (after_a_space.any(starts_like_a_url) || after_a_separator.any(starts_like_a_url));
    has_second.then_some("it holds more than one URL; put each on its own line")
}

pub fn uncommented(text: &str) -> &str {
    let comment = [" #", "\t#"]
        .iter()
        .filter_map(|mark| text.find(mark))
        .min();
    tidy(&text[..comment.unwrap_or(text.len())])
}

/// Neither blank, nor a row of empty cells, nor a comment, nor Excel's `sep=;` hint, nor the fence
/// around a list that was pasted from Markdown.
pub fn has_content(line: &str) -> bool {
    let is_filler = |c: char| is_space(c) || SEPARATORS.contains(&c) || c == '"';
    let start = tidy(line);
    let is_separator_hint = start.starts_with("sep=") && start.len() <= 5;
    let is_fence = start.starts_with("```") && !start.contains("://");
    !(line.chars().all(is_filler) || start.starts_with('#') || is_separator_hint || is_fence)
}

pub fn is_url_heading(cell: &str) -> bool {
    tidy(cell).eq_ignore_ascii_case("url")
}

pub fn starts_like_a_url(text: &str) -> bool {
    let text = text.trim_start_matches(|c| is_space(c) || c == '"');
    text.split_once("://")
        .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

pub fn tidy(text: &str) -> &str {
    text.trim_matches(is_space)
}

/// Pasting brings zero-width spaces along, and joining files leaves byte order marks inside.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}')
}
