//! Starts each proxy on one core. crawlgate checks and records; the peers only forward.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::{Uid, User};

use crate::harness::{BINARY, Home, Root, Running, eventually, finish, ms};

pub const HOST: &str = "localhost";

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
    _home: Home,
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

    pub fn intercepts(self) -> bool {
        self != Self::TrafficServer
    }

    pub fn start(self, core: usize) -> Started {
        let (home, ca) = (Home::new(""), Root::new("bench"));
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        home.write("ca.pem", ca.pem());
        home.write("ca.key", ca.key_pem());
        home.write("hosts", format!("127.0.0.1 {HOST}\n"));
        let mut command = home.program("taskset");
        command
            .arg("-c")
            .arg(core.to_string())
            .arg(self.program().unwrap());
        command.args(self.configure(&home, port));
        // No name is ever looked up beyond this machine.
        command.env("RES_OPTIONS", "attempts:0");
        let log = File::create(home.path("log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        if matches!(self, Self::Squid | Self::TrafficServer) && Uid::effective().is_root() {
            let nobody = User::from_name("nobody").unwrap().unwrap();
            finish(home.program("chown").args(["-R", "nobody", "."])).ok();
            command.uid(nobody.uid.into()).gid(nobody.gid.into());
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
                crate::pin(thread.file_name().to_string_lossy().parse().unwrap(), core);
            }
        }
        Started {
            kind: self,
            process,
            port,
            root: ca.pem(),
            _home: home,
        }
    }

    fn program(self) -> Option<PathBuf> {
        let name = [BINARY, "squid", "traffic_server", "mitmdump"][self as usize];
        let path = std::env::var_os("PATH")?;
        let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
        folders
            .map(|folder| folder.join(name))
            .find(|file| file.is_file())
    }

    /// Writes its files, and returns its arguments.
    fn configure(self, home: &Home, port: u16) -> Vec<String> {
        let folder = home.path("").display().to_string();
        let fill = |text: &str| {
            text.replace("PORT", &port.to_string())
                .replace("HOME/", &folder)
        };
        let arguments = match self {
            Self::Crawlgate => {
                home.configure("pace.concurrency = 1000\nlog.level = 'warn'\ntls.ca_dir = '.'");
                "serve --config crawlgate.toml --listen 127.0.0.1:PORT"
            }
            Self::Squid => {
                home.write("squid.conf", fill(include_str!("squid.conf")));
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
