//! Puts the store's blocks in force in a running proxy.

use std::future::pending;

use super::Proxy;
use crate::rules::blocks::Blocks;

impl Proxy {
    /// Applies each change as a reload, so that waiting requests and tunnels are judged again. It never ends.
    pub(super) async fn follow_blocks(&self) {
        if let Some(store) = &self.pacer().store {
            let mut changes = store.blocks.clone();
            log_changes(&Blocks::default(), &self.config().blocks);
            while changes.changed().await.is_ok() {
                let blocks = changes.borrow_and_update().clone();
                log_changes(&self.config().blocks, &blocks);
                self.context
                    .upstream
                    .revise(|old| old.clone().with_blocks(blocks));
            }
        }
        pending().await
    }
}

fn log_changes(old: &Blocks, new: &Blocks) {
    for (site, block) in new
        .iter()
        .filter(|&(site, block)| old.on(site) != Some(block))
    {
        tracing::info!("{}", block.describe(site));
    }
    for (site, _) in old.iter().filter(|(site, _)| new.on(site).is_none()) {
        tracing::info!("the block on {site} has ended");
    }
}
