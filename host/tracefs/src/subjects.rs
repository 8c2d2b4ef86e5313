//! Keeps the kernel's lists and the table of tasks in step with a run's scope.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::clock::Clock;
use crate::instance::Instance;
use crate::pids::Pids;
use crate::run::{Role, Run};
use crate::scope::{EVENTS, List, Scope, has_moved};
use crate::tasks::Tasks;

/// Nothing announces every way into a cgroup, so its members are listed this often.
const CGROUP_INTERVAL_NS: u64 = 100_000_000;

pub(crate) struct Subjects {
    pub scope: Scope,
    pub pids: Pids,
    instance: Instance,
    /// The kernel's lists that are in use.
    lists: Vec<List>,
    /// This process and its helpers.
    pub own_pids: Vec<u32>,
    janitor: u32,
    /// A cgroup's threads, as of `listed_at`.
    members: BTreeSet<u32>,
    listed_at: u64,
}

impl Subjects {
    pub fn new(scope: Scope, run: &Run, instance: Instance, janitor: u32) -> Result<Self> {
        Ok(Self {
            scope,
            pids: Pids::new(run)?,
            instance,
            lists: Vec::new(),
            own_pids: vec![std::process::id(), janitor],
            janitor,
            members: BTreeSet::new(),
            listed_at: 0,
        })
    }

    /// Confines events or the function tracer to the scope. Each list hooks every task switch on the
    /// machine and is slow to take off, so it is used only when needed.
    pub fn confine(&mut self, list: List) -> Result<()> {
        if self.lists.contains(&list) {
            return Ok(());
        }
        self.extend(list, || self.threads())?;
        self.lists.push(list);
        Ok(())
    }

    /// Sees to it that probes which are armed later know of the children until then.
    pub fn follow_forks(&mut self) -> Result<()> {
        self.confine(*self.lists.first().unwrap_or(&EVENTS))
    }

    /// The scope's threads. Only the kernel's lists know of children.
    fn threads(&self) -> Result<BTreeSet<u32>> {
        match self.lists.first() {
            Some(list) => list.read(&self.instance),
            None => self.scope.threads(&self.pids),
        }
    }

    fn extend(&self, list: List, threads: impl Fn() -> Result<BTreeSet<u32>>) -> Result<()> {
        if self.scope == Scope::Everything {
            return Ok(());
        }
        list.extend(&self.instance, || {
            let mut tids = threads()?;
            // An empty list would pass everyone, and the janitor does nothing.
            if tids.is_empty() {
                let janitor = self.pids.threads(self.janitor)?;
                tids.extend(janitor.iter().map(|thread| thread.tid));
            }
            Ok(tids)
        })
    }

    /// Those of our own threads that the scope may take in, sorted.
    pub fn own_threads(&self) -> Result<Vec<u32>> {
        let mut own = BTreeSet::new();
        if !matches!(self.scope, Scope::Process(_)) {
            for &pid in &self.own_pids {
                own.extend(self.pids.threads(pid)?.iter().map(|thread| thread.tid));
            }
        }
        Ok(own.into_iter().collect())
    }

    /// The tasks as they are now, and the instance that records how they change.
    pub fn follow_tasks(&self, run: &Run, clock: &Clock) -> Result<(Tasks, Instance)> {
        ensure!(
            self.pids.is_initial() || self.scope != Scope::Everything,
            "from inside a pid namespace, the machine's other processes cannot be named\n\
             help: trace one process with -p or -c, or run probebox on the host"
        );
        let instance = run.create_instance(Role::Tasks)?;
        let mut tasks = Tasks::follow(&instance)?;
        match self.scope {
            Scope::Everything => tasks.add_every_process(),
            Scope::Process(pid) => {
                tasks.add_process(&self.pids.threads(pid)?);
                tasks.admit(&self.threads()?, self.pids.is_initial());
            }
            Scope::Cgroup(_) => {}
        }
        tasks.end_snapshot(clock.now());
        Ok((tasks, instance))
    }

    /// Notices threads that have joined or left a cgroup, if it is time to look.
    pub fn refresh(&mut self, tasks: &mut Tasks, clock: &Clock) -> Result<()> {
        let now = clock.now();
        if !matches!(self.scope, Scope::Cgroup(_)) || now < self.listed_at + CGROUP_INTERVAL_NS {
            return Ok(());
        }
        // A cgroup that has been removed has no members.
        let current = || self.scope.threads(&self.pids).unwrap_or_default();
        let members = current();
        let (joined, mut left) = (&members - &self.members, &self.members - &members);
        // An ending thread leaves the list before its last hits.
        left.retain(|&tid| has_moved(tid));
        tasks.dismiss(&left, now);
        tasks.admit(&joined, true);
        tasks.end_snapshot(clock.now());
        if !joined.is_empty() {
            for &list in &self.lists {
                self.extend(list, || Ok(current()))?;
            }
        }
        (self.members, self.listed_at) = (members, now);
        Ok(())
    }
}
