//! A function for each subcommand.

pub mod author;
pub mod doctor;
pub mod inspect;
pub mod merge;
pub mod persistent;
pub mod places;
pub mod run;
pub mod shell;
