//! How well a worker is confined on this machine.

use anyhow::{Context, Result, ensure};
use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use probebox_system::proc;
use procfs_core::process::Status;

use crate::Worker;

impl Worker {
    /// The user id of the loaded worker, once the kernel has confirmed that it is confined.
    pub fn confined_user(&mut self) -> Result<u32> {
        self.ready()?;
        let path = format!("/proc/{}/status", self.pid());
        let status: Status = proc::parse(&path).with_context(|| format!("cannot read {path}"))?;
        ensure!(
            status.seccomp == Some(libc::SECCOMP_MODE_FILTER) && status.nonewprivs == Some(1),
            "the kernel does not show the worker as confined"
        );
        Ok(status.ruid)
    }
}

/// Whether the kernel has Landlock. The rule set that this makes is never applied.
pub fn has_landlock() -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ReadFile)
        .and_then(Ruleset::create)
        .is_ok()
}
