//! Compiles and runs a recipe in an unprivileged worker process.

mod bindings;
pub mod protocol;
