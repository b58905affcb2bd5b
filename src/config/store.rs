//! Where the pace is kept.

use std::fmt;

use url::Url;

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum StoreChoice {
    #[default]
    Local,
    Memory,
    Valkey(StoreUrl),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum OnStoreDown {
    Refuse,
    Memory,
}

/// Shown without its credentials.
#[derive(Clone, Eq, PartialEq)]
pub struct StoreUrl(Url);

impl StoreChoice {
    /// An error never repeats the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_valid = |url: &Url| {
            let database = url.path().trim_matches('/');
            matches!(url.scheme(), "redis" | "rediss")
                && url.host_str().is_some_and(|host| !host.is_empty())
                && (database.is_empty() || database.parse::<u16>().is_ok())
                && url.query().or(url.fragment()).is_none()
        };
        match text {
            "local" => Ok(Self::Local),
            "memory" => Ok(Self::Memory),
            _ => Url::parse(text).ok().filter(is_valid).map(StoreUrl).map(Self::Valkey).ok_or(
                "use \"local\", \"memory\", or a URL like \"redis://:password@host:6379/0\" (rediss:// for TLS), with special characters percent-encoded".into(),
            ),
        }
    }
}

impl StoreUrl {
    pub fn has_tls(&self) -> bool {
        self.0.scheme() == "rediss"
    }

    pub fn with_password(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}",
            self.0.scheme(),
            &self.0[url::Position::BeforeHost..]
        )
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
