//! Drives one run, from a recipe's requests to the closing account.
//!
//! A `guest` makes each `request`, and gets each `event`. [`plan`], [`run`] and [`replay`] differ
//! only in the `backend` behind it.

mod backend;
mod error;
mod event;
mod filter;
mod guest;
mod live;
mod planning;
mod recording;
mod report;
mod request;

use std::path::PathBuf;

use probebox_debuginfo::Target;
use probebox_output::Value;
use probebox_policy::{Budgets, Grants, Recipe};
use probebox_process::Programs;
use probebox_tracefs::PlanOptions;

pub use event::shown::{Cell, Event};
pub use guest::driver::spawn_worker;
pub use live::capture::{Subject, Tracing};
pub use live::operator::{Command, Interrupts};
pub use live::run;
pub use planning::{define, plan};
#[cfg(feature = "fuzzing")]
pub use recording::fuzzing;
pub use recording::{Recording, replay};
pub use report::{Phase, Planned, Report, RunInfo, SiteInfo, Stopped, Summary};

/// A recipe, and what it is run with.
pub struct Job {
    pub recipe: Recipe,
    /// The recipe's arguments as they were typed, and as its manifest makes of them.
    pub args: Vec<String>,
    pub parameters: Vec<(String, Vec<Value>)>,
    pub budgets: Budgets,
    pub cache_dir: Option<PathBuf>,
}

/// What is probed, and what may be.
pub struct Probing<'a> {
    pub target: &'a Target,
    pub programs: &'a Programs,
    pub grants: &'a Grants,
    pub options: PlanOptions,
}
