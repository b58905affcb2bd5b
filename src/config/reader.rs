//! Walks the TOML tree so that every error names the file, the line and the key.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ConfigError;
use crate::text;

pub type Result<T> = std::result::Result<T, ConfigError>;

pub struct Source {
    pub file: Option<PathBuf>,
    text: String,
    /// The offset of each line feed, so that a remark need not count them from the top.
    line_ends: OnceCell<Vec<usize>>,
}

impl Source {
    pub fn new(file: Option<PathBuf>, text: &str) -> Self {
        // Text copied from a web page is often indented with no-break spaces.
        Self {
            file,
            text: text.replace('\u{a0}', " "),
            line_ends: OnceCell::new(),
        }
    }

    pub fn parse(&self) -> Result<Spanned<DeValue<'_>>> {
        let root = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        Ok(Spanned::new(root.span(), DeValue::Table(root.into_inner())))
    }

    /// Shows the line's key but not its value, which may be a secret.
    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let span = error.span().unwrap_or_default();
        let line = self
            .text
            .lines()
            .nth(self.line_of(&span) - 1)
            .unwrap_or_default();
        let key = line.split(['=', ':']).next().unwrap_or_default().trim();
        let cure = if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes (\"), not curly ones"
        } else if line.contains('\\') {
            "write a path with / or in single quotes, as 'C:\\certs'"
        } else if error.message().contains("duplicate") {
            "write each key and [section] once; each host entry starts with [[hosts]]"
        } else {
            "write key = value, with text in quotes, as delay = \"2s\""
        };
        ConfigError(format!(
            "{}: {}: {}; {cure}",
            self.place(&span),
            text::shorten(key, 40),
            error.message().trim()
        ))
    }

    fn line_of(&self, span: &Range<usize>) -> usize {
        let find = || memchr::memchr_iter(b'\n', self.text.as_bytes()).collect();
        let line_ends = self.line_ends.get_or_init(find);
        1 + line_ends.partition_point(|&end| end < span.start)
    }

    fn place(&self, span: &Range<usize>) -> String {
        format!(
            "{}:{}",
            self.file.as_deref().unwrap_or(Path::new("")).display(),
            self.line_of(span)
        )
    }
}

/// One value, with what an error about it must say.
#[derive(Clone)]
pub struct Value<'a> {
    pub source: &'a Source,
    key: String,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn root(source: &'a Source, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            source,
            key: String::new(),
            value,
        }
    }

    pub fn raw(&self) -> &'a DeValue<'a> {
        self.value.get_ref()
    }

    pub fn as_written(&self) -> std::borrow::Cow<'a, str> {
        text::shorten(
            self.source.text.get(self.value.span()).unwrap_or_default(),
            60,
        )
    }

    pub fn remark(&self, remark: impl AsRef<str>) -> String {
        format!(
            "{}: {}: {}",
            self.source.place(&self.value.span()),
            self.key,
            remark.as_ref()
        )
    }

    pub fn error(&self, fault: impl AsRef<str>) -> ConfigError {
        ConfigError(self.remark(fault))
    }

    pub fn text(&self) -> Result<&'a str> {
        self.raw()
            .as_str()
            .map(str::trim)
            .ok_or_else(|| self.error("this must be text in quotes"))
    }

    /// Reads text with a function that flags and variables can share.
    pub fn parsed<T>(&self, parse: impl Fn(&str) -> std::result::Result<T, String>) -> Result<T> {
        parse(self.text()?).map_err(|fault| self.error(fault))
    }

    /// The items of a list. A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.raw() {
            DeValue::Array(items) => items
                .iter()
                .map(|value| Self {
                    value,
                    ..self.clone()
                })
                .collect(),
            _ => vec![self.clone()],
        }
    }

    /// The entries of a table whose keys the user chooses.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let table = self
            .raw()
            .as_table()
            .ok_or_else(|| self.error(format!("this must be a section; write [{}]", self.key)))?;
        let dot = if self.key.is_empty() { "" } else { "." };
        let entry = |(name, value): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| {
            let name: &str = name.get_ref();
            (
                name,
                Self {
                    source: self.source,
                    key: format!("{}{dot}{name}", self.key),
                    value,
                },
            )
        };
        Ok(table.iter().map(entry).collect())
    }

    /// A table that may hold only these keys.
    pub fn table(&self, keys: &'static [&'static str]) -> Result<Table<'a>> {
        let entries = self.entries()?;
        if let Some((name, value)) = entries.iter().find(|(name, _)| !keys.contains(name)) {
            let distance = |key: &&&str| strsim::damerau_levenshtein(key, &name.to_lowercase());
            return Err(value.error(
                match keys
                    .iter()
                    .min_by_key(distance)
                    .filter(|key| distance(key) <= 2)
                {
                    Some(meant) => format!("unknown key; did you mean {meant}?"),
                    None => format!("unknown key; the keys here are {}", keys.join(", ")),
                },
            ));
        }
        Ok(Table { entries, keys })
    }
}

pub struct Table<'a> {
    entries: Vec<(&'a str, Value<'a>)>,
    keys: &'static [&'static str],
}

impl<'a> Table<'a> {
    pub fn value(&self, key: &str) -> Option<&Value<'a>> {
        debug_assert!(self.keys.contains(&key), "{key} is read but not listed");
        self.entries
            .iter()
            .find(|(name, _)| *name == key)
            .map(|(_, value)| value)
    }

    pub fn get<T>(&self, key: &str, read: impl Fn(&Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.value(key).map(read).transpose()
    }

    pub fn remark(&self, key: &str, remark: &str) -> Option<String> {
        self.value(key).map(|value| value.remark(remark))
    }

    pub fn list<T>(&self, key: &str, read: impl Fn(&Value<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.value(key)
            .map(Value::items)
            .unwrap_or_default()
            .iter()
            .map(read)
            .collect()
    }

    /// A section that is absent reads as an empty one.
    pub fn section(&self, key: &str, keys: &'static [&'static str]) -> Result<Self> {
        Ok(self.get(key, |value| value.table(keys))?.unwrap_or(Self {
            entries: Vec::new(),
            keys,
        }))
    }
}
