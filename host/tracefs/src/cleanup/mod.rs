//! What a run owns, and its removal however the run ends.

pub mod janitor;
pub mod run;
