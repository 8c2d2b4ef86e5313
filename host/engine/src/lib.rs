//! Drives one run, from a recipe's requests to the closing account.
//!
//! A `guest` makes each `request`, and gets each `event`. [`plan`], [`run`] and [`replay`] differ
//! only in the `mode` that answers it. The kernel is reached through a [`probebox_probe::Backend`].
#![deny(missing_docs)]

mod error;
mod event;
mod filter;
mod guest;
mod ids;
mod live;
mod mode;
mod planning;
mod recording;
mod report;
mod request;

use std::path::PathBuf;

use probebox_debuginfo::Target;
use probebox_output::Value;
use probebox_policy::{Budgets, Grants, Recipe};
use probebox_process::Programs;

pub use event::shown::{Cell, Event};
pub use guest::driver::spawn_worker;
pub use live::operator::{Interrupts, TracedCommand};
pub use live::{Tracing, run};
pub use planning::{define, plan};
#[cfg(feature = "fuzzing")]
pub use recording::fuzzing;
pub use recording::{Recording, replay};
pub use report::{Phase, Planned, Report, RunInfo, SiteInfo, Stopped, Summary};

/// A recipe, and what it is run with.
pub struct Job {
    /// The component and its manifest.
    pub recipe: Recipe,
    /// The recipe's arguments as they were typed.
    pub args: Vec<String>,
    /// What its manifest makes of them.
    pub parameters: Vec<(String, Vec<Value>)>,
    /// The limits of the run.
    pub budgets: Budgets,
    /// Where compiled recipes are kept.
    pub cache_dir: Option<PathBuf>,
}

/// What is probed, and what may be.
pub struct Probing<'a> {
    /// The kernel.
    pub target: &'a Target,
    /// The user programs that places name.
    pub programs: &'a Programs,
    /// What the recipe may probe and read.
    pub grants: &'a Grants,
}
