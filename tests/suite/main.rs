//! The `crawlgate` binary, tested over real sockets and real TLS against sites on loopback.

mod admin;
mod ca;
mod capture;
mod check;
mod clients;
mod commands;
mod endurance;
mod env;
mod faults;
mod forwarding;
mod harness;
mod hosts;
mod limits;
mod local_store;
mod logging;
mod pace;
mod parents;
mod record;
mod reload;
mod robots;
mod run;
mod signals;
mod soak;
mod stores;
mod team;
mod valkey;
