//! Whose hits are wanted, and the kernel's lists of those threads.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use crate::fs::instance::{Instance, List};
use probebox_probe::{Place, Probe};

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    /// Its threads, and the children that it has from now on.
    Process(u32),
    /// The threads in this folder of the cgroup file system, and below it.
    Cgroup(PathBuf),
}

impl Scope {
    /// Whether the kernel's lists pass this scope's hits and no others, so that it can count them itself.
    pub(crate) fn is_exact_for(&self, probe: &Probe) -> bool {
        match self {
            Self::Everything => true,
            // While one of its threads is being woken or switched to, the list passes the running task.
            Self::Process(_) => match &probe.place {
                Place::Tracepoint { group, .. } => group.ends_with("syscalls"),
                Place::File { .. } => true,
                _ => OUTSIDE_SCHEDULER
                    .iter()
                    .any(|prefix| probe.name.starts_with(prefix)),
            },
            // A thread can join at any moment, so no list can be ready for it.
            Self::Cgroup(_) => false,
        }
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
