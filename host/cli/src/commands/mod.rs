//! A function for each subcommand.

pub mod author;
pub mod inspect;
pub mod lasting;
pub mod places;
pub mod run;
