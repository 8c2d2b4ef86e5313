//! Arms probes through tracefs, reads their hits and removes them.
//!
//! Callers describe [`Probe`]s, [`plan`] picks a kernel mechanism for each, and a [`Session`] arms
//! the plan and delivers [`Hit`]s. `docs/mechanisms.md` explains the choices.

mod armed;
mod arming;
mod buffer;
mod cache;
mod catalog;
mod cgroup;
mod clock;
mod control;
mod copies;
mod decoder;
mod events;
mod fetch;
mod filter;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hist;
mod hit;
mod instance;
mod instances;
mod janitor;
pub mod lasting;
mod losses;
mod merge;
mod mount;
mod names;
mod obstacle;
mod outage;
mod oversize;
mod page;
mod pids;
mod plan;
mod probe;
mod run;
mod scope;
mod session;
mod subjects;
mod switches;
mod syntax;
mod task_events;
mod tasks;
mod tracepoint;
mod tracer;

pub use cache::remembered;
pub use clock::monotonic_ns;
pub use control::{Control, Load};
pub use copies::UserStack;
pub use hit::{Context, Hit, Value};
pub use janitor::janitor_main;
pub use losses::Losses;
pub use merge::{Gaps, Progress};
pub use mount::{Features, Tracefs};
pub use obstacle::Obstacle;
pub use outage::Outage;
pub use pids::{in_pid_namespace, number_in_proc};
pub use plan::{Description, Mechanism, Plan, PlanOptions, plan};
pub use probe::{
    Base, Filter, Function, Half, Hop, Literal, Op, Operand, Place, Probe, ProbeId, ProgramFile,
    Read, Shape,
};
pub use run::{clean, leftovers};
pub use scope::Scope;
pub use session::{Session, SessionOptions};
pub use switches::switched_off;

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
