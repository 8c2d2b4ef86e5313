//! What the bundled recipes share. Each `.toml` beside this crate declares the parameters that
//! one of these items reads, for a recipe to append to its manifest.

mod counts;
mod places;
mod points;
mod stacks;

pub use counts::{Counts, counts_table};
pub use places::{query, sites, without_cold_fragments};
pub use points::Points;
pub use stacks::{frames, merge_equal};

use probebox::{Probe, Result, parameter, stop};

/// Makes a probe obey the `--filter` of `filter.toml`.
pub fn filtered(probe: Probe) -> Result<Probe> {
    let conditions: Vec<String> = parameter("filter")?;
    Ok(conditions
        .iter()
        .fold(probe, |probe, text| probe.filter(text)))
}

/// How many more results the `--limit` of `limit.toml` allows.
pub struct Limit(Option<usize>);

impl Limit {
    pub fn from_parameter() -> Result<Self> {
        let mut limit = Self(parameter("limit")?);
        limit.take(0);
        Ok(limit)
    }

    /// How many of these results may be shown. Ends the run when no more may follow.
    pub fn take(&mut self, wanted: usize) -> usize {
        let Some(left) = &mut self.0 else {
            return wanted;
        };
        let taken = wanted.min(*left);
        *left -= taken;
        if *left == 0 {
            stop();
        }
        taken
    }
}
