//! Arms probes through tracefs, reads their hits and removes them.
//!
//! Callers describe [`Probe`]s, [`plan`] picks a kernel mechanism for each, and a [`Session`] arms
//! the plan and delivers [`Hit`]s. `docs/mechanisms.md` explains the choices.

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

pub use cleanup::janitor::janitor_main;
pub use cleanup::run::{clean, leftovers};
pub use fs::cache::remembered;
pub use fs::mount::{Features, Tracefs};
pub use fs::obstacle::Obstacle;
pub use fs::switches::switched_off;
pub use mechanism::plan::{Description, Mechanism, Plan, PlanOptions, plan};
pub use probebox_probe::UserStack;
pub use probebox_system::monotonic_ns;
pub use probebox_system::proc::{in_pid_namespace, number_in_proc};
pub use read::hit::{Context, Hit, Value};
pub use read::losses::Losses;
pub use read::merge::{Gaps, Progress};
pub use session::control::{Control, Load};
pub use session::outage::Outage;
pub use session::{Session, SessionOptions};
pub use tasks::scope::Scope;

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
