//! Sets up the kernel's lists and the table of tasks for a run's scope.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use probebox_diagnostic::failed;
use probebox_probe::{Probe, Scope};

use crate::cleanup::run::{InstanceRole, RunLock};
use crate::fs::instance::Instance;
use crate::tasks::cgroup::Cgroup;
use crate::tasks::events::TaskEvents;
use crate::tasks::pids::Pids;
use crate::tasks::scope;
use crate::tasks::table::{ScopeMembers, Tasks};

pub(crate) struct TaskWatch {
    pub scope: Scope,
    pids: Pids,
    /// The instance whose list has followed the traced process's forks from the start.
    listed: Option<Instance>,
    /// This process and its helpers.
    pub own_pids: Vec<u32>,
    janitor: u32,
    /// Reads the id of the cgroup in which `clone3` places a child.
    pub placing: Option<Probe>,
}

impl TaskWatch {
    pub fn new(scope: Scope, run: &RunLock, janitor: u32) -> Result<Self> {
        let pids = Pids::new(run)?;
        ensure!(
            pids.is_initial() || !matches!(scope, Scope::Cgroup(_)),
            failed("a cgroup cannot be traced from inside a pid namespace")
                .help("run probebox on the host")
        );
        Ok(Self {
            scope,
            pids,
            listed: None,
            own_pids: vec![std::process::id(), janitor],
            janitor,
            placing: None,
        })
    }

    /// Confines an instance's events to the traced process, if there is one.
    pub fn confine(&mut self, instance: &Instance) -> Result<()> {
        let Scope::Process(pid) = self.scope else {
            return Ok(());
        };
        let tids = |pid| {
            Ok(BTreeSet::from_iter(
                self.pids.threads(pid)?.iter().map(|it| it.tid),
            ))
        };
        scope::confine(instance, || {
            let wanted = match &self.listed {
                Some(first) => scope::listed(first)?,
                None => tids(pid)?,
            };
            ensure!(
                self.listed.is_some() || !wanted.is_empty(),
                "there is no process {pid}"
            );
            // An empty list would pass everyone, and the janitor does nothing.
            if wanted.is_empty() {
                tids(self.janitor)
            } else {
                Ok(wanted)
            }
        })?;
        self.listed.get_or_insert_with(|| instance.clone());
        Ok(())
    }

    /// Those of our own threads that the scope may take in, sorted. Each must last as long as the run,
    /// or its id could come to hide another's hits.
    pub fn own_threads(&self) -> Result<Vec<u32>> {
        let mut own = BTreeSet::new();
        if !matches!(self.scope, Scope::Process(_)) {
            for &pid in &self.own_pids {
                let threads = self.pids.threads(pid)?.into_iter();
                own.extend(threads.filter(|it| !it.is_ending()).map(|it| it.tid));
            }
        }
        Ok(own.into_iter().collect())
    }

    /// The tasks as they are now, and the instance that records how they change.
    pub fn follow_tasks(&self, run: &RunLock) -> Result<(Tasks, Instance)> {
        ensure!(
            self.pids.is_initial() || self.scope != Scope::Everything,
            failed("from inside a pid namespace, the machine's other processes cannot be named")
                .help("trace one process with -p or -c, or run probebox on the host")
        );
        let instance = run.create_instance(InstanceRole::Tasks)?;
        let mut events = TaskEvents::record(&instance)?;
        let (members, process) = match (&self.scope, &self.listed) {
            (Scope::Process(pid), Some(listed)) => (
                ScopeMembers::Listed(listed.clone()),
                self.pids.threads(*pid)?,
            ),
            (Scope::Cgroup(folder), _) => {
                events.record_cgroups()?;
                if let Some(probe) = &self.placing {
                    // Without it a placed child is looked up, and its hits are lost if it has gone by then.
                    let _ = events.record_placing(run, probe);
                }
                (ScopeMembers::Of(Cgroup::open(folder)?), Vec::new())
            }
            _ => (ScopeMembers::Everyone, Vec::new()),
        };
        Ok((
            Tasks::new(events, members, &process, self.pids.is_initial()),
            instance,
        ))
    }
}
