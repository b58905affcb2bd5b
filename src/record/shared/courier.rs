//! The thread that takes sends and batches to Valkey, and brings back those of the others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Client, Connection, RedisResult};

use super::clock::Offset;
use super::{Replicas, Work, sends, stream};
use crate::record::now;
use crate::text::printable;

const TIMEOUT: Duration = Duration::from_secs(2);
/// What comes within this time of a round goes with the next one.
const LINGER: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
/// After an outage, old batches must not hold up the news of sends.
const APPEND_FOR: Duration = Duration::from_millis(50);

pub struct Courier {
    replicas: Arc<Replicas>,
    client: Client,
    connection: Option<Connection>,
    offset: Offset,
    /// The most bytes that the stream may hold.
    allowance: u64,
    next_complaint: Instant,
}

impl Courier {
    pub fn new(replicas: Arc<Replicas>, client: Client) -> Self {
        Self {
            replicas,
            client,
            connection: None,
            offset: Offset::default(),
            allowance: 0,
            next_complaint: Instant::now(),
        }
    }

    pub fn run(mut self) {
        while self.wait_for_work() {
            let outcome = self.round();
            let is_down = self.connection.is_none();
            self.replicas.assign(|work| {
                work.is_down = is_down;
                work.up_since = (!is_down).then(|| work.up_since.unwrap_or_else(Instant::now));
                if is_down {
                    work.sends.clear();
                    work.question = None;
                    work.outbox.rewind();
                }
            });
            if let Err(error) = &outcome
                && Instant::now() >= self.next_complaint
            {
                self.next_complaint = Instant::now() + COMPLAIN_EVERY;
                tracing::warn!(
                    "the record cannot use the store: {}. Until it can, it learns nothing of other replicas, nor they of it",
                    printable(&error.to_string())
                );
            }
            std::thread::sleep(if outcome.is_ok() { LINGER } else { RETRY_AFTER });
        }
    }

    /// Returns false once the record is closed.
    fn wait_for_work(&self) -> bool {
        let mut work = self.replicas.work.lock();
        let is_idle = |work: &mut Work| !work.is_due() && !work.is_closed;
        self.replicas.changed.wait_while(&mut work, is_idle);
        !work.is_closed
    }

    /// Does all that is due. A step that Valkey refuses, as when it is full, stops no other.
    fn round(&mut self) -> RedisResult<()> {
        let mut valkey = self.connect()?;
        let mut outcome = Ok(());
        for step in [Self::announce, Self::answer, Self::append, Self::read] {
            match step(self, &mut valkey) {
                // After a failover, only a new connection finds the primary.
                Err(error) if error.is_io_error() || error.code() == Some("READONLY") => {
                    return Err(error);
                }
                result => outcome = outcome.and(result),
            }
        }
        self.connection = Some(valkey);
        outcome
    }

    /// A connection that has just answered.
    fn connect(&mut self) -> RedisResult<Connection> {
        if let Some(mut kept) = self.connection.take() {
            match self.read_clock(&mut kept) {
                Ok(()) => return Ok(kept),
                Err(error) if error.is_timeout() => return Err(error),
                // A connection that was merely closed is no outage.
                Err(_) => self.replicas.assign(|work| work.outbox.rewind()),
            }
        }
        let mut valkey = self.client.get_connection_with_timeout(TIMEOUT)?;
        valkey.set_read_timeout(Some(TIMEOUT))?;
        valkey.set_write_timeout(Some(TIMEOUT))?;
        self.allowance = stream::allowance(&mut valkey)?;
        self.read_clock(&mut valkey)?;
        Ok(valkey)
    }

    fn read_clock(&mut self, valkey: &mut Connection) -> RedisResult<()> {
        let before = now();
        let (seconds, micros): (u32, u32) = redis::cmd("TIME").query(valkey)?;
        let theirs = i64::from(seconds) * 1000 + i64::from(micros / 1000);
        self.offset.correct(before, theirs, now());
        Ok(())
    }

    fn announce(&self, valkey: &mut Connection) -> RedisResult<()> {
        let sends = std::mem::take(&mut self.replicas.work.lock().sends);
        if sends.is_empty() {
            return Ok(());
        }
        sends::announce(valkey, &sends, self.offset)
    }

    fn answer(&self, valkey: &mut Connection) -> RedisResult<()> {
        let Some((hosts, reply)) = self.replicas.work.lock().question.take() else {
            return Ok(());
        };
        // The writer may have given up.
        let _ = reply.send(sends::gaps(valkey, &hosts)?);
        Ok(())
    }

    fn append(&self, valkey: &mut Connection) -> RedisResult<()> {
        let Replicas { process, work, .. } = &*self.replicas;
        let start = Instant::now();
        while start.elapsed() < APPEND_FOR {
            let Some((parcel, dropped)) = work.lock().outbox.next() else {
                break;
            };
            stream::append(
                valkey,
                *process,
                &parcel,
                dropped,
                self.offset,
                self.allowance,
            )?;
            let outbox = &mut work.lock().outbox;
            outbox.appended(parcel.number, dropped, Instant::now());
        }
        Ok(())
    }

    fn read(&self, valkey: &mut Connection) -> RedisResult<()> {
        let Some(after) = self.replicas.work.lock().read_after.take() else {
            return Ok(());
        };
        let excerpt = stream::read(valkey, after, self.offset)?;
        self.replicas.work.lock().inbox = Some(excerpt);
        Ok(())
    }
}
