//! The conversation with a recipe, which is the same in a plan, a run and a replay.

pub mod driver;
mod imports;
pub mod output;
