//! Facts about the machine that we run on: who can write a file, and what /proc lists.
#![deny(missing_docs)]

mod modules;
mod ownership;
pub mod proc;

use rustix::time::{ClockId, clock_gettime};

pub use modules::LoadedModules;
pub use ownership::{Ownership, ROOT, own_uid};

/// The time now on `CLOCK_MONOTONIC`, the clock that stamps hits.
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    (now.tv_sec * 1_000_000_000 + now.tv_nsec) as u64
}
