//! One run in tracefs, from its lock to its removal.

pub mod control;
pub mod outage;
mod reload;
mod setup;

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use probebox_probe::{
    Control, HitBatch, Losses, OnProgress, Outage, Pairing, Probe, ProbeId, Progress, Scope,
    Session,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::cleanup::janitor::RunGuard;
use crate::cleanup::run::{InstanceRole, clean};
use crate::fs::instance::{Instance, online_cpus};
use crate::fs::mount::Tracefs;
use crate::fs::switches::{silenced, switched_off};
use crate::mechanism::arming::Arming;
use crate::mechanism::plan::Plan;
use crate::read::buffer::Stacks;
use crate::read::decoder::HitDecoder;
use crate::read::losses;
use crate::read::merge::{BufferKind, Merge};
use crate::read::queue::Tallied;
use crate::read::readers::Readers;
use crate::tasks::watch::TaskWatch;
use control::Shared;
use outage::{Outages, Unloaded};
use setup::COUNT_BUFFER_KB;

/// One run in tracefs.
pub struct TracefsSession {
    shared: Arc<Shared>,
    watch: TaskWatch,
    readers: Readers,
    merge: Merge<Arc<File>>,
    decoder: HitDecoder,
    outages: Outages,
    /// Their probes are to wait for them as kprobes.
    unloaded: Vec<Unloaded>,
    count_only: Vec<ProbeId>,
    /// The buffers have their larger size.
    has_streamed: bool,
    stacks: Option<Stacks>,
    /// Records that were lost before each hit came to have two.
    lost_before_stacks: Option<u64>,
    is_started: bool,
    /// Last, so that the buffers are closed by the time it is dropped.
    guard: RunGuard,
}

impl TracefsSession {
    /// Also removes what dead runs have left behind.
    pub(crate) fn create(tracefs: &Tracefs, scope: Scope, janitor: Command) -> Result<Self> {
        // Leftovers that someone else is holding on to are no reason not to run.
        let _ = clean(tracefs);
        let guard = RunGuard::begin(tracefs, janitor)?;
        let instance = guard.run.create_instance(InstanceRole::Hits)?;
        // Nearly every run needs this much, and the caller is not waiting yet.
        instance.resize(COUNT_BUFFER_KB, 1)?;
        let mut watch = TaskWatch::new(scope.clone(), &guard.run, guard.janitor.pid())?;
        watch.confine(&instance)?;
        Ok(Self {
            shared: Arc::new(Shared::new(tracefs.clone(), instance)),
            decoder: HitDecoder::new(scope),
            watch,
            // The kernel's counts leave out only the threads of ours that exist when a probe is armed.
            readers: Readers::start(online_cpus()).context("cannot start the readers")?,
            merge: Merge::new(),
            outages: Outages::default(),
            unloaded: Vec::new(),
            count_only: Vec::new(),
            has_streamed: false,
            stacks: None,
            lost_before_stacks: None,
            is_started: false,
            guard,
        })
    }

    fn instance(&self) -> &Instance {
        &self.shared.instances.hits
    }

    fn now(&self) -> u64 {
        self.decoder.clock.now()
    }

    /// Whether hist triggers count the scope's hits, and no others.
    fn has_triggers(&self) -> bool {
        let features = self.shared.tracefs.features();
        let is_listed = matches!(self.watch.scope, Scope::Process(_));
        features.hist_triggers && (features.triggers_obey_pid_lists || !is_listed)
    }

    fn arming<'a>(&'a mut self, plan: &'a Plan, progress: OnProgress<'a>) -> Arming<'a> {
        let switch = switched_off();
        let refusal = |probe| silenced(probe, switch).map(Err);
        Arming {
            has_triggers: self.has_triggers(),
            now: self.now(),
            run: &self.guard.run,
            shared: &self.shared,
            decoder: &mut self.decoder,
            plan,
            progress,
            scope: &self.watch.scope,
            can_start_tracer: false,
            keeps_apart: self.is_started,
            outcomes: plan.probes.iter().map(refusal).collect(),
        }
    }

    /// Changes which probes are armed. A record's time tells whose it is, so no tally may span the change.
    fn changing<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        self.tally(&Tallied::default());
        let outcome = change(self);
        let events = self.decoder.demux.keys().copied();
        let events = BTreeSet::from_iter(events.filter(|it| !self.decoder.ordered.contains(it)));
        self.tally(&Tallied {
            events: events.into_iter().collect(),
            since: self.now(),
        });
        outcome
    }

    fn tally(&self, tallied: &Tallied) {
        (self.merge.queues(BufferKind::Hits)).for_each(|it| it.lock().tallied = tallied.clone());
    }

    fn arm_plan(
        &mut self,
        plan: &Plan,
        progress: OnProgress<'_>,
    ) -> Result<Vec<Result<(), String>>> {
        let starts_tracer = self.prepare_for(plan)?;
        let mut arming = self.arming(plan, progress);
        arming.can_start_tracer = starts_tracer;
        let outcomes = arming.arm();
        let now = self.now();
        for ((probe, route), outcome) in plan.probes.iter().zip(&plan.routes).zip(&outcomes) {
            if let (Ok(route), Ok(())) = (route, outcome) {
                self.count_only
                    .extend(probe.only_counts().then_some(probe.id));
                self.outages.watch(probe, route);
                // An entry counts only once its return is armed too.
                if let (Some(Pairing::Entry), Some(it)) =
                    (probe.pairing, &mut self.decoder.probes[probe.id])
                {
                    it.during.start = now;
                }
            }
        }
        Ok(outcomes)
    }
}

impl Session for TracefsSession {
    type Plan = Plan;

    fn ignore(&mut self, pid: u32) {
        self.watch.own_pids.push(pid);
    }

    fn follow_placing(&mut self, probe: Probe) {
        self.watch.placing = Some(probe);
    }

    fn arm(&mut self, plan: Plan, progress: OnProgress<'_>) -> Result<Vec<Result<(), String>>> {
        self.changing(|session| session.arm_plan(&plan, progress))
    }

    fn remove(&mut self, probes: &[ProbeId]) -> Result<()> {
        let chosen: BTreeSet<ProbeId> = probes.iter().copied().collect();
        self.changing(|session| {
            let now = session.now();
            for &probe in probes {
                if let Some(decoding) = &mut session.decoder.probes[probe] {
                    decoding.during.end = decoding.during.end.min(now);
                }
            }
        });
        self.outages.forget(|probe| chosen.contains(&probe));
        self.shared.remove(&|probe| chosen.contains(&probe))
    }

    fn start(&mut self) -> Result<()> {
        self.open_buffers(&self.instance().clone(), BufferKind::Hits)?;
        self.is_started = true;
        self.changing(|session| {
            let now = session.now();
            let all = session.decoder.probes.values_mut().flatten();
            all.for_each(|decoding| decoding.during.start = now);
        });
        let mut armed = self.shared.armed();
        armed.read_counters(&self.shared.tracefs)?;
        armed.zero_counters();
        // A stop that came first stands.
        self.shared.instances.record(!armed.is_frozen)
    }

    fn wait(&mut self, timeout: Duration, also: BorrowedFd<'_>) -> Result<()> {
        let all = [self.lifeline(), also, self.readers.alarm()]
            .into_iter()
            .chain(self.outages.alarm());
        let mut fds = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        match poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("cannot wait for hits"),
        }
        let is_ready = |at: usize| fds.get(at).is_some_and(|fd| !fd.revents().is_empty());
        let [janitor_died, _, has_records, was_switched] = [0, 1, 2, 3].map(is_ready);
        if janitor_died && !self.shared.is_stopped() {
            self.shared.stop();
            bail!(
                "the janitor process was killed, and without it a crash would leave probes behind"
            );
        }
        if was_switched {
            self.outages.look_soon();
        }
        if has_records {
            self.readers.clear_alarm();
        }
        Ok(())
    }

    fn read(&mut self, limit: usize, batch: &mut HitBatch) -> Result<Progress> {
        let is_last = self.shared.is_stopped();
        if let Some(unloaded) = self.outages.look(self.now(), is_last) {
            self.unloaded.extend(unloaded);
            self.outages.note_vanished(&mut self.shared.armed());
        }
        batch.clear();
        let progress = self
            .merge
            .read(self.now(), is_last, limit, |kind, cpu, record, moment| {
                self.decoder.take(kind, cpu, record, moment, batch)
            });
        let progress = progress.context("cannot read the kernel's trace buffer")?;
        self.shared.publish(&self.decoder.seen);
        // The old probes' records have all been read by now, so the new ones can take their place.
        if !progress.more {
            for (module, probes) in std::mem::take(&mut self.unloaded) {
                self.changing(|session| session.await_module(&module, probes, is_last))?;
            }
        }
        Ok(Progress {
            up_to_ns: self.decoder.clock.ours(progress.up_to_ns),
            ..progress
        })
    }

    fn counts(&mut self) -> Result<Vec<(ProbeId, u64)>> {
        let mut armed = self.shared.armed();
        armed.read_tallies()?;
        let mut totals = self.decoder.seen.clone();
        for site in armed.sites().filter(|site| !site.records) {
            totals[site.probe] += site.tallied();
        }
        Ok(self.count_only.iter().map(|&it| (it, totals[it])).collect())
    }

    fn take_outages(&mut self) -> Vec<Outage> {
        self.outages.take()
    }

    fn is_alive(&self, tid: u32) -> bool {
        (self.decoder.tasks.as_ref()).is_some_and(|tasks| tasks.is_alive(tid))
    }

    fn losses(&mut self) -> Result<Losses> {
        // Twins are compared with the records that have been read.
        if self.shared.is_stopped() && !self.decoder.twinned.is_empty() {
            let mut unwanted = HitBatch::default();
            while self.read(1024, &mut unwanted)?.more {}
        }
        losses::count(
            &self.shared,
            &self.merge,
            &self.decoder,
            self.lost_before_stacks,
        )
    }

    fn control(&self) -> Arc<dyn Control> {
        self.shared.clone()
    }

    fn lifeline(&self) -> BorrowedFd<'_> {
        self.guard.janitor.as_fd()
    }

    fn close(mut self, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        drop((self.readers, self.merge));
        self.guard.remove(progress)
    }
}
