//! Exact sums for any number of hosts or clients, in bounded memory.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashMap;
use rusqlite::Connection;
use serde::{Deserialize, Serialize, Serializer};

use crate::database::scratch;
use crate::record::answers::Answers;
use crate::record::savings::Savings;
use crate::record::totals::{Figures, Total};
use crate::record::{DAY, RecordError, Result};

/// Each piece of the names that are not held, and how many requests it counts.
const TABLE: &str = "CREATE TABLE pieces (name TEXT, requests INTEGER, piece TEXT)";
const BUSIEST_FIRST: &str = "SELECT name, piece FROM pieces
    ORDER BY sum(requests) OVER (PARTITION BY name) DESC, name, rowid";

/// The figures of one host or client.
pub trait Summary: Clone {
    fn empty(name: String) -> Self;
    fn name(&self) -> &str;
    fn requests(&self) -> i64;
    fn add_piece(&mut self, piece: &Piece);
}

/// One thing to add to a [`Summary`]. Millions may be written out, so its fields have no names.
#[derive(Deserialize, Serialize)]
pub enum Piece<'a> {
    /// Their day, and the `decision`, `reason`, `exemption` and `figures` of their [`Total`].
    Decisions(
        i64,
        Cow<'a, str>,
        Cow<'a, str>,
        Option<Cow<'a, str>>,
        #[serde(serialize_with = "as_list")] Figures,
    ),
    Answers(Answers),
    Savings(Savings),
    /// A lost URL, with the code of its cause.
    Loss(Cow<'a, str>),
    /// A wait that report mode foresaw, in milliseconds.
    Wait(i64),
    RobotsChange,
}

/// Summaries by name. The first names are summed in memory, and the pieces of all others are kept in
/// a temporary file until they are read.
pub struct Sums<T> {
    room: usize,
    held: HashMap<String, T>,
    spilled: Option<Connection>,
}

impl<'a> Piece<'a> {
    pub fn of(total: &Total<'a>) -> Self {
        Self::Decisions(
            total.time.div_euclid(DAY),
            total.decision.into(),
            total.reason.into(),
            total.exemption.map(Cow::from),
            total.figures,
        )
    }

    fn requests(&self) -> i64 {
        match self {
            Self::Decisions(.., figures) => figures.requests,
            _ => 0,
        }
    }
}

/// In the order of the fields, which is how a struct is read from a list.
fn as_list<S: Serializer>(figures: &Figures, serializer: S) -> Result<S::Ok, S::Error> {
    let &Figures {
        requests,
        answered_429,
        lacks_contact,
        short_gaps,
        min_gap_ms,
        crawl_delay_ms,
    } = figures;
    let list = (
        requests,
        answered_429,
        lacks_contact,
        short_gaps,
        min_gap_ms,
        crawl_delay_ms,
    );
    list.serialize(serializer)
}

impl<T: Summary> Sums<T> {
    /// It holds up to `room` names in memory.
    pub fn new(room: usize) -> Self {
        Self {
            room,
            held: HashMap::default(),
            spilled: None,
        }
    }

    pub fn add(&mut self, name: &str, piece: &Piece) -> Result<()> {
        if let Some(summary) = self.held.get_mut(name) {
            summary.add_piece(piece);
        } else if self.held.len() < self.room {
            let mut summary = T::empty(name.into());
            summary.add_piece(piece);
            self.held.insert(name.into(), summary);
        } else {
            self.spill(name, piece).map_err(RecordError::Scratch)?;
        }
        Ok(())
    }

    pub fn contains(&self, name: &str) -> Result<bool> {
        let is_held = self.held.contains_key(name);
        let Some(db) = self.spilled.as_ref().filter(|_| !is_held) else {
            return Ok(is_held);
        };
        let search = || {
            // Not before it is needed, since an index is far quicker to build than to keep up.
            db.prepare_cached("CREATE INDEX IF NOT EXISTS by_name ON pieces (name)")?
                .execute([])?;
            db.prepare_cached("SELECT 1 FROM pieces WHERE name = ?")?
                .exists([name])
        };
        search().map_err(RecordError::Scratch)
    }

    /// Visits the busiest first, and equal ones by name.
    pub fn each<E: From<RecordError>>(
        &self,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut held = Vec::from_iter(self.held.values());
        held.sort_unstable_by(|a, b| rank(*a).cmp(&rank(*b)));
        let mut held = held.into_iter().peekable();
        self.each_spilled(|spilled| {
            while let Some(busier) = held.next_if(|it| rank(*it) < rank(&spilled)) {
                visit(busier.clone())?;
            }
            visit(spilled)
        })?;
        held.cloned().try_for_each(visit)
    }

    fn spill(&mut self, name: &str, piece: &Piece) -> rusqlite::Result<()> {
        let db = match &mut self.spilled {
            Some(db) => db,
            none => none.insert(scratch::open(TABLE)?),
        };
        let json = serde_json::to_string(piece).expect("a piece holds no map");
        db.prepare_cached("INSERT INTO pieces VALUES (?, ?, ?)")?
            .execute((name, piece.requests(), json))?;
        Ok(())
    }

    fn each_spilled<E: From<RecordError>>(
        &self,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(db) = &self.spilled else {
            return Ok(());
        };
        let mut query = db.prepare(BUSIEST_FIRST).map_err(RecordError::Scratch)?;
        let mut current = None::<T>;
        for row in query.query_map([], read).map_err(RecordError::Scratch)? {
            let (name, piece) = row.map_err(RecordError::Scratch)?;
            if let Some(whole) = current.take_if(|summary| summary.name() != name) {
                visit(whole)?;
            }
            current
                .get_or_insert_with(|| T::empty(name))
                .add_piece(&piece);
        }
        current.map_or(Ok(()), visit)
    }
}

fn rank(summary: &impl Summary) -> (Reverse<i64>, &str) {
    (Reverse(summary.requests()), summary.name())
}

fn read(row: &rusqlite::Row) -> rusqlite::Result<(String, Piece<'static>)> {
    let piece = serde_json::from_str(row.get_ref(1)?.as_str()?)
        .map_err(|error| rusqlite::types::FromSqlError::Other(error.into()))?;
    Ok((row.get(0)?, piece))
}
