//! tracefs as the engine sees it.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use probebox_probe::{Backend, Description, Probe, Scope};

use crate::JANITOR_ARGUMENT;
use crate::fs::mount::{Features, Tracefs};
use crate::mechanism::plan::{Plan, PlanOptions, plan};
use crate::session::TracefsSession;

/// Arms probes through tracefs.
#[derive(Clone)]
pub struct TracefsBackend {
    /// Without one it can only plan, for a kernel that is assumed to have every feature.
    pub tracefs: Option<Tracefs>,
    /// How mechanisms are picked.
    pub options: PlanOptions,
    /// A program that calls [`janitor_main`](crate::janitor_main) on [`JANITOR_ARGUMENT`].
    pub janitor: PathBuf,
}

impl TracefsBackend {
    fn features(&self) -> Features {
        (self.tracefs.as_ref()).map_or_else(Features::assumed, |it| it.features().clone())
    }
}

impl Backend for TracefsBackend {
    type Plan = Plan;
    type Session = TracefsSession;

    fn unwinds_through_returns(&self) -> bool {
        self.features().unwinds_through_returns
    }

    fn plan(&self, probes: Vec<Probe>) -> Result<Plan> {
        plan(probes, &self.features(), self.options)
    }

    fn describe(&self, plan: &Plan) -> Vec<Result<Description, String>> {
        (0..plan.probes.len()).map(|it| plan.describe(it)).collect()
    }

    fn open(&self, scope: Scope) -> Result<TracefsSession> {
        let tracefs = self
            .tracefs
            .as_ref()
            .context("there is no kernel to probe")?;
        let mut janitor = Command::new(&self.janitor);
        janitor.arg0("probebox").arg(JANITOR_ARGUMENT);
        TracefsSession::create(tracefs, scope, janitor)
    }
}
