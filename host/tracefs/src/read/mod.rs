//! From the ring buffers' pages to hits in time order.
//!
//! `readers` move each CPU's records from its `buffer` to its `queue`, on threads of their own. The
//! session's thread takes them from there, through `merge` and `decoder`.

pub mod buffer;
pub mod clock;
pub mod decoder;
pub mod layout;
pub mod losses;
pub mod merge;
pub mod page;
pub mod queue;
pub mod readers;
