//! The page for a site's owner: what one host was sent, and by which rules.
//!
//! It leaves the team, so it shows no client, job, run or cause, any of which may name an address or
//! another host. It is written as it is read, so its length costs no memory.

mod sections;
mod serve;
mod summary;

use std::io::{self, Write};
use std::ops::ControlFlow;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub(super) use self::serve::respond;
use self::summary::{Summary, VersionFinder, has_reached_the_site};
use crate::config::{Config, Kept, StoreChoice};
use crate::record::{self, Filter, Reader, RecordError, Row};

/// Nothing is loaded and nothing runs, wherever the file is opened.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'";
const STYLE: &str = concat!(
    include_str!("../assets/style.css"),
    include_str!("../assets/owner.css")
);

/// The page of one host, for one period.
pub struct OwnersPage {
    host: String,
    since: i64,
    until: i64,
    lacks_allowed_requests: bool,
    lacks_other_replicas: bool,
}

pub enum PageError {
    Record(RecordError),
    Output(io::Error),
}

type Result<T = ()> = std::result::Result<T, PageError>;

/// A page that is being written.
struct Writer<'a, W> {
    reader: &'a Reader,
    filter: Filter,
    /// Every part ends with this decision, so that the parts agree while more come in.
    last_id: i64,
    out: W,
}

impl OwnersPage {
    /// The period ends now, unless `until` is earlier.
    pub fn new(config: &Config, host: String, since: i64, until: Option<i64>) -> Self {
        Self {
            host,
            since,
            until: until.unwrap_or(i64::MAX).min(record::now()),
            lacks_allowed_requests: config.record.kept != Kept::All,
            lacks_other_replicas: matches!(config.pace.store, StoreChoice::Valkey(_))
                && !config.record.is_shared,
        }
    }

    pub fn write(&self, reader: &Reader, out: impl Write) -> Result {
        let mut writer = Writer {
            reader,
            filter: Filter {
                host: Some(self.host.clone()),
                since: Some(self.since),
                until: Some(self.until),
                ..Filter::default()
            },
            last_id: reader.last_id()?,
            out: io::BufWriter::with_capacity(32 * 1024, out),
        };
        let summary = Summary::read(reader, &writer.filter, writer.last_id)?;
        writer.markup(&self.head())?;
        writer.tags("<body><main>")?;
        writer.markup(&sections::introduction(self, &summary))?;
        writer.markup(&sections::agents(&summary))?;
        writer.markup(&sections::permits(&summary))?;
        writer.versions(&summary)?;
        writer.fetches(&summary)?;
        writer.requests(&summary, true)?;
        writer.earlier_writes(&summary)?;
        writer.requests(&summary, false)?;
        writer.tags("</main>")?;
        writer.markup(&sections::footer())?;
        writer.tags("</body></html>\n")?;
        Ok(writer.out.flush()?)
    }

    fn head(&self) -> Markup {
        html! {
            (DOCTYPE) (PreEscaped("<html lang=\"en\">"))
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Our requests to " (self.host) }
                style { (PreEscaped(STYLE)) }
            }
        }
    }
}

impl<W: Write> Writer<'_, W> {
    fn versions(&mut self, summary: &Summary) -> Result {
        self.tags("<section id=\"rules\">")?;
        self.markup(&sections::versions_heading(summary))?;
        for (place, used) in summary.versions.iter().enumerate() {
            let (text, _) = self.reader.robots_txt(&used.version)?;
            self.markup(&sections::version_heading(place + 1, used, &text))?;
            self.tags("<table class=\"robots\">")?;
            for (number, line) in (1..).zip(text.lines()) {
                self.markup(&sections::version_line(place + 1, used, number, line))?;
            }
            self.tags("</table>")?;
        }
        self.tags("</section>")
    }

    fn fetches(&mut self, summary: &Summary) -> Result {
        self.tags("<section id=\"fetches\">")?;
        self.markup(&sections::fetches_heading(summary))?;
        if summary.fetches > 0 {
            self.open_table(&sections::fetch_columns())?;
            let filter = self.filter.clone();
            let failure = self.reader.each_fetch(&filter, |fetch| {
                until_failure(self.markup(&sections::fetch(&fetch)))
            })?;
            failure.map_or(Ok(()), Err)?;
            self.tags("</tbody></table>")?;
        }
        self.tags("</section>")
    }

    /// The requests that were sent to the site, or the others.
    fn requests(&mut self, summary: &Summary, were_sent: bool) -> Result {
        let (tag, count) = match were_sent {
            true => ("<section id=\"sent\">", summary.sent),
            false => ("<section id=\"not-sent\">", summary.not_sent),
        };
        self.tags(tag)?;
        self.markup(&sections::requests_heading(summary, were_sent))?;
        if count > 0 {
            self.open_table(&sections::request_columns(were_sent))?;
            let mut versions = VersionFinder::new(self.reader);
            let reader = self.reader;
            let filter = self.filter.clone();
            let last_id = self.last_id;
            let mut write = |row: &Row| {
                if has_reached_the_site(row) != were_sent {
                    return Ok(());
                }
                let version = versions.of(row)?.and_then(|found| summary.number_of(found));
                self.markup(&sections::request(row, version, &reader.site_view(row.id)?))
            };
            let failure = reader.each(&filter, 0, last_id, |row| until_failure(write(&row)))?;
            failure.map_or(Ok(()), Err)?;
            self.tags("</tbody></table>")?;
        }
        self.tags("</section>")
    }

    fn earlier_writes(&mut self, summary: &Summary) -> Result {
        if summary.earlier_writes == 0 {
            return Ok(());
        }
        self.tags("<section id=\"repeated\">")?;
        self.markup(&sections::earlier_writes_heading())?;
        self.open_table(&sections::request_columns(true))?;
        let filter = self.filter.clone();
        let failure = self.reader.each_earlier_write(&filter, |(row, view)| {
            until_failure(self.markup(&sections::request(&row, None, &view)))
        })?;
        failure.map_or(Ok(()), Err)?;
        self.tags("</tbody></table></section>")
    }

    fn open_table(&mut self, columns: &Markup) -> Result {
        self.tags("<table class=\"list\">")?;
        self.markup(&html! { thead { tr { (columns) } } })?;
        self.tags("<tbody>")
    }

    fn markup(&mut self, markup: &Markup) -> Result {
        Ok(writeln!(self.out, "{}", markup.0)?)
    }

    /// Tags that enclose more than is held at once. Being static, they hold nobody's text.
    fn tags(&mut self, tags: &'static str) -> Result {
        Ok(self.out.write_all(tags.as_bytes())?)
    }
}

fn until_failure<E>(result: std::result::Result<(), E>) -> ControlFlow<E> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl From<RecordError> for PageError {
    fn from(error: RecordError) -> Self {
        Self::Record(error)
    }
}

impl From<io::Error> for PageError {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}
