//! The copies of one origin's robots.txt, by agent name.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::copy::{AgentCopy, File};
use crate::rules::identity::Agent;
use crate::rules::robots::{MAX_NAMES, Robots};
use crate::rules::robots_fetch::Setback;

/// The key and the cache's own bookkeeping, roughly.
const OVERHEAD: usize = 200;

/// An agent's name in any letter case, in 8 bytes however long it is.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct NameId(u64);

impl NameId {
    pub fn of(agent: &Agent) -> Self {
        // Its key is secret, so nobody can choose a name that passes for another.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let mut hasher = HASHER.build_hasher();
        for byte in agent.name.as_deref().unwrap_or_default().bytes() {
            hasher.write_u8(byte.to_ascii_lowercase());
        }
        Self(hasher.finish())
    }
}

#[derive(Clone, Default)]
pub struct Entry {
    /// In the order of their last fetches.
    copies: Box<[(NameId, AgentCopy)]>,
    /// Whether an answer from this origin has named nginx as its server.
    pub is_nginx: bool,
}

impl Entry {
    pub fn copy(&self, name: NameId) -> Option<&AgentCopy> {
        let mut copies = self.copies.iter();
        copies.find(|(id, _)| *id == name).map(|(_, copy)| copy)
    }

    /// Stores a name's copy. If there are too many names, the one that fetched longest ago goes.
    pub fn put(&mut self, name: NameId, mut copy: AgentCopy) {
        if let Some((_, file)) = &mut copy.good
            && let Some(equal) = self.files().find(|other| is_equal(other, file))
        {
            *file = equal.clone();
        }
        let others: Vec<_> = self.copies.iter().filter(|(id, _)| *id != name).collect();
        let excess = (others.len() + 1).saturating_sub(MAX_NAMES);
        let kept = others[excess..].iter().copied().cloned();
        self.copies = kept.chain([(name, copy)]).collect();
    }

    /// This name's last good rules however old they are, or else those that another fetched last.
    pub fn held(&self, name: NameId) -> Option<Arc<Robots>> {
        let own = self.copy(name).and_then(AgentCopy::file);
        Some(own.or(self.files().next_back())?.robots.clone())
    }

    pub fn copies(&self) -> impl Iterator<Item = &AgentCopy> {
        self.copies.iter().map(|(_, copy)| copy)
    }

    pub fn rules_with(&self, digest: i64) -> Option<Arc<Robots>> {
        let file = self.files().find(|file| file.robots.digest == digest)?;
        Some(file.robots.clone())
    }

    /// The longest gap that any name's copy asks of any agent.
    pub fn longest_delay(&self) -> Option<Duration> {
        let files = self.files();
        files.filter_map(|file| file.robots.longest_delay()).max()
    }

    pub fn bytes_held(&self) -> usize {
        let mut bytes = OVERHEAD + size_of::<Self>() + size_of_val(&*self.copies);
        for (position, file) in self.files().enumerate() {
            let earlier = || self.files().take(position);
            if !earlier().any(|other| Arc::ptr_eq(other, file)) {
                bytes += size_of::<File>() + file.validators.as_text().len();
            }
            if !earlier().any(|other| Arc::ptr_eq(&other.robots, &file.robots)) {
                bytes += file.robots.bytes_held();
            }
        }
        for setback in self.copies.iter().flat_map(|(_, copy)| &copy.setback) {
            bytes += size_of_val(&**setback);
            if let Setback::Failed { cause, .. } = &setback.1 {
                bytes += cause.len();
            }
        }
        bytes
    }

    fn files(&self) -> impl DoubleEndedIterator<Item = &Arc<File>> {
        self.copies.iter().filter_map(|(_, copy)| copy.file())
    }
}

fn is_equal(one: &File, other: &File) -> bool {
    one.robots.digest == other.robots.digest && one.validators == other.validators
}
