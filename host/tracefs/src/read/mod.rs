//! From the ring buffers' pages to hits in time order.

pub mod buffer;
pub mod clock;
pub mod decoder;
pub mod hit;
pub mod losses;
pub mod merge;
pub mod page;
