//! The installed command, from a user's arguments to what is left in the kernel.

mod bad_input;
mod conntrack;
mod endings;
mod persistent;
mod scope;

use probebox_tests::{Cmd, probebox};

const GETSID: &str = "__x64_sys_getsid";

/// Counts the calls that `workload getsids` makes.
fn count_getsids(options: &[&str]) -> Cmd {
    probebox(["run", "--json"])
        .args(options)
        .args(["count", GETSID])
}
