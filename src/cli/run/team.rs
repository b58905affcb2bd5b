//! `crawlgate run --proxy`: one command behind a team's proxy.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::command::Launch;
use super::{Run, Trouble};
use crate::app::{self, Workers};
use crate::cli::say;
use crate::config::Config;
use crate::failure::Failure;
use crate::launch::Supervisor;
use crate::log;
use crate::rules::proxy_url::{Protocol, ProxyUrl};
use crate::team::{Follower, Relay, TeamProxy};

/// A command that is ready to start, behind a proxy that has been tried out.
pub struct TeamRun<'a> {
    run: &'a Run,
    launch: Launch<'a>,
    /// `None` unless the proxy tells of the run's decisions.
    follower: Option<Arc<Follower>>,
    /// Only for `https://`. A container that is handed the variables cannot reach its port.
    relay: Option<Arc<Relay>>,
}

impl<'a> TeamRun<'a> {
    pub async fn prepare(run: &'a Run, config: &Config, proxy: TeamProxy) -> Result<Self, Failure> {
        let (mut url, ca) = (proxy.url.clone(), proxy.ca().to_vec());
        if ca.is_empty() {
            return Err(Failure::usage(format!(
                "the command must trust the CA of {url}; pass --ca FILE, with the ca.pem of the proxy's owner"
            )));
        }
        proxy.try_out().await?;
        let follows = proxy.has_own_pages().await?;
        let must_follow = run.verbose || !run.fail_on.is_empty();
        if !follows && must_follow {
            return Err(Failure::usage(format!(
                "{url} is too old to tell of this run's decisions; upgrade it, or leave out --fail-on and --verbose"
            )));
        }
        let proxy = Arc::new(proxy);
        let (mut follower, mut relay) = (None, None);
        if follows {
            let started = Follower::start(proxy.clone(), run.verbose).await;
            // One replica of an older release is enough to refuse a tag.
            let found = match started {
                Ok(started) if url.protocol == Protocol::Http => {
                    let found = started.find_replicas().await;
                    found.map(|()| started).map_err(|error| {
                        Failure::other(format!("not every replica of {url} tells of this run's decisions: {error}; upgrade them all"))
                    })
                }
                other => other,
            };
            match found {
                Ok(found) => follower = Some(found),
                Err(failure) if must_follow => return Err(failure),
                Err(failure) => say(&format!(
                    "this run has no id and no summary: {}",
                    failure.message.unwrap_or_default()
                )),
            }
        }
        if url.protocol == Protocol::Https {
            let (listener, address) = app::listen((Ipv4Addr::LOCALHOST, 0).into(), "serve")?;
            relay = Some(Relay::start(proxy, listener, follower.clone()));
            // The command still shows the secret itself, or every user of this machine could borrow it.
            url = ProxyUrl {
                credentials: url.credentials,
                ..ProxyUrl::local(address)
            };
        } else if let Some(follower) = &follower {
            url = follower.tagged_url();
        }
        Ok(Self {
            run,
            launch: Launch::new(run, config, &url, &ca)?,
            follower,
            relay,
        })
    }

    /// Runs the command, and returns the exit code.
    pub fn run(self, workers: Workers, supervisor: &mut Supervisor) -> Result<u8, Failure> {
        let Self { run, launch, .. } = self;
        let exit = launch.run(&workers, supervisor)?;
        let Some(follower) = self.follower else {
            return Ok(exit.code);
        };
        let (summary, blind_spot) = workers.handle().block_on(async {
            match &self.relay {
                Some(relay) => relay.close().await,
                None => follower.catch_up().await,
            }
            follower.finish(run.capture).await
        });
        drop(workers);
        log::flush();
        let may_have_lost = summary.lost > 0 || blind_spot.is_some();
        let is_in_trouble = run.fail_on.iter().any(|&trouble| {
            trouble.is_in(&summary, &exit) || (trouble == Trouble::Lost && may_have_lost)
        });
        let is_wanted = run.verbose || (!run.fail_on.is_empty() && !run.quiet);
        if may_have_lost || is_in_trouble || is_wanted {
            if let Some(cause) = blind_spot {
                say(&format!("more may have been lost than this says: {cause}"));
            }
            if summary.requests == 0 && self.relay.is_none() {
                say(
                    "only requests that send the proxy URL's user name count as this run's; with an https:// proxy, all do",
                );
            }
            summary.lines.iter().for_each(|line| say(line));
        }
        Ok(if exit.code == 0 && is_in_trouble {
            1
        } else {
            exit.code
        })
    }
}
