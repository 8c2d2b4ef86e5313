//! Arms probes through tracefs, reads their hits and removes them.
//!
//! [`TracefsBackend`] is the engine's way in. `docs/mechanisms.md` explains its choices.
#![deny(missing_docs)]

mod backend;
mod cleanup;
mod define;
mod fs;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod mechanism;
pub mod persistent;
mod read;
mod session;
mod tasks;
#[cfg(feature = "testing")]
pub mod testing;

pub use backend::TracefsBackend;
pub use cleanup::janitor::janitor_main;
pub use cleanup::run::{clean, leftovers};
pub use fs::cache::remembered;
pub use fs::mount::{Features, Tracefs};
pub use fs::obstacle::Obstacle;
pub use fs::switches::switched_off;
pub use mechanism::plan::{Mechanism, Plan, PlanOptions};
pub use session::TracefsSession;

/// The argument on which the binary must call [`janitor_main`].
pub const JANITOR_ARGUMENT: &str = "__janitor";

/// The size of the kernel's `long`, which is taken to be ours.
const WORD: usize = size_of::<usize>();

/// Property tests try the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
