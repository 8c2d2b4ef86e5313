//! The messages between the supervisor and the worker.
//!
//! The supervisor calls an [`Export`]; until that returns, the worker sends a [`Question`] or an
//! [`Action`] for each import that the recipe uses. Both ends are the same binary, so the
//! protocol has no version.

use std::slice;

use probebox_output::{Group, Histogram, Layout, Table, Value};
use serde::{Deserialize, Serialize};

use crate::bindings::probebox::tracing as wit;
pub use wit::probes::Definition;
pub use wit::symbols::{Member, Site, Source, Variable};
pub use wit::types::{Error, ErrorKind};

/// How many sites one answer holds.
pub const PAGE: usize = 4096;

/// One of the recipe's exports.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Export {
    /// Once, first. It asks for its probes here.
    Start,
    /// The batch itself stays in the supervisor, which hands out the columns that are asked for.
    Events {
        /// How many events it holds.
        size: u32,
    },
    /// At the interval that it asked for.
    Tick,
    /// Once, when tracing has stopped.
    Finish,
}

/// An import that waits for an [`Answer`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// The values of the parameter of this name.
    Parameter(String),
    /// Nanoseconds since recording began.
    Now,
    /// Nanoseconds since 1970, moving with `Now`.
    WallClock,
    /// Where the run's random numbers start from.
    Seed,
    /// Recordings keep these answers.
    Lookup(Lookup),
    /// Splits `PLACE [VALUE]...` into its parts.
    Parse(String),
    /// The answer is the new probe's id.
    Attach(Request),
    /// A tally's groups so far.
    Groups {
        /// The id that `Attach` gave.
        probe: u32,
        /// The tally starts afresh.
        take: bool,
    },
    /// Disarms a probe.
    Remove(u32),
    /// Makes a probe's unfinished calls the batch that the next questions are about.
    Unfinished(u32),
    /// A field of each event in the batch, as a number.
    Numbers(String),
    /// The same, as it would be printed.
    Texts(String),
    /// The same, with its type.
    Values(String),
}

impl Question {
    /// The lists of places, expressions and names in it.
    pub fn names(&self) -> Vec<&[String]> {
        match self {
            Self::Parameter(text)
            | Self::Parse(text)
            | Self::Numbers(text)
            | Self::Texts(text)
            | Self::Values(text)
            | Self::Lookup(Lookup::Lines(text) | Lookup::Members(text)) => {
                vec![slice::from_ref(text)]
            }
            Self::Lookup(Lookup::Sites { query, .. }) => query.names().into(),
            Self::Attach(request) => {
                let mut lists = vec![&request.reads[..], &request.filters];
                if let Some(TallyRequest { keys, measure }) = &request.tally {
                    lists.extend([keys, measure.as_slice()]);
                }
                lists
            }
            Self::Now
            | Self::WallClock
            | Self::Seed
            | Self::Groups { .. }
            | Self::Remove(_)
            | Self::Unfinished(_)
            | Self::Lookup(
                Lookup::Release
                | Lookup::Architecture
                | Lookup::Modules
                | Lookup::Sources(_)
                | Lookup::Variables(_),
            ) => Vec::new(),
        }
    }
}

/// A question whose answer depends on the target alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lookup {
    /// The kernel's, as `uname -r` has it.
    Release,
    /// The kernel's processor.
    Architecture,
    /// The names of the kernel's modules.
    Modules,
    /// The page that begins with the match at position `start`. Only the last has fewer than [`PAGE`].
    Sites {
        /// What to find.
        query: SiteQuery,
        /// How many matches earlier pages held.
        start: u32,
    },
    /// The file and line of each of these sites.
    Sources(Vec<u32>),
    /// Those in scope at a site.
    Variables(u32),
    /// Those of a place that can be probed.
    Lines(String),
    /// The fields of a type.
    Members(String),
}

/// What a recipe has set on a `query` resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SiteQuery {
    /// As an operator would type it.
    pub place: String,
    /// The places to try next, in order.
    pub or_else: Vec<String>,
    /// The functions' returns in place of their entries.
    pub at_return: bool,
    /// Adds the inlined copies of what a wildcard matches.
    pub inlines: bool,
    /// Adds what the matches call, to this depth.
    pub callees: u32,
    /// Globs for the functions to leave out.
    pub exclude: Vec<String>,
    /// A glob for the ELF section.
    pub section: Option<String>,
    /// A glob for the source file.
    pub file: Option<String>,
    /// For the function's name.
    pub regex: Option<String>,
    /// Types that it must have among its parameters.
    pub taking: Vec<String>,
}

impl SiteQuery {
    /// Its place, and the lists of patterns that narrow it.
    pub fn names(&self) -> [&[String]; 7] {
        [
            slice::from_ref(&self.place),
            &self.or_else,
            &self.exclude,
            &self.taking,
            self.section.as_slice(),
            self.file.as_slice(),
            self.regex.as_slice(),
        ]
    }
}

/// What a recipe has set on a `request` resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Ids that queries gave.
    pub sites: Vec<u32>,
    /// Each is `[NAME=]EXPR[:TYPE]`.
    pub reads: Vec<String>,
    /// All must hold.
    pub filters: Vec<String>,
    /// An entry and its return make one event.
    pub paired: bool,
    /// `None` streams the events.
    pub tally: Option<TallyRequest>,
    /// Its events only fill those of other probes.
    pub stands_by: bool,
    /// The probe that stands by for this one.
    pub fills_from: Option<u32>,
}

/// Asks the host to count the events, instead of streaming them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TallyRequest {
    /// The fields to group by.
    pub keys: Vec<String>,
    /// The field whose sum and distribution each group keeps.
    pub measure: Option<String>,
}

/// What a [`Question`] gets.
#[expect(missing_docs, reason = "the others are named for their questions")]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The recipe gets this as the error of its `result`.
    Failed(Error),
    /// For `Remove`.
    Done,
    /// For `Now`, `WallClock`, `Seed`, `Attach` and `Unfinished`.
    Number(u64),
    Text(String),
    Texts(Vec<String>),
    Numbers(#[serde(with = "crate::wire::block")] Vec<i64>),
    Values(Vec<Value>),
    Sites(Vec<Site>),
    Sources(Vec<Option<Source>>),
    Variables(Vec<Variable>),
    Lines(Vec<Source>),
    Members(Vec<Member>),
    Definition(Definition),
    Groups(Vec<Group>),
}

/// An import that returns nothing, so the worker does not wait for it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// In nanoseconds. Zero stops the ticks.
    TickEvery(u64),
    /// Ends the run when this call returns.
    Stop,
    /// Text for the results.
    Print(String),
    /// Text for standard error.
    Note(String),
    /// Those at these positions in the batch, or all.
    PrintEvents(Option<Vec<u32>>),
    /// Not yet checked against their columns.
    Rows {
        /// Their heading.
        table: Table,
        /// Where they go.
        layout: Layout,
        /// A list of cells for each.
        rows: Vec<Vec<Value>>,
    },
    /// With the recipe's own boundaries.
    Histogram(Histogram),
}

/// The supervisor's side of the imports. An `Err` from either method ends the call and the run.
pub trait Host {
    /// The time that this takes has a limit of its own.
    fn answer(&mut self, question: Question) -> anyhow::Result<Answer>;
    /// It may block, which does not count as the recipe's time.
    fn act(&mut self, action: Action) -> anyhow::Result<()>;
}
