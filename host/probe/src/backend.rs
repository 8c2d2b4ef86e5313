//! What a way of arming probes has to offer.

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::{Gaps, HitBatch, Probe, ProbeId};

/// A way of arming probes, on one kernel.
pub trait Backend: Clone + Send + 'static {
    /// Probes, each with the way that it will be armed.
    type Plan;
    /// One run.
    type Session: Session<Plan = Self::Plan>;

    /// Whether a stack that is recorded at a return reaches the function's callers.
    fn unwinds_through_returns(&self) -> bool;

    /// Picks a mechanism for each probe. It changes nothing, and needs no session.
    fn plan(&self, probes: Vec<Probe>) -> Result<Self::Plan>;

    /// For each of the plan's probes, how it would be armed or why it cannot be.
    fn describe(&self, plan: &Self::Plan) -> Vec<Result<Description, String>>;

    /// Begins a run, with no probes yet.
    fn open(&self, scope: Scope) -> Result<Self::Session>;
}

/// Told how many probes are settled, and of how many. It can leave the rest unarmed.
pub type OnProgress<'a> = &'a mut dyn FnMut(usize, usize) -> ControlFlow<()>;

/// One run in the kernel. Dropping it removes everything.
pub trait Session: Send + 'static {
    /// Its back end's.
    type Plan;

    /// Names another of our processes. Like this one it causes no hits, though interrupts that land on it do.
    fn ignore(&mut self, pid: u32);

    /// Lets a cgroup's scope follow the children that `clone3` places in a cgroup. The probe's one read
    /// is that cgroup's id, in the parent and just before the birth.
    fn follow_placing(&mut self, probe: Probe);

    /// Arms the plan's probes, before `start` or after it, and says for each why it was refused, if it was.
    fn arm(
        &mut self,
        plan: Self::Plan,
        progress: OnProgress<'_>,
    ) -> Result<Vec<Result<(), String>>>;

    /// Takes probes off. Their hits so far are still delivered, and their counts keep their values.
    fn remove(&mut self, probes: &[ProbeId]) -> Result<()>;

    /// Begins recording, for all probes at once.
    fn start(&mut self) -> Result<()>;

    /// Sleeps until many hits are waiting, `also` is readable, a signal comes or the time is up.
    fn wait(&mut self, timeout: Duration, also: BorrowedFd<'_>) -> Result<()>;

    /// Replaces the batch with about `limit` hits at most, in time order across CPUs and calls. After a
    /// stop, it goes on to the very end. Probes that only count need it called too.
    fn read(&mut self, limit: usize, batch: &mut HitBatch) -> Result<Progress>;

    /// The running total of each probe that only counts, as of the last `read` at least.
    fn counts(&mut self) -> Result<Vec<(ProbeId, u64)>>;

    /// The outages that `read` has found since the last call.
    fn take_outages(&mut self) -> Vec<Outage>;

    /// Whether a thread that hits have named had not ended, as of the last `read`.
    fn is_alive(&self, tid: u32) -> bool;

    /// Exact once recording has stopped and all has been read.
    fn losses(&mut self) -> Result<Losses>;

    /// For another thread.
    fn control(&self) -> Arc<dyn Control>;

    /// Hangs up if a crash would now leave probes behind. The run should then end.
    fn lifeline(&self) -> BorrowedFd<'_>;

    /// Removes everything. `progress` is told how many sites are gone, and of how many.
    fn close(self, progress: &mut dyn FnMut(usize, usize)) -> Result<()>;
}

/// Measures and stops a session, whatever its own thread is doing.
pub trait Control: Send + Sync {
    /// Ends recording and counting for good. The probes stay armed.
    fn stop(&self);

    /// The hits so far.
    fn load(&self) -> Result<Load>;

    /// The few probes with the most hits so far, hottest first.
    fn hottest(&self) -> Result<Vec<(ProbeId, u64)>>;

    /// Takes every probe off, the hottest first. What was recorded can still be read.
    fn disarm(&self) -> Result<()>;
}

/// Whose hits a run's probes are to report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// The whole machine's.
    #[default]
    Everything,
    /// Its threads, and the children that it has from now on.
    Process(u32),
    /// The threads in this folder of the cgroup file system, and below it.
    Cgroup(PathBuf),
}

/// One probe of a plan, for people.
#[derive(Clone, Debug)]
pub struct Description {
    /// Such as `kprobe`.
    pub mechanism: &'static str,
    /// Defines this probe alone in `dynamic_events`, whatever the mechanism: a line for each instruction.
    pub definition: String,
    /// For each read, such as `+112(%di):u32`.
    pub fetch: Vec<String>,
}

/// How far a read got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// No later read delivers a hit from before this time.
    pub up_to_ns: u64,
    /// It stopped at its limit, so reading again at once is worthwhile.
    pub more: bool,
}

/// Running totals of the hits that cost the machine time, be they recorded, counted or filtered out.
#[derive(Clone, Debug)]
pub struct Load {
    /// Those whose CPU is known.
    pub by_cpu: Vec<u64>,
    /// The kernel's counters, which do not say on which CPU. They may hold the same hits again.
    pub anywhere: u64,
}

/// Probes that did not fire for a while, and so lack an unknown number of hits.
#[derive(Debug)]
pub struct Outage {
    /// The probes.
    pub probes: Vec<ProbeId>,
    /// For people.
    pub why: String,
}

/// Hits that happened and were not delivered or counted. A paired call is one hit.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    /// The kernel could not run the probe. It does not note whose hit that was.
    pub missed: u64,
    /// Of the missed, the paired calls whose entry was recorded, by their return's probe.
    pub missed_returns: Vec<(ProbeId, u64)>,
    /// The record was overwritten before it was read, or was too large to write. The returns of paired
    /// calls are left out: the engine sees those as entries that lack one.
    pub lost: u64,
    /// As of the end.
    pub gaps: Gaps,
    /// This kernel has counted any failed read among the missed.
    pub missed_may_be_faults: bool,
}
