//! Everything that probebox shows. Outside text is escaped on its way through here.

pub mod account;
pub mod console;
pub mod escape;
mod event;
pub mod grid;
mod histogram;
pub mod json;
pub mod merged;
pub mod quantity;
mod report;
mod table;
mod text;

pub use report::{Form, RunPrinter, forbid_skips};
