//! An address that a captured command may reach unchecked.

use crate::http::Host;

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Forward {
    pub host: Host,
    pub port: u16,
}

impl Forward {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let with_host = if text.contains(':') {
            text.into()
        } else {
            format!("localhost:{text}")
        };
        match Host::parse_with_port(&with_host) {
            Some((host, Some(port))) => Ok(Self { host, port }),
            _ => Err(
                "write a port of this machine, as 5432, or a host with its port, as db.example:5432",
            ),
        }
    }
}
