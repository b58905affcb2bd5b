//! What a process takes, as Linux counts it.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

use super::Running;

impl Running {
    /// User and system time, of threads that have ended too.
    pub fn cpu(&self) -> Duration {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.0.id() as i32)).unwrap();
        clock.now().unwrap().into()
    }

    /// `field` is one of /proc's, such as `VmRSS`.
    pub fn bytes(&self, field: &str) -> u64 {
        self.try_bytes(field).unwrap()
    }

    /// `None` if the process has ended.
    pub fn try_bytes(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        let kibibytes: u64 = value.trim_end_matches("kB").trim().parse().ok()?;
        Some(kibibytes * 1024)
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0.id()))
            .unwrap()
            .count()
    }
}
