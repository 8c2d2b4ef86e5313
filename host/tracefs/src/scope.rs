//! Whose hits are wanted, and the kernel's lists of those threads.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::instance::Instance;
use crate::mount;
use crate::pids::Pids;
use crate::probe::{Place, Probe};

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

/// The kernel keeps one list for events and one for the function tracer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct List {
    file: &'static str,
    follow_forks: &'static str,
}

pub(crate) const EVENTS: List = List {
    file: "set_event_pid",
    follow_forks: "event-fork",
};
pub(crate) const FUNCTIONS: List = List {
    file: "set_ftrace_pid",
    follow_forks: "function-fork",
};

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
            // Threads that leave stay on the lists.
            Self::Cgroup(_) => false,
        }
    }

    /// The threads that are in it now, apart from later children.
    pub(crate) fn threads(&self, pids: &Pids) -> Result<BTreeSet<u32>> {
        let mut tids = BTreeSet::new();
        match self {
            Self::Everything => {}
            Self::Process(pid) => {
                tids.extend(pids.threads(*pid)?.iter().map(|thread| thread.tid));
                ensure!(!tids.is_empty(), "there is no process {pid}");
            }
            Self::Cgroup(folder) => {
                ensure!(
                    pids.is_initial(),
                    "a cgroup cannot be traced from inside a pid namespace\nhelp: run probebox on the host"
                );
                cgroup_threads(folder, &mut tids)
                    .with_context(|| format!("{} is not a cgroup", folder.display()))?;
            }
        }
        Ok(tids)
    }
}

fn cgroup_threads(folder: &Path, tids: &mut BTreeSet<u32>) -> Result<()> {
    let text = mount::read(&folder.join("cgroup.threads"))
        .or_else(|_| mount::read(&folder.join("tasks")))?;
    tids.extend(numbers(&text));
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // One that was removed meanwhile has no threads.
            let _ = cgroup_threads(&entry.path(), tids);
        }
    }
    Ok(())
}

/// Whether a thread that a cgroup no longer lists is alive elsewhere, rather than ending.
pub(crate) fn has_moved(tid: u32) -> bool {
    const PF_EXITING: u64 = 4;
    let flags = || {
        let stat = mount::read(format!("/proc/{tid}/stat").as_ref()).ok()?;
        stat.rsplit_once(") ")?
            .1
            .split(' ')
            .nth(6)?
            .parse::<u64>()
            .ok()
    };
    flags().is_some_and(|flags| flags & PF_EXITING == 0)
}

fn numbers(text: &str) -> impl Iterator<Item = u32> {
    text.lines().filter_map(|line| line.parse().ok())
}

impl List {
    pub fn read(self, instance: &Instance) -> Result<BTreeSet<u32>> {
        Ok(numbers(&instance.read(self.file)?).collect())
    }

    /// Adds what `wanted` returns. It asks again after each write, since a thread may have started
    /// another before it was on the list. A list that was never written to passes everyone.
    pub fn extend(
        self,
        instance: &Instance,
        mut wanted: impl FnMut() -> Result<BTreeSet<u32>>,
    ) -> Result<()> {
        instance.set_option(self.follow_forks)?;
        for _ in 0..16 {
            let text: String = (&wanted()? - &self.read(instance)?)
                .iter()
                .map(|tid| format!("{tid}\n"))
                .collect();
            if text.is_empty() {
                break;
            }
            instance.write(self.file, &text)?;
        }
        Ok(())
    }
}
