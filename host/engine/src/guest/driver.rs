//! Calls a recipe's exports in their order.

use anyhow::{Result, anyhow};
use probebox_diagnostic::{DiagnosticKind, usage};
use probebox_sandbox::protocol::{ErrorKind, Export};
use probebox_sandbox::{Limits, Worker};

use crate::Job;
use crate::error::written;
use crate::guest::imports::Imports;
use crate::guest::output::Output;
use crate::mode::{EventSource, Mode};
use crate::report::{Phase, Report, Stopped, Summary};

const MAX_ERROR_CHARS: usize = 1000;

/// Starts the process that compiles and runs the job's recipe.
pub fn spawn_worker(job: &Job) -> Result<Worker> {
    let limits = Limits {
        max_memory: job.budgets.max_memory,
        call_time: job.budgets.call_time,
        compile_time: job.budgets.compile_time,
    };
    Worker::spawn(
        job.recipe.bytes.clone(),
        job.recipe.digest.0,
        limits,
        job.cache_dir.as_deref(),
    )
}

pub(crate) struct Driver<'a, B> {
    worker: Worker,
    imports: Imports<'a, B>,
}

impl<'a, B: Mode> Driver<'a, B> {
    pub fn new(job: &'a Job, worker: Worker, mode: &'a mut B, report: &'a mut dyn Report) -> Self {
        Self {
            worker,
            imports: Imports::new(job, mode, Output::new(report)),
        }
    }

    /// Calls `start` and then `then`. What they have to say is written whether they fail or not.
    pub fn start(&mut self, then: impl FnOnce(&mut Imports<'a, B>) -> Result<()>) -> Result<()> {
        self.imports.output.report.phase(Phase::Compiling);
        self.worker.ready()?;
        self.imports.output.report.phase(Phase::Resolving);
        let started = self
            .call(Export::Start)
            .and_then(|()| then(&mut self.imports));
        let told = self.tell();
        started.and(told)
    }

    fn call(&mut self, call: Export) -> Result<()> {
        let Err(error) = self.worker.call(call, &mut self.imports)? else {
            return Ok(());
        };
        let recipe = &self.imports.job.recipe;
        let message = if recipe.bundled || error.message == self.imports.last_error {
            error.message
        } else {
            // A stranger's words are marked, and kept to one line, so that they pass for no one else's.
            let words: String = error.message.chars().take(MAX_ERROR_CHARS).collect();
            format!(
                "the recipe `{}` says: {}",
                recipe.manifest.name,
                words.replace('\n', "; ")
            )
        };
        Err(match error.kind {
            ErrorKind::Invalid => usage(message).into(),
            _ => anyhow!(message),
        })
    }

    fn tell(&mut self) -> Result<()> {
        let output = &mut self.imports.output;
        output.tell(self.imports.mode.notices())?;
        output.release(&self.imports.router)?;
        output.flush()
    }
}

impl<B: EventSource> Driver<'_, B> {
    /// The whole run, up to its summary.
    pub fn trace(mut self) -> Result<Summary> {
        let mut begun = false;
        let started = self.start(|imports| {
            let report = &mut *imports.output.report;
            let info = imports.mode.begin(&mut imports.router, report)?;
            imports.zero_unix_ns = info.start_unix_ns;
            begun = true;
            written(report.run(&info))
        });
        let outcome = match started {
            Err(error) if !begun => return Err(error),
            started => started.and_then(|()| self.follow()),
        };
        let (stopped, outcome) = match outcome {
            Ok(stopped) => (stopped, Ok(())),
            Err(error) if DiagnosticKind::OutputClosed.is(&error) => {
                (Stopped::OutputClosed, Ok(()))
            }
            Err(error) if DiagnosticKind::Refused.is(&error) => (Stopped::Refused, Err(error)),
            Err(error) => (Stopped::Failed, Err(error)),
        };
        let (mode, output) = (self.imports.mode, &mut self.imports.output);
        mode.halt();
        let summary = mode.account(stopped, &mut self.imports.router);
        let summary = summary.and_then(|summary| {
            let told = output.tell(mode.notices());
            match told.and(written(output.report.summary(&summary))) {
                Err(error) if !DiagnosticKind::OutputClosed.is(&error) => Err(error),
                _ => Ok(summary),
            }
        });
        outcome.and(summary)
    }

    fn follow(&mut self) -> Result<Stopped> {
        let sites = self.imports.mode.armed();
        self.imports.output.report.phase(Phase::Tracing { sites });
        let stopped = loop {
            let imports = &mut self.imports;
            // Without probes or ticks, nothing would ever call the recipe again.
            if imports.stop || (imports.ticks.is_none() && imports.mode.armed() == 0) {
                break Stopped::Recipe;
            }
            let until = imports.ticks.map_or(u64::MAX, |ticks| ticks.due);
            let step = imports.mode.step(until, &mut imports.router)?;
            imports.now = step.now;
            imports
                .router
                .check_memory(imports.job.budgets.max_memory)?;
            let size = imports.router.batch.len() as u32;
            if size > 0 {
                self.call(Export::Events { size })?;
                self.imports.router.batch.clear();
            }
            if let Some(stopped) = step.stopped {
                break stopped;
            }
            if self.tick_is_due() && !self.imports.stop {
                self.call(Export::Tick)?;
            }
            self.imports.mode.commit(&mut self.imports.router)?;
            self.tell()?;
        };
        self.imports.mode.halt();
        self.call(Export::Finish)?;
        self.tell()?;
        Ok(stopped)
    }

    /// Ticks keep their rhythm, and those that a slow recipe missed are left out.
    fn tick_is_due(&mut self) -> bool {
        let now = self.imports.now;
        let Some(ticks) = self.imports.ticks.as_mut().filter(|ticks| ticks.due <= now) else {
            return false;
        };
        ticks.due = (now - (now - ticks.due) % ticks.interval).saturating_add(ticks.interval);
        true
    }
}
