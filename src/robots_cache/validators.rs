//! What lets a site answer 304 in place of a file that is already held (RFC 9110 §13.1).

use crate::http::{Fields, Origin, Target};

/// For each of the ETag, the date and the URL. With a longer one, the file is fetched whole.
const MAX_LENGTH: usize = 256;

/// A file's ETag, its Last-Modified, and its URL if a redirect led there, a line each.
///
/// They are one text, since every cached origin holds them.
#[derive(Clone, Default, PartialEq)]
pub struct Validators(Box<str>);

impl Validators {
    /// Those of the response that `source` gave during a fetch for `origin`.
    pub fn of(origin: &Origin, source: &Target, response: &Fields) -> Self {
        let value = |name| {
            let value = str::from_utf8(response.only(name)?).ok()?;
            (value.len() <= MAX_LENGTH && !value.contains(char::is_control)).then_some(value)
        };
        let url = redirected_url(origin, source);
        match (value("ETag"), value("Last-Modified")) {
            (None, None) => Self::default(),
            _ if url.len() > MAX_LENGTH => Self::default(),
            (tag, date) => {
                let lines = [tag.unwrap_or(""), date.unwrap_or(""), &url];
                Self(lines.join("\n").into())
            }
        }
    }

    pub fn from_text(text: String) -> Self {
        Self(text.into())
    }

    pub fn as_text(&self) -> &str {
        &self.0
    }

    /// The headers that make a request conditional. Another URL's validators would mean nothing.
    pub fn conditions(&self, origin: &Origin, target: &Target) -> Vec<(&'static str, &str)> {
        let lines: Vec<_> = self.0.splitn(3, '\n').collect();
        match lines[..] {
            [tag, date, url] if url == redirected_url(origin, target) => {
                let both = [("If-None-Match", tag), ("If-Modified-Since", date)];
                let given = both.into_iter().filter(|(_, value)| !value.is_empty());
                given.collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Empty for the origin's own robots.txt.
fn redirected_url(origin: &Origin, target: &Target) -> String {
    if target.origin == *origin && target.path_and_query() == "/robots.txt" {
        return String::new();
    }
    target.url()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validators_go_back_only_to_the_url_that_gave_them() {
        let [own, moved] = ["http://a.test/robots.txt", "http://b.test/robots.txt"]
            .map(|url| Target::parse(url).unwrap());
        let mut response = Fields::default();
        response.append("ETag", "W/\"1\"");
        response.append("Last-Modified", "x".repeat(MAX_LENGTH + 1));
        for (source, other) in [(&own, &moved), (&moved, &own)] {
            let validators = Validators::of(&own.origin, source, &response);
            let conditions = validators.conditions(&own.origin, source);
            assert_eq!(conditions, [("If-None-Match", "W/\"1\"")]);
            assert_eq!(validators.conditions(&own.origin, other), []);
        }
        assert_eq!(Validators::default().conditions(&own.origin, &own), []);
    }
}
