//! The messages between the supervisor and the worker.
//!
//! The supervisor makes a [`Call`]; until that returns, the worker sends a [`Question`] or an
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
pub enum Call {
    Start,
    /// The batch itself stays in the supervisor, which hands out the columns that are asked for.
    Events {
        size: u32,
    },
    Tick,
    Finish,
}

/// An import that waits for an [`Answer`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Parameter(String),
    Now,
    /// Nanoseconds since 1970, moving with `Now`.
    WallClock,
    /// Where the run's random numbers start from.
    Seed,
    Lookup(Lookup),
    Parse(String),
    Attach(Request),
    Groups {
        probe: u32,
        take: bool,
    },
    Remove(u32),
    /// Makes a probe's unfinished calls the batch that the next questions are about.
    Unfinished(u32),
    Numbers(String),
    Texts(String),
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
                if let Some(Tally { keys, measure }) = &request.tally {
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
    Release,
    Architecture,
    Modules,
    /// The page that begins with the match at position `start`. Only the last has fewer than [`PAGE`].
    Sites {
        query: Query,
        start: u32,
    },
    Sources(Vec<u32>),
    Variables(u32),
    Lines(String),
    Members(String),
}

/// What a recipe has set on a `query` resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Query {
    pub place: String,
    /// The places to try next, in order.
    pub or_else: Vec<String>,
    pub at_return: bool,
    pub inlines: bool,
    pub callees: u32,
    pub exclude: Vec<String>,
    pub section: Option<String>,
    pub file: Option<String>,
    pub regex: Option<String>,
    pub taking: Vec<String>,
}

impl Query {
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
    pub sites: Vec<u32>,
    pub reads: Vec<String>,
    pub filters: Vec<String>,
    pub paired: bool,
    /// `None` streams the events.
    pub tally: Option<Tally>,
    /// Its events only fill those of other probes.
    pub stands_by: bool,
    pub fills_from: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub keys: Vec<String>,
    pub measure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The recipe gets this as the error of its `result`.
    Failed(Error),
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
    TickEvery(u64),
    Stop,
    Print(String),
    Note(String),
    PrintEvents(Option<Vec<u32>>),
    Rows {
        table: Table,
        layout: Layout,
        rows: Vec<Vec<Value>>,
    },
    Histogram(Histogram),
}

/// The supervisor's side of the imports. An `Err` from either method ends the call and the run.
pub trait Host {
    fn answer(&mut self, question: Question) -> anyhow::Result<Answer>;
    fn act(&mut self, action: Action) -> anyhow::Result<()>;
}
