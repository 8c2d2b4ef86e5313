//! Recordings: all that a recipe saw of a run, to show it again without a kernel.

mod events;
mod format;
mod frames;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod matching;
mod reader;
mod replay;
mod writer;

pub use reader::Recording;
pub use replay::replay;
pub(crate) use writer::Writer;
