//! Hostile recipes that need no running kernel. `plan` runs their `start` as `run` would.

mod bombs;
mod forgery;
mod grants;
mod misfits;
mod wasi;

use std::sync::LazyLock;

use probebox_tests::guest::{File, Guest, policy};
use probebox_tests::{Kernel, Output};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

const FAILED: i32 = 1;
const USAGE: i32 = 2;
const REFUSED: i32 = 3;

/// A supervisor that allocates more than this aborts, which fails the test.
const SUPERVISOR_MEMORY: u64 = 1536 << 20;

/// Plans a recipe for the 6.1 kernel and the test module, under a policy with these lines.
fn plan_file(recipe: &File, lines: &str, options: &[&str]) -> Output {
    static TARGET: LazyLock<(String, Kernel)> = LazyLock::new(|| {
        let kernel = Kernel::get("6.1");
        (kernel.test_module("pbtest"), kernel)
    });
    let (module, kernel) = &*TARGET;
    let policy = policy(lines);
    let plan = kernel.plan(["--module", module, "--policy", policy.path()]);
    let running = plan.args(options).args([recipe]).spawn();
    let most = Some(SUPERVISOR_MEMORY);
    let pid = Pid::from_raw(running.pid().cast_signed());
    prlimit(
        pid,
        Resource::Data,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
    running.wait()
}

fn plan_under(lines: &str, start: impl Into<String>) -> Output {
    plan_file(&Guest::starting(start).build(), lines, &[])
}

/// With time to spare, so that a slow machine reaches the limit that the test is about.
fn plan(start: impl Into<String>) -> Output {
    plan_under(PATIENT, start)
}

const PATIENT: &str = "[budgets]\nmax-call-time = '200s'";
