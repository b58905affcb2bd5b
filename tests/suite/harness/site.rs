//! A site that answers from scripts, and remembers what it was asked and when.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::ServerConfig;

use super::{Message, SITE_ROOT, Wire, eventually};

/// Stands for every path that has no script of its own.
pub const ANY_PAGE: &str = "any page";

#[derive(Clone)]
pub enum Step {
    Send(Vec<u8>),
    /// Sends these bytes until the peer leaves.
    Repeat(Vec<u8>),
    Sleep(Duration),
    Await(Gate),
    /// Without this step the body is read before the script starts.
    ReadBody,
    Close,
    Reset,
}

/// Holds a script until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn step(&self) -> Step {
        Step::Await(self.clone())
    }
}

pub fn raw(bytes: impl AsRef<[u8]>) -> Step {
    Step::Send(bytes.as_ref().into())
}

pub fn reply(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Step {
    let (lines, body) = (
        headers
            .iter()
            .map(|line| format!("{line}\r\n"))
            .collect::<String>(),
        body.as_ref(),
    );
    raw([
        format!(
            "HTTP/1.1 {status} Said\r\n{lines}Content-Length: {}\r\n\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat())
}

pub fn ok(body: &str) -> Step {
    reply(200, &[], body)
}

#[derive(Default)]
struct Book {
    scripts: HashMap<String, VecDeque<Vec<Step>>>,
    requests: Vec<Message>,
    connections: usize,
}

/// Answers 200 to every path that has no script.
#[derive(Clone)]
pub struct Site {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    book: Arc<Mutex<Book>>,
}

impl Site {
    pub fn http(host: &str, robots: &str) -> Self {
        Self::start(host, robots, None)
    }

    pub fn https(host: &str, robots: &str) -> Self {
        Self::start(host, robots, Some(SITE_ROOT.server(host)))
    }

    pub fn both(host: &str, robots: &str) -> [Self; 2] {
        [Self::http(host, robots), Self::https(host, robots)]
    }

    pub fn start(host: &str, robots: &str, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let site = Self {
            host: host.into(),
            port,
            is_tls: tls.is_some(),
            book: Arc::default(),
        };
        site.on("/robots.txt", [ok(robots)]);
        let server = site.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                server.book.lock().unwrap().connections += 1;
                let (server, tls) = (server.clone(), tls.clone());
                std::thread::spawn(move || server.serve(Wire::new(socket), tls));
            }
        });
        site
    }

    /// Answers this path by this script from now on.
    pub fn on(&self, path: &str, script: impl Into<Vec<Step>>) -> &Self {
        self.book.lock().unwrap().scripts.remove(path);
        self.then(path, script)
    }

    /// Adds a script for the next request after those. The last one repeats.
    pub fn then(&self, path: &str, script: impl Into<Vec<Step>>) -> &Self {
        self.book
            .lock()
            .unwrap()
            .scripts
            .entry(path.into())
            .or_default()
            .push_back(script.into());
        self
    }

    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn url(&self, path: &str) -> String {
        format!(
            "{}://{}{path}",
            if self.is_tls { "https" } else { "http" },
            self.authority()
        )
    }

    pub fn requests(&self) -> Vec<Message> {
        self.book.lock().unwrap().requests.clone()
    }

    pub fn fetches(&self) -> Vec<Message> {
        self.requests()
            .into_iter()
            .filter(|request| request.target() == "/robots.txt")
            .collect()
    }

    pub fn pages(&self) -> Vec<Message> {
        self.requests()
            .into_iter()
            .filter(|request| request.target() != "/robots.txt")
            .collect()
    }

    pub fn paths(&self) -> Vec<String> {
        self.pages()
            .iter()
            .map(|page| page.target().into())
            .collect()
    }

    pub fn connections(&self) -> usize {
        self.book.lock().unwrap().connections
    }

    pub fn wait_for(&self, path: &str) {
        eventually(path, || {
            self.requests()
                .into_iter()
                .find(|request| request.target() == path)
        });
    }

    fn serve(&self, mut wire: Wire, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
        tls.into_iter().for_each(|config| wire.accept_tls(config));
        loop {
            let mut request = wire.head()?;
            let (number, script) = self.enter(&request);
            for step in script {
                match step {
                    Step::Send(bytes) => wire.write(bytes)?,
                    Step::Repeat(bytes) => loop {
                        wire.write(&bytes)?
                    },
                    Step::Sleep(span) => std::thread::sleep(span),
                    Step::Await(gate) => {
                        while !gate.0.load(Ordering::SeqCst) {
                            std::thread::sleep(super::ms(5));
                        }
                    }
                    Step::ReadBody => {
                        wire.read_body(&mut request)?;
                        self.book.lock().unwrap().requests[number] = request.clone();
                    }
                    Step::Close => return Ok(()),
                    Step::Reset => {
                        wire.reset_on_close();
                        return Ok(());
                    }
                }
            }
            if request.header("connection") == Some("close") {
                return Ok(());
            }
        }
    }

    fn enter(&self, request: &Message) -> (usize, Vec<Step>) {
        let mut book = self.book.lock().unwrap();
        book.requests.push(request.clone());
        let has_own = book.scripts.contains_key(request.target());
        let path = if has_own { request.target() } else { ANY_PAGE };
        let mut script = match book.scripts.get_mut(path) {
            Some(scripts) if scripts.len() > 1 => scripts.pop_front().unwrap(),
            Some(scripts) => scripts[0].clone(),
            None => vec![ok("ok")],
        };
        if !script.iter().any(|step| matches!(step, Step::ReadBody)) {
            script.insert(0, Step::ReadBody);
        }
        (book.requests.len() - 1, script)
    }
}
