//! The calls to the system's resolver that are under way.
//!
//! A call blocks and cannot be cancelled. So each has a thread of its own, outside the runtime's
//! pool, and a name has one call at a time however often it is asked for. Names whose DNS never
//! answers then hold up neither other names nor the work on files.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::dial::is_overload;
use crate::socket::Descriptor;
use crate::text::duration;

const MAX_LOOKUPS: usize = 4096;
const MAX_ADDRESSES: usize = 16;
const STACK_SIZE: usize = 512 * 1024;

/// How glibc, musl, macOS and Windows say that there is no such name. The standard library keeps only the words.
const NO_SUCH_NAME: [&str; 6] = [
    "not known",
    "No address",
    "does not resolve",
    "no usable address",
    "os error 11001",
    "os error 11004",
];

/// The process's lookups, which outlast a reload.
pub static SYSTEM: LazyLock<Arc<Lookups>> =
    LazyLock::new(|| Lookups::new(MAX_LOOKUPS, ask_the_system));

pub type Answer = Result<Vec<IpAddr>, Failure>;

/// Why a lookup gave no address.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The name does not exist, or has no address.
    Lasting(String),
    /// No name server gave an answer.
    Passing(String),
    /// This process lacks what a lookup needs.
    Overloaded(String),
}

pub struct Lookups {
    pending: Mutex<HashMap<Arc<str>, watch::Receiver<Option<Answer>>>>,
    capacity: usize,
    resolve: Box<dyn Fn(&str) -> Answer + Send + Sync>,
}

impl Lookups {
    fn new(capacity: usize, resolve: impl Fn(&str) -> Answer + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            pending: Mutex::default(),
            capacity,
            resolve: Box::new(resolve),
        })
    }

    pub async fn look_up(self: &Arc<Self>, name: &Arc<str>, limit: Duration) -> Answer {
        let mut lookup = self.join_or_start(name)?;
        let ended = timeout(limit, lookup.wait_for(Option::is_some)).await;
        let answer = ended.ok().and_then(|ended| ended.ok()?.clone());
        let too_slow = || Failure::Passing(format!("no answer within {}", duration(limit)));
        answer.ok_or_else(too_slow)?
    }

    fn join_or_start(
        self: &Arc<Self>,
        name: &Arc<str>,
    ) -> Result<watch::Receiver<Option<Answer>>, Failure> {
        let mut pending = self.pending.lock();
        if let Some(lookup) = pending.get(name) {
            return Ok(lookup.clone());
        }
        if pending.len() >= self.capacity {
            let cause = "too many names are being looked up";
            return Err(Failure::Overloaded(cause.into()));
        }
        let (sender, receiver) = watch::channel(None);
        let lookups = self.clone();
        let own_name = name.clone();
        let call = move || {
            let answer = (lookups.resolve)(&own_name);
            lookups.pending.lock().remove(&own_name);
            sender.send_replace(Some(answer));
        };
        let thread = thread::Builder::new().name("dns".into());
        thread.stack_size(STACK_SIZE).spawn(call).map_err(|error| {
            Failure::Overloaded(format!("no thread can be started to look it up: {error}"))
        })?;
        pending.insert(name.clone(), receiver.clone());
        Ok(receiver)
    }
}

fn ask_the_system(name: &str) -> Answer {
    let _socket = Descriptor::count();
    let addresses = (name, 0).to_socket_addrs()?.map(|address| address.ip());
    Ok(addresses.take(MAX_ADDRESSES).collect())
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let cause = error.to_string();
        if is_overload(&error) {
            Self::Overloaded(cause)
        } else if NO_SUCH_NAME.iter().any(|words| cause.contains(words)) {
            Self::Lasting(cause)
        } else {
            Self::Passing(cause)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use parking_lot::RwLock;

    use super::*;

    const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const PATIENT: Duration = Duration::from_secs(60);

    /// Names that start with `dead` get no answer while `silence` is locked.
    fn lookups(capacity: usize, silence: &'static RwLock<()>) -> Arc<Lookups> {
        Lookups::new(capacity, move |name| {
            if name.starts_with("dead") {
                drop(silence.read());
            }
            Ok(vec![ADDRESS])
        })
    }

    #[test]
    fn a_name_has_one_lookup_however_often_it_is_given_up_and_they_are_bounded() {
        static SILENCE: RwLock<()> = RwLock::new(());
        let silence = SILENCE.write();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let lookups = lookups(2, &SILENCE);
        let ask = |name: &str, limit| runtime.block_on(lookups.look_up(&name.into(), limit));
        for _ in 0..5 {
            let answer = ask("dead1.test", Duration::ZERO);
            assert_eq!(answer, Err(Failure::Passing("no answer within 0ms".into())));
        }
        assert_eq!(ask("live.test", PATIENT), Ok(vec![ADDRESS]));
        ask("dead2.test", Duration::ZERO).unwrap_err();
        let answer = ask("live.test", PATIENT);
        assert!(matches!(answer, Err(Failure::Overloaded(_))), "{answer:?}");

        drop(silence);
        for name in ["dead1.test", "dead2.test", "live.test"] {
            assert_eq!(ask(name, PATIENT), Ok(vec![ADDRESS]));
        }
        assert!(lookups.pending.lock().is_empty());
    }
}
