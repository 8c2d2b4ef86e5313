//! This process as the operator started it: under sudo, with signals, output and a command to run.

mod blocked_output;
pub mod command;
pub mod signals;
pub mod sudo;
