//! What `crawlgate run` adds to a command, once the CA exists.

use std::process::{Command, Stdio};

use divan::Bencher;

fn main() {
    divan::main();
}

#[divan::bench(args = ["true", "run -- true", "run --capture -- true"], sample_count = 50)]
fn start_to_exit(bencher: Bencher, line: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.toml"), "state_dir = 'state'").unwrap();
    let mut command = Command::new(if line == "true" {
        "true"
    } else {
        env!("CARGO_BIN_EXE_crawlgate")
    });
    command
        .args(line.split(' '))
        .env("CRAWLGATE_CONFIG", folder.path().join("config.toml"))
        .stderr(Stdio::null());
    let mut run = || assert!(command.status().unwrap().success());
    run();
    bencher.bench_local(run);
}
