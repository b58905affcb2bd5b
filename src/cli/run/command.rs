//! Starts the command, captured or not, and sees it to its end.

use std::ffi::OsString;
use std::process::{Child, Command};

use rustls::pki_types::CertificateDer;

use super::Run;
use crate::app::{self, Workers};
use crate::config::Config;
use crate::failure::Failure;
#[cfg(target_os = "linux")]
use crate::launch::capture::Capture;
use crate::launch::{Environment, Supervisor, Trust, cannot_start};
use crate::rules::proxy_url::ProxyUrl;

pub struct Launch<'a> {
    words: &'a [OsString],
    environment: Environment,
    #[cfg(target_os = "linux")]
    capture: Option<Capture>,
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
            environment: Environment::new(proxy, &run.bypass.no_proxy, Trust::prepare(config, ca)?),
            #[cfg(target_os = "linux")]
            capture: run
                .capture
                .then(|| Capture::new(proxy, &run.forward))
                .transpose()?,
        })
    }

    /// The command's exit code.
    pub fn run(self, workers: &Workers, supervisor: &mut Supervisor) -> Result<u8, Failure> {
        let _context = workers.handle().enter();
        let mut child = self.start(supervisor)?;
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

    fn start(self, supervisor: &mut Supervisor) -> Result<Child, Failure> {
        let (program, args) = (&self.words[0], &self.words[1..]);
        #[cfg(target_os = "linux")]
        if let Some(capture) = self.capture {
            let mut child = supervisor
                .spawn(self.environment.apply(&mut capture.command(self.words)))
                .map_err(lost_track)?;
            if capture.serve().map_err(lost_track)? {
                return Ok(child);
            }
            return Err(Failure {
                exit_code: supervisor.wait(&mut child).map_err(lost_track)?,
                message: None,
            });
        }
        supervisor
            .spawn(self.environment.apply(Command::new(program).args(args)))
            .map_err(|error| cannot_start(program, &error))
    }
}

pub fn lost_track(error: std::io::Error) -> Failure {
    Failure::other(format!(
        "cannot look after the command: {error}; check this user's limits on processes and files"
    ))
}
