//! Deletes a table's rows in short transactions, however large the table is.

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use crate::record::Result;

/// One pass over a table in the order of an index. It searches without the write lock, and takes that
/// only for a stretch of rows that starts with a match.
pub struct Sweep {
    table: &'static str,
    /// The first columns of an index.
    key: &'static str,
    condition: String,
    /// The key that it has got to. Empty at the start.
    reached: Vec<Value>,
}

impl Sweep {
    pub fn new(table: &'static str, key: &'static str, condition: String) -> Self {
        Self {
            table,
            key,
            condition,
            reached: Vec::new(),
        }
    }

    /// Deletes the matches among about so many rows, and counts them. `None` once there are no more.
    pub fn step(&mut self, db: &Connection, rows: u64) -> Result<Option<usize>> {
        let Self {
            table,
            key,
            condition,
            ..
        } = &*self;
        let marks = vec!["?"; key.split(',').count()].join(", ");
        let from = format!("({key}) >= ({marks})");
        let rest = if self.reached.is_empty() {
            "true"
        } else {
            &from
        };
        let Some(first) = self.find(db, &format!("{rest} AND {condition}"), &self.reached, 0)?
        else {
            return Ok(None);
        };
        let last = self.find(db, &from, &first, rows - 1)?;
        let to = last.as_ref().map(|_| format!("AND ({key}) <= ({marks})"));
        // The plus keeps SQLite from searching by the condition, which may span the whole table.
        let delete = format!(
            "DELETE FROM {table} WHERE {from} {} AND +({condition})",
            to.unwrap_or_default()
        );
        let ends = first.iter().chain(last.iter().flatten());
        let deleted = db.execute(&delete, params_from_iter(ends))?;
        self.reached = last.unwrap_or(first);
        Ok(Some(deleted))
    }

    /// The key of the first row that meets `condition`, after `skipped` such rows.
    fn find(
        &self,
        db: &Connection,
        condition: &str,
        values: &[Value],
        skipped: u64,
    ) -> Result<Option<Vec<Value>>> {
        let Self { table, key, .. } = self;
        let query = format!(
            "SELECT {key} FROM {table} WHERE {condition} ORDER BY {key} LIMIT 1 OFFSET {skipped}"
        );
        let columns = 0..key.split(',').count();
        let read = |row: &rusqlite::Row| columns.map(|column| row.get(column)).collect();
        Ok(db
            .query_row(&query, params_from_iter(values), read)
            .optional()?)
    }
}
