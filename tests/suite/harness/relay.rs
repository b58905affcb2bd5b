//! A relay that adds the latency which loopback lacks.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::Site;

/// The same site, at a port where bytes and closes take `one_way` in each direction.
pub fn far_away(site: &Site, one_way: Duration) -> Site {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut far = site.clone();
    far.port = listener.local_addr().unwrap().port();
    let port = site.port;
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let site = TcpStream::connect(("127.0.0.1", port)).unwrap();
            delay(
                near.try_clone().unwrap(),
                site.try_clone().unwrap(),
                one_way,
            );
            delay(site, near, one_way);
        }
    });
    far
}

fn delay(mut from: TcpStream, mut to: TcpStream, one_way: Duration) {
    let (sender, in_transit) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 16 * 1024];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            let packet = (Instant::now() + one_way, buffer[..count].to_vec());
            if sender.send(packet).is_err() || count == 0 {
                return;
            }
        }
    });
    thread::spawn(move || {
        to.set_nodelay(true).unwrap();
        for (arrival, bytes) in in_transit {
            thread::sleep(arrival - Instant::now());
            if bytes.is_empty() || to.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
