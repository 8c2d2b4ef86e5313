//! Threads as /proc numbers them, and as the kernel's records do.
//!
//! The two differ inside a pid namespace. There, a thread's real number is learnt by making the kernel
//! record it: setting its OOM score to what it already is fires a tracepoint and changes nothing.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use probebox_system::proc::{self, in_pid_namespace, number_in_proc};
use procfs_core::process::{Stat, StatFlags};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::cleanup::run::{InstanceRole, RunLock};
use crate::fs::format::RecordField;
use crate::fs::instance::Instance;

/// A live thread.
#[derive(Clone, Debug)]
pub(crate) struct ProcThread {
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
        subject: RecordField,
    },
}

impl Pids {
    pub fn new(run: &RunLock) -> Result<Self> {
        if !in_pid_namespace()? {
            return Ok(Self::Initial);
        }
        let instance = run.create_instance(InstanceRole::Pids)?;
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
    pub fn threads(&self, pid: u32) -> Result<Vec<ProcThread>> {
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

impl ProcThread {
    /// An ending thread is still listed for a moment, after which its number may go to another.
    pub fn is_ending(&self) -> bool {
        let stat = proc::parse::<Stat>(self.folder.join("stat"));
        stat.is_none_or(|it| it.flags & StatFlags::PF_EXITING.bits() != 0)
    }
}

/// In order of creation, so the leader comes first.
pub(crate) fn listed_threads(pid: u32) -> Vec<ProcThread> {
    let thread = |tid| ProcThread {
        tid,
        folder: format!("/proc/{pid}/task/{tid}").into(),
    };
    proc::threads(pid).map(thread).collect()
}

fn renumber(
    threads: Vec<ProcThread>,
    instance: &Instance,
    event: u16,
    subject: RecordField,
) -> Result<Vec<ProcThread>> {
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
    instance.leave_marker()?;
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
        renumbered.push(ProcThread {
            tid: tid.context("no event was recorded")? as u32,
            ..thread
        });
    }
    Ok(renumbered)
}
