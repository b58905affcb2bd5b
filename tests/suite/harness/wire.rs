//! Just enough HTTP/1.1 to send and see exact bytes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use rustls::{ClientConnection, ServerConfig, ServerConnection, StreamOwned};

use super::{PATIENCE, client_trusting};

#[derive(Clone, Debug)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
    pub trailers: String,
    /// When the head had arrived.
    pub at: Instant,
}

impl Message {
    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    /// crawlgate's reason code if it answered, else the status.
    pub fn outcome(&self) -> &str {
        self.header("crawlgate-reason").unwrap_or(self.target())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self
            .head
            .lines()
            .skip(1)
            .filter_map(|line| line.split_once(':'));
        fields
            .find(|(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// One end of a connection.
pub struct Wire {
    stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self {
            stream: BufReader::new(Box::new(socket.try_clone().unwrap())),
            socket,
        }
    }

    pub fn to(port: u16) -> Self {
        Self::new(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    pub fn start_tls(mut self, host: &str, root_pem: &str) -> io::Result<Self> {
        let mut tls = ClientConnection::new(
            client_trusting(root_pem),
            host.to_owned().try_into().unwrap(),
        )
        .unwrap();
        tls.complete_io(&mut self.socket)?;
        self.stream = BufReader::new(Box::new(StreamOwned::new(tls, self.socket.try_clone()?)));
        Ok(self)
    }

    pub fn accept_tls(&mut self, config: Arc<ServerConfig>) {
        let tls = ServerConnection::new(config).unwrap();
        self.stream = BufReader::new(Box::new(StreamOwned::new(
            tls,
            self.socket.try_clone().unwrap(),
        )));
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    /// Sends `METHOD TARGET` with these header lines.
    pub fn send(&mut self, request: &str, headers: &[&str]) -> &mut Self {
        let lines: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        self.write(format!("{request} HTTP/1.1\r\n{lines}\r\n"))
            .unwrap();
        self
    }

    pub fn get(&mut self, target: &str) -> Message {
        self.send(&format!("GET {target}"), &[]).response()
    }

    #[track_caller]
    pub fn response(&mut self) -> Message {
        self.try_response().unwrap()
    }

    pub fn try_response(&mut self) -> io::Result<Message> {
        let mut message = self.head()?;
        self.read_body(&mut message)?;
        Ok(message)
    }

    pub fn head(&mut self) -> io::Result<Message> {
        Ok(Message {
            head: self.lines_until_blank()?,
            body: Vec::new(),
            trailers: String::new(),
            at: Instant::now(),
        })
    }

    pub fn read_body(&mut self, message: &mut Message) -> io::Result<()> {
        if message.header("transfer-encoding").is_none() {
            let length = message
                .header("content-length")
                .map_or(0, |length| length.parse().unwrap());
            message.body = self.take(length)?;
            return Ok(());
        }
        while let size @ 1.. = usize::from_str_radix(self.line()?.trim(), 16).unwrap() {
            message.body.extend(&self.take(size + 2)?[..size]);
        }
        message.trailers = self.lines_until_blank()?;
        Ok(())
    }

    pub fn take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Everything up to the end of the connection.
    pub fn rest(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.stream
            .read_to_end(&mut bytes)
            .map(|_| String::from_utf8_lossy(&bytes).into())
    }

    /// Sends until the peer takes no more, beneath any TLS, while this end goes on reading.
    pub fn flood(&self) {
        let mut socket = self.socket.try_clone().unwrap();
        std::thread::spawn(move || io::copy(&mut io::repeat(b'x').take(1 << 30), &mut socket));
    }

    pub fn half_close(&self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    /// Hangs up at once. Dropping sends nothing while another test's fork holds a copy of the socket.
    pub fn leave(self) {
        // The peer may have hung up first.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Whether the peer has closed, on a connection where it has nothing more to say.
    pub fn has_ended(&self) -> bool {
        self.socket.set_nonblocking(true).unwrap();
        let is_open = self
            .socket
            .peek(&mut [0])
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.socket.set_nonblocking(false).unwrap();
        !is_open
    }

    pub fn reset_on_close(&self) {
        socket2::SockRef::from(&self.socket)
            .set_linger(Some(std::time::Duration::ZERO))
            .unwrap();
    }

    pub fn wait_up_to(&self, limit: std::time::Duration) {
        self.socket.set_read_timeout(Some(limit)).unwrap();
    }

    fn lines_until_blank(&mut self) -> io::Result<String> {
        let mut lines = String::new();
        loop {
            match self.line()? {
                line if line == "\r\n" => return Ok(lines),
                line => lines += &line,
            }
        }
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.stream.read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            Ok(String::from_utf8_lossy(&line).into())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}
