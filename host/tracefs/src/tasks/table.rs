//! Each thread's process and name at the time of a hit, and whether it was in the scope then.
//!
//! A record holds only a thread id, and by the time it is read the thread may be gone, renamed or in
//! another cgroup. So a snapshot of /proc is kept up to date by the kernel's own events, merged into the
//! same timeline.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use probebox_system::proc;

use crate::fs::instance::Instance;
use crate::read::buffer::Record;
use crate::read::clock::Clock;
use crate::tasks::cgroup::{Cgroup, CgroupId};
use crate::tasks::events::{Birth, TaskEvent, TaskEvents};
use crate::tasks::pids::{ProcThread, listed_threads};
use crate::tasks::scope;

const MAX_COMM: usize = 15;

struct Task {
    pid: u32,
    comm: Arc<str>,
    /// Whether it is in the scope, unless that cannot be known.
    is_inside: Option<bool>,
    /// Before this time it may have been otherwise, since it moved while events were lost.
    sure_from: u64,
    has_exited: bool,
    /// The kernel frees a task some time after its id can be given out again.
    unfreed_namesakes: u32,
    /// The cgroup for a child that it is about to place.
    placing: Option<u32>,
}

impl Task {
    fn new(pid: u32, comm: Arc<str>, is_inside: Option<bool>) -> Self {
        Self {
            pid,
            comm,
            is_inside,
            sure_from: 0,
            has_exited: false,
            unfreed_namesakes: 0,
            placing: None,
        }
    }

    fn is_inside_at(&self, time: u64) -> Option<bool> {
        self.is_inside.filter(|_| time >= self.sure_from)
    }
}

/// Who can tell which threads are in the scope now.
pub(crate) enum ScopeMembers {
    Everyone,
    /// The list of this instance.
    Listed(Instance),
    Of(Cgroup),
}

impl ScopeMembers {
    fn cgroup(&mut self) -> Option<&mut Cgroup> {
        match self {
            Self::Of(cgroup) => Some(cgroup),
            _ => None,
        }
    }
}

pub(crate) struct Tasks {
    known: HashMap<u32, Task>,
    events: TaskEvents,
    members: ScopeMembers,
    /// /proc knows threads by the numbers in records.
    in_proc: bool,
    clock: Clock,
    /// Earlier events may be older than what the snapshot saw.
    snapshot_time: u64,
    /// When the latest gap in the events ended, or 0.
    gap: u64,
}

impl Tasks {
    /// `process` holds the threads of the traced process, if there is one.
    pub fn new(
        events: TaskEvents,
        members: ScopeMembers,
        process: &[ProcThread],
        in_proc: bool,
    ) -> Self {
        let mut tasks = Self {
            known: HashMap::default(),
            events,
            members,
            in_proc,
            clock: Clock::default(),
            snapshot_time: 0,
            gap: 0,
        };
        tasks.add_process(process, true);
        tasks.snapshot();
        tasks
    }

    /// Brings every living thread up to date. Those that have ended keep what was known of them.
    fn snapshot(&mut self) {
        let listed = match &mut self.members {
            ScopeMembers::Everyone => BTreeSet::new(),
            ScopeMembers::Listed(instance) => scope::listed(instance).unwrap_or_default(),
            ScopeMembers::Of(cgroup) => cgroup.threads(),
        };
        let is_known = |tid| self.known.contains_key(tid);
        let knows_enough = matches!(self.members, ScopeMembers::Listed(_))
            && self.gap == 0
            && listed.iter().all(is_known);
        if self.in_proc && !knows_enough {
            let splits_processes =
                matches!(&self.members, ScopeMembers::Of(it) if it.splits_processes);
            for pid in proc::processes() {
                let threads = listed_threads(pid);
                // A leader that has ended is in no cgroup's list, and an exec would bring its id back.
                let is_inside = matches!(self.members, ScopeMembers::Everyone)
                    || !splits_processes && threads.iter().any(|it| listed.contains(&it.tid));
                self.add_process(&threads, is_inside);
            }
        }
        for tid in listed {
            let unnamed = || Task::new(tid, "".into(), None);
            self.known.entry(tid).or_insert_with(unnamed).is_inside = Some(true);
        }
        self.snapshot_time = self.clock.now();
    }

    /// The leader comes first.
    fn add_process(&mut self, threads: &[ProcThread], is_inside: bool) {
        for thread in threads {
            if let Some(comm) = read_comm(&thread.folder) {
                let task = Task::new(threads[0].tid, comm, Some(is_inside));
                self.known.insert(thread.tid, task);
            }
        }
    }

    /// After events were lost, any entry may be out of date.
    fn mend(&mut self, gap: u64) {
        if gap > self.gap {
            self.gap = gap;
            let before = Vec::from_iter(
                self.known
                    .iter()
                    .map(|(&tid, it)| (tid, it.is_inside, it.sure_from)),
            );
            self.snapshot();
            // Only a cgroup can be joined and left.
            for (tid, was_inside, sure_from) in before
                .into_iter()
                .filter(|_| matches!(self.members, ScopeMembers::Of(_)))
            {
                self.known.entry(tid).and_modify(|task| {
                    let has_stayed = task.is_inside == was_inside && is_in_proc(tid);
                    task.sure_from = if has_stayed {
                        sure_from
                    } else {
                        self.snapshot_time
                    };
                });
            }
        }
    }

    /// A thread's process and name, and whether it is in the scope, for a record of this `time`.
    #[inline]
    pub fn identify(&mut self, tid: u32, time: u64, gap: u64) -> (u32, &str, Option<bool>) {
        self.mend(gap);
        match self.known.get(&tid) {
            Some(task) => (task.pid, &task.comm, task.is_inside_at(time)),
            None => (tid, "", self.is_stranger_inside(time)),
        }
    }

    fn is_stranger_inside(&self, time: u64) -> Option<bool> {
        match self.members {
            ScopeMembers::Everyone => Some(true),
            // Its whole life may lie between the gap and the snapshot.
            _ if self.gap != 0 && time < self.snapshot_time => None,
            _ => Some(false),
        }
    }

    pub fn is_alive(&self, tid: u32) -> bool {
        tid == 0 || self.known.get(&tid).is_some_and(|task| !task.has_exited)
    }

    pub fn apply(&mut self, record: &Record, gap: u64) -> Option<()> {
        self.mend(gap);
        let actor = record.common.tid;
        match self.events.decode(record)? {
            TaskEvent::Born(birth) => self.add_child(record, birth),
            TaskEvent::Renamed { tid, name } => {
                let tid = tid.unwrap_or_else(|| self.renamed_by(actor, &name));
                let task = self.known.get_mut(&tid)?;
                task.comm = name;
                // An exec from another thread ends the leader, and takes over its id.
                task.has_exited &= tid != actor;
            }
            TaskEvent::Exited => self.known.get_mut(&actor)?.has_exited = true,
            TaskEvent::Freed(tid) => match &mut self.known.get_mut(&tid)?.unfreed_namesakes {
                0 => drop(self.known.remove(&tid)),
                namesakes => *namesakes -= 1,
            },
            TaskEvent::Placing(id) => self.known.get_mut(&actor)?.placing = Some(id),
            TaskEvent::CgroupMade(id, path) => self.members.cgroup()?.note_made(id, path),
            TaskEvent::Moved(id, tid) => self.note_move(record, id, tid)?,
        }
        Some(())
    }

    /// Whatever such a record says of a cgroup, a move that was lost on another CPU may have undone.
    fn is_in_gap(&self, record: &Record) -> bool {
        record.time <= self.gap && matches!(self.members, ScopeMembers::Of(_))
    }

    fn add_child(&mut self, record: &Record, birth: Birth) {
        let (actor, tid, is_thread) = (record.common.tid, birth.tid, birth.is_thread);
        let parent = self.known.get(&actor).map(|parent| parent.pid);
        let pid = if is_thread {
            parent.unwrap_or(actor)
        } else {
            tid
        };
        let is_inside = self.is_child_inside(record, tid, birth.is_placed);
        let (mut task, seen) = (Task::new(pid, birth.name, is_inside), self.known.get(&tid));
        if self.is_in_gap(record) {
            task.is_inside = seen.and_then(|seen| seen.is_inside);
            task.sure_from = self.snapshot_time;
        }
        match seen {
            Some(old) if record.time >= self.snapshot_time => {
                task.unfreed_namesakes = old.unfreed_namesakes + 1
            }
            Some(seen) if is_thread && parent.is_none() => task.pid = seen.pid,
            _ => {}
        }
        self.known.insert(tid, task);
    }

    fn note_move(&mut self, record: &Record, to: CgroupId, tid: u32) -> Option<()> {
        let (is_in_gap, cgroup) = (self.is_in_gap(record), self.members.cgroup()?);
        let is_inside = cgroup.holds(to)?;
        let has_threads = || (self.known.iter()).any(|(other, it)| *other != tid && it.pid == tid);
        let listed = (cgroup.splits_processes && has_threads()).then(|| cgroup.threads());
        let all = self.known.iter_mut();
        for (other, task) in all.filter(|(other, task)| **other == tid || task.pid == tid) {
            if is_in_gap {
                task.sure_from = self.snapshot_time;
                continue;
            }
            // Whether a leader took its threads along shows only in where they are now.
            let listed = (listed.as_ref()).filter(|_| *other != tid && is_in_proc(*other));
            task.is_inside = Some(listed.map_or(is_inside, |it| it.contains(other)));
            task.sure_from = 0;
        }
        Some(())
    }

    fn is_child_inside(&mut self, birth: &Record, tid: u32, is_placed: bool) -> Option<bool> {
        let as_stranger = self.is_stranger_inside(birth.time);
        let seen = self.known.get(&tid).and_then(|task| task.is_inside);
        let seen = seen.filter(|_| birth.time < self.snapshot_time);
        let parent = self.known.get_mut(&birth.common.tid);
        let (as_parent, placing) = parent.map_or((as_stranger, None), |it| {
            (it.is_inside_at(birth.time), it.placing.take())
        });
        match &mut self.members {
            ScopeMembers::Of(cgroup) if is_placed && cgroup.is_unified() => match placing {
                Some(id) => cgroup.holds(CgroupId { hierarchy: 0, id }),
                None if cgroup.threads().contains(&tid) => Some(true),
                None => is_in_proc(tid).then_some(false),
            },
            // A child that was born while the snapshot was taken may be missing from its list.
            _ if seen == Some(true) => seen,
            _ => as_parent.or(seen),
        }
    }

    /// Which thread `actor` gave a name to: itself, unless only another of its process has that name now.
    fn renamed_by(&self, actor: u32, name: &Arc<str>) -> u32 {
        let pid = self
            .known
            .get(&actor)
            .filter(|_| self.in_proc)
            .map(|it| it.pid);
        let threads = pid.map(listed_threads).unwrap_or_default();
        let is_news = |it: &&ProcThread| {
            self.known
                .get(&it.tid)
                .is_some_and(|known| known.comm != *name)
        };
        let named = threads
            .iter()
            .filter(is_news)
            .filter(|it| read_comm(&it.folder).as_ref() == Some(name));
        named
            .map(|it| it.tid)
            .min_by_key(|&tid| tid != actor)
            .unwrap_or(actor)
    }
}

fn is_in_proc(tid: u32) -> bool {
    Path::new(&format!("/proc/{tid}")).exists()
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
