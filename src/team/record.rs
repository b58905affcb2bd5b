//! Reads a client's own decisions from a team's proxy.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::time::Duration;

use http::StatusCode;
use tokio::io::AsyncBufReadExt;

use super::TeamProxy;
use crate::failure::Failure;
use crate::server::own::{RECORD_PAGE, RecordEnd, RecordLine, RecordQuery, target_of};
use crate::upstream::within;

/// The proxy may be reading for others first, and a long period takes its time.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

/// A whole answer, in a temporary file, so that a pager which waits keeps nothing open at the proxy.
pub struct RecordAnswer {
    file: File,
    proxy: String,
}

impl TeamProxy {
    /// Fails unless the proxy can show this client its decisions.
    pub async fn check_own_record(&self) -> Result<(), Failure> {
        let url = &self.url;
        if url.credentials.is_none() {
            return Err(Failure::usage(format!(
                "only a client's secret opens its decisions; write the proxy like http://name:secret@{}:{}",
                url.host, url.port
            )));
        }
        if self.has_own_pages().await? {
            return Ok(());
        }
        Err(Failure::other(format!(
            "{url} is too old to show a client its decisions; ask its owner to upgrade it"
        )))
    }

    pub async fn read_record(&self, query: &RecordQuery) -> Result<RecordAnswer, Failure> {
        let file = self.download(&target_of(RECORD_PAGE, query)).await;
        Ok(RecordAnswer {
            file: file.map_err(|error| self.unusable(&error))?,
            proxy: self.url.to_string(),
        })
    }

    async fn download(&self, target: &str) -> io::Result<File> {
        let asked = within(super::PATIENCE, self.ask(target)).await?;
        if asked.response.status() != StatusCode::OK {
            return Err(asked.into_error().await);
        }
        let mut file = tempfile::tempfile()?;
        let mut body = asked.into_reader();
        loop {
            let data = within(LONGEST_SILENCE, body.fill_buf()).await?;
            let length = data.len();
            if length == 0 {
                file.rewind()?;
                return Ok(file);
            }
            file.write_all(data)?;
            body.consume(length);
        }
    }
}

impl RecordAnswer {
    /// Visits each row, or each line of a report.
    pub fn each(
        self,
        mut visit: impl FnMut(RecordLine) -> Result<(), Failure>,
    ) -> Result<RecordEnd, Failure> {
        let failed = |why: &str| Failure::other(format!("the proxy {} says: {why}", self.proxy));
        for line in serde_json::Deserializer::from_reader(BufReader::new(&self.file)).into_iter() {
            match line {
                Ok(RecordLine::End(end)) => return Ok(end),
                Ok(RecordLine::Failed(why)) => return Err(failed(&why)),
                Ok(line) => visit(line)?,
                Err(_) => break,
            }
        }
        Err(Failure::other(format!(
            "the answer of {} was cut short, or is a newer crawlgate's; try again, or upgrade this one",
            self.proxy
        )))
    }
}
