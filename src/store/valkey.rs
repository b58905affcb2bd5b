//! Documents in Valkey or Redis: one script reads them, and one replaces those that are unchanged.
//!
//! The arithmetic stays in Rust, so that both stores share one copy of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use redis::{
    Client, Connection, ErrorKind, InfoDict, RedisError, Script, ScriptInvocation, TlsCertificates,
};
use rustls::pki_types::CertificateDer;

use super::patience::{PATIENCE, Pulse};
use super::{Backend, Document, Edit, Moment, StoreError};
use crate::config::StoreUrl;
use crate::tls::{system_roots, to_pem};

const FORMAT: u8 = 1;
const FORMAT_KEY: &str = "crawlgate:format";
const EPOCH_KEY: &str = "crawlgate:1:epoch";
const HOST_KEY: &str = "crawlgate:1:host:";
const EPOCH_KEPT: Duration = Duration::from_secs(90 * 24 * 60 * 60);
/// How far the store's clock may run ahead of ours between two readings.
const DRIFT: Duration = Duration::from_millis(50);
/// A server forgets its scripts when it restarts, and does not pass them to its replicas.
const MARKER: &str = "return 'crawlgate has seen this server since it started'";
const TIMEOUT: Duration = Duration::from_millis(1200);

pub struct Valkey {
    client: Client,
    link: Option<Link>,
    read: Script,
    write: Script,
    /// Names the store's data. It changes when that is lost.
    epoch: String,
    /// Lets a replica that was restarted along with the store notice the loss.
    epoch_file: PathBuf,
    /// The store's time, and a moment of ours that was no later.
    last_reading: Option<(Duration, Instant)>,
    /// The next read reports it. A clock that jumps forwards counts, since it shortens gaps too.
    knows_of_loss: bool,
    /// As of the last read.
    lost_at: Option<Duration>,
    pulse: Pulse,
}

struct Link {
    connection: Connection,
    /// Empty if an ACL forbids INFO.
    run_id: String,
}

/// Documents that are written together or not at all.
struct Group {
    index: usize,
    keys: Vec<String>,
}

/// What makes connections to the store. It makes none yet.
pub fn valkey_client(
    url: &StoreUrl,
    extra_roots: &[CertificateDer<'static>],
) -> Result<Client, StoreError> {
    let client = if url.has_tls() {
        let roots = system_roots()
            .into_iter()
            .chain(extra_roots.iter().cloned());
        let root_cert = Some(to_pem(&roots.collect::<Vec<_>>()).into_bytes());
        Client::build_with_tls(
            url.with_password(),
            TlsCertificates {
                client_tls: None,
                root_cert,
            },
        )
    } else {
        Client::open(url.with_password())
    };
    client.map_err(|error| {
        StoreError::Unusable(format!("{error}; correct [pace] store")).at_start_of(&url.to_string())
    })
}

impl Valkey {
    pub fn new(
        url: &StoreUrl,
        extra_roots: &[CertificateDer<'static>],
        state_dir: &Path,
    ) -> Result<Self, StoreError> {
        let epoch_file = state_dir.join(format!("store-epoch-{FORMAT}"));
        Ok(Self {
            client: valkey_client(url, extra_roots)?,
            link: None,
            read: Script::new(include_str!("read.lua")),
            write: Script::new(include_str!("write.lua")),
            epoch: fs::read_to_string(&epoch_file).unwrap_or_default(),
            epoch_file,
            last_reading: None,
            knows_of_loss: false,
            lost_at: None,
            pulse: Pulse::default(),
        })
    }

    fn open_connection(&self) -> Result<Connection, RedisError> {
        let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    fn connect(&mut self) -> Result<Link, RedisError> {
        let mut connection = self.open_connection()?;
        let info: Option<InfoDict> = match redis::cmd("INFO").query(&mut connection) {
            // An ACL may forbid it.
            Err(error) if error.code().is_some_and(|code| code != "NOAUTH") => None,
            info => Some(info?),
        };
        let field = |name| info.as_ref().and_then(|info| info.get::<String>(name));
        let may_evict = field("maxmemory").is_some_and(|limit| limit != "0")
            && field("maxmemory_policy").is_some_and(|policy| policy != "noeviction");
        if may_evict && self.last_reading.is_none() {
            tracing::warn!(
                "the pace store may evict a host's pace unnoticed; set its maxmemory-policy to noeviction"
            );
        }
        let mut link = Link {
            connection,
            run_id: field("run_id").unwrap_or_default(),
        };
        if link.run_id.is_empty() {
            self.check_marker(&mut link)?;
        }
        Ok(link)
    }

    /// Notices a restart or a failover without INFO: the data says that the marker was loaded, and
    /// the server does not have it.
    fn check_marker(&mut self, link: &mut Link) -> Result<(), RedisError> {
        let marker = Script::new(MARKER);
        let [was_marked]: [Option<String>; 1] = redis::cmd("HMGET")
            .arg(&[EPOCH_KEY, "marked"])
            .query(&mut link.connection)?;
        let found = redis::cmd("EVALSHA")
            .arg(marker.get_hash())
            .arg(0)
            .exec(&mut link.connection);
        match found {
            Err(error) if error.code() == Some("NOSCRIPT") => {}
            found => return found,
        }
        if was_marked.is_some() {
            // It is reported first, since the marker hides the restart from every other replica.
            self.knows_of_loss = true;
            self.read(link, &[])?;
        }
        marker.load(&mut link.connection).map(drop)
    }

    fn read(
        &mut self,
        link: &mut Link,
        keys: &[&str],
    ) -> Result<(Moment, Vec<Vec<u8>>), RedisError> {
        let asked = Instant::now();
        let known_last = self.last_reading.map_or(0, |(time, _)| time.as_micros());
        let (epoch, now, lost_at, texts): (String, u64, u64, _) = self
            .read
            .key(FORMAT_KEY)
            .key(EPOCH_KEY)
            .key(keys)
            .arg(FORMAT)
            .arg(&self.epoch)
            .arg(getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()))?)
            .arg(&link.run_id)
            .arg(self.knows_of_loss)
            .arg(EPOCH_KEPT.as_millis() as u64)
            .arg(known_last as u64)
            .invoke(&mut link.connection)?;
        let now = Duration::from_micros(now);
        self.knows_of_loss = self
            .last_reading
            .is_some_and(|(time, at)| now > time + at.elapsed() + DRIFT);
        self.last_reading = Some((now, asked));
        if self.knows_of_loss {
            return self.read(link, keys);
        }
        if epoch != self.epoch {
            // Without the file, a running replica still notices.
            let _ = self.epoch_file.parent().map(fs::create_dir_all);
            let _ = fs::write(&self.epoch_file, &epoch);
            self.epoch = epoch;
        }
        let lost_at = (lost_at > 0).then(|| Duration::from_micros(lost_at));
        self.lost_at = lost_at;
        Ok((Moment { now, lost_at }, texts))
    }

    /// Visits each document with the store's time and its key. It writes nothing.
    pub fn each_document(
        &self,
        visit: &mut dyn FnMut(Duration, &str, &str),
    ) -> Result<(), RedisError> {
        let connection = &mut self.open_connection()?;
        let ((seconds, micros), offset): ((u64, u64), Option<u64>) = redis::pipe()
            .cmd("TIME")
            .hget(EPOCH_KEY, "offset")
            .query(connection)?;
        let now =
            Duration::from_secs(seconds) + Duration::from_micros(micros + offset.unwrap_or(0));
        let mut cursor = 0;
        loop {
            let keys: Vec<String>;
            (cursor, keys) = redis::cmd("SCAN")
                .arg(cursor)
                .arg(&["MATCH", &format!("{HOST_KEY}*"), "COUNT", "1000"])
                .query::<(u64, _)>(connection)?;
            if !keys.is_empty() {
                let texts: Vec<Option<Vec<u8>>> =
                    redis::cmd("MGET").arg(&keys).query(connection)?;
                for (key, text) in keys.iter().zip(texts) {
                    let text = text.unwrap_or_default();
                    visit(
                        now,
                        key.trim_start_matches(HOST_KEY),
                        &String::from_utf8_lossy(&text),
                    );
                }
            }
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    /// Removes from `left` each group that is done.
    fn attempt(&mut self, left: &mut Vec<Group>, edit: &mut Edit) -> Result<(), RedisError> {
        let mut link = self.link.take().map_or_else(|| self.connect(), Ok)?;
        loop {
            let keys = left.iter().flat_map(|group| &group.keys);
            let keys: Vec<&str> = keys.map(String::as_str).collect();
            let (moment, texts) = self.read(&mut link, &keys)?;
            let mut texts = texts.into_iter();
            let mut write = self.write.key(EPOCH_KEY);
            write.arg(&self.epoch);
            left.retain(|group| {
                let old: Vec<_> = texts.by_ref().take(group.keys.len()).collect();
                group.edit(moment, &old, edit, &mut write)
            });
            if !left.is_empty() {
                let mut written = write.invoke::<Vec<bool>>(&mut link.connection)?.into_iter();
                left.retain(|_| written.next() != Some(true));
            }
            // Each conflict means that another replica got through, so this ends.
            if left.is_empty() {
                self.link = Some(link);
                return Ok(());
            }
            self.pulse.beat();
        }
    }
}

impl Group {
    /// Adds the group to `write` and returns true, if `edit` changes any of its `old` texts.
    fn edit(
        &self,
        moment: Moment,
        old: &[Vec<u8>],
        edit: &mut Edit,
        write: &mut ScriptInvocation,
    ) -> bool {
        let read = |text: &Vec<u8>| {
            Document::new((!text.is_empty()).then(|| String::from_utf8_lossy(text).into()))
        };
        let mut documents: Vec<_> = old.iter().map(read).collect();
        edit(self.index, moment, &mut documents);
        if documents.iter().all(|document| document.update.is_none()) {
            return false;
        }
        write.key(&self.keys).arg(self.keys.len());
        for (old, document) in old.iter().zip(documents) {
            let (new, keep_for) = document.update.unwrap_or_default();
            write.arg(old).arg(new).arg(keep_for.as_millis() as u64);
        }
        true
    }
}

impl Backend for Valkey {
    fn transact(&mut self, groups: &[Vec<String>], edit: &mut Edit) -> Result<(), StoreError> {
        let group = |(index, keys): (usize, &Vec<String>)| Group {
            index,
            keys: keys.iter().map(|key| format!("{HOST_KEY}{key}")).collect(),
        };
        let mut left = groups.iter().enumerate().map(group).collect();
        let was_connected = self.link.is_some();
        match self.attempt(&mut left, edit) {
            // A connection that was merely closed is no outage.
            Err(error) if was_connected && error.is_io_error() && !error.is_timeout() => {
                Ok(self.attempt(&mut left, edit)?)
            }
            outcome => Ok(outcome?),
        }
    }

    fn lost_at(&self) -> Option<Duration> {
        self.lost_at
    }

    fn pulse(&self) -> &Pulse {
        &self.pulse
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }

    fn heartbeat(&self) -> Duration {
        Duration::from_millis(450)
    }
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        let is_denied = error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
        match error.code() {
            Some("NEWER") => Self::newer(),
            _ if is_denied => Self::Unusable(
                "its password is wrong or missing; write it as redis://:password@host, with special characters percent-encoded".into(),
            ),
            _ if error.is_timeout() => Self::Down("it does not answer".into()),
            _ => Self::Down(crate::text::printable(&error.to_string()).to_string()),
        }
    }
}
