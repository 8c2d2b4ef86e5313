//! Hostile recipes with probes armed. vm-runner fails any test that leaves something in tracefs.

mod bombs;
mod confinement;
mod overload;
mod secrets;

use probebox_tests::guest::{File, Guest, policy};
use probebox_tests::{Cmd, Output, Running, probebox, vm};

const FAILED: i32 = 1;
const REFUSED: i32 = 3;

const GETSID: &str = "__x64_sys_getsid";
const ITEM: &str = "pbtest:pbtest_item";
/// A call may take longer than any test waits.
const PATIENT: &str = "[budgets]\nmax-call-time = '300s'";

/// A recipe, and the policy to run it under.
struct Trial {
    recipe: File,
    policy: File,
}

impl Trial {
    fn new(guest: Guest, lines: &str) -> Self {
        Self {
            recipe: guest.build(),
            policy: policy(lines),
        }
    }

    /// `options` are separated by spaces. The kernel's own DWARF is hidden, being slow to read here.
    fn command(&self, options: &str) -> Cmd {
        vm::hide_debug_package();
        probebox(["run", "--json", "--policy", self.policy.path()])
            .args(options.split_whitespace())
            .args([&self.recipe])
    }

    fn armed(&self, options: &str) -> Running {
        self.command(options).spawn().armed()
    }
}

/// The cells that `reveal` or `reveal_groups` wrote to a table.
fn cells(output: &Output, table: &str) -> Vec<serde_json::Value> {
    output
        .rows(table)
        .into_iter()
        .map(|mut row| row["cell"].take())
        .collect()
}
