//! The jumps and calls by which one range of a program's code enters another.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::Program;
use crate::try_once;
use crate::x86::{Effect, Instruction};

pub(super) struct Crossing {
    pub from: u64,
    pub to: u64,
}

impl Program {
    pub(super) fn crossings_into(&self, code: &Range<u64>) -> Result<&[Crossing]> {
        let all = self.crossings()?;
        let at = |address| all.partition_point(|it| it.to < address);
        Ok(&all[at(code.start)..at(code.end)])
    }

    /// By where they lead. Ordinary calls, which lead to a function's start, are left out.
    fn crossings(&self) -> Result<&Vec<Crossing>> {
        try_once(&self.crossings, || {
            let mut ranges = self.image.code_with_frames()?;
            ranges.extend(self.image.symbols.functions.iter().map(|it| it.range()));
            ranges.sort_unstable_by_key(|code| (code.start, !code.end));
            // What lies within other code is decoded with that.
            ranges.dedup_by(|next, kept| {
                next.start = next.start.max(kept.end);
                next.is_empty()
            });
            let is_start = |to| ranges.binary_search_by_key(&to, |code| code.start).is_ok();
            let leaving = |code: &Range<u64>| {
                let crossing = |instruction: Instruction| {
                    let from = instruction.ip();
                    let to = match Effect::of(&instruction) {
                        Effect::Call(to) => to.filter(|to| !is_start(*to)),
                        effect => effect.target(),
                    }?;
                    (!code.contains(&to)).then_some(Crossing { from, to })
                };
                self.sweep(code).filter_map(crossing).collect::<Vec<_>>()
            };
            let mut found: Vec<_> = ranges.par_iter().flat_map_iter(leaving).collect();
            found.sort_unstable_by_key(|it| it.to);
            Ok(found)
        })
    }
}
