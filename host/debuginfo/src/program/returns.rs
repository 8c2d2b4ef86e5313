//! How a function's return is seen.
//!
//! The kernel's uretprobe swaps the return address for its own, which kills programs that unwind or
//! switch stacks. So the return instructions are probed instead: all that a call can end at.

use anyhow::{Result, bail};
use probebox_diagnostic::{DiagnosticKind, unavailable};

use super::Program;
use super::exits::Exits;
use crate::{Placement, Skip, SkipReason};

impl Program {
    /// The placement of the return from the function at `start`.
    pub fn return_placement(&self, start: u64) -> Result<Result<Placement, Skip>> {
        match self.place_exits(start) {
            Err(why) if DiagnosticKind::Unavailable.is(&why) => {
                Ok(Err(Skip::new(SkipReason::NoReturn, why.to_string())))
            }
            placement => placement.map(Ok),
        }
    }

    /// An `Unavailable` error says why they cannot be probed.
    fn place_exits(&self, start: u64) -> Result<Placement> {
        if self.is_go {
            bail!(unavailable(
                "a Go program moves its stacks, so a return cannot be matched with its call"
            ));
        }
        let exits = Exits::of(self, start)?;
        let addresses = exits.addresses.iter();
        match addresses.len() {
            0 => bail!(unavailable("it never returns")),
            1..=Placement::MAX_OFFSETS => {}
            count => bail!(unavailable(format!(
                "it has {count} return instructions, too many to probe"
            ))),
        }
        // Globals are found by their distance from the probe, which must be the same in the file.
        if (addresses.clone()).any(|exit| self.bias(*exit) != self.bias(start)) {
            bail!(unavailable("it returns from another segment of the file"));
        }
        let offset = |pc: u64| Some(self.file_offset(pc)?.0);
        let entry = match exits.are_shared.then(|| self.entry(start)).transpose()? {
            Some(Err(why)) => bail!(unavailable(format!(
                "it shares a return instruction with another function, and its entry cannot be probed to tell them apart: {why}"
            ))),
            entry => entry.and_then(|pc| offset(pc.ok()?)),
        };
        Ok(Placement::File {
            offsets: addresses.copied().filter_map(offset).collect(),
            semaphore: None,
            entry,
        })
    }
}
