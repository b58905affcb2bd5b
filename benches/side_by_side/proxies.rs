//! Starts each proxy on one core. crawlgate checks and records; the peers only forward, or cache.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, Uid, User};
use tokio::time::sleep;

use crate::harness::{Home, Root, Running, binary, eventually, finish, ms};
use crate::load::{Client, Route};

pub const HOST: &str = "localhost";
pub const PACED_HOSTS: u32 = 500;
pub const WARM_UP: Duration = Duration::from_millis(400);
pub const LENGTH: Duration = Duration::from_secs(2);
/// A cache on disk and none in memory. `ufs` reads on the main thread, with no hand-over.
const SQUID_CACHE: &str = "cache_dir ufs HOME/cache 1000 16 64";

/// The core for the clients and the site, and the one for the proxy.
static CORES: LazyLock<[usize; 2]> = LazyLock::new(|| {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cores: Vec<_> = (0..CpuSet::count())
        .filter(|&core| allowed.is_set(core) == Ok(true))
        .collect();
    let [load_core, .., proxy_core] = cores[..] else {
        panic!("it needs two cores")
    };
    [load_core, proxy_core]
});

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Kind {
    Crawlgate,
    Squid,
    TrafficServer,
    Mitmproxy,
}

pub struct Started {
    pub kind: Kind,
    pub process: Running,
    pub port: u16,
    /// The CA that it intercepts with.
    pub root: String,
    #[allow(dead_code, reason = "for the cache's benchmark")]
    pub home: Home,
}

impl Kind {
    pub fn installed() -> Vec<Self> {
        let is_there = |kind: &Self| {
            let version = kind
                .program()
                .map(|path| finish(Command::new(path).arg("--version")).stdout);
            let version =
                version.filter(|text| *kind != Self::Squid || text.contains("--with-openssl"));
            let said = version.as_deref().and_then(|text| text.lines().next());
            eprintln!(
                "{}",
                said.unwrap_or(&format!(
                    "{} is not installed, or lacks TLS, and is left out",
                    kind.name()
                ))
            );
            version.is_some()
        };
        [
            Self::Crawlgate,
            Self::Squid,
            Self::TrafficServer,
            Self::Mitmproxy,
        ]
        .into_iter()
        .filter(is_there)
        .collect()
    }

    pub fn name(self) -> &'static str {
        ["crawlgate", "Squid", "Traffic Server", "mitmproxy"][self as usize]
    }

    pub fn start(self) -> Started {
        self.launch(false)
    }

    /// Starts crawlgate or Squid with a cache on disk.
    #[allow(dead_code, reason = "for the cache's benchmark")]
    pub fn start_caching(self) -> Started {
        self.launch(true)
    }

    fn launch(self, caches: bool) -> Started {
        let [_, core] = *CORES;
        let (home, ca) = (Home::new(""), Root::new("bench"));
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        home.write("ca.pem", ca.pem());
        home.write("ca.key", ca.key_pem());
        let hosts = (0..PACED_HOSTS).map(paced_host).chain([HOST.into()]);
        let lines = hosts.map(|host| format!("127.0.0.1 {host}\n"));
        home.write("hosts", lines.collect::<String>());
        let mut command = home.program("taskset");
        command
            .arg("-c")
            .arg(core.to_string())
            .arg(self.program().unwrap());
        command.args(self.configure(&home, port, caches));
        // No name is ever looked up beyond this machine.
        command.env("RES_OPTIONS", "attempts:0");
        let log = File::create(home.path("log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let refuses_root =
            matches!(self, Self::Squid | Self::TrafficServer) && Uid::effective().is_root();
        let nobody = refuses_root.then(|| User::from_name("nobody").unwrap().unwrap());
        if let Some(nobody) = &nobody {
            finish(home.program("chown").args(["-R", "nobody", "."])).ok();
            command.uid(nobody.uid.into()).gid(nobody.gid.into());
        }
        if self == Self::Squid && caches {
            // It makes its cache's folders in a run of its own.
            let mut prepare = home.program("taskset");
            prepare.args(command.get_args()).arg("-z");
            if let Some(nobody) = &nobody {
                prepare.uid(nobody.uid.into()).gid(nobody.gid.into());
            }
            finish(&mut prepare).ok();
        }
        let mut process = Running::start(&mut command);
        eventually("the proxy to listen", || {
            assert!(
                process.0.try_wait().unwrap().is_none(),
                "{}",
                home.read("log")
            );
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        if self == Self::TrafficServer {
            // It reads its hosts file late, and its threads choose their own cores.
            std::thread::sleep(ms(2000));
            for thread in fs::read_dir(format!("/proc/{}/task", process.0.id()))
                .unwrap()
                .flatten()
            {
                pin(thread.file_name().to_string_lossy().parse().unwrap(), core);
            }
        }
        Started {
            kind: self,
            process,
            port,
            root: ca.pem(),
            home,
        }
    }

    fn program(self) -> Option<PathBuf> {
        let ours = binary();
        let name = [&ours, "squid", "traffic_server", "mitmdump"][self as usize];
        let path = std::env::var_os("PATH")?;
        let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
        folders
            .map(|folder| folder.join(name))
            .find(|file| file.is_file())
    }

    /// Writes its files, and returns its arguments.
    fn configure(self, home: &Home, port: u16, caches: bool) -> Vec<String> {
        let folder = home.path("").display().to_string();
        let fill = |text: &str| {
            text.replace("PORT", &port.to_string())
                .replace("HOME/", &folder)
        };
        let arguments = match self {
            Self::Crawlgate => {
                home.configure(&format!(
                    "pace.concurrency = 1000\nlog.level = 'warn'\ntls.ca_dir = '.'\ncache = {{ enabled = {caches}, max_size = '50GB' }}"
                ));
                "serve --config crawlgate.toml --listen 127.0.0.1:PORT"
            }
            Self::Squid => {
                let cache = if caches {
                    SQUID_CACHE
                } else {
                    "cache deny all"
                };
                home.write(
                    "squid.conf",
                    fill(&[include_str!("squid.conf"), cache, "\n"].concat()),
                );
                "-N -d 1 -n benchPORT -f HOME/squid.conf"
            }
            Self::TrafficServer => {
                home.write("records.config", fill(include_str!("records.config")));
                let places = [
                    "prefix",
                    "sysconfdir",
                    "localstatedir",
                    "runtimedir",
                    "logdir",
                    "cachedir",
                ];
                home.write(
                    "runroot.yaml",
                    places.map(|place| format!("{place}: {folder}\n")).concat(),
                );
                home.write(
                    "ip_allow.yaml",
                    "ip_allow:\n- apply: in\n  ip_addrs: 127.0.0.1\n  action: allow\n",
                );
                ["remap", "storage", "ssl_multicert"]
                    .iter()
                    .for_each(|name| home.write(&format!("{name}.config"), ""));
                "--run-root=HOME/runroot.yaml"
            }
            Self::Mitmproxy => {
                home.write(
                    "mitmproxy-ca.pem",
                    home.read("ca.key") + &home.read("ca.pem"),
                );
                "--quiet --listen-host 127.0.0.1 --listen-port PORT --set confdir=HOME/ \
                 --set ssl_verify_upstream_trusted_ca=site-root.pem --set stream_large_bodies=1m"
            }
        };
        arguments.split_whitespace().map(fill).collect()
    }
}

impl Started {
    /// In microseconds. `work` returns how many units it did.
    pub async fn cpu_per_unit(
        &self,
        route: &Route,
        clients: usize,
        work: impl AsyncFn(&mut Client) -> f64,
    ) -> f64 {
        let mut clients = join_all((0..clients).map(|_| route.connect(HOST))).await;
        let mut keep_busy = async |length: Duration| {
            let end = Instant::now() + length;
            let one = async |client: &mut Client| {
                let mut units = 0.0;
                while Instant::now() < end {
                    units += work(client).await;
                }
                units
            };
            let units: f64 = join_all(clients.iter_mut().map(one)).await.iter().sum();
            // Work that is put off, such as writing the record, counts too.
            sleep(ms(300)).await;
            units
        };
        keep_busy(WARM_UP).await;
        let before = self.process.cpu();
        let units = keep_busy(LENGTH).await;
        (self.process.cpu() - before).as_secs_f64() * 1e6 / units
    }
}

pub fn paced_host(number: u32) -> String {
    format!("paced-{number}.test")
}

/// Keeps this thread off the proxy's core.
pub fn pin_load() {
    pin(0, CORES[0]);
}

/// Thread 0 is the caller.
fn pin(thread: i32, core: usize) {
    let mut set = CpuSet::new();
    set.set(core).unwrap();
    // A thread may have ended since it was listed.
    let _ = sched_setaffinity(Pid::from_raw(thread), &set);
}
