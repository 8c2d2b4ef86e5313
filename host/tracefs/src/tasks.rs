//! Each thread's process and name at the time of a hit.
//!
//! A record holds only a thread id, and by the time it is read the thread may be gone or renamed. So a
//! snapshot of /proc is kept up to date by the kernel's own events, merged into the same timeline.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use crate::buffer::Record;
use crate::format::{Field, until_nul};
use crate::instance::{Instance, number_after};
use crate::mount;
use crate::pids::{Thread, listed_threads, numbered};

/// Room for some thousands of new tasks on each CPU between two reads.
const BUFFER_KB: u64 = 1024;
const MAX_COMM: usize = 15;

#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub pid: u32,
    pub comm: Arc<str>,
    /// It is in the scope until this time: 0 if it never was.
    pub inside_until: u64,
}

pub(crate) struct Tasks {
    known: HashMap<u32, Task>,
    events: Events,
    /// Earlier events may be older than what the snapshot saw.
    snapshot_time: u64,
}

struct Events {
    born: u16,
    child: Field,
    child_name: Field,
    clone_flags: Field,
    renamed: u16,
    /// Some kernels record only the thread that did the renaming.
    renamed_task: Option<Field>,
    new_name: Field,
    freed: u16,
    freed_task: Field,
}

impl Tasks {
    /// Starts recording, in an instance of its own: there, a flood of hits cannot push these events out.
    pub fn follow(instance: &Instance) -> Result<Self> {
        instance.resize(BUFFER_KB)?;
        let enable = |group, name| {
            let (event, format) = instance.builtin(group, name)?;
            instance.enable(&event, true).map(|()| format)
        };
        let born = enable("task", "task_newtask")?;
        let renamed = enable("task", "task_rename")?;
        let freed = enable("sched", "sched_process_free")?;
        let events = Events {
            born: born.id,
            child: born.field("pid")?,
            child_name: born.field("comm")?,
            clone_flags: born.field("clone_flags")?,
            renamed: renamed.id,
            renamed_task: renamed.field("pid").ok(),
            new_name: renamed.field("newcomm")?,
            freed: freed.id,
            freed_task: freed.field("pid")?,
        };
        Ok(Self {
            known: HashMap::default(),
            events,
            snapshot_time: 0,
        })
    }

    /// Notes the threads of one process, leader first, as being in the scope.
    pub fn add_process(&mut self, threads: &[Thread]) {
        for thread in threads {
            if let Some(comm) = read_comm(&thread.folder) {
                self.known.insert(
                    thread.tid,
                    Task {
                        pid: threads[0].tid,
                        comm,
                        inside_until: u64::MAX,
                    },
                );
            }
        }
    }

    pub fn add_every_process(&mut self) {
        for (pid, _) in numbered("/proc".into()) {
            self.add_process(&listed_threads(pid));
        }
    }

    /// Notes threads as being in the scope. `in_proc` says that /proc knows them by these numbers.
    pub fn admit(&mut self, tids: &BTreeSet<u32>, in_proc: bool) {
        for &tid in tids {
            self.known
                .entry(tid)
                .or_insert_with(|| look_up(tid, in_proc))
                .inside_until = u64::MAX;
        }
    }

    pub fn dismiss(&mut self, tids: &BTreeSet<u32>, now: u64) {
        for tid in tids {
            self.known
                .entry(*tid)
                .and_modify(|task| task.inside_until = now);
        }
    }

    pub fn end_snapshot(&mut self, now: u64) {
        self.snapshot_time = now;
    }

    /// After events were lost, any entry may be out of date.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    pub fn get(&self, tid: u32) -> Option<&Task> {
        self.known.get(&tid)
    }

    pub fn apply(&mut self, record: &Record) -> Option<()> {
        let (events, bytes, actor) = (&self.events, record.bytes, record.common.tid);
        let name = |field: Field| {
            Some(Arc::from(String::from_utf8_lossy(until_nul(
                field.bytes(bytes)?,
            ))))
        };
        if record.common.event == events.born {
            let tid = events.child.integer(bytes)? as u32;
            let is_thread = events.clone_flags.integer(bytes)? & libc::CLONE_THREAD as u64 != 0;
            let parent = self.known.get(&actor);
            let seen = self
                .known
                .get(&tid)
                .filter(|_| record.time < self.snapshot_time);
            let inside = |task: &Task| task.inside_until > record.time;
            let task = Task {
                pid: if is_thread { parent.or(seen)?.pid } else { tid },
                comm: name(events.child_name)?,
                inside_until: if parent.is_some_and(inside) || seen.is_some_and(inside) {
                    u64::MAX
                } else {
                    0
                },
            };
            self.known.insert(tid, task);
        } else if record.common.event == events.renamed {
            let tid = events
                .renamed_task
                .map_or(Some(actor), |field| Some(field.integer(bytes)? as u32))?;
            self.known.get_mut(&tid)?.comm = name(events.new_name)?;
        } else if record.common.event == events.freed {
            self.known
                .remove(&(events.freed_task.integer(bytes)? as u32));
        }
        Some(())
    }
}

/// What /proc says now. A thread that is not there is taken for a process, without a name.
fn look_up(tid: u32, in_proc: bool) -> Task {
    let folder = Path::new("/proc").join(tid.to_string());
    let found = || {
        let pid = number_after(&mount::read(&folder.join("status")).ok()?, "Tgid:")?;
        Some((pid as u32, read_comm(&folder)?))
    };
    let (pid, comm) = in_proc
        .then(found)
        .flatten()
        .unwrap_or_else(|| (tid, "".into()));
    Task {
        pid,
        comm,
        inside_until: 0,
    }
}

fn read_comm(folder: &Path) -> Option<Arc<str>> {
    let shown = std::fs::read(folder.join("comm")).ok()?;
    Some(String::from_utf8_lossy(real_comm(shown.strip_suffix(b"\n")?)).into())
}

/// /proc shows kernel threads' names at full length, and adds to a worker's what it last worked on.
fn real_comm(shown: &[u8]) -> &[u8] {
    let is_worker = shown.starts_with(b"kworker/") && !shown.starts_with(b"kworker/R-");
    let end = shown
        .iter()
        .position(|&byte| is_worker && b"-+".contains(&byte));
    &shown[..end.unwrap_or(shown.len()).min(MAX_COMM)]
}
