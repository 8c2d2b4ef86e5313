//! What a run has to say, for the command line to render.
//!
//! Every string in here may come from a recipe, a file or the kernel, and is not yet escaped.
//! Recordings store the types that serde knows, by the names of their fields.

use std::io;

use probebox_output::{Histogram, Layout, Table, Value};
use serde::{Deserialize, Serialize};

use crate::event::shown::Event;

/// Receives a run's results and progress. A broken pipe ends the run normally.
pub trait Report {
    /// Comes before every result of a run or a replay. A plan has none.
    fn run(&mut self, run: &RunInfo) -> io::Result<()>;
    /// A site that a plan would arm. A run reports only its skips.
    fn site(&mut self, site: &SiteInfo, planned: &Planned) -> io::Result<()>;
    fn skip(&mut self, site: &SiteInfo, reason: &str, detail: &str) -> io::Result<()>;
    /// Something that the host wants the operator to know.
    fn warning(&mut self, text: &str) -> io::Result<()>;
    /// What the run is doing now. It is worth showing only if it lasts.
    fn phase(&mut self, phase: Phase);

    fn event(&mut self, event: &Event<'_>) -> io::Result<()>;
    fn text(&mut self, text: &str) -> io::Result<()>;
    /// The recipe's own remark, which is no result.
    fn note(&mut self, text: &str) -> io::Result<()>;
    /// Each row has a cell for every column, and a table's name always has the same columns.
    fn rows(&mut self, table: &Table, layout: Layout, rows: &[Vec<Value>]) -> io::Result<()>;
    /// The buckets rise, and each `low` is a boundary of [`probebox_output::buckets`].
    fn histogram(&mut self, histogram: &Histogram) -> io::Result<()>;
    /// Called whenever the recipe returns, so that output keeps up with the events.
    fn flush(&mut self) -> io::Result<()>;

    /// Comes last, also when an armed run fails, and before the probes are removed.
    fn summary(&mut self, summary: &Summary) -> io::Result<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunInfo {
    pub host: String,
    pub kernel: String,
    pub recipe: String,
    pub digest: String,
    pub args: Vec<String>,
    pub grants: Vec<String>,
    /// The wall-clock time at which `time_ns` is zero, in nanoseconds since 1970.
    pub start_unix_ns: u64,
    /// The same for when the recipe was started. Its random numbers follow from this.
    #[serde(default)]
    pub launch_unix_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteInfo {
    pub function: String,
    pub symbol: String,
    pub offset: u64,
    pub module: String,
    pub section: String,
    /// Link-time; from the section's start in a module. Unknown when only kallsyms tells of the site.
    pub address: Option<u64>,
    pub kind: String,
    pub returns: bool,
    /// File and line. Looked up only for a plan that asks for them, since it takes DWARF.
    pub source: Option<(String, u32)>,
}

/// How a plan would arm a site.
#[derive(Clone, Debug)]
pub struct Planned {
    pub mechanism: String,
    /// A tracefs line that defines this probe alone.
    pub definition: String,
    /// Each value's name, with its fetch text or the reason that it is unavailable here.
    pub fetch: Vec<(String, Result<String, String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Compiling,
    Resolving,
    Arming {
        done: usize,
        total: usize,
    },
    /// Every probe is armed, and recording is on.
    Tracing {
        sites: usize,
    },
    Removing {
        done: usize,
        total: usize,
    },
    Done,
}

/// The closing account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub sites: u64,
    pub skipped: u64,
    pub hits: u64,
    /// Hits that the kernel could not take.
    pub missed: u64,
    /// Hits that a full buffer had no room for.
    pub lost: u64,
    /// Paired calls that were entered and had not returned by the end.
    #[serde(default)]
    pub unfinished: u64,
    pub stopped: Stopped,
    /// After an overload: the busiest functions, with their hits.
    pub hottest: Vec<(String, u64)>,
}

impl Summary {
    pub(crate) fn empty(stopped: Stopped) -> Self {
        Self {
            sites: 0,
            skipped: 0,
            hits: 0,
            missed: 0,
            lost: 0,
            unfinished: 0,
            stopped,
            hottest: Vec::new(),
        }
    }
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stopped {
    Planned,
    Duration,
    Signal,
    Command,
    Process,
    Recipe,
    OutputClosed,
    MaxRate,
    MaxRunTime,
    Refused,
    Failed,
    /// The recording being replayed ends before its run did.
    Truncated,
}

impl Stopped {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Duration => "duration",
            Self::Signal => "signal",
            Self::Command => "command",
            Self::Process => "process",
            Self::Recipe => "recipe",
            Self::OutputClosed => "output-closed",
            Self::MaxRate => "max-rate",
            Self::MaxRunTime => "max-run-time",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Truncated => "truncated",
        }
    }
}
