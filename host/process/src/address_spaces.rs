//! What each process had mapped at the time of a hit.
//!
//! By the time that a hit is read, its process may be gone or may be another program. Tracefs has no
//! event for mapping a file, so perf's records are merged into the same timeline.

use std::collections::{BTreeMap, VecDeque};
use std::fs::Metadata;
use std::io;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};
use probebox_system::monotonic_ns;
use probebox_system::proc::{self, number_in_proc};

use crate::containers::{ContainerRoot, ContainerRoots};
use crate::maps::{self, Mapping};

/// Room for some hundreds of new programs on each CPU between two reads.
const BUFFER_BYTES: usize = 256 << 10;
/// Of one process. The kernel's own limit on mappings is about the same.
const MAX_MAPPINGS: usize = 1 << 16;
/// Marks a change of name that is due to exec.
const COMM_EXEC: u16 = 1 << 13;

/// A process's mappings, by where they start.
pub(crate) type AddressSpace = BTreeMap<u64, Mapping>;

#[derive(Default)]
pub(crate) struct ProcessMaps {
    pub space: AddressSpace,
    /// Kept only once it has mapped a probed file, as it keeps a container's mounts busy.
    pub container: Option<Arc<ContainerRoot>>,
    /// It ends with the last of them, which need not be the first.
    threads: HashSet<u32>,
}

enum MapsEvent {
    Mapped(u32, Mapping),
    Forked { child: u32, parent: u32 },
    Executed(u32),
    ThreadStarted { pid: u32, tid: u32 },
    ThreadEnded { pid: u32, tid: u32 },
    Lost,
}

pub(crate) struct AddressSpaces {
    buffers: Vec<Sampler>,
    known: HashMap<u32, ProcessMaps>,
    containers: ContainerRoots,
    /// The files in which hits have stacks.
    probed: Vec<Metadata>,
    /// The traced process and its descendants.
    traced: HashSet<u32>,
    /// By time.
    pending: VecDeque<(u64, MapsEvent)>,
    /// No change from before this time is still in a buffer.
    read_at: u64,
    /// What those have mapped since this was last taken.
    mapped: Vec<Mapping>,
}

fn load(pid: u32) -> ProcessMaps {
    let mappings = maps::of_process(pid).into_iter().flatten();
    // The /proc of an outer pid namespace numbers threads otherwise than perf does.
    let threads = match number_in_proc(pid) == Some(pid) {
        true => maps::threads(pid).collect(),
        false => HashSet::from_iter([pid]),
    };
    ProcessMaps {
        space: mappings.map(|it| (it.range.start, it)).collect(),
        container: None,
        threads,
    }
}

fn is_among(mapping: &Mapping, files: &[Metadata]) -> bool {
    files.iter().any(|file| mapping.is_of(file))
}

impl AddressSpaces {
    pub fn follow(traced: Option<u32>) -> io::Result<Self> {
        let mut builder = Builder::new(Software::DUMMY);
        (builder.any_pid().enabled(true))
            .mmap(true)
            .mmap2(true)
            .comm(true)
            .comm_exec(true)
            .task(true)
            .sample(SampleFlag::TIME)
            .sample_id_all(true)
            .clockid(Clock::MONOTONIC);
        // SAFETY: sysconf only reads its argument.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
        let mut buffers = Vec::new();
        for cpu in 0..cpus {
            match builder.one_cpu(cpu).build() {
                Err(offline) if offline.raw_os_error() == Some(libc::ENODEV) => {}
                counter => buffers.push(counter?.sampled(BUFFER_BYTES)?),
            }
        }
        Ok(Self {
            buffers,
            known: traced.iter().map(|&pid| (pid, load(pid))).collect(),
            containers: ContainerRoots::default(),
            probed: Vec::new(),
            traced: traced.into_iter().collect(),
            pending: VecDeque::new(),
            read_at: 0,
            mapped: Vec::new(),
        })
    }

    /// Learns of the processes that map these files now, as one may be gone by the time that its hit is read.
    /// With a `scope`, only that process and its descendants can have hits.
    pub fn expect_hits_in(&mut self, probed: Vec<Metadata>, scope: Option<u32>) {
        if probed.len() == self.probed.len() {
            return;
        }
        self.probed = probed;
        let pids: HashSet<u32> = match scope {
            // An orphan is no longer listed among the descendants.
            Some(pid) => self
                .traced
                .iter()
                .copied()
                .chain(proc::family(pid))
                .collect(),
            None => proc::processes().collect(),
        };
        for pid in pids {
            let process = load(pid);
            if process.space.values().any(|it| is_among(it, &self.probed)) {
                self.known.entry(pid).or_insert(process).container = self.containers.of(pid);
            }
        }
    }

    fn read(&mut self) {
        self.read_at = monotonic_ns();
        for buffer in &mut self.buffers {
            while let Some(record) = buffer.next_record() {
                // The time is all that was asked for, and it comes last.
                let time = record.to_contiguous().last_chunk().copied();
                self.pending
                    .extend(time.map(u64::from_ne_bytes).zip(change(&record)));
            }
        }
        (self.pending.make_contiguous()).sort_by_key(|(time, _)| *time);
    }

    /// Makes the changes up to this time, and keeps the buffers from filling.
    pub fn advance(&mut self, time: u64) {
        self.read();
        self.apply(time);
    }

    fn apply(&mut self, until: u64) {
        while let Some((_, change)) = self.pending.pop_front_if(|(time, _)| *time <= until) {
            match change {
                MapsEvent::Mapped(pid, mapping) => {
                    if self.traced.contains(&pid) {
                        self.mapped.push(mapping.clone());
                    }
                    let Some(process) = self.known.get_mut(&pid) else {
                        continue;
                    };
                    let (space, container) = (&mut process.space, &mut process.container);
                    if is_among(&mapping, &self.probed) {
                        *container = self.containers.of(pid).or(container.take());
                    }
                    // Nothing announces an unmapping, so what this lies over is dropped now.
                    let over = space.extract_if(mapping.range.clone(), |_, _| true);
                    over.for_each(drop);
                    if space.len() < MAX_MAPPINGS {
                        space.insert(mapping.range.start, mapping);
                    }
                }
                MapsEvent::Forked { child, parent } => {
                    let inherit = |parent: &ProcessMaps| ProcessMaps {
                        space: parent.space.clone(),
                        container: parent.container.clone(),
                        threads: HashSet::from_iter([child]),
                    };
                    match self.known.get(&parent).map(inherit) {
                        Some(maps) => self.known.insert(child, maps),
                        None => self.known.remove(&child),
                    };
                    if self.traced.contains(&parent) {
                        self.traced.insert(child);
                    }
                }
                MapsEvent::Executed(pid) => {
                    let process = self.known.entry(pid).or_default();
                    process.space.clear();
                    process.threads = HashSet::from_iter([pid]);
                }
                MapsEvent::ThreadStarted { pid, tid } => {
                    self.known
                        .entry(pid)
                        .and_modify(|it| it.threads.extend([tid]));
                }
                MapsEvent::ThreadEnded { pid, tid } => {
                    let was_last = self.known.get_mut(&pid).map(|process| {
                        process.threads.remove(&tid);
                        process.threads.is_empty()
                    });
                    if was_last.unwrap_or(pid == tid) {
                        self.known.remove(&pid);
                        self.traced.remove(&pid);
                    }
                }
                MapsEvent::Lost => self.known.clear(),
            }
        }
    }

    pub fn take_mapped(&mut self) -> Vec<Mapping> {
        std::mem::take(&mut self.mapped)
    }

    /// Times must not go back.
    pub fn at(&mut self, pid: u32, time: u64) -> &ProcessMaps {
        if time >= self.read_at {
            self.read();
        }
        self.apply(time);
        if !self.known.contains_key(&pid) {
            let mut process = load(pid);
            process.container = self.containers.of(pid);
            self.read();
            // /proc tells of the present.
            let replaces = |(_, change): &(u64, MapsEvent)| matches!(*change, MapsEvent::Executed(it) | MapsEvent::Forked { child: it, .. } if it == pid);
            if self.pending.iter().any(replaces) {
                process.space.clear();
            }
            self.known.insert(pid, process);
        }
        &self.known[&pid]
    }
}

fn change(record: &perf_event::Record<'_>) -> Option<MapsEvent> {
    Some(match record.parse_record().ok()? {
        Record::Mmap2(it) => {
            let range = it.addr..it.addr.checked_add(it.len)?;
            let mapping = Mapping::new(range, it.pgoff, it.ino()?, &it.filename)?;
            MapsEvent::Mapped(it.pid, mapping)
        }
        Record::Fork(it) if it.pid != it.ppid => MapsEvent::Forked {
            child: it.pid,
            parent: it.ppid,
        },
        Record::Fork(it) => MapsEvent::ThreadStarted {
            pid: it.pid,
            tid: it.tid,
        },
        Record::Comm(it) if record.misc() & COMM_EXEC != 0 => MapsEvent::Executed(it.pid),
        Record::Exit(it) => MapsEvent::ThreadEnded {
            pid: it.pid,
            tid: it.tid,
        },
        Record::Lost(_) => MapsEvent::Lost,
        _ => return None,
    })
}
