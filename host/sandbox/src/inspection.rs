//! How well a worker is confined on this machine.

use std::fs;

use anyhow::{Context, Result, ensure};
use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};

use crate::Worker;

impl Worker {
    /// The user id of the loaded worker, once the kernel has confirmed that it is confined.
    pub fn confined_user(&mut self) -> Result<u32> {
        self.ready()?;
        let path = format!("/proc/{}/status", self.pid());
        let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().next()
        };
        ensure!(
            field("Seccomp:") == Some("2") && field("NoNewPrivs:") == Some("1"),
            "the kernel does not show the worker as confined"
        );
        let user = field("Uid:").and_then(|id| id.parse().ok());
        user.with_context(|| format!("{path} names no user"))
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
