//! From the kernel's hits to what a recipe sees: `collect` decodes, masks and pairs them, and
//! `router` filters them into a batch or a tally.

pub mod attachment;
pub mod batch;
mod builder;
pub mod collect;
mod decode;
pub mod errno;
mod fallback;
mod kernel_stack;
mod kernel_symbols;
mod mask;
mod pairing;
pub mod router;
pub mod shown;
pub mod tally;
