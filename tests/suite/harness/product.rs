//! The binary under test, in a folder of its own that is also its home.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{Gate, Message, SITE_ROOT, Site, Wire, eventually, ok};

pub const BINARY: &str = env!("CARGO_BIN_EXE_crawlgate");

/// The crawlgate to start: this build's, unless `TEST_BINARY` has another's absolute path.
pub fn binary() -> String {
    std::env::var("TEST_BINARY").unwrap_or(BINARY.into())
}

/// No delay, no retries and no real DNS, unless a test's own settings say otherwise.
const BASE_CONFIG: &str = "
    listen = '127.0.0.1:0'
    admin.listen = '127.0.0.1:0'
    state_dir = 'state'
    robots.retries = 0
    pace.delay = 0
    tls.extra_roots = 'site-root.pem'
    network.resolve.'*.test' = '127.0.0.1'
    log.format = 'json'";

pub struct Home(TempDir);

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    pub fn new(settings: &str) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write("site-root.pem", SITE_ROOT.pem());
        home.configure(settings);
        home
    }

    pub fn configure(&self, settings: &str) {
        let mut config: toml::Table = BASE_CONFIG.parse().unwrap();
        merge(&mut config, settings.parse().unwrap());
        self.write("crawlgate.toml", config.to_string());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Any program, with nothing in its environment that could steer it.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "SYSTEMROOT"));
        command
            .env("HOME", self.0.path())
            .current_dir(&self.0)
            .stdin(Stdio::null());
        #[cfg(unix)]
        restore_signals(&mut command);
        command
    }

    pub fn crawlgate(&self, args: &[&str]) -> Command {
        let mut command = self.program(binary());
        command
            .args(args)
            .env("CRAWLGATE_CONFIG", self.path("crawlgate.toml"));
        command
    }

    pub fn call(&self, args: &[&str]) -> Ended {
        finish(&mut self.crawlgate(args))
    }

    /// What `log` prints, once that is at least `count` decisions.
    pub fn recorded(&self, count: usize, filters: &[&str]) -> Vec<Value> {
        eventually("decisions in the record", || {
            let found = json_lines(
                self.call(&[&["log", "--format", "json"], filters].concat())
                    .ok(),
            );
            (found.len() >= count).then_some(found)
        })
    }
}

fn merge(base: &mut toml::Table, changes: toml::Table) {
    for (key, value) in changes {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(changes)) => merge(base, changes),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

pub fn finish(command: &mut Command) -> Ended {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(!stderr.contains("panicked at"), "{stderr}");
    Ended {
        code: output.status.code(),
        stdout,
        stderr,
    }
}

impl Ended {
    /// Its stdout.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, Some(0), "{self:?}");
        &self.stdout
    }

    #[track_caller]
    pub fn assert_exit(&self, code: i32, saying: &[&str]) {
        assert!(
            self.code == Some(code) && saying.iter().all(|words| self.stderr.contains(words)),
            "{self:?}"
        );
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    // The last line may still be being written.
    let whole = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    whole
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

/// A process that is ended with the test.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        finish(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())])).ok();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process to exit", || self.0.try_wait().unwrap()).code()
    }
}

/// `nohup` and a script's `&` leave signals ignored, which every program of a test would inherit.
#[cfg(unix)]
fn restore_signals(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    use nix::sys::signal::{SigHandler, Signal, signal};

    // SAFETY: between fork and exec, this makes only a system call that is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
                signal(ignored, SigHandler::SigDfl)?;
            }
            Ok(())
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn announced_port(log: &str) -> Option<u16> {
    log.split_once("listening on 127.0.0.1:")?
        .1
        .split_once(' ')?
        .0
        .parse()
        .ok()
}

/// A running `crawlgate serve`.
pub struct Proxy {
    pub process: Running,
    pub home: Home,
    pub port: u16,
}

impl Proxy {
    pub fn start(settings: &str) -> Self {
        let home = Home::new(settings);
        let command = home.crawlgate(&["serve"]);
        Self::start_as(home, command)
    }

    /// Starts it from a shell, as the end of a line such as `ulimit -n 64; exec`.
    #[cfg(unix)]
    pub fn start_after(prelude: &str, settings: &str) -> Self {
        let home = Home::new(settings);
        let mut command = home.program("sh");
        command.args([
            "-c",
            &format!("{prelude} \"$0\" serve --config crawlgate.toml"),
            BINARY,
        ]);
        Self::start_as(home, command)
    }

    pub fn start_as(home: Home, mut command: Command) -> Self {
        let process = Running::start(command.stderr(File::create(home.path("stderr")).unwrap()));
        let mut proxy = Self {
            home,
            port: 0,
            process,
        };
        proxy.port = eventually("the proxy to listen", || {
            assert!(
                proxy.process.0.try_wait().unwrap().is_none(),
                "{}",
                proxy.log()
            );
            announced_port(&proxy.log())
        });
        proxy
    }

    pub fn admin_port(&self) -> u16 {
        let line = self.wait_for_log("the dashboard is at");
        line.rsplit(':')
            .next()
            .unwrap()
            .split('/')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn admin(&self, path: &str, headers: &[&str]) -> Message {
        Wire::to(self.admin_port())
            .send(
                &format!("GET {path}"),
                &[headers, &["Host: localhost"]].concat(),
            )
            .response()
    }

    #[cfg(unix)]
    pub fn reload(&self, settings: &str) {
        let reloads = || self.log().matches("reloaded").count();
        let before = reloads();
        self.home.configure(settings);
        self.process.signal("HUP");
        eventually("the reload", || (reloads() > before).then_some(()));
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn log(&self) -> String {
        self.home.read("stderr")
    }

    pub fn wait_for_log(&self, words: &str) -> String {
        eventually(words, || {
            self.log()
                .lines()
                .find(|line| line.contains(words))
                .map(str::to_owned)
        })
    }

    pub fn decisions(&self, count: usize) -> Vec<Value> {
        eventually("the decisions to be logged", || {
            let found: Vec<_> = json_lines(&self.log())
                .into_iter()
                .filter(|line| line.get("decision").is_some())
                .collect();
            (found.len() >= count).then_some(found)
        })
    }

    pub fn connect(&self) -> Wire {
        Wire::to(self.port)
    }

    pub fn ca(&self) -> String {
        self.connect().get("/ca.pem").text()
    }

    /// A CONNECT with nothing said inside it yet.
    pub fn open_tunnel(&self, authority: &str) -> Wire {
        let mut wire = self.connect();
        assert_eq!(
            wire.send(&format!("CONNECT {authority}"), &[])
                .head()
                .unwrap()
                .outcome(),
            "200"
        );
        wire
    }

    /// A tunnel that is ready for requests, with TLS if the site has it.
    pub fn tunnel(&self, site: &Site) -> Wire {
        let wire = self.open_tunnel(&site.authority());
        if site.is_tls {
            wire.start_tls(&site.host, &self.ca()).unwrap()
        } else {
            wire
        }
    }

    /// Sends a request as clients usually do, on a new connection.
    pub fn send(&self, method: &str, site: &Site, path: &str, headers: &[&str]) -> Wire {
        let (mut wire, target) = if site.is_tls {
            (self.tunnel(site), path.into())
        } else {
            (self.connect(), site.url(path))
        };
        let host = format!("Host: {}", site.authority());
        wire.send(
            &format!("{method} {target}"),
            &[&[&*host], headers].concat(),
        );
        wire
    }

    pub fn start_get(&self, site: &Site, path: &str) -> Wire {
        self.send("GET", site, path, &[])
    }

    pub fn get(&self, site: &Site, path: &str) -> Message {
        self.start_get(site, path).response()
    }

    pub fn outcomes<const N: usize>(&self, site: &Site, paths: [&str; N]) -> [String; N] {
        paths.map(|path| self.get(site, path).outcome().into())
    }

    /// Keeps a request for `/busy` in flight until the gate is opened.
    pub fn occupy(&self, site: &Site) -> (Gate, Wire) {
        let gate = Gate::default();
        let wire = self.start_get(site.on("/busy", [gate.step(), ok("done")]), "/busy");
        site.wait_for("/busy");
        (gate, wire)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "{}",
                &log[log.ceil_char_boundary(log.len().saturating_sub(20_000))..]
            );
        } else {
            assert!(!self.log().contains("panicked at"), "{}", self.log());
        }
    }
}
