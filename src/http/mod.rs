//! The values of HTTP that every part shares, with no protocol and no policy.

mod body;
mod fields;
mod host;
mod message;
mod target;

pub use self::body::{Body, BodyError, BodySource, Frame, Size};
pub use self::fields::{Fields, is_any, starts_with};
pub use self::host::{Host, HostMap, HostPattern, is_name_byte, split_port};
pub use self::message::{NoAnswer, Request, RequestHead, Response, ResponseHead, Stream};
pub use self::target::{Origin, Scheme, Target, split_url};
