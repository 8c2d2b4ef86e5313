//! How a function's return is seen.
//!
//! The kernel's uretprobe swaps the return address for its own, which kills programs that unwind or
//! switch stacks. So the return instructions are probed instead: all that a call can end at.

use anyhow::Result;

use super::Program;
use super::exits::Exits;
use crate::{Placement, Skip, SkipReason};

impl Program {
    /// The placement of the return from the function at `start`.
    pub fn return_placement(&self, start: u64) -> Result<Result<Placement, Skip>> {
        let found = match self.is_go {
            true => Err(
                "a Go program moves its stacks, so a return cannot be matched with its call".into(),
            ),
            false => match Exits::of(self, start)? {
                Ok(exits) => self.place_exits(start, &exits)?,
                Err(why) => Err(why),
            },
        };
        Ok(found.map_err(|why| Skip::new(SkipReason::NoReturn, why)))
    }

    fn place_exits(&self, start: u64, exits: &Exits) -> Result<Result<Placement, String>> {
        match exits.addresses.len() {
            0 => return Ok(Err("it never returns".into())),
            1..=Placement::MAX_OFFSETS => {}
            count => {
                return Ok(Err(format!(
                    "it has {count} return instructions, too many to probe"
                )));
            }
        }
        // Globals are found by their distance from the probe, which must be the same in the file.
        if exits
            .addresses
            .iter()
            .any(|exit| self.bias(*exit) != self.bias(start))
        {
            return Ok(Err("it returns from another segment of the file".into()));
        }
        let entry = match exits.are_shared.then(|| self.entry(start)).transpose()? {
            Some(Err(why)) => {
                return Ok(Err(format!(
                    "it shares a return instruction with another function, and its entry cannot be probed to tell them apart: {why}"
                )));
            }
            entry => entry.and_then(|pc| Some(self.file_offset(pc.ok()?)?.0)),
        };
        let offsets = exits
            .addresses
            .iter()
            .filter_map(|pc| Some(self.file_offset(*pc)?.0));
        Ok(Ok(Placement::File {
            offsets: offsets.collect(),
            semaphore: None,
            entry,
        }))
    }
}
