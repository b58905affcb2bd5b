//! Ledgers in the SQLite file.

use std::time::Duration;

use rusqlite::{OptionalExtension, params};

use super::pace_file::{PaceFile, to_nanos};
use super::{Backend, Edit, StoreError, sweep};

impl Backend for PaceFile {
    fn transact(&mut self, hosts: &[&str], edit: &mut Edit) -> Result<(), StoreError> {
        let is_time_to_sweep = self.write(|transaction, moment| {
            let mut read = transaction.prepare_cached("SELECT ledger FROM hosts WHERE host = ?")?;
            let mut write = transaction.prepare_cached("REPLACE INTO hosts VALUES (?, ?, ?)")?;
            for (index, host) in hosts.iter().enumerate() {
                let old: Option<String> = read.query_row([host], |row| row.get(0)).optional()?;
                let (new, keep_for) = edit(index, moment, old.as_deref());
                write.execute(params![host, new, to_nanos(moment.now + keep_for)])?;
            }
            sweep::claim_if_due(transaction)
        })?;
        if is_time_to_sweep {
            sweep::start(self.path());
        }
        Ok(())
    }

    fn heartbeat(&self) -> Duration {
        sweep::EVERY
    }
}
