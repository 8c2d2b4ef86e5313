//! One run in tracefs, from its lock to its removal.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::arming::Arming;
use crate::buffer::Stacks;
use crate::clock::Clock;
use crate::control::Control;
use crate::decoder::{Decoder, StackFormat};
use crate::hit::Hit;
use crate::instance::Instance;
use crate::janitor::Owner;
use crate::merge::{Merge, Progress, Source};
use crate::mount::Tracefs;
use crate::plan::{Plan, Route};
use crate::probe::{Probe, ProbeId};
use crate::run::{Role, clean};
use crate::scope::{EVENTS, FUNCTIONS, Scope};
use crate::subjects::Subjects;

/// For each CPU: room for some 400,000 hits with a few values, or 300,000 that are only counted.
const STREAM_BUFFER_KB: u64 = 32 << 10;
const COUNT_BUFFER_KB: u64 = 9 << 10;
/// How full a buffer is when it ends a wait.
const WAKE_PERCENT: &str = "10";

pub struct SessionOptions {
    pub scope: Scope,
    /// Runs [`janitor_main`](crate::janitor_main). Two arguments are added.
    pub janitor: Command,
}

/// Hits that happened and were not delivered or counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// The kernel could not run the probe. It does not note whose hit that was.
    pub missed: u64,
    /// The record was overwritten before it was read, or was too large to write.
    pub lost: u64,
}

pub struct Session {
    control: Control,
    subjects: Subjects,
    clock: Clock,
    merge: Merge<File>,
    decoder: Decoder,
    count_only: Vec<ProbeId>,
    /// The buffers have their larger size.
    has_streamed: bool,
    stacks: Option<Stacks>,
    /// Records that were lost before each hit came to have two.
    lost_singly: u64,
    is_started: bool,
    /// Last, so that the buffers are closed by the time it is dropped.
    owner: Owner,
}

impl Session {
    /// Also removes what dead runs have left behind.
    pub fn create(tracefs: &Tracefs, options: SessionOptions) -> Result<Self> {
        // Leftovers that someone else is holding on to are no reason not to run.
        let _ = clean(tracefs);
        let owner = Owner::begin(tracefs, options.janitor)?;
        let instance = owner.run.create_instance(Role::Hits)?;
        instance.write("buffer_percent", WAKE_PERCENT)?;
        // Nearly every run needs this much, and the caller is not waiting yet.
        instance.resize(COUNT_BUFFER_KB)?;
        let is_scoped = options.scope != Scope::Everything;
        let janitor = owner.janitor.pid();
        let subjects = Subjects::new(options.scope, &owner.run, instance.clone(), janitor)?;
        Ok(Self {
            control: Control::new(tracefs.clone(), instance),
            decoder: Decoder::new(is_scoped, subjects.pids.is_initial()),
            subjects,
            clock: Clock::new(),
            merge: Merge::new(),
            count_only: Vec::new(),
            has_streamed: false,
            stacks: None,
            lost_singly: 0,
            is_started: false,
            owner,
        })
    }

    /// Another of our processes. Like this one, it causes no hits, though interrupts that land on it do.
    pub fn ignore(&mut self, pid: u32) {
        self.subjects.own_pids.push(pid);
    }

    fn instance(&self) -> &Instance {
        &self.control.0.instance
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
        let starts_tracer = self.prepare_for(&plan)?;
        let first = self.decoder.targets.len();
        let total = first + plan.probes.len();
        self.decoder.targets.resize_with(total, || None);
        self.decoder.seen.resize(total, 0);
        self.control.0.armed().seen.resize(total, 0);
        let arming = Arming {
            run: &self.owner.run,
            shared: &self.control.0,
            decoder: &mut self.decoder,
            plan: &plan,
            first,
            scope: &self.subjects.scope,
            can_start_tracer: starts_tracer,
            is_running: self.is_started,
            now: self.clock.now(),
            outcomes: vec![None; plan.probes.len()],
        };
        let outcomes = arming.arm(progress);
        // Which sites the tracer leaves to events is known only now. The run has not started then.
        if !self.control.0.armed().events.is_empty() {
            self.subjects.confine(EVENTS)?;
        }
        let counted = plan
            .probes
            .iter()
            .zip(&outcomes)
            .filter(|(probe, _)| probe.count_only);
        self.count_only
            .extend(counted.filter_map(|(_, outcome)| outcome.as_ref().ok()));
        Ok(outcomes)
    }

    /// Sets up what the plan's probes need, and says whether the function tracer is among it.
    fn prepare_for(&mut self, plan: &Plan) -> Result<bool> {
        let any = |test: &dyn Fn(&Probe) -> bool| plan.probes.iter().any(test);
        let streams = any(&|probe| !probe.count_only);
        let is_traced = |route: &_| matches!(route, Ok(Route::Ftrace(_)));
        // The kernel changes an instance's tracer only while nothing has its buffers open.
        let starts_tracer = !self.is_started
            && plan.routes.iter().any(is_traced)
            && self.stacks.is_none()
            && self.control.0.armed().tracer.is_none();

        // The function tracer's own list of a process's threads is exact.
        let scope = &self.subjects.scope;
        let trusts_tracer = starts_tracer && matches!(scope, Scope::Process(_));
        let is_exact =
            |(probe, route)| scope.is_exact_for(probe) || (trusts_tracer && is_traced(route));
        let checks_scope = !plan.probes.iter().zip(&plan.routes).all(is_exact);

        // The kernel drops what is written during a resize, and counts none of it.
        let is_recording = self.is_started && self.decoder.targets.iter().any(Option::is_some);
        if streams && !self.has_streamed && !is_recording {
            self.instance().resize(STREAM_BUFFER_KB)?;
            self.has_streamed = true;
        }
        // Switching recording on again makes the tracer wait twice for every CPU. It alone is armed so
        // quickly that its early records can be passed over instead.
        if !(self.is_started || starts_tracer && plan.routes.iter().all(is_traced)) {
            self.instance().record(false)?;
        }
        if starts_tracer {
            self.subjects.confine(FUNCTIONS)?;
        } else {
            self.subjects.confine(EVENTS)?;
        }
        if (streams || checks_scope) && self.decoder.tasks.is_none() {
            let (tasks, instance) = self.subjects.follow_tasks(&self.owner.run, &self.clock)?;
            self.decoder.tasks = Some(tasks);
            // Among records of the same time, the first buffer's come first.
            let buffers = instance.open_buffers()?.into_iter();
            let buffers = buffers.map(|(_, buffer)| (Source::Tasks, buffer));
            self.merge.buffers.splice(..0, buffers);
        }
        if any(&|probe| probe.stack) {
            self.record_stacks()?;
        }
        self.decoder.own = self.subjects.own_threads()?;
        Ok(starts_tracer)
    }

    fn refresh_scope(&mut self) -> Result<()> {
        match &mut self.decoder.tasks {
            Some(tasks) => self.subjects.refresh(tasks, &self.clock),
            None => Ok(()),
        }
    }

    /// The option applies to every event, but unlike a trigger it starts a stack at the probed code.
    fn record_stacks(&mut self) -> Result<()> {
        if self.stacks.is_some() {
            return Ok(());
        }
        let (_, format) = self.instance().builtin("ftrace", "kernel_stack")?;
        self.decoder.stack_format = Some(StackFormat {
            depth: format.field("size")?,
            frames_at: format.field("caller")?.offset,
        });
        let function_event = self
            .instance()
            .builtin("ftrace", "function")
            .ok()
            .map(|(_, format)| format.id);
        self.lost_singly = self.lost_records()?;
        self.instance().set_option("stacktrace")?;
        self.stacks = Some(Stacks {
            since: self.clock.now(),
            stack_event: format.id,
            function_event,
        });
        self.control.0.has_stacks.store(true, Ordering::Relaxed);
        self.expect_stacks();
        Ok(())
    }

    fn expect_stacks(&mut self) {
        for (source, buffer) in &mut self.merge.buffers {
            buffer.stacks = self.stacks.filter(|_| *source != Source::Tasks);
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
        self.control.0.remove(&|probe| chosen.contains(&probe))
    }

    /// Begins recording, for all probes at once.
    pub fn start(&mut self) -> Result<()> {
        let buffers = self.instance().open_buffers()?;
        self.merge.buffers.extend(
            buffers
                .into_iter()
                .map(|(cpu, buffer)| (Source::Hits { cpu }, buffer)),
        );
        self.expect_stacks();
        self.subjects.follow_forks()?;
        self.refresh_scope()?;
        self.is_started = true;
        let now = self.clock.now();
        for target in self.decoder.targets.iter_mut().flatten() {
            target.during.start = now;
        }
        let shared = &self.control.0;
        let mut armed = shared.armed();
        armed.read_counters(&shared.tracefs, &shared.instance)?;
        armed.zero_counters();
        // A stop that came first stands.
        shared.instance.record(!armed.is_frozen)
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
        self.owner.janitor.as_fd()
    }

    /// Delivers about `limit` hits at most, in time order across CPUs and calls. After a stop, it goes
    /// on to the very end. Probes that only count need it called too.
    pub fn read(&mut self, limit: usize, mut each: impl FnMut(&Hit)) -> Result<Progress> {
        let is_last = self.control.0.is_stopped();
        if !is_last {
            self.refresh_scope()?;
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
                    Source::Hits { cpu } => decoder.hits(cpu, record, gaps, &mut each),
                    Source::Tasks => {
                        decoder.task_event(record, gaps);
                        0
                    }
                },
            );
        let progress = progress.context("cannot read the kernel's trace buffer")?;
        self.control.publish(&self.decoder.seen);
        Ok(Progress {
            up_to_ns: progress.up_to_ns.saturating_add_signed(offset),
            ..progress
        })
    }

    /// The running total of each probe that only counts, as of the last `read` at least.
    pub fn counts(&mut self) -> Result<Vec<(ProbeId, u64)>> {
        let mut armed = self.control.0.armed();
        armed.read_tallies(&self.control.0.instance)?;
        let mut totals = self.decoder.seen.clone();
        for site in armed.sites().filter(|site| !site.records) {
            totals[site.probe.index()] = site.tallied();
        }
        Ok(self
            .count_only
            .iter()
            .map(|&probe| (probe, totals[probe.index()]))
            .collect())
    }

    /// Exact once recording has stopped and all has been read.
    pub fn losses(&mut self) -> Result<Losses> {
        let mut lost = self.lost_records()?;
        if self.stacks.is_some() {
            let halves: u64 = self
                .merge
                .buffers
                .iter()
                .map(|(_, buffer)| buffer.halves)
                .sum();
            lost = self.lost_singly + (lost - self.lost_singly + halves).div_ceil(2);
        }
        let mut armed = self.control.0.armed();
        armed.read_profile(&self.control.0.tracefs)?;
        Ok(Losses {
            missed: armed.sites().map(|site| site.missed()).sum(),
            lost: lost + armed.dropped(),
        })
    }

    fn lost_records(&self) -> Result<u64> {
        Ok(self
            .instance()
            .stats()?
            .iter()
            .map(|stats| stats.lost)
            .sum())
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Removes everything. `progress` is told how many sites are gone, and of how many.
    pub fn close(mut self, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        self.merge.buffers.clear();
        self.owner.remove(progress)
    }
}
