//! The tracefs mount and its files. Nothing outside this module writes to them.

pub mod cache;
pub mod format;
pub mod instance;
pub mod instances;
pub mod mount;
pub mod names;
pub mod obstacle;
pub mod switches;
