//! `crawlgate explain`: puts one URL to the gate, and keeps what it learnt on the way.

mod answer;
mod budgets;
mod history;
mod permits;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use http::Method;
use jiff::Timestamp;

use self::budgets::Spending;
use self::history::Stored;
use super::Common;
use super::arguments::{choose_agent, find_client, parse_agent, read_robots_file};
use super::block::with_blocks;
use crate::app;
use crate::config;
use crate::failure::Failure;
use crate::gate::{FreshLookup, OneOff, Question, grant_for};
use crate::http::{Origin, Target};
use crate::robots_cache::with_trail;
use crate::rules::decision::Decision;
use crate::rules::identity::Agent;
use crate::rules::observer::{FetchResult, Observer};
use crate::rules::robots::{Robots, plain_text};

/// Say why a URL is allowed, refused or slow
///
/// Fetches robots.txt afresh, and no page. Exits with 0 whether or not the URL is allowed.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  crawlgate explain --agent python-requests/2 https://shop.example/cart"
)]
pub struct Explain {
    /// The page's full URL
    url: String,

    /// The User-Agent to fetch robots.txt with and to look rules up for
    ///
    /// Default: the client's or the config's user_agent, else crawlgate/VERSION.
    #[arg(long, value_name = "USER_AGENT", value_parser = parse_agent)]
    agent: Option<Agent>,

    /// Use the User-Agent, purposes, mode and permits of this client of the config
    #[arg(long, value_name = "NAME")]
    client: Option<String>,

    /// Judge by this robots.txt, and use no network
    #[arg(long, value_name = "FILE")]
    robots: Option<PathBuf>,

    #[command(flatten)]
    common: Common,
}

impl Explain {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let config = with_blocks(config, self.robots.is_some());
        let target = Target::parse(self.url.trim()).map_err(|fault| {
            Failure::usage(format!(
                "cannot explain this URL: {fault}; write it like https://shop.example/cart"
            ))
        })?;
        let client = self
            .client
            .as_deref()
            .map(|name| find_client(&config, name))
            .transpose()?
            .flatten();
        if self.agent.is_some() && config.agent_of(client).is_some() {
            super::say("in the proxy, the config's user_agent would replace this --agent");
        }
        let agent = choose_agent(self.agent, &config, client)?;
        let purposes = config.purposes_of(client);

        let witness = Arc::new(Witness::default());
        let sites = OneOff::new(config.clone(), witness.clone());
        let given = self
            .robots
            .as_deref()
            .map(read_robots_file)
            .transpose()?
            .map(|file| {
                witness.text.get_or_init(|| plain_text(&file));
                Arc::new(Robots::parse(&file))
            });
        let lookup = FreshLookup::new(&sites, given);
        let name = self.client.as_deref().unwrap_or_default();
        let grant = grant_for(&config, &target, name, false, Timestamp::now);
        let question = Question {
            grant: grant.as_ref(),
            config: &config,
            method: &Method::GET,
            target: &target,
            agent: &agent,
            purposes,
        };
        let ((verdict, mut trail), stored, spending) = app::block_on(async {
            let judged = with_trail(question.judge(&lookup)).await;
            let is_offline = self.robots.is_some();
            Ok((
                judged,
                Stored::look_up(&config, &target.origin.host, is_offline).await,
                Spending::look_up(&question, name, config.mode_of(client), is_offline).await,
            ))
        })?;
        trail.extend(
            self.robots
                .map(|path| format!("read from {}", path.display())),
        );
        let case = answer::Case {
            question: &question,
            verdict: &verdict,
            mode: config.mode_of(client),
            client: self.client.as_deref(),
            api_calls: config.api_calls_of(client),
            stored,
            spending,
            trail,
            is_nginx: sites.robots.copies.summary(&target.origin).is_nginx,
            standing: lookup.standing.get(),
            text: witness.text.get().map_or("", |text| text),
        };
        super::print(&case.answer())
    }
}

/// Keeps the text that is fetched.
#[derive(Default)]
struct Witness {
    text: OnceLock<String>,
}

impl Observer for Witness {
    fn decided(&self, _: &Decision) {}

    fn fetched(&self, _: &Origin, _: &Agent, result: FetchResult) {
        if let FetchResult::Rules { text, .. } = result {
            self.text.get_or_init(|| plain_text(text));
        }
    }
}
