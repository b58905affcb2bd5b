//! The steps of a fetch in words, for `explain`.

use std::cell::RefCell;

tokio::task_local! {
    static TRAIL: RefCell<Vec<String>>;
}

/// Also returns each step that the work's fetches took.
pub async fn with_trail<T>(work: impl Future<Output = T>) -> (T, Vec<String>) {
    let traced = async {
        let result = work.await;
        (result, TRAIL.with(RefCell::take))
    };
    TRAIL.scope(RefCell::default(), traced).await
}

/// Adds a step, if anybody wants to know.
pub fn note(step: impl FnOnce() -> String) {
    let _ = TRAIL.try_with(|trail| trail.borrow_mut().push(step()));
}
