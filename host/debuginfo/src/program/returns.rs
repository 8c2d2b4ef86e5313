//! How a function's return is seen.
//!
//! The kernel's uretprobe swaps the return address for its own. Whatever reads that address then
//! fails, and past 64 nested calls it gives up silently. So the function's own return instructions
//! are probed where they are sure to be all of its exits, and no other function's.

use std::ops::Range;

use anyhow::Result;

use super::flow::Flow;
use super::placement::objection;
use super::{Program, extent};
use crate::frames;
use crate::image::Image;
use crate::site::Code;
use crate::x86::{Effect, Instruction};
use crate::{Kind, Placement, Reason, Skip};

/// A compiler makes two parts of a function; a post-link optimiser, a few more.
const MAX_PARTS: usize = 8;
/// Assembly shares code only within its own file, so only this many functions on each side are searched.
const NEIGHBOURS: usize = 4;

/// Why the return instructions will not do.
type Doubt = &'static str;
const TAIL: Doubt = "it may leave by a jump to another function";
const UNCLEAR: Doubt = "its code cannot all be followed";

impl Program {
    /// The placement of the return from the function that `code` enters.
    pub fn return_placement(&self, image: &Image, code: &Code) -> Result<Result<Placement, Skip>> {
        let skip = |why: String| Ok(Err(Skip::new(Reason::NoReturn, why)));
        if self.is_go {
            return skip(
                "a return probe would kill a Go program, whose runtime reads and moves its stacks"
                    .into(),
            );
        }
        match self.exits(image, code.start)? {
            Ok(exits) if exits.is_empty() => skip("it never returns".into()),
            Ok(exits) => Ok(self.place(Ok(exits))),
            Err(doubt) => skip(doubt.into()),
        }
    }

    /// The return instructions of the function at `start`, in all of its parts.
    fn exits(&self, image: &Image, start: u64) -> Result<Result<Vec<u64>, Doubt>> {
        let Some(body) = extent(image, start)? else {
            return Ok(Err(UNCLEAR));
        };
        let rules = frames::rules_at(image, start, 8)?;
        let has_handlers = rules.as_ref().is_some_and(|rules| rules.has_handlers);
        let mut walk = Walk {
            program: self,
            image,
            parts: vec![body],
            exits: Vec::new(),
            has_switch: false,
            has_unreached_exit: false,
        };
        // Only a jump table may lead to the unlikely part, whose frame is described next.
        let next = rules.and_then(|rules| rules.next);
        let may_have_lost_part = match next {
            Some(next) if !walk.add_fragment(next)? => {
                next < start && image.symbols.containing(next).is_none()
            }
            _ => false,
        };
        let mut done = 0;
        while let Some(part) = walk.parts.get(done).cloned() {
            if let Err(doubt) = walk.part(&Flow::new(self, part), done == 0)? {
                return Ok(Err(doubt));
            }
            done += 1;
        }
        let has_hidden_paths = walk.has_switch || has_handlers;
        if walk.has_unreached_exit && !has_hidden_paths || walk.has_switch && may_have_lost_part {
            return Ok(Err(UNCLEAR));
        }
        if walk.is_shared()? {
            return Ok(Err("another function ends in its code"));
        }
        // Globals are found by their distance from the probe, which must be the same in the file.
        let bias = |pc: u64| Some(pc.wrapping_sub(self.file_offset(pc)?));
        if walk.exits.iter().any(|exit| bias(*exit) != bias(start)) {
            return Ok(Err(UNCLEAR));
        }
        walk.exits.sort_unstable();
        Ok(Ok(walk.exits))
    }
}

struct Walk<'a> {
    program: &'a Program,
    image: &'a Image,
    parts: Vec<Range<u64>>,
    exits: Vec<u64>,
    /// A jump table, like an exception, can lead to code that no direct jump does.
    has_switch: bool,
    has_unreached_exit: bool,
}

impl Walk<'_> {
    fn part(&mut self, flow: &Flow, is_body: bool) -> Result<Result<(), Doubt>> {
        if !flow.is_whole {
            return Ok(Err(UNCLEAR));
        }
        for (&pc, step) in &flow.steps {
            match step.effect {
                Effect::Return => {
                    let instruction = flow.step_at(pc).and(self.program.instruction(pc));
                    if instruction.is_none_or(|it| objection(&it).is_some())
                        || self.has_frame(pc)? == Some(true)
                    {
                        return Ok(Err(UNCLEAR));
                    }
                    self.has_unreached_exit |= is_body && !step.reached;
                    self.exits.push(pc);
                }
                Effect::IndirectJump if self.is_switch(flow, pc)? => self.has_switch = true,
                Effect::IndirectJump => return Ok(Err(TAIL)),
                // A call within a function is a retpoline, whose return is really a jump.
                Effect::Call(Some(to)) if flow.code.contains(&to) && to != flow.code.start => {
                    return Ok(Err(TAIL));
                }
                Effect::Jump(to) | Effect::Branch(to)
                    if flow.code.contains(&to) && !flow.steps.contains_key(&to) =>
                {
                    return Ok(Err(UNCLEAR));
                }
                Effect::Jump(to) | Effect::Branch(to) if !self.add_fragment(to)? => {
                    return Ok(Err(TAIL));
                }
                _ => {}
            }
        }
        // Code that runs on into the next function, unless it has called one that never returns.
        let last = flow.steps.values().rfind(|step| !step.is_padding);
        Ok(match last.map(|step| step.effect) {
            Some(Effect::Next | Effect::Branch(_)) | None => Err(TAIL),
            _ => Ok(()),
        })
    }

    /// Whether anything but the return address is on the function's stack, if that is described.
    fn has_frame(&self, pc: u64) -> Result<Option<bool>> {
        let rules = frames::rules_at(self.image, pc, 8)?;
        Ok(rules.map(|rules| rules.frame != Some((gimli::X86_64::RSP, 8))))
    }

    /// Takes the code around an address for a part of this function, if it is one.
    fn add_fragment(&mut self, address: u64) -> Result<bool> {
        if self.parts.iter().any(|part| part.contains(&address)) {
            return Ok(true);
        }
        let Some(code) = extent(self.image, address)?.filter(|_| self.parts.len() < MAX_PARTS)
        else {
            return Ok(false);
        };
        let symbols = &self.image.symbols;
        let is_fragment = match symbols.containing(address) {
            Some(symbol) => {
                let mut aliases = symbols.starting_at(self.parts[0].start).iter();
                symbol.kind() == Kind::Cold && aliases.any(|alias| alias.base() == symbol.base())
            }
            // Stubs start with a frame too, and are in a section of their own.
            None => {
                let binary = self.image.binary();
                binary.is_some_and(|it| super::symbols::section_at(it, address, true).is_some())
                    && self.has_frame(code.start)? == Some(true)
            }
        };
        self.parts.extend(is_fragment.then_some(code));
        Ok(is_fragment)
    }

    /// Whether an indirect jump stays in the function. One to another leaves no frame behind.
    fn is_switch(&self, flow: &Flow, pc: u64) -> Result<bool> {
        if self.has_frame(pc)? == Some(true) {
            return Ok(true);
        }
        let Some(jump) = self.program.instruction(pc) else {
            return Ok(false);
        };
        // A table of addresses, at a fixed one.
        if let Some(table) = jump.indexed_table() {
            let first = self.image.bytes_at(table).and_then(|it| it.first_chunk());
            let first = first.map(|bytes| u64::from_le_bytes(*bytes));
            return Ok(first.is_some_and(|to| to != flow.code.start && flow.code.contains(&to)));
        }
        // A table of distances: one is loaded with its sign, and added to make the jump's register.
        let before: Vec<_> = (flow.steps.range(..pc).rev().take(6))
            .filter_map(|(&at, _)| self.program.instruction(at))
            .collect();
        let target = jump.register_operand();
        let adds = |it: &Instruction| {
            (it.map, it.opcode) == (0, 0x01) && target.is_some() && it.register_operand() == target
        };
        let loads = |it: &Instruction| {
            (it.map, it.opcode) == (0, 0x63) && it.register_operand().is_none()
                || (it.map, it.opcode) == (0, 0x98)
        };
        Ok(before.iter().any(adds) && before.iter().any(loads))
    }

    /// Whether another function starts in the middle of this one or jumps there, as hand-written ones do.
    fn is_shared(&self) -> Result<bool> {
        let body = &self.parts[0];
        let symbols = &self.image.symbols;
        let at = symbols.up_to(body.start).len();
        if symbols.up_to(body.end - 1).len() > at {
            return Ok(true);
        }
        let named = symbols
            .functions
            .iter()
            .skip(at.saturating_sub(2 * NEIGHBOURS));
        let mut near: Vec<_> = named.take(3 * NEIGHBOURS).map(|it| it.range()).collect();
        near.extend(frames::around(self.image, body.start, NEIGHBOURS)?);
        near.sort_by_key(|code| (code.start, code.end));
        near.dedup();
        near.retain(|code| !self.parts.iter().any(|part| part.contains(&code.start)));
        let mut targets = near.iter().flat_map(|code| self.program.jump_targets(code));
        Ok(targets.any(|to| to != body.start && body.contains(&to)))
    }
}
