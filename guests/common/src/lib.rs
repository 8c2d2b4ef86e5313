//! What the bundled recipes share. Each `.toml` beside this crate declares the parameters that
//! one of these items reads, for a recipe to append to its manifest.

mod counts;
mod places;
mod values;

pub use counts::{Counts, counts_table};
pub use places::{query, sites, without_cold_fragments};
pub use values::{field_name, filtered, probe};
