//! Documents in the SQLite file.

use std::time::Duration;

use rusqlite::{OptionalExtension, Transaction, params};

use super::pace_file::{PaceFile, to_nanos};
use super::patience::{LOCAL_PATIENCE, Pulse};
use super::{Backend, Document, Edit, Moment, StoreError, sweep};

const READ: &str = "SELECT ledger FROM hosts WHERE host = ?";

impl Backend for PaceFile {
    fn transact(&mut self, groups: &[Vec<String>], edit: &mut Edit) -> Result<(), StoreError> {
        let work = |transaction: &Transaction, moment: Moment| {
            let mut read = transaction.prepare_cached(READ)?;
            let mut write = transaction.prepare_cached("REPLACE INTO hosts VALUES (?, ?, ?)")?;
            for (index, keys) in groups.iter().enumerate() {
                let mut documents = Vec::with_capacity(keys.len());
                for key in keys {
                    documents.push(Document::new(
                        read.query_row([key], |row| row.get(0)).optional()?,
                    ));
                }
                edit(index, moment, &mut documents);
                for (key, document) in keys.iter().zip(documents) {
                    if let Some((text, keep_for)) = document.update {
                        write.execute(params![key, text, to_nanos(moment.now + keep_for)])?;
                    }
                }
            }
            sweep::claim_if_due(transaction)
        };
        // With nothing else to write, the clock is what proves that writing works.
        let is_time_to_sweep = if groups.is_empty() {
            self.write(work)?
        } else {
            self.write_often(work)?
        };
        if is_time_to_sweep {
            sweep::start(self.path());
        }
        Ok(())
    }

    fn peek(&mut self, key: &str) -> Result<Option<String>, StoreError> {
        self.notice_loss()?;
        self.read(|transaction, _| {
            let mut read = transaction.prepare_cached(READ)?;
            read.query_row([key], |row| row.get(0)).optional()
        })
    }

    fn lost_at(&self) -> Option<Duration> {
        self.lost_at
    }

    fn pulse(&self) -> &Pulse {
        &self.pulse
    }

    fn patience(&self) -> Duration {
        LOCAL_PATIENCE
    }

    fn heartbeat(&self) -> Duration {
        sweep::EVERY
    }
}
