//! Probes in user programs.

mod changes;
mod copies;
mod debian;
mod ends;
mod files;
mod fixtures;
mod places;
mod returns;
mod values;

use probebox_tests::{Output, read};
use serde_json::Value;

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

/// One value of each event.
fn values_of(run: &Output, name: &str) -> Vec<Value> {
    let events = run.json("event").into_iter();
    events.map(|event| event["values"][name].clone()).collect()
}

/// Whether the process is waiting for its standard input.
fn is_reading(pid: u32) -> bool {
    read(format!("/proc/{pid}/syscall")).starts_with("0 0x0 ")
}
