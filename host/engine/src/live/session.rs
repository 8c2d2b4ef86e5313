//! A back end's session with what surrounds it: the traced command, the watchdog and the clock.

use std::ops::ControlFlow;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use probebox_policy::Budgets;
use probebox_probe::{HitBatch, Scope, Session};
use probebox_system::monotonic_ns;

use crate::live::Tracing;
use crate::live::operator::TracedCommand;
use crate::live::pending::PendingSession;
use crate::live::watchdog::{Watch, Watchdog};
use crate::mode::Step;
use crate::report::{Phase, Report, Stopped};

const BATCH: usize = 4096;
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// The fields drop in this order: the probes go while the watchdog still answers signals.
pub(crate) struct LiveSession<S> {
    pub session: S,
    pub scope: Scope,
    pub watchdog: Watchdog,
    pub command: Option<Box<dyn TracedCommand>>,
    /// The kernel's time when recording began.
    pub zero_ns: u64,
    /// How far the run has got.
    pub now: u64,
    /// The last read left nothing behind.
    idle: bool,
}

impl<S: Session> LiveSession<S> {
    pub fn open(
        mut pending: PendingSession<S>,
        tracing: &Tracing,
        budgets: &Budgets,
    ) -> Result<Self> {
        let mut stops = pending.interrupts.listen()?;
        let session = pending.creating.wait()?;
        stops.extend(pending.processes);
        stops.push((session.lifeline().try_clone_to_owned()?, Stopped::Failed));
        let limits = [
            (tracing.duration, Stopped::Duration),
            (budgets.max_run_time, Stopped::MaxRunTime),
        ];
        let time_limit = limits
            .into_iter()
            .filter_map(|(limit, reason)| Some((limit?, reason)))
            .min_by_key(|(limit, _)| *limit);
        let watch = Watch {
            control: session.control(),
            interrupts: pending.interrupts,
            stops,
            time_limit,
            max_rate: budgets.max_rate,
        };
        Ok(Self {
            session,
            scope: pending.scope,
            watchdog: Watchdog::start(watch)?,
            command: pending.command,
            zero_ns: 0,
            now: 0,
            idle: false,
        })
    }

    pub fn stopped(&self) -> Option<Stopped> {
        self.watchdog.state.stopped.get().map(|(reason, _)| *reason)
    }

    /// Gives up early if the run is stopped meanwhile.
    pub fn arm(
        &mut self,
        plan: S::Plan,
        progress: &mut dyn FnMut(Phase),
    ) -> Result<Vec<Result<(), String>>> {
        let state = &self.watchdog.state;
        self.session.arm(plan, &mut |done, total| {
            progress(Phase::Arming { done, total });
            state
                .stopped
                .get()
                .map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        })
    }

    /// Turns recording on, and returns the wall-clock time of that in nanoseconds.
    pub fn start(&mut self) -> Result<u64> {
        self.zero_ns = monotonic_ns();
        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let _ = self.watchdog.state.started.set(Instant::now());
        if self.stopped().is_none() {
            self.session.start()?;
        }
        Ok(wall_clock.as_nanos() as u64)
    }

    pub fn step(&mut self, until: u64, batch: &mut HitBatch) -> Result<Step> {
        if let (Some(command), None) = (&mut self.command, self.watchdog.state.stopped.get()) {
            command.release()?;
        }
        if self.idle {
            let wait = Duration::from_nanos(until.saturating_sub(self.now))
                .clamp(Duration::from_millis(1), LONGEST_WAIT);
            self.session.wait(wait, self.watchdog.stopped_fd())?;
        }
        // Taken before the read, which is then sure to reach the very end.
        let state = &self.watchdog.state;
        let stopped = state.stopped.get().copied();
        let progress = self.session.read(BATCH, batch)?;
        self.idle = !progress.more;
        let ran = stopped
            .zip(state.started.get())
            .map(|((_, at), started)| at.duration_since(*started).as_nanos() as u64);
        let now = match ran {
            Some(ran) if self.idle => ran,
            _ => progress.up_to_ns.saturating_sub(self.zero_ns),
        };
        self.now = self.now.max(now);
        Ok(Step {
            now: self.now,
            stopped: stopped.filter(|_| self.idle).map(|(reason, _)| reason),
        })
    }

    pub fn close(self, report: &mut dyn Report) -> Result<()> {
        let _ = self.watchdog.state.closing.set(());
        drop(self.command);
        self.session
            .close(&mut |done, total| report.phase(Phase::Removing { done, total }))
    }
}
