//! Reads the tree of processes from `/proc`.

use std::collections::HashMap;
use std::fs;

use nix::unistd::{Pid, getpid};

/// This process's descendants, apart from the children in `not_ours` and theirs.
pub fn descendants(not_ours: &[Pid]) -> Vec<Pid> {
    // Only a kernel that does not list each thread's children needs a look at every process.
    let is_listed = fs::exists("/proc/thread-self/children").unwrap_or(false);
    let mut scanned = (!is_listed).then(children_by_parent);
    let mut children_of = |pid| match &mut scanned {
        Some(children) => children.remove(&pid).unwrap_or_default(),
        None => listed_children(pid),
    };
    let mut unvisited = children_of(getpid());
    unvisited.retain(|child| !not_ours.contains(child));
    let mut found = Vec::new();
    while let Some(pid) = unvisited.pop() {
        unvisited.extend(children_of(pid));
        found.push(pid);
    }
    found
}

fn listed_children(pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    let mut children = Vec::new();
    for thread in threads.into_iter().flatten().flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(list.split_whitespace().filter_map(parse_pid));
    }
    children
}

/// Every process's children.
pub fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?));
    for pid in pids {
        if let Some(parent) = parent_of(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name, in brackets, may itself hold spaces and brackets. The state and the parent follow it.
    parse_pid(stat.rsplit_once(") ")?.1.split(' ').nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}
