//! Links between the pages. A figure leads to the very rows that it counts.

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::form_urlencoded;

use super::range::Range;
use crate::admin::search::in_unicode;
use crate::admin::show;
use crate::record::Period;
use crate::text::printable;

/// What a page's figures count: a period, and perhaps one host or client.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub range: Range,
    pub host: Option<&'a str>,
    pub client: Option<&'a str>,
}

impl<'a> Scope<'a> {
    pub fn all(range: Range) -> Self {
        Self {
            range,
            host: None,
            client: None,
        }
    }

    pub fn of_host(self, host: &'a str) -> Self {
        let host = Some(host);
        Self { host, ..self }
    }

    pub fn of_client(self, client: &'a str) -> Self {
        let client = Some(client);
        Self { client, ..self }
    }

    pub fn period(self) -> Period {
        Period {
            host: self.host.map(str::to_owned),
            client: self.client.map(str::to_owned),
            ..self.range.period()
        }
    }

    /// The link to its decisions that also meet `filters`.
    pub fn decisions(self, filters: &[(&str, &str)]) -> String {
        let since = show::time(self.range.since);
        self.link("/decisions", ("since", &since), filters)
    }

    pub fn refusals(self) -> String {
        self.decisions(&[("decision", "refused")])
    }

    /// The link to its lost URLs that also meet `filters`.
    pub fn losses(self, filters: &[(&str, &str)]) -> String {
        self.link("/losses", ("range", self.range.name), filters)
    }

    pub fn hosts(self) -> String {
        self.link("/hosts", ("range", self.range.name), &[])
    }

    fn link(self, path: &str, period: (&str, &str), filters: &[(&str, &str)]) -> String {
        let mut pairs = Vec::from_iter(self.host.map(|host| ("host", host)));
        pairs.extend(self.client.map(|client| ("client", client)));
        pairs.extend(filters);
        pairs.push(period);
        with_query(path, &pairs)
    }
}

pub fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}", query.extend_pairs(pairs).finish())
}

/// A link to a host's page. A name beyond ASCII is shown both ways, since it may pose as another.
pub fn host(name: &str, range: Range) -> Markup {
    html! {
        a href=(format!("/hosts/{name}{}", range.as_query())) { (name) }
        @if let Some(unicode) = in_unicode(name) { " " bdi .dim { (unicode) } }
    }
}

pub fn client(name: &str, range: Range) -> Markup {
    let path = utf8_percent_encode(name, NON_ALPHANUMERIC);
    html! { a href=(format!("/clients/{path}{}", range.as_query())) { (printable(name)) } }
}

/// A count that leads to its rows, if there are any.
pub fn count(count: i64, link: &str) -> Markup {
    html! { @if count == 0 { span .dim { "0" } } @else { a href=(link) { (show::number(count)) } } }
}

/// A tile whose count leads to its rows, if there are any.
pub fn tile(name: &str, count: i64, link: String) -> Markup {
    show::tile(name, &show::number(count), (count > 0).then_some(link))
}
