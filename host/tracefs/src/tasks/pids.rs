//! Threads as /proc numbers them, and as the kernel's records do.
//!
//! The two differ inside a pid namespace. There, a thread's real number is learnt by making the kernel
//! record it: setting its OOM score to what it already is fires a tracepoint and changes nothing.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::cleanup::run::{Role, Run};
use crate::fs::format::Field;
use crate::fs::instance::{Instance, number_after};
use crate::fs::mount;

const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// A live thread.
#[derive(Clone, Debug)]
pub(crate) struct Thread {
    /// The kernel's number for it.
    pub tid: u32,
    /// Its folder in /proc.
    pub folder: PathBuf,
}

pub(crate) enum Pids {
    Initial,
    Nested {
        instance: Instance,
        event: u16,
        subject: Field,
    },
}

impl Pids {
    pub fn new(run: &Run) -> Result<Self> {
        if !in_pid_namespace()? {
            return Ok(Self::Initial);
        }
        let instance = run.create_instance(Role::Pids)?;
        let (event, format) = instance.builtin("oom", "oom_score_adj_update")?;
        instance.resize(0, 1)?;
        instance.enable(&event, true)?;
        Ok(Self::Nested {
            instance,
            event: format.id,
            subject: format.field("pid")?,
        })
    }

    pub fn is_initial(&self) -> bool {
        matches!(self, Self::Initial)
    }

    /// The threads of a process, which `pid` names in our namespace. One that has ended has none.
    pub fn threads(&self, pid: u32) -> Result<Vec<Thread>> {
        match self {
            Self::Initial => Ok(listed_threads(pid)),
            Self::Nested {
                instance,
                event,
                subject,
            } => {
                let threads = number_in_proc(pid).map(listed_threads).unwrap_or_default();
                // Capabilities belong to a thread, so a short-lived one can give one up.
                std::thread::scope(|scope| {
                    scope
                        .spawn(|| renumber(threads, instance, *event, *subject))
                        .join()
                })
                .map_err(|_| anyhow!("a thread panicked"))?
                .context("cannot learn the kernel's thread ids from inside this pid namespace")
            }
        }
    }
}

impl Thread {
    /// An ending thread is still listed for a moment, after which its number may go to another.
    pub fn is_ending(&self) -> bool {
        const PF_EXITING: u64 = 4;
        let flags = || {
            let stat = mount::read(&self.folder.join("stat")).ok()?;
            let flags = stat.rsplit_once(") ")?.1.split(' ').nth(6)?;
            flags.parse::<u64>().ok()
        };
        flags().is_none_or(|flags| flags & PF_EXITING != 0)
    }
}

/// Whether this process numbers others differently from the kernel's records.
pub fn in_pid_namespace() -> Result<bool> {
    let namespace = fs::metadata("/proc/self/ns/pid")
        .context("cannot find this process in /proc\nhelp: mount -t proc proc /proc")?;
    Ok(namespace.ino() != INITIAL_PID_NAMESPACE)
}

/// In order of creation, so the leader comes first.
pub(crate) fn listed_threads(pid: u32) -> Vec<Thread> {
    let folders = numbered(format!("/proc/{pid}/task").into());
    folders
        .into_iter()
        .map(|(tid, folder)| Thread { tid, folder })
        .collect()
}

/// The entries of a folder that are named by a number.
pub(crate) fn numbered(folder: PathBuf) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
        .collect()
}

/// What /proc calls a process, if it exists. /proc may belong to an outer namespace.
pub fn number_in_proc(pid: u32) -> Option<u32> {
    let pidfd = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
    let info = mount::read(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()).as_ref()).ok()?;
    Some(number_after(&info, "Pid:")? as u32)
}

fn renumber(
    threads: Vec<Thread>,
    instance: &Instance,
    event: u16,
    subject: Field,
) -> Result<Vec<Thread>> {
    // With this capability, a write would also become the lowest score that the process may set.
    let mut sets = capabilities(None)?;
    sets.effective.remove(CapabilitySet::SYS_RESOURCE);
    set_capabilities(None, sets)?;

    let mut buffers = instance.open_buffers()?;
    let mut drain = || -> Result<Vec<(u32, Option<u64>)>> {
        let mut records = Vec::new();
        for (_, buffer) in &mut buffers {
            while buffer.peek(0)?.is_some()
                && let Some(record) = buffer.take()
            {
                let about = subject
                    .integer(record.bytes)
                    .filter(|_| record.common.event == event);
                records.push((record.common.tid, about));
            }
        }
        Ok(records)
    };
    // Anyone may fire the tracepoint, but only this thread leaves a marker here.
    instance.write("trace_marker", "probebox")?;
    let (writer, _) = *drain()?
        .iter()
        .find(|(_, about)| about.is_none())
        .context("no marker was recorded")?;

    let mut renumbered = Vec::new();
    for thread in threads {
        let score = thread.folder.join("oom_score_adj");
        match fs::read(&score).and_then(|value| fs::write(&score, value)) {
            Err(_) if !thread.folder.exists() => continue,
            written => written.with_context(|| format!("cannot write to {}", score.display()))?,
        }
        let tid = drain()?
            .iter()
            .find_map(|&(by, about)| about.filter(|_| by == writer));
        renumbered.push(Thread {
            tid: tid.context("no event was recorded")? as u32,
            ..thread
        });
    }
    Ok(renumbered)
}
