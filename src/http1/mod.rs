//! HTTP/1 (RFC 9112), as a server towards clients and as a client towards sites.
//!
//! Requests and responses go in and come out. A connection's buffers and framing stay in here.

mod client;
mod codec;
mod pump;
mod read_ahead;
mod server;
mod upload;
mod wire;

pub use self::client::ClientConnection;
pub use self::codec::Malformed;
pub use self::server::{HEAD_TIMEOUT, ServerConnection, Transport, Upgraded};
pub use self::wire::ReadError;
