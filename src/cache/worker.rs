//! The threads on which the cache touches the disk.

use std::path::{Path, PathBuf};
use std::sync::{OnceLock, mpsc};
use std::thread;

use tokio::sync::oneshot;

use super::store::Store;

type Job = Box<dyn FnOnce(&mut Store) + Send>;

/// A thread with a connection of its own. It starts with its first job, and does them in order.
///
/// Unlike the runtime's blocking pool, a busy one takes its next job without being woken, and
/// lookups of names that never answer cannot use it up.
pub struct Worker {
    state_dir: Option<PathBuf>,
    jobs: OnceLock<mpsc::Sender<Job>>,
}

impl Worker {
    pub fn new(state_dir: Option<&Path>) -> Self {
        Self {
            state_dir: state_dir.map(Into::into),
            jobs: OnceLock::new(),
        }
    }

    /// Has some work done, and waits for its result. The work goes on if the wait is dropped.
    pub async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.tell(move |store| {
            let _ = sender.send(work(store));
        });
        receiver.await.ok()?
    }

    /// Has some work done. It is dropped if there is no `state_dir`, or no thread can be started.
    pub fn tell(&self, work: impl FnOnce(&mut Store) + Send + 'static) {
        let _ = self.jobs.get_or_init(|| self.start()).send(Box::new(work));
    }

    pub fn has_started(&self) -> bool {
        self.jobs.get().is_some()
    }

    fn start(&self) -> mpsc::Sender<Job> {
        let (sender, jobs) = mpsc::channel::<Job>();
        if let Some(mut store) = self.state_dir.as_deref().map(Store::new) {
            let _ = thread::Builder::new().name("cache".into()).spawn(move || {
                for job in jobs {
                    job(&mut store);
                }
            });
        }
        sender
    }
}
