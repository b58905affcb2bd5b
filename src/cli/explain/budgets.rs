//! What an explanation says of budgets.

use std::sync::Arc;

use jiff::Timestamp;

use super::history::open_store;
use crate::gate::{Budgets, Question};
use crate::rules::clients::Mode;
use crate::rules::refusal::Refusal;

/// The state of the budgets at one URL's host.
#[derive(Default)]
pub struct Spending {
    pub lines: Vec<String>,
    /// Set if one that the request counts towards is spent.
    pub refusal: Option<Refusal>,
}

impl Spending {
    pub async fn look_up(
        question: &Question<'_>,
        client: &str,
        mode: Mode,
        is_offline: bool,
    ) -> Self {
        if !question.config.has_budgets {
            return Self::default();
        }
        let asked = Self::ask(question, &client.into(), mode, is_offline).await;
        asked.unwrap_or_else(|why| Self {
            lines: vec![format!("their use is unknown: {why}")],
            refusal: None,
        })
    }

    async fn ask(
        question: &Question<'_>,
        client: &Arc<str>,
        mode: Mode,
        is_offline: bool,
    ) -> Result<Self, String> {
        let Question { config, target, .. } = question;
        let budgets = Budgets::new(open_store(config, is_offline)?);
        let standings = budgets.standings(config, &target.origin.host).await?;
        let refusal = match question.claim(client, mode, Timestamp::now()) {
            Some(claim) => budgets.check(&claim).await.err(),
            None => None,
        };
        Ok(Self {
            lines: standings.iter().map(ToString::to_string).collect(),
            refusal,
        })
    }
}
