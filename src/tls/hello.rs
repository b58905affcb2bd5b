//! Reads the server name from a ClientHello without answering it.

use rustls::server::Acceptor;

use crate::http::Host;

/// The first byte of every TLS connection.
pub const HANDSHAKE_RECORD: u8 = 0x16;

/// What a client's first bytes have shown so far.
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

/// Whether a hello that is [`Hello::Malformed`] is so only because it names this host, whose name
/// rustls rejects, as it does `blog-.shop.example`.
pub fn names_only_oddly(hello: &[u8], host: &Host) -> bool {
    // A valid name of the same length stands in for it, so that rustls still does the reading.
    let name = host.bare();
    let stand_in: String = name
        .chars()
        .map(|c| if c == '.' { c } else { 'x' })
        .collect();
    let lower_case = hello.to_ascii_lowercase();
    let Some(at) = memchr::memmem::find(&lower_case, name.as_bytes()) else {
        return false;
    };
    let patched = [&hello[..at], stand_in.as_bytes(), &hello[at + name.len()..]].concat();
    let read = HelloReader::default().read(&patched);
    matches!(read, Hello::Whole { server_name } if server_name == Some(stand_in))
}

#[cfg(test)]
mod tests {
    use rustls::ClientConnection;

    use super::*;
    use crate::tls::{server_name, unverified_config};

    /// A hello for a name that rustls would not send.
    fn hello_for(name: &str) -> Vec<u8> {
        let valid = name.replace('-', "q");
        let sni = server_name(&Host::parse(&valid).unwrap()).unwrap();
        let mut client = ClientConnection::new(unverified_config().unwrap(), sni).unwrap();
        let mut hello = Vec::new();
        client.write_tls(&mut hello).unwrap();
        let at = memchr::memmem::find(&hello, valid.as_bytes()).unwrap();
        hello[at..at + name.len()].copy_from_slice(name.as_bytes());
        hello
    }

    #[test]
    fn a_name_that_rustls_rejects_passes_for_its_own_host_alone() {
        let host = Host::parse("blog-.a.test").unwrap();
        for (name, is_own) in [
            ("blog-.a.test", true),
            ("blog-.b.test", false),
            ("my.blog-.a.test", false),
        ] {
            let hello = hello_for(name);
            assert!(matches!(
                HelloReader::default().read(&hello),
                Hello::Malformed
            ));
            assert_eq!(names_only_oddly(&hello, &host), is_own, "{name}");
        }
    }
}
