//! Starts the command, captured or not, and sees it to its end.

use std::ffi::OsString;
use std::process::Child;

use rustls::pki_types::CertificateDer;

use super::Run;
use crate::app::{self, Workers};
use crate::config::Config;
use crate::failure::Failure;
#[cfg(target_os = "linux")]
use crate::launch::capture::Capture;
#[cfg(target_os = "linux")]
use crate::launch::direct::{DirectWatch, NoProxy};
use crate::launch::{Environment, Supervisor, cannot_start, command_for};
use crate::rules::proxy_url::ProxyUrl;

pub struct Launch<'a> {
    words: &'a [OsString],
    environment: Environment,
    #[cfg(target_os = "linux")]
    capture: Option<Capture>,
    #[cfg(target_os = "linux")]
    no_proxy: NoProxy,
}

/// How the command ended.
pub struct Exit {
    pub code: u8,
    /// Whether it was seen to connect to a site around the proxy.
    pub went_direct: bool,
}

impl<'a> Launch<'a> {
    pub fn new(
        run: &'a Run,
        config: &Config,
        proxy: &ProxyUrl,
        ca: &[CertificateDer<'static>],
    ) -> Result<Self, Failure> {
        if run.capture && cfg!(not(target_os = "linux")) {
            return Err(Failure::other(
                "--capture needs Linux, so the command was not started; leave it out",
            ));
        }
        Ok(Self {
            words: &run.command,
            environment: run.bypass.environment(config, proxy, ca)?,
            #[cfg(target_os = "linux")]
            capture: run
                .capture
                .then(|| Capture::new(proxy, &run.forward))
                .transpose()?,
            #[cfg(target_os = "linux")]
            no_proxy: NoProxy::parse(&run.bypass.no_proxy).and(proxy.host.clone(), proxy.port),
        })
    }

    #[cfg(target_os = "linux")]
    pub fn run(mut self, workers: &Workers, supervisor: &mut Supervisor) -> Result<Exit, Failure> {
        let _context = workers.handle().enter();
        if let Some(capture) = self.capture.take() {
            return self.run_captured(capture, supervisor);
        }
        let child = start(self.words, self.environment, supervisor)?;
        let watch = DirectWatch::start(self.no_proxy, supervisor.not_ours()).map_err(lost_track)?;
        Ok(Exit {
            code: see_to_the_end(child, supervisor)?,
            went_direct: watch.finish(),
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn run(self, workers: &Workers, supervisor: &mut Supervisor) -> Result<Exit, Failure> {
        let _context = workers.handle().enter();
        let child = start(self.words, self.environment, supervisor)?;
        Ok(Exit {
            code: see_to_the_end(child, supervisor)?,
            went_direct: false,
        })
    }

    #[cfg(target_os = "linux")]
    fn run_captured(self, capture: Capture, supervisor: &mut Supervisor) -> Result<Exit, Failure> {
        let mut child = supervisor
            .spawn(self.environment.apply(&mut capture.command(self.words)))
            .map_err(lost_track)?;
        let Some(bridge) = capture.serve().map_err(lost_track)? else {
            return Err(Failure {
                exit_code: supervisor.wait(&mut child).map_err(lost_track)?,
                message: None,
            });
        };
        let code = see_to_the_end(child, supervisor)?;
        bridge.finish();
        Ok(Exit {
            code,
            went_direct: false,
        })
    }
}

fn start(
    words: &[OsString],
    environment: Environment,
    supervisor: &Supervisor,
) -> Result<Child, Failure> {
    let (program, args) = (&words[0], &words[1..]);
    supervisor
        .spawn(environment.apply(command_for(program).args(args)))
        .map_err(|error| cannot_start(program, &error))
}

/// The command's exit code.
fn see_to_the_end(mut child: Child, supervisor: &mut Supervisor) -> Result<u8, Failure> {
    // Only now, so that the command keeps the limit that it was given.
    app::raise_open_file_limit();
    let exit_code = supervisor.wait(&mut child).map_err(lost_track)?;
    // Work may have been lost, so even --quiet says it.
    match supervisor.end_strays() {
        0 => {}
        1 => tracing::error!("ended a process that the command left running"),
        count => tracing::error!("ended {count} processes that the command left running"),
    }
    Ok(exit_code)
}

pub fn lost_track(error: std::io::Error) -> Failure {
    Failure::other(format!(
        "cannot look after the command: {error}; check this user's limits on processes and files"
    ))
}
