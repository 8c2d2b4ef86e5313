//! The tracefs mount and its files.

pub mod cache;
pub mod format;
pub mod instance;
pub mod instances;
pub mod mount;
pub mod names;
pub mod obstacle;
pub mod switches;
