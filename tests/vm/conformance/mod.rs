//! What must hold on every kernel. These tests use no test module and no debug package.

mod counts;
mod endings;
mod interference;
mod losses;
mod reads;
mod stacks;

use std::fs;

use probebox_tests::{
    Output, Running, Signal, command, probebox, read, sh, tracefs, wait_until, workload, write,
};

use crate::running::mechanisms::has_fprobes;
use crate::running::{Gate, account, number, run};

const TEE: &str = "__x64_sys_tee";
const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

/// Makes a cgroup, or finds one that an earlier test made.
fn cgroup(name: &str) -> String {
    let folder = format!("/sys/fs/cgroup/{name}");
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The summary's `hits`, `lost`, `missed` and `unfinished`, whose sum is the number of calls.
fn whole_account(output: &Output) -> [u64; 4] {
    let [hits, lost, missed] = account(output);
    [hits, lost, missed, number(&output.summary()["unfinished"])]
}

/// Starts the runs side by side, and waits until all are recording.
fn arm_all(runs: impl IntoIterator<Item = String>) -> Vec<Running> {
    let started: Vec<_> = runs.into_iter().map(|words| run(&words).spawn()).collect();
    started.into_iter().map(Running::armed).collect()
}

fn stop_all(runs: Vec<Running>) -> Vec<Output> {
    runs.iter().for_each(|run| run.signal(Signal::INT));
    runs.into_iter().map(|run| run.wait().exited(0)).collect()
}

/// Waits until so many tasks are asleep at gates.
fn wait_for_sleepers(sleepers: usize) {
    wait_until("they are asleep", || {
        read("/proc/locks").matches("-> FLOCK").count() == sleepers
    });
}

/// Waits until a script has printed something and then gone to sleep.
fn wait_until_quiet(subject: &mut Running) {
    subject.wait_for("it has gone quiet", |it| {
        !it.stdout().is_empty() && it.is_asleep()
    });
}
