//! Reads the server name from a ClientHello without answering it.

use rustls::server::Acceptor;

/// The first byte of every TLS connection.
pub const HANDSHAKE_RECORD: u8 = 0x16;

pub enum Hello {
    Incomplete,
    Whole { server_name: Option<String> },
    Malformed,
}

#[derive(Default)]
pub struct HelloReader(Acceptor);

impl HelloReader {
    /// Takes the client's next bytes. rustls bounds how many it holds.
    pub fn read(&mut self, mut bytes: &[u8]) -> Hello {
        while !bytes.is_empty() {
            match self.0.read_tls(&mut bytes).map(|_| self.0.accept()) {
                Ok(Ok(None)) => {}
                Ok(Ok(Some(accepted))) => {
                    return Hello::Whole {
                        server_name: accepted.client_hello().server_name().map(str::to_owned),
                    };
                }
                _ => return Hello::Malformed,
            }
        }
        Hello::Incomplete
    }
}
