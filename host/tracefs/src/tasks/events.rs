//! The kernel's events that tell of tasks: their births, names, cgroups and ends.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use probebox_probe::Probe;

use crate::cleanup::run::RunLock;
use crate::define::syntax::{DynamicEvent, FetchArg, NamedFetch, Probed};
use crate::fs::format::{RecordField, until_nul};
use crate::fs::instance::Instance;
use crate::read::buffer::Record;
use crate::tasks::cgroup::CgroupId;

/// Room for some thousands of new tasks on each CPU between two reads.
const BUFFER_KB: u64 = 1024;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// What the task that wrote a record did, or saw happen.
pub(crate) enum TaskEvent<'a> {
    Born(Birth),
    /// Some kernels do not say which thread.
    Renamed {
        tid: Option<u32>,
        name: Arc<str>,
    },
    Exited,
    Freed(u32),
    CgroupMade(CgroupId, &'a Path),
    /// This thread did. A leader may or may not have taken its threads along.
    Moved(CgroupId, u32),
    /// Its next child, if that is placed, starts in the cgroup with this id.
    Placing(u32),
}

pub(crate) struct Birth {
    pub tid: u32,
    pub name: Arc<str>,
    pub is_thread: bool,
    /// It did not take its parent's cgroup.
    pub is_placed: bool,
}

/// Each with the fields that it needs.
#[derive(Clone, Copy)]
enum TaskFields {
    Born([RecordField; 3]),
    Renamed(Option<RecordField>, RecordField),
    Exited,
    Freed(RecordField),
    CgroupMade([RecordField; 3]),
    Moved([RecordField; 3]),
    Placing(RecordField),
}

pub(crate) struct TaskEvents {
    instance: Instance,
    layouts: HashMap<u16, TaskFields>,
}

impl TaskEvents {
    /// Starts recording, in an instance of its own: there, a flood of hits cannot push these events out.
    pub fn record(instance: &Instance) -> Result<Self> {
        instance.resize(BUFFER_KB, 1)?;
        let mut events = Self {
            instance: instance.clone(),
            layouts: HashMap::default(),
        };
        events.enable("task", "task_newtask", |field| {
            Ok(TaskFields::Born([
                field("pid")?,
                field("comm")?,
                field("clone_flags")?,
            ]))
        })?;
        events.enable("task", "task_rename", |field| {
            Ok(TaskFields::Renamed(field("pid").ok(), field("newcomm")?))
        })?;
        events.enable("sched", "sched_process_exit", |_| Ok(TaskFields::Exited))?;
        events.enable("sched", "sched_process_free", |field| {
            Ok(TaskFields::Freed(field("pid")?))
        })?;
        Ok(events)
    }

    pub fn record_cgroups(&mut self) -> Result<()> {
        self.enable("cgroup", "cgroup_mkdir", |field| {
            Ok(TaskFields::CgroupMade([
                field("root")?,
                field("id")?,
                field("path")?,
            ]))
        })?;
        for name in ["cgroup_attach_task", "cgroup_transfer_tasks"] {
            self.enable("cgroup", name, |field| {
                Ok(TaskFields::Moved([
                    field("dst_root")?,
                    field("dst_id")?,
                    field("pid")?,
                ]))
            })?;
        }
        Ok(())
    }

    /// No tracepoint says where `clone3` puts a child, so `probe` reads the cgroup's id.
    pub fn record_placing(&mut self, run: &RunLock, probe: &Probe) -> Result<()> {
        let name = run.next_event_name();
        let define = || {
            let id = NamedFetch::new("cgroup", FetchArg::of(&probe.reads[0])?);
            run.tracefs.define(&DynamicEvent::define(
                &name,
                &Probed::at(&probe.place, false)?,
                &[id],
            )?)
        };
        define().map_err(anyhow::Error::msg)?;
        self.enable(name.group(), name.name(), |field| {
            Ok(TaskFields::Placing(field("cgroup")?))
        })
    }

    fn enable(
        &mut self,
        group: &str,
        name: &str,
        layout: impl Fn(&dyn Fn(&str) -> Result<RecordField>) -> Result<TaskFields>,
    ) -> Result<()> {
        let (event, format) = self.instance.builtin(group, name)?;
        self.layouts
            .insert(format.id, layout(&|name| format.field(name))?);
        self.instance.enable(&event, true)
    }

    pub fn decode<'a>(&self, record: &Record<'a>) -> Option<TaskEvent<'a>> {
        let number = |field: RecordField| Some(field.integer(record.bytes)? as u32);
        let cgroup = |hierarchy, id| {
            let (hierarchy, id) = number(hierarchy).zip(number(id))?;
            Some(CgroupId { hierarchy, id })
        };
        let text = |field: RecordField| field.bytes(record.bytes).map(until_nul);
        let name = |field| Some(String::from_utf8_lossy(text(field)?).into());
        Some(match *self.layouts.get(&record.common.event)? {
            TaskFields::Born([tid, comm, flags]) => {
                let flags = flags.integer(record.bytes)?;
                TaskEvent::Born(Birth {
                    tid: number(tid)?,
                    name: name(comm)?,
                    is_thread: flags & libc::CLONE_THREAD as u64 != 0,
                    is_placed: flags & CLONE_INTO_CGROUP != 0,
                })
            }
            TaskFields::Renamed(tid, comm) => TaskEvent::Renamed {
                tid: tid.and_then(number),
                name: name(comm)?,
            },
            TaskFields::Exited => TaskEvent::Exited,
            TaskFields::Freed(tid) => TaskEvent::Freed(number(tid)?),
            TaskFields::CgroupMade([hierarchy, id, path]) => TaskEvent::CgroupMade(
                cgroup(hierarchy, id)?,
                OsStr::from_bytes(text(path)?).as_ref(),
            ),
            TaskFields::Moved([hierarchy, id, tid]) => {
                TaskEvent::Moved(cgroup(hierarchy, id)?, number(tid)?)
            }
            TaskFields::Placing(id) => TaskEvent::Placing(number(id)?),
        })
    }
}
