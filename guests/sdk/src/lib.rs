//! Write probebox recipes in Rust.
//!
//! A recipe is a `cdylib` crate with a `recipe.toml` beside its `Cargo.toml`. It names its start
//! function with [`recipe!`]. That function finds sites with a [`Query`], asks for a [`Probe`] on
//! them, and returns the [`Recipe`] that the host calls for the rest of the run.
//!
//! ```no_run
//! use probebox::{Probe, Query, Recipe, Result, Table, row};
//!
//! fn start() -> Result<impl Recipe> {
//!     let sites = Query::new("tcp_*").sites()?;
//!     let calls = Probe::on(&sites).count_by(&["$comm"])?;
//!     let table = Table::new("calls").key("command").sum("count");
//!     Ok(table.live(move || {
//!         let groups = calls.groups()?;
//!         Ok(groups.iter().map(|group| row![&group.key[0], group.count]).collect())
//!     }))
//! }
//! ```

#![warn(missing_docs)]

mod error;
mod lifecycle;
mod output;
mod probes;
mod run;
mod symbols;
pub mod target;
mod value;

mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "recipe", additional_derives: [PartialEq] });
}

use bindings::probebox::tracing as wit;

pub use error::{Error, Result};
pub use lifecycle::Recipe;
pub use output::{Row, Table, histogram, note, print};
pub use probes::{Events, Probe, Standby, Stream, Tally, parse_definition};
pub use run::{FromParameter, now, parameter, stop, tick_every};
pub use symbols::{Query, Site, lines, members};
pub use wit::probes::{Definition, Group};
pub use wit::symbols::{Member, Site as SiteInfo, Source, Variable};
pub use wit::types::{Bucket, ErrorKind, Value};
