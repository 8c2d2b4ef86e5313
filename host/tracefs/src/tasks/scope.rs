//! The kernel's lists of the threads whose hits are wanted.

use std::collections::BTreeSet;

use anyhow::Result;
use probebox_probe::{Place, Probe, Scope};

use crate::fs::instance::{Instance, List};

/// Families of functions that the scheduler never calls. Any other might be, so leaving one out costs
/// only set-up time.
const OUTSIDE_SCHEDULER: [&str; 8] = [
    "__x64_sys_",
    "__arm64_sys_",
    "ksys_",
    "do_sys_",
    "vfs_",
    "tcp_",
    "udp_",
    "nf_",
];

/// Whether the kernel's lists pass the scope's hits and no others, so that none needs a check of its own.
pub(crate) fn is_exact(scope: &Scope, probe: &Probe) -> bool {
    match (scope, &probe.place) {
        (Scope::Everything, _) | (Scope::Process(_), Place::File { .. }) => true,
        // While one of its threads is being woken or switched to, the list passes the running task.
        (Scope::Process(_), Place::Tracepoint { group, .. }) => group.ends_with("syscalls"),
        (Scope::Process(_), _) => OUTSIDE_SCHEDULER
            .iter()
            .any(|it| probe.name.starts_with(it)),
        // A thread can join at any moment, so no list can be ready for it.
        (Scope::Cgroup(_), _) => false,
    }
}

/// The threads on an instance's list.
pub(crate) fn listed(instance: &Instance) -> Result<BTreeSet<u32>> {
    Ok(numbers(&instance.read(List::Threads.file())?).collect())
}

pub(crate) fn numbers(text: &str) -> impl Iterator<Item = u32> {
    text.lines().filter_map(|line| line.parse().ok())
}

/// Confines an instance's events to what `wanted` returns, and to those threads' children. It asks again
/// after each write, since a thread may have started another before it was on the list.
///
/// The function tracer's own list is never used: it loses a thread whose exec gives it the leader's id.
pub(crate) fn confine(
    instance: &Instance,
    wanted: impl Fn() -> Result<BTreeSet<u32>>,
) -> Result<()> {
    instance.set_option("event-fork")?;
    for _ in 0..16 {
        let missing = &wanted()? - &listed(instance)?;
        if missing.is_empty() {
            break;
        }
        instance.extend(List::Threads, missing)?;
    }
    Ok(())
}
