//! Judges a response, whose headers may decline a purpose that robots.txt did not.

use std::sync::Arc;

use super::Case;
use crate::http::ResponseHead;
use crate::rules::clients::Mode;
use crate::rules::decision::Decision;
use crate::rules::host_policy::Action;
use crate::rules::identity::Agent;
use crate::rules::purpose::Purpose;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::robots::{Reservation, reservation};

/// What the response to one request is judged by.
pub struct Screen {
    agent: Arc<Agent>,
    purposes: Vec<Purpose>,
    mode: Mode,
}

impl Screen {
    /// `None` if no response to this request could be withheld.
    pub fn of(case: &Case) -> Option<Self> {
        // Many sites mark robots.txt `noindex`, and a client must still be able to read it.
        let applies = !case.purposes.is_empty()
            && case.action() == Action::Enforce
            && !case.question().is_for_robots_txt();
        applies.then(|| Self {
            agent: case.agent.clone(),
            purposes: case.purposes.clone(),
            mode: case.mode,
        })
    }

    /// Refuses a response that declines one of the purposes. Report mode only notes that in the decision.
    pub fn judge(&self, head: &ResponseHead, decision: &mut Decision) -> Result<(), Refusal> {
        let found = reservation(&head.fields, self.agent.name.as_deref(), &self.purposes);
        let Some(Reservation { purpose, header }) = found.filter(|_| head.status.is_success())
        else {
            return Ok(());
        };
        let cause = format!("the response declines {}: \"{header}\"", purpose.name());
        let refusal = Reason::UsageReserved.because(cause);
        match self.mode {
            Mode::Enforce => return Err(refusal),
            Mode::Report => decision.would_refuse.get_or_insert(refusal),
        };
        Ok(())
    }
}
