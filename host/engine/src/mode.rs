//! What differs between planning, tracing and replaying.

use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use probebox_output::Group;
use probebox_sandbox::protocol::{Answer, Lookup};
use serde::{Deserialize, Serialize};

use crate::error::Reply;
use crate::event::router::Router;
use crate::ids::RequestId;
use crate::report::{Planned, Report, RunInfo, SiteInfo, Stopped, Summary};
use crate::request::spec::ParsedRequest;

/// What answers a recipe's imports.
pub(crate) trait Mode {
    fn lookup(&mut self, lookup: &Lookup) -> Result<Answer>;

    /// Adds the request to `router`, to be armed by the next `commit`.
    fn attach(&mut self, spec: &ParsedRequest, router: &mut Router) -> Reply<()>;

    /// Called before `router` forgets the request.
    fn remove(&mut self, request: RequestId, router: &mut Router) -> Result<()>;

    /// What a tally has gained since it was last asked.
    fn gained(&mut self, request: RequestId, router: &mut Router) -> Result<Vec<Group>>;

    /// Has `router` keep a paired request's calls that were running when the run ended. It is asked once.
    fn find_unfinished(&mut self, _: RequestId, _: &mut Router) -> Result<()> {
        Ok(())
    }

    /// What the operator has not been told yet.
    fn notices(&mut self) -> Vec<Notice>;

    /// For [`RunInfo::launch_unix_ns`]. A process makes one run.
    fn launch_unix_ns(&self) -> u64 {
        static LAUNCH: LazyLock<u64> =
            LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
        *LAUNCH
    }
}

/// A mode that has events to give.
pub(crate) trait EventSource: Mode {
    /// Arms the probes that `start` asked for, and starts recording.
    fn begin(&mut self, router: &mut Router, report: &mut dyn Report) -> Result<RunInfo>;

    /// Makes real what the recipe has asked for since.
    fn commit(&mut self, router: &mut Router) -> Result<()>;

    /// How many sites are armed.
    fn armed(&self) -> usize;

    /// Routes the next events. Without any, it waits a little, and not past the time `until`.
    fn step(&mut self, until: u64, router: &mut Router) -> Result<Step>;

    /// Stops recording, if that is still to do.
    fn halt(&mut self);

    fn account(&mut self, stopped: Stopped, router: &mut Router) -> Result<Summary>;
}

pub(crate) struct Step {
    /// Every event before this time has been routed.
    pub now: u64,
    /// Set once there is nothing more to come.
    pub stopped: Option<Stopped>,
}

pub(crate) enum Notice {
    Site(SiteInfo, Planned),
    Skip(SkippedSite),
    Warning(String),
}

/// Recordings hold it under these names.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SkippedSite {
    pub site: SiteInfo,
    pub reason: String,
    pub detail: String,
}
