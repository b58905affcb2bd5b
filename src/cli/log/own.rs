//! `crawlgate log --proxy`: a client's own decisions, from a team's proxy.

use std::process::ExitCode;
use std::time::Duration;

use super::printer::{Format, Printer};
use crate::app;
use crate::cli::say;
use crate::cli::team::INCOMPLETE;
use crate::failure::Failure;
use crate::record::Filter;
use crate::server::own::{RecordLine, RecordQuery};
use crate::team::TeamProxy;

const FOLLOW_EVERY: Duration = Duration::from_secs(1);

pub fn print(
    proxy: &TeamProxy,
    mut filter: Filter,
    format: Format,
    follow: bool,
) -> Result<ExitCode, Failure> {
    app::block_on(async {
        proxy.check_own_record().await?;
        let ask = async |filter: &Filter, after| {
            let query = RecordQuery::for_decisions(filter.clone(), after);
            proxy.read_record(&query).await
        };
        let mut answer = ask(&filter, 0).await?;
        let mut printer = Printer::new(format).map_err(Failure::of_output)?;
        let mut has_warned = false;
        loop {
            let end = answer.each(|line| match line {
                RecordLine::Row(row) => printer.print(&row),
                _ => Ok(()),
            })?;
            printer.flush().map_err(Failure::of_output)?;
            if end.is_incomplete && !std::mem::replace(&mut has_warned, true) {
                say(INCOMPLETE);
            }
            if !follow {
                printer.warnings().iter().for_each(|warning| say(warning));
                return Ok(ExitCode::SUCCESS);
            }
            filter.run = end.run;
            tokio::time::sleep(FOLLOW_EVERY).await;
            answer = ask(&filter, end.last_id).await?;
        }
    })
}
