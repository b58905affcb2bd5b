//! A `crawlgate run` whose command only waits, so that the test can be its HTTP client.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{Ended, Home, Running, Wire};

pub struct Job<'a> {
    home: &'a Home,
    process: Running,
    port: u16,
    /// The name and the secret in its command's proxy URL.
    pub credentials: String,
}

impl<'a> Job<'a> {
    /// With the messages that people see, and not the JSON of the test config.
    pub fn start(home: &'a Home, flags: &[&str]) -> Self {
        home.write(
            "crawlgate.toml",
            home.read("crawlgate.toml").replace("\"json\"", "\"text\""),
        );
        Self::start_as_configured(home, flags)
    }

    pub fn start_as_configured(home: &'a Home, flags: &[&str]) -> Self {
        let mut run = home.crawlgate(
            &[
                &["run"],
                flags,
                &["--", "sh", "-c", "echo $http_proxy; cat"],
            ]
            .concat(),
        );
        run.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(home.path("job.stderr")).unwrap());
        let mut process = Running::start(&mut run);
        let url = BufReader::new(process.0.stdout.take().unwrap())
            .lines()
            .next();
        let url = url
            .unwrap_or_else(|| panic!("{}", home.read("job.stderr")))
            .unwrap();
        Self {
            home,
            process,
            credentials: url["http://".len()..url.rfind('@').unwrap_or("http://".len())].into(),
            port: url.rsplit(':').next().unwrap().parse().unwrap(),
        }
    }

    /// Where its command finds the proxy.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> Wire {
        Wire::to(self.port)
    }

    pub fn end(mut self) -> Ended {
        drop(self.process.0.stdin.take());
        Ended {
            code: self.process.exit_code(),
            stdout: String::new(),
            stderr: self.home.read("job.stderr"),
        }
    }
}
