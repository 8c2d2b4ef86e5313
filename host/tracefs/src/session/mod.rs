//! One run in tracefs, from its lock to its removal.

pub mod control;
pub mod outage;
mod reload;
mod setup;

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::cleanup::janitor::RunGuard;
use crate::cleanup::run::{InstanceRole, clean};
use crate::fs::instance::Instance;
use crate::fs::mount::Tracefs;
use crate::fs::switches::{silenced, switched_off};
use crate::mechanism::arming::Arming;
use crate::mechanism::plan::Plan;
use crate::read::buffer::Stacks;
use crate::read::clock::Clock;
use crate::read::decoder::Decoder;
use crate::read::hit::Hit;
use crate::read::losses::{self, Losses};
use crate::read::merge::{Merge, Progress, Source};
use crate::session::control::Control;
use crate::session::outage::{Outage, Outages, Unloaded};
use crate::tasks::scope::Scope;
use crate::tasks::watch::TaskWatch;
use probebox_probe::{Half, Probe, ProbeId};
use setup::COUNT_BUFFER_KB;

pub struct SessionOptions {
    pub scope: Scope,
    /// Runs [`janitor_main`](crate::janitor_main). Two arguments are added.
    pub janitor: Command,
}

pub struct Session {
    control: Control,
    watch: TaskWatch,
    clock: Clock,
    merge: Merge<File>,
    decoder: Decoder,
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

impl Session {
    /// Also removes what dead runs have left behind.
    pub fn create(tracefs: &Tracefs, options: SessionOptions) -> Result<Self> {
        // Leftovers that someone else is holding on to are no reason not to run.
        let _ = clean(tracefs);
        let guard = RunGuard::begin(tracefs, options.janitor)?;
        let instance = guard.run.create_instance(InstanceRole::Hits)?;
        // Nearly every run needs this much, and the caller is not waiting yet.
        instance.resize(COUNT_BUFFER_KB, 1)?;
        let mut watch = TaskWatch::new(options.scope.clone(), &guard.run, guard.janitor.pid())?;
        watch.confine(&instance)?;
        Ok(Self {
            control: Control::new(tracefs.clone(), instance),
            decoder: Decoder::new(options.scope),
            watch,
            clock: Clock::new(),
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

    /// Lets a cgroup's scope follow the children that `clone3` places in a cgroup. The probe's one read
    /// is that cgroup's id, in the parent and just before the birth.
    pub fn follow_placing(&mut self, probe: Probe) {
        self.watch.placing = Some(probe);
    }

    /// Another of our processes. Like this one, it causes no hits, though interrupts that land on it do.
    pub fn ignore(&mut self, pid: u32) {
        self.watch.own_pids.push(pid);
    }

    fn instance(&self) -> &Instance {
        &self.control.0.instances.hits
    }

    /// Whether hist triggers count the scope's hits, and no others.
    fn can_tally(&self) -> bool {
        let features = self.control.0.tracefs.features();
        let is_listed = matches!(self.watch.scope, Scope::Process(_));
        features.hist_triggers && (features.triggers_obey_pid_lists || !is_listed)
    }

    /// Arms the plan's probes, before `start` or after it, and returns each one's id or why it was
    /// refused. `progress` is told how many of them are settled, and can leave the rest unarmed.
    ///
    /// Counting in the kernel leaves out those of our own threads that exist at this point.
    pub fn arm(
        &mut self,
        plan: Plan,
        progress: &mut dyn FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Result<Vec<Result<ProbeId, String>>> {
        let first = self.decoder.targets.len();
        let total = first + plan.probes.len();
        let ids: Vec<ProbeId> = (first as u32..total as u32).map(ProbeId).collect();
        let starts_tracer = self.prepare_for(&plan)?;
        self.decoder.targets.resize_with(total, || None);
        self.decoder.seen.resize(total, 0);
        self.control.0.armed().seen.resize(total, 0);
        let mut arming = self.arming(&plan, &ids, progress);
        arming.can_start_tracer = starts_tracer;
        let outcomes = arming.arm();
        for ((probe, route), outcome) in plan.probes.iter().zip(&plan.routes).zip(&outcomes) {
            if let (Ok(route), &Ok(id)) = (route, outcome) {
                self.count_only.extend(probe.count_only.then_some(id));
                self.outages.watch(id, probe, route);
                // An entry counts only once its return is armed too.
                if let (Some(Half::Entry), Some(target)) =
                    (probe.half, &mut self.decoder.targets[id.index()])
                {
                    target.during.start = self.clock.now();
                }
            }
        }
        Ok(outcomes)
    }

    fn arming<'a>(
        &'a mut self,
        plan: &'a Plan,
        ids: &'a [ProbeId],
        progress: &'a mut dyn FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Arming<'a> {
        let switch = switched_off();
        let refusal = |probe| silenced(probe, switch).map(Err);
        Arming {
            can_tally: self.can_tally(),
            run: &self.guard.run,
            shared: &self.control.0,
            decoder: &mut self.decoder,
            plan,
            ids,
            progress,
            scope: &self.watch.scope,
            can_start_tracer: false,
            keeps_apart: self.is_started,
            now: self.clock.now(),
            outcomes: plan.probes.iter().map(refusal).collect(),
        }
    }

    /// Takes probes off. Their hits so far are still delivered, and their counts keep their values.
    pub fn remove(&mut self, probes: &[ProbeId]) -> Result<()> {
        let chosen: BTreeSet<ProbeId> = probes.iter().copied().collect();
        let now = self.clock.now();
        for probe in &chosen {
            if let Some(Some(target)) = self.decoder.targets.get_mut(probe.index()) {
                target.during.end = target.during.end.min(now);
            }
        }
        self.outages.forget(|probe| chosen.contains(&probe));
        self.control.0.remove(&|probe| chosen.contains(&probe))
    }

    /// Begins recording, for all probes at once.
    pub fn start(&mut self) -> Result<()> {
        self.open_buffers(&self.instance().clone(), |cpu| Source::Hits { cpu })?;
        self.is_started = true;
        let now = self.clock.now();
        for target in self.decoder.targets.iter_mut().flatten() {
            target.during.start = now;
        }
        let shared = &self.control.0;
        let mut armed = shared.armed();
        armed.read_counters(&shared.tracefs)?;
        armed.zero_counters();
        // A stop that came first stands.
        shared.instances.record(!armed.is_frozen)
    }

    /// Sleeps until a buffer is filling up, one of `also` is readable, a signal comes or the time is up.
    /// A few hits do not end it, so the timeout is how long they may be left waiting.
    pub fn wait(&self, timeout: Duration, also: &[BorrowedFd]) -> Result<()> {
        let present = self
            .merge
            .buffers
            .iter()
            .filter(|(_, buffer)| !buffer.is_absent);
        let buffers = present.map(|(_, buffer)| buffer.source.as_fd());
        let all = [self.janitor_fd()]
            .into_iter()
            .chain(also.iter().copied())
            .chain(self.outages.alarm())
            .chain(buffers);
        let mut fds: Vec<PollFd> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        match poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("cannot wait for hits"),
        }
        if !fds[0].revents().is_empty() && !self.control.0.is_stopped() {
            self.control.stop();
            bail!(
                "the janitor process was killed, and without it a crash would leave probes behind"
            );
        }
        Ok(())
    }

    /// Hangs up if the janitor dies. The run should then end.
    pub fn janitor_fd(&self) -> BorrowedFd<'_> {
        self.guard.janitor.as_fd()
    }

    /// Delivers about `limit` hits at most, in time order across CPUs and calls. After a stop, it goes
    /// on to the very end. Probes that only count need it called too.
    pub fn read(&mut self, limit: usize, mut each: impl FnMut(&Hit)) -> Result<Progress> {
        let is_last = self.control.0.is_stopped();
        if let Some(unloaded) = self.outages.look(self.clock.now(), is_last) {
            self.unloaded.extend(unloaded);
            self.outages.note_vanished(&mut self.control.0.armed());
        }
        let (decoder, offset) = (&mut self.decoder, self.clock.offset);
        let mut each = |hit: &Hit| match offset {
            0 => each(hit),
            _ => each(&hit.shifted(offset)),
        };
        let progress =
            self.merge.read(
                self.clock.now(),
                is_last,
                limit,
                |source, record, gaps| match source {
                    Source::Hits { cpu } | Source::Returns { cpu } => {
                        decoder.hits(cpu, record, gaps, &mut each)
                    }
                    Source::Tasks => {
                        (decoder.tasks.as_mut()).and_then(|tasks| tasks.apply(record, gaps.tasks));
                        0
                    }
                },
            );
        let progress = progress.context("cannot read the kernel's trace buffer")?;
        self.control.publish(&self.decoder.seen);
        // The old probes' records have all been read by now, so the new ones can take their place.
        if !progress.more {
            for (module, probes) in std::mem::take(&mut self.unloaded) {
                self.await_module(&module, probes, is_last)?;
            }
        }
        Ok(Progress {
            up_to_ns: progress.up_to_ns.saturating_add_signed(offset),
            ..progress
        })
    }

    /// The outages that `read` has found since the last call.
    pub fn take_outages(&mut self) -> Vec<Outage> {
        self.outages.take()
    }

    pub fn is_scoped(&self) -> bool {
        self.watch.scope != Scope::Everything
    }

    /// Whether a thread that hits have named had not ended, as of the last `read`.
    pub fn is_alive(&self, tid: u32) -> bool {
        (self.decoder.tasks.as_ref()).is_some_and(|tasks| tasks.is_alive(tid))
    }

    /// The running total of each probe that only counts, as of the last `read` at least.
    pub fn counts(&mut self) -> Result<Vec<(ProbeId, u64)>> {
        let mut armed = self.control.0.armed();
        armed.read_tallies()?;
        let mut totals = self.decoder.seen.clone();
        for site in armed.sites().filter(|site| !site.records) {
            totals[site.probe.index()] += site.tallied();
        }
        Ok(self
            .count_only
            .iter()
            .map(|&probe| (probe, totals[probe.index()]))
            .collect())
    }

    /// Exact once recording has stopped and all has been read.
    pub fn losses(&mut self) -> Result<Losses> {
        // Twins are compared with the records that have been read.
        if self.control.0.is_stopped() && !self.decoder.twinned.is_empty() {
            self.read(usize::MAX, |_| {})?;
        }
        let mut losses = losses::count(
            &self.control.0,
            &self.merge,
            &self.decoder,
            self.lost_before_stacks,
        )?;
        losses.gaps = losses.gaps.shifted(self.clock.offset);
        Ok(losses)
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Removes everything. `progress` is told how many sites are gone, and of how many.
    pub fn close(mut self, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        self.merge.buffers.clear();
        self.guard.remove(progress)
    }
}
