//! The stores that processes can share, each empty at first.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use super::{Home, Proxy, Running, eventually, finish};

pub struct Valkey {
    pub process: Running,
    pub port: u16,
    arguments: Vec<String>,
    home: Home,
}

impl Valkey {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with("--port", Home::new(""), arguments)
    }

    pub fn start_with(port_flag: &str, home: Home, arguments: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let fixed = [
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            port_flag,
            &port.to_string(),
        ];
        let arguments: Vec<String> = fixed
            .iter()
            .chain(arguments)
            .map(|&word| word.into())
            .collect();
        Self {
            process: Self::spawn(&home, &arguments, port),
            port,
            arguments,
            home,
        }
    }

    pub fn kill(&mut self) {
        self.process
            .0
            .kill()
            .and_then(|()| self.process.0.wait())
            .unwrap();
    }

    pub fn restart(&mut self) {
        self.process = Self::spawn(&self.home, &self.arguments, self.port);
    }

    pub fn command(&self, words: &[&str]) -> String {
        let mut client = self.home.program("redis-cli");
        finish(client.args(["-p", &self.port.to_string()]).args(words))
            .ok()
            .trim()
            .into()
    }

    pub fn setting(&self) -> String {
        format!("pace.store = 'redis://127.0.0.1:{}'", self.port)
    }

    fn spawn(home: &Home, arguments: &[String], port: u16) -> Running {
        let mut command = home.program("redis-server");
        let process = Running::start(command.args(arguments).stdout(Stdio::null()));
        eventually("redis-server to listen", || {
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        process
    }
}

pub enum Store {
    Memory,
    Local(Home),
    Valkey(Valkey),
}

impl Store {
    pub fn memory() -> Self {
        Self::Memory
    }

    pub fn local() -> Self {
        Self::Local(Home::new(""))
    }

    pub fn valkey() -> Self {
        Self::Valkey(Valkey::start(&[]))
    }

    pub fn replica(&self, settings: &str) -> Proxy {
        Proxy::start(&format!("{}\n{settings}", self.setting()))
    }

    /// The line of config that chooses it.
    pub fn setting(&self) -> String {
        match self {
            Self::Memory => "pace.store = 'memory'".into(),
            Self::Local(home) => format!("state_dir = '{}'", home.path("state").display()),
            Self::Valkey(valkey) => valkey.setting(),
        }
    }
}
