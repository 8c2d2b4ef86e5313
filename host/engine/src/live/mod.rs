//! A run on the kernel that we are running on.

mod audit;
mod load;
mod mode;
pub mod operator;
mod pending;
mod placing;
mod session;
mod watchdog;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use probebox_diagnostic::{Diagnostic, refused};
use probebox_policy::Budgets;
use probebox_probe::{Backend, Scope};

use crate::guest::driver::{Driver, spawn_worker};
use crate::live::mode::LiveRun;
use crate::live::operator::{Interrupts, TracedCommand};
use crate::live::pending::PendingSession;
use crate::recording::Writer;
use crate::report::{Phase, Report, Stopped, Summary};
use crate::{Job, Probing};

/// How a run is carried out.
pub struct Tracing {
    /// Whose hits count. Without one, those of the command and its children.
    pub scope: Option<Scope>,
    /// The user and group behind the run, if that is not root itself.
    pub operator: Option<(u32, u32)>,
    /// How long to record.
    pub duration: Option<Duration>,
    /// Where to keep a recording.
    pub record: Option<PathBuf>,
}

/// Runs the recipe until something ends the run. When this returns, its probes are gone.
pub fn run(
    job: &Job,
    probing: &Probing<'_>,
    backend: &impl Backend,
    tracing: &Tracing,
    command: Option<Box<dyn TracedCommand>>,
    interrupts: Box<dyn Interrupts>,
    report: &mut dyn Report,
) -> Result<Summary> {
    let pending = PendingSession::begin(backend, tracing, command, interrupts)?;
    let worker = spawn_worker(job)?;
    let mut run = LiveRun::new(job, probing, tracing, backend, pending, worker.pid());
    let traced = match &tracing.record {
        None => Driver::new(job, worker, &mut run, report).trace(),
        Some(path) => {
            let mut writer = Writer::create(path, tracing.operator, job, probing.target, &mut run)?;
            let traced = Driver::new(job, worker, &mut writer, report).trace();
            traced.and_then(|summary| writer.close().map(|()| summary))
        }
    };
    let failure = (run.live.as_ref()).and_then(|it| it.watchdog.state.failure.get().copied());
    let closed = run.live.map_or(Ok(()), |live| live.close(report));
    report.phase(Phase::Done);
    let summary = traced?;
    closed?;
    if let Some(failure) = failure {
        bail!(failure);
    }
    ensure!(
        summary.stopped != Stopped::Failed,
        "the janitor process was killed, so the run ended early"
    );
    broken_budget(summary.stopped, &job.budgets).map_or(Ok(summary), |refusal| Err(refusal.into()))
}

fn broken_budget(stopped: Stopped, budgets: &Budgets) -> Option<Diagnostic> {
    let (rate, time) = (budgets.max_rate, budgets.max_run_time);
    Some(match stopped {
        Stopped::MaxRate => refused(format!(
            "the probes passed the rate limit of {rate} hits a second on one CPU, and were disarmed"
        ))
        .help("leave out the hottest functions, or raise --max-rate"),
        Stopped::MaxRunTime => {
            refused(format!("the run reached its run-time limit of {:?}", time?))
                .help("give --duration; a policy's max-run-time is the most that it can be")
        }
        _ => return None,
    })
}
