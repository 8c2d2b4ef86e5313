//! What one run owns in tracefs, the lock that shows it to be alive, and its removal.
//!
//! A run's instances and event group carry a random number. The run locks the byte at that offset of
//! `dynamic_events` before it creates anything, and lets go when all is gone. Every mount of tracefs
//! shares that inode, so the lock means the same in every namespace, and the kernel drops it on death.
//! Whoever gets a run's lock may therefore remove what bears its number.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::define::syntax::DynamicEvent;
use crate::fs::instance::Instance;
use crate::fs::mount::{Tracefs, still_in_use, unless_gone};
use crate::fs::names::EventName;

const PREFIX: &str = "probebox_";
const DIGITS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunId(i64);

impl RunId {
    /// From the name of a run's group or main instance, and from no other name.
    pub fn parse(name: &str) -> Option<Self> {
        let id = Self(i64::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok()?);
        (id.0 >> (DIGITS * 4) == 0 && id.to_string() == name).then_some(id)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{PREFIX}{:0DIGITS$x}", self.0)
    }
}

/// What an instance is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum InstanceRole {
    Hits,
    Returns,
    Twins,
    Tasks,
    Pids,
}

impl InstanceRole {
    const ALL: [Self; 5] = [
        Self::Hits,
        Self::Returns,
        Self::Twins,
        Self::Tasks,
        Self::Pids,
    ];

    fn suffix(self) -> &'static str {
        match self {
            Self::Hits => "",
            Self::Returns => "_returns",
            Self::Twins => "_twins",
            Self::Tasks => "_tasks",
            Self::Pids => "_pids",
        }
    }
}

/// The lock on one run.
pub(crate) struct RunLock {
    pub tracefs: Tracefs,
    pub id: RunId,
    events: Cell<usize>,
    /// Should the janitor die with us, closing these still ends recording.
    held_buffers: RefCell<Vec<File>>,
    _lock: File,
}

impl RunLock {
    pub fn begin(tracefs: &Tracefs) -> Result<Self> {
        let mut random = [0; 8];
        getrandom(&mut random[..DIGITS / 2], GetRandomFlags::empty())?;
        let id = RunId(i64::from_le_bytes(random));
        Self::lock(tracefs, id, libc::F_OFD_SETLK).context("cannot take this run's lock in tracefs")
    }

    /// Waits until the run has ended, however it does.
    pub fn inherit(tracefs: &Tracefs, id: RunId) -> io::Result<Self> {
        Self::lock(tracefs, id, libc::F_OFD_SETLKW)
    }

    fn lock(tracefs: &Tracefs, id: RunId, command: libc::c_int) -> io::Result<Self> {
        let file = tracefs.lock_file()?;
        let range = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: id.0,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and both commands only read the `flock` that they are given.
        while unsafe { libc::fcntl(file.as_raw_fd(), command, &range) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(Self {
            tracefs: tracefs.clone(),
            id,
            events: Cell::new(0),
            held_buffers: RefCell::default(),
            _lock: file,
        })
    }

    pub fn create_instance(&self, role: InstanceRole) -> Result<Instance> {
        let instance = Instance::create(self.instance_path(role))?;
        let held = instance.hold_buffers()?;
        self.held_buffers.borrow_mut().push(held);
        Ok(instance)
    }

    fn instance_path(&self, role: InstanceRole) -> PathBuf {
        self.tracefs
            .path()
            .join(format!("instances/{}{}", self.id, role.suffix()))
    }

    /// `kprobe_profile` leaves out groups, so the event's own name carries the run's number too.
    pub fn next_event_name(&self) -> EventName {
        let number = self.events.replace(self.events.get() + 1);
        let group = self.id.to_string();
        EventName::new(&group, &format!("{group}_{number}")).expect("the name is an identifier")
    }

    pub fn silence(&self) {
        for role in InstanceRole::ALL {
            // It may not exist, and removing it does the same in any case.
            let _ = Instance::left_at(self.instance_path(role)).record(false);
        }
    }

    /// Removes all that it can, and returns the first failure. `progress` counts sites.
    pub fn remove(&self, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        // An instance with an open file cannot be removed.
        self.held_buffers.take();
        self.silence();
        // An event probe is a trigger on its tracepoint, and must be taken off while that is still there.
        for role in [InstanceRole::Hits, InstanceRole::Twins] {
            let _ = Instance::left_at(self.instance_path(role)).disable_group(&self.id.to_string());
        }
        // Removing an instance waits once for running handlers; deleting events first would wait for each.
        let instances =
            InstanceRole::ALL.map(|role| Instance::left_at(self.instance_path(role)).remove());
        let events = self.delete_events(progress);
        instances.into_iter().collect::<Result<()>>().and(events)
    }

    fn delete_events(&self, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        let group = self.id.to_string();
        // The list skips lines when others delete theirs during the read, so ask the folder as well.
        let folder = self.tracefs.path().join("events").join(&group);
        for _ in 0..100 {
            let mut sites = self.tracefs.definitions()?;
            sites.retain(|site| site.group == group);
            sites.sort_by(|a, b| a.event.cmp(&b.event));
            let (mut done, mut result) = (0, Ok(()));
            for event in sites.chunk_by(|a, b| a.event == b.event) {
                progress(done, sites.len());
                let name = EventName::new(&group, &event[0].event).map_err(anyhow::Error::msg)?;
                let deleted = unless_gone(self.tracefs.submit(&DynamicEvent::delete(&name)));
                result = result.and(deleted.with_context(|| still_in_use(&name)));
                done += event.len();
            }
            result?;
            if !folder.exists() {
                break;
            }
        }
        Ok(())
    }
}

/// Locks every run that has left something behind and is not alive.
fn dead_runs(tracefs: &Tracefs) -> Result<Vec<RunLock>> {
    let mut ids: BTreeSet<RunId> = tracefs
        .definitions()?
        .iter()
        .filter_map(|site| RunId::parse(&site.group))
        .collect();
    for entry in fs::read_dir(tracefs.path().join("instances"))? {
        let name = entry?.file_name();
        let name = name.to_string_lossy();
        ids.extend(
            InstanceRole::ALL
                .iter()
                .filter_map(|role| RunId::parse(name.strip_suffix(role.suffix())?)),
        );
    }
    let lock = |id| match RunLock::lock(tracefs, id, libc::F_OFD_SETLK) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        other => Some(other.context("cannot test a run's lock in tracefs")),
    };
    ids.into_iter().filter_map(lock).collect()
}

/// How many dead runs have left something behind.
pub fn leftovers(tracefs: &Tracefs) -> Result<usize> {
    Ok(dead_runs(tracefs)?.len())
}

/// Removes what dead runs left behind, and returns their names. Live runs, persistent probes and other
/// tools' probes stay.
pub fn clean(tracefs: &Tracefs) -> Result<Vec<String>> {
    let runs = dead_runs(tracefs)?;
    runs.iter().for_each(RunLock::silence);
    let remove = |run: RunLock| run.remove(&mut |_, _| {}).map(|()| run.id.to_string());
    // One that is stuck must not keep the others from being tried.
    let outcomes: Vec<_> = runs.into_iter().map(remove).collect();
    outcomes.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runs_own_spelling_is_taken_for_a_run() {
        assert_eq!(RunId::parse("probebox_0000000000ff"), Some(RunId(255)));
        for name in [
            "probebox",
            "probebox_ff",
            "probebox_+000000000ff",
            "probebox_0000000000FF",
            "probe",
        ] {
            assert_eq!(RunId::parse(name), None, "{name}");
        }
    }
}
