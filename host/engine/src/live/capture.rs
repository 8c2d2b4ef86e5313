//! A tracefs session with what surrounds it: the traced command, the watchdog and the clock.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use probebox_policy::Budgets;
use probebox_probe::ProbeId;
use probebox_tracefs::{Hit, Plan, Session, Tracefs, monotonic_ns};

use crate::backend::Step;
use crate::live::opening::Opening;
use crate::live::operator::Command;
use crate::live::watchdog::{Watch, Watchdog};
use crate::report::{Phase, Report, Stopped};

const BATCH: usize = 4096;
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// How a run is carried out.
pub struct Tracing<'a> {
    pub tracefs: &'a Tracefs,
    pub subject: Subject,
    /// The user and group behind the run, if that is not root itself.
    pub operator: Option<(u32, u32)>,
    pub duration: Option<Duration>,
    /// Where to keep a recording.
    pub record: Option<PathBuf>,
}

/// Whose hits count.
pub enum Subject {
    Everything,
    /// The command and its children.
    Command,
    Process(u32),
    Cgroup(PathBuf),
}

/// The fields drop in this order: the probes go while the watchdog still answers signals.
pub(crate) struct Capture {
    pub session: Session,
    pub watchdog: Watchdog,
    pub command: Option<Box<dyn Command>>,
    /// The kernel's time when recording began.
    pub zero_ns: u64,
    /// How far the run has got.
    pub now: u64,
    /// The last read left nothing behind.
    idle: bool,
}

impl Capture {
    pub fn open(mut opening: Opening, tracing: &Tracing<'_>, budgets: &Budgets) -> Result<Self> {
        let mut stops = opening.interrupts.listen()?;
        let session = opening.creating.wait()?;
        stops.extend(opening.processes);
        stops.push((session.janitor_fd().try_clone_to_owned()?, Stopped::Failed));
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
            interrupts: opening.interrupts,
            stops,
            time_limit,
            max_rate: budgets.max_rate,
        };
        Ok(Self {
            session,
            watchdog: Watchdog::start(watch)?,
            command: opening.command,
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
        plan: Plan,
        progress: &mut dyn FnMut(Phase),
    ) -> Result<Vec<Result<ProbeId, String>>> {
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

    pub fn step(&mut self, until: u64, each: impl FnMut(&Hit<'_>)) -> Result<Step> {
        if let (Some(command), None) = (&mut self.command, self.watchdog.state.stopped.get()) {
            command.release()?;
        }
        if self.idle {
            let wait = Duration::from_nanos(until.saturating_sub(self.now))
                .clamp(Duration::from_millis(1), LONGEST_WAIT);
            self.session.wait(wait, &[self.watchdog.stopped_fd()])?;
        }
        // Taken before the read, which is then sure to reach the very end.
        let state = &self.watchdog.state;
        let stopped = state.stopped.get().copied();
        let progress = self.session.read(BATCH, each)?;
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
