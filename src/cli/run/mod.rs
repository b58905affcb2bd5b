//! `crawlgate run`: one command behind a proxy.

mod caching;
mod command;
mod commentary;
mod counts;
mod status_line;
mod team;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;

use self::caching::Caching;
use self::command::{Exit, Launch, lost_track};
use self::commentary::Commentary;
use self::counts::Counts;
use self::status_line::StatusLine;
use self::team::TeamRun;
use super::arguments::{Bypass, parse_agent};
use super::team::Team;
use super::{Common, say};
use crate::alerts::Alerts;
use crate::app::{self, Workers};
use crate::config::{self, Config, LogConfig, LogFormat, Overrides};
use crate::failure::Failure;
use crate::http::HostPattern;
use crate::launch::{self, Forward, SlowedFiles, Summary, Supervisor, Tally};
use crate::log;
use crate::rules::api_call::ApiCalls;
use crate::rules::identity::Agent;
use crate::rules::observer::Observer;
use crate::rules::proxy_url::ProxyUrl;
use crate::rules::visit::Assets;
use crate::server::{Job, Proxy};
use crate::tls::Authority;

/// Run a command behind a proxy of its own
///
/// The command needs no change. Its stdio, signals and exit code pass through, and a summary on
/// stderr says what was refused and what was lost.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  crawlgate run -- python scrape.py
  crawlgate run --cache=1h -- python scrape.py
  crawlgate run --capture --forward 5432 -- node scrape.js
  crawlgate run --quiet --fail-on lost,no-pages,no-requests -- ./nightly.sh
  crawlgate run --exempt 'api.acme.example=our own API' -- python scrape.py")]
pub struct Run {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    caching: Caching,

    /// Also catch programs that ignore the proxy variables (Linux)
    ///
    /// The command gets a network of its own that leads only to the proxy. Connections by name to
    /// ports 80 and 443 are checked, and all others fail.
    #[arg(long)]
    capture: bool,

    /// Keep one other address, such as a database, reachable under --capture
    #[arg(long, value_name = "[HOST:]PORT", requires = "capture", value_parser = Forward::parse)]
    forward: Vec<Forward>,

    /// The gap between requests to a host, unless it asks for more [default: the config's]
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    delay: Option<Duration>,

    /// Send at most this many requests to sites, and refuse the rest
    ///
    /// robots.txt, answers from the cache, exempt hosts and API calls that pass do not count.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    max_requests: Option<usize>,

    /// Count a browser's page and its files as one visit
    ///
    /// The files then keep only asset_delay, and the site's Crawl-delay holds from page to page.
    #[arg(long)]
    assets_with_page: bool,

    /// Send this User-Agent with every request, and obey the rules for its name
    #[arg(long, value_name = "TEXT", value_parser = parse_agent)]
    user_agent: Option<Agent>,

    /// Turn exit code 0 into 1 on any of these
    #[arg(long, value_name = "LIST", value_enum, value_delimiter = ',')]
    fail_on: Vec<Trouble>,

    /// Print nothing unless something was lost, no request came, or there is other trouble
    #[arg(long, short)]
    quiet: bool,

    /// Print every request, and not only the refused ones
    #[arg(long, short, conflicts_with = "quiet")]
    verbose: bool,

    /// The client's name in decisions [default: the script's]
    #[arg(long)]
    name: Option<String>,

    /// Skip robots.txt for a host of your own, for this run
    #[arg(long, value_name = "HOST=REASON", value_parser = parse_exemption)]
    exempt: Vec<(HostPattern, String)>,

    /// Whether requests that write, or carry a key, go unchecked [default: the config's]
    #[arg(long, value_name = "check|pass", value_parser = parse_api_calls)]
    api_calls: Option<ApiCalls>,

    #[command(flatten)]
    team: Team,

    #[command(flatten)]
    bypass: Bypass,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Trouble {
    /// The job never got a URL that no rule forbade
    Lost,
    /// A request was refused
    Refused,
    /// A body was broken off, or a client rejected the CA
    Unfinished,
    /// A program connected to a site around the proxy (Linux)
    Direct,
    /// No request came
    NoRequests,
    /// Requests came, but none got a 2xx or 3xx that was no challenge
    NoPages,
}

impl Trouble {
    fn is_in(self, summary: &Summary, exit: &Exit) -> bool {
        match self {
            Self::Lost => summary.lost > 0,
            Self::Refused => summary.refused > 0,
            Self::Unfinished => summary.unfinished > 0,
            Self::Direct => exit.went_direct,
            Self::NoRequests => summary.requests == 0,
            Self::NoPages => summary.requests > 0 && summary.pages == 0,
        }
    }
}

impl Run {
    pub fn run(self) -> Result<ExitCode, Failure> {
        if let Some(flag) = self.policy_flag() {
            self.team.rule_out(flag)?;
        }
        let overrides = self
            .common
            .clone()
            .overrides()
            .with_listen_flags(Some("127.0.0.1:0".into()), Some("off".into()));
        let mut config = config::load(&Overrides {
            delay: self.delay,
            max_requests: self.max_requests,
            assets: self.assets_with_page.then_some(Assets::WithPage),
            agent: self.user_agent.clone(),
            ..overrides
        })?;
        config.clients.clear();
        config.api_calls = self.api_calls.unwrap_or(config.api_calls);
        self.caching.apply(&mut config);
        config
            .warnings
            .extend(launch::dropped_from_no_proxy(&self.bypass.no_proxy));
        log::init(self.log_config(&config));
        app::warn_about(&config);
        let workers = Workers::start()?;
        let team = self.team.open()?;
        // Before signals are caught, so that Ctrl-C can still end a long try.
        let team = team
            .map(|proxy| {
                workers
                    .handle()
                    .block_on(TeamRun::prepare(&self, &config, proxy))
            })
            .transpose()?;
        let mut supervisor = workers
            .handle()
            .block_on(async { Supervisor::new() })
            .map_err(lost_track)?;
        let exit_code = match team {
            Some(team) => team.run(workers, &mut supervisor)?,
            None => self.behind_own_proxy(workers, &mut supervisor, config)?,
        };
        supervisor.follow_ctrl_c();
        Ok(exit_code.into())
    }

    /// The first of the given flags that only the run's own proxy can obey.
    fn policy_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--delay", self.delay.is_some()),
            ("--max-requests", self.max_requests.is_some()),
            ("--assets-with-page", self.assets_with_page),
            ("--user-agent", self.user_agent.is_some()),
            ("--name", self.name.is_some()),
            ("--exempt", !self.exempt.is_empty()),
            ("--api-calls", self.api_calls.is_some()),
        ];
        let mut flags = self.caching.flags().into_iter().chain(flags);
        flags.find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    fn behind_own_proxy(
        &self,
        workers: Workers,
        supervisor: &mut Supervisor,
        mut config: Config,
    ) -> Result<u8, Failure> {
        for (pattern, reason) in self.exempt.iter().cloned() {
            if !config.exempt(pattern.clone(), reason) {
                return Err(Failure::usage(format!(
                    "--exempt: {pattern} has a [[hosts]] entry or an --exempt already; keep one"
                )));
            }
        }
        let authority = Authority::open(&config.ca_dir()?)?;
        let store = app::open_store(&config)?;
        let (listener, address) = workers
            .handle()
            .block_on(async { app::listen(config.listen, "serve") })?;
        config.network.addresses.own = vec![address];
        let launch = Launch::new(self, &config, &ProxyUrl::local(address), authority.chain())?;

        let (tally, max_wait) = (Arc::<Tally>::default(), config.pace.max_wait);
        let printer: Arc<dyn Observer> = if config.log.format == LogFormat::Json {
            Arc::new(log::DecisionLog)
        } else {
            Arc::<Commentary>::default()
        };
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| launch::script_name(&self.command));
        let job = Job {
            name: name.into(),
            run: launch::new_run_id().into(),
        };
        let run_id = job.run.clone();
        let recorder =
            app::start_recorder(&config, Some((job.run.to_string(), job.name.to_string())))?;
        let alerts = Alerts::start(&config, store.clone(), Some(recorder.clone()));
        let slowed_files = Arc::<SlowedFiles>::default();
        let counts = Arc::<Counts>::default();
        let shows_progress = !self.quiet && config.log.format != LogFormat::Json;
        let proxy = Proxy::new(
            config,
            authority,
            store.clone(),
            vec![
                tally.clone(),
                counts.clone(),
                slowed_files.clone(),
                printer,
                recorder.clone(),
                alerts.clone(),
            ],
            Some(job),
        );
        workers.handle().spawn(proxy.clone().serve(listener));
        let progress = shows_progress.then(|| show_progress(proxy.clone(), counts));
        let exit = launch.run(&workers, supervisor);
        drop(progress);
        let config = proxy.config();
        workers.handle().block_on(async move {
            proxy.notice_hang_ups().await;
            proxy.cache().flush().await;
        });

        // Whatever is still waiting has lost its client, and is counted as it is dropped.
        drop(workers);
        let unstored = recorder.close().err();
        alerts.close();
        store.iter().for_each(|store| store.close());
        log::flush();
        unstored.iter().for_each(|complaint| say(complaint));
        let exit = exit?;
        let summary = tally.summary(max_wait, self.capture);
        let mut breaks_quiet = [Trouble::Lost, Trouble::NoRequests].into_iter().chain(
            self.fail_on
                .iter()
                .copied()
                .filter(|trouble| matches!(trouble, Trouble::Unfinished | Trouble::NoPages)),
        );
        if !self.quiet
            && summary.pages > 0
            && let Some(hint) = caching::hint(&config, &run_id)
        {
            say(&hint);
        }
        if !self.quiet || breaks_quiet.any(|trouble| trouble.is_in(&summary, &exit)) {
            slowed_files.advice().iter().for_each(|line| say(line));
            summary.lines.iter().for_each(|line| say(line));
        }
        let has_failed = exit.code == 0
            && self
                .fail_on
                .iter()
                .any(|trouble| trouble.is_in(&summary, &exit));
        Ok(if has_failed { 1 } else { exit.code })
    }

    fn log_config(&self, config: &Config) -> LogConfig {
        let level = match (self.quiet, self.verbose) {
            (true, _) => LevelFilter::ERROR,
            (_, true) => config.log.level.max(LevelFilter::INFO),
            _ => config.log.level.min(LevelFilter::WARN),
        };
        LogConfig {
            level,
            format: if config.log.format == LogFormat::Json {
                LogFormat::Json
            } else {
                LogFormat::Brief
            },
        }
    }
}

fn show_progress(proxy: Arc<Proxy>, counts: Arc<Counts>) -> Option<StatusLine> {
    let start = Instant::now();
    StatusLine::start(move || {
        let queues = proxy.pacer().statuses();
        let waiting = queues.iter().map(|queue| queue.waiting).sum();
        counts.line(waiting, start.elapsed())
    })
}

fn parse_count(text: &str) -> Result<usize, &'static str> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or("write a whole number from 1 up, like 500")
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    config::parse_duration(text).ok_or("write a duration, like 500ms, 2s or 1m")
}

fn parse_api_calls(text: &str) -> Result<ApiCalls, &'static str> {
    match text {
        "check" => Ok(ApiCalls::Check),
        "pass" => Ok(ApiCalls::Pass),
        _ => Err("write check or pass"),
    }
}

fn parse_exemption(text: &str) -> Result<(HostPattern, String), String> {
    let (host, reason) = text
        .split_once('=')
        .filter(|(_, reason)| !reason.trim().is_empty())
        .ok_or("give a reason, as in 'api.acme.example=our own API'")?;
    let pattern = config::parse_pattern(host.trim())?;
    config::check_exemptible(&pattern)?;
    Ok((pattern, reason.trim().into()))
}
