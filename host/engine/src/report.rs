//! What a run has to say, for the command line to render.
//!
//! Every string in here may come from a recipe, a file or the kernel, and is not yet escaped.
//! Recordings store the types that serde knows, by the names of their fields.

use std::{fmt, io};

use probebox_output::{Histogram, Layout, Table, Value};
use serde::{Deserialize, Serialize};

use crate::event::shown::Event;

/// Receives a run's results and progress. A broken pipe ends the run normally.
pub trait Report {
    /// Comes before every result of a run or a replay. A plan has none.
    fn run(&mut self, run: &RunInfo) -> io::Result<()>;
    /// A site that a plan would arm. A run reports only its skips.
    fn site(&mut self, site: &SiteInfo, planned: &Planned) -> io::Result<()>;
    /// A site that is left out. `reason` is one word for scripts, and `detail` is for people.
    fn skip(&mut self, site: &SiteInfo, reason: &str, detail: &str) -> io::Result<()>;
    /// Something that the host wants the operator to know.
    fn warning(&mut self, text: &str) -> io::Result<()>;
    /// What the run is doing now. It is worth showing only if it lasts.
    fn phase(&mut self, phase: Phase);

    /// One that the recipe asked the host to print.
    fn event(&mut self, event: &Event<'_>) -> io::Result<()>;
    /// What the recipe printed.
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

/// What ran, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunInfo {
    /// The machine's name.
    pub host: String,
    /// Its release.
    pub kernel: String,
    /// The name in its manifest.
    pub recipe: String,
    /// `sha256:` and the hash of the recipe's file.
    pub digest: String,
    /// The recipe's arguments, as they were typed.
    pub args: Vec<String>,
    /// The most that the run could do.
    pub grants: Vec<String>,
    /// The wall-clock time at which `time_ns` is zero, in nanoseconds since 1970.
    pub start_unix_ns: u64,
    /// The same for when the recipe was started. Its random numbers follow from this.
    #[serde(default)]
    pub launch_unix_ns: u64,
}

/// A site as it is reported and recorded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteInfo {
    /// Its name in the source.
    pub function: String,
    /// The symbol whose code holds the site.
    pub symbol: String,
    /// From the symbol's start.
    pub offset: u64,
    /// `vmlinux`, a module, or a program's path.
    pub module: String,
    /// The ELF section.
    pub section: String,
    /// Link-time; from the section's start in a module. Unknown when only kallsyms tells of the site.
    pub address: Option<u64>,
    /// Such as a symbol, a clone or an inlined copy.
    pub kind: String,
    /// It is the function's return.
    pub returns: bool,
    /// File and line. Looked up only for a plan that asks for them, since it takes DWARF.
    pub source: Option<(String, u32)>,
}

/// How a plan would arm a site.
#[derive(Clone, Debug)]
pub struct Planned {
    /// As `--mechanism` names it.
    pub mechanism: String,
    /// A tracefs line that defines this probe alone.
    pub definition: String,
    /// Each value's name, with its fetch text or the reason that it is unavailable here.
    pub fetch: Vec<(String, Result<String, String>)>,
}

/// A stage of a run, for the progress line.
#[allow(missing_docs, reason = "the fields are plain counts")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The worker is loading the recipe.
    Compiling,
    /// The recipe is asking for its probes.
    Resolving,
    /// The kernel is taking the probes.
    Arming { done: usize, total: usize },
    /// Every probe is armed, and recording is on.
    Tracing { sites: usize },
    /// The kernel is giving them up.
    Removing { done: usize, total: usize },
    /// The progress line can go.
    Done,
}

/// The totals that end a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// Those that were armed, or that a plan would arm.
    pub sites: u64,
    /// Sites that were left out.
    pub skipped: u64,
    /// Those that were seen or counted.
    pub hits: u64,
    /// Hits that the kernel could not take.
    pub missed: u64,
    /// Hits that a full buffer had no room for.
    pub lost: u64,
    /// Paired calls that were entered and had not returned by the end.
    #[serde(default)]
    pub unfinished: u64,
    /// What ended it.
    pub stopped: Stopped,
    /// After an overload: the busiest functions, with their hits.
    pub hottest: Vec<(String, u64)>,
}

impl Summary {
    pub(crate) fn empty(stopped: Stopped) -> Self {
        Self {
            stopped,
            ..Self::default()
        }
    }
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stopped {
    /// It was only a plan.
    #[default]
    Planned,
    /// `--duration` ran out.
    Duration,
    /// The operator interrupted it.
    Signal,
    /// The command of `-c` ended.
    Command,
    /// The process of `-p` ended.
    Process,
    /// The recipe asked to stop, or had nothing left to wait for.
    Recipe,
    /// Whoever read the results has gone.
    OutputClosed,
    /// Hits came faster than the budget allows.
    MaxRate,
    /// It ran for as long as the budget allows.
    MaxRunTime,
    /// A grant or another budget said no.
    Refused,
    /// Any other error.
    Failed,
    /// The recording being replayed ends before its run did.
    Truncated,
}

/// The word that JSON has for it.
impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
