//! Compiles and runs a recipe in an unprivileged worker process.
//!
//! [`Worker`] is the supervisor's handle, and [`worker_main`] is the process at the other end.
//! The supervisor's side assumes that the worker has been taken over. A [`ParserProcess`] is a
//! second kind of confined process, for reading files that others can write.
#![deny(missing_docs)]

mod bindings;
mod config;
mod inspection;
mod limits;
pub mod protocol;
mod supervisor;
mod wire;
mod worker;

pub use inspection::has_landlock;
pub use limits::Limits;
pub use supervisor::Worker;
pub use supervisor::cache::private_folder;
pub use supervisor::decode::decode;
pub use supervisor::parser::ParserProcess;
pub use wire::WorkerMessage;
pub use worker::parser::{ParserSocket, parser_main};
pub use worker::worker_main;

/// The argument on which the binary must call [`worker_main`], before it does anything else.
pub const WORKER_ARGUMENT: &str = "__worker";
/// The same for [`parser_main`].
pub const PARSER_ARGUMENT: &str = "__parser";
