//! The return instructions at which a call can end, by following the function's code and its tail jumps.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use foldhash::HashSet;
use iced_x86::{Mnemonic, OpKind, Register};
use probebox_diagnostic::unavailable;

use super::disassembly::Disassembly;
use super::linking::Binding;
use super::{Program, extent};
use crate::image::Image;
use crate::x86::{self, Effect, Instruction};
use crate::{SiteKind, demangle};

/// Of the function and all that it jumps to.
const MAX_PARTS: usize = 256;
/// Functions are aligned to no more than this.
const MAX_PADDING: u64 = 64;

const UNCLEAR: &str = "its code cannot all be followed";
const POINTER: &str = "it may leave by a jump through a pointer, so its return could be anywhere";
const CYCLE: &str =
    "it jumps back to itself through other code, so several calls end in one return";

pub(super) struct Exits {
    pub addresses: BTreeSet<u64>,
    /// Calls of other functions end at some of them too.
    pub are_shared: bool,
}

impl Exits {
    /// Those of the function at `start`. An `Unavailable` error says why they are not known.
    pub fn of(program: &Program, start: u64) -> Result<Self> {
        let walk = ExitSearch {
            program,
            image: &program.image,
            start,
            parts: Vec::new(),
            pending: Vec::new(),
            seen: HashSet::default(),
            with_hidden_paths: HashSet::default(),
            exits: BTreeSet::new(),
        };
        walk.run()
    }
}

/// A function's body, or a fragment that was split off it.
struct Fragment {
    flow: Disassembly,
    /// The index of the body. That of the function whose exits are wanted is 0.
    body: usize,
    /// All of its instructions are taken to run.
    is_open: bool,
}

struct ExitSearch<'a> {
    program: &'a Program,
    image: &'a Image,
    start: u64,
    parts: Vec<Fragment>,
    /// Instructions, each with the index of its part.
    pending: Vec<(u64, usize)>,
    seen: HashSet<u64>,
    /// The bodies in which a jump table or an exception can lead to code that no direct jump does.
    with_hidden_paths: HashSet<usize>,
    exits: BTreeSet<u64>,
}

impl ExitSearch<'_> {
    fn run(mut self) -> Result<Exits> {
        let body = self.part_at(self.start, None)?;
        self.pending.push((self.start, body));
        loop {
            while let Some((pc, part)) = self.pending.pop() {
                if self.seen.insert(pc) {
                    self.step(pc, part)?;
                }
            }
            let is_due =
                |part: &Fragment| !part.is_open && self.with_hidden_paths.contains(&part.body);
            match self.parts.iter().position(is_due) {
                Some(part) => self.open(part)?,
                None => break,
            }
        }
        Ok(Exits {
            are_shared: self.are_shared()?,
            addresses: self.exits,
        })
    }

    fn step(&mut self, pc: u64, part: usize) -> Result<()> {
        let flow = &self.parts[part].flow;
        let step = *flow.steps.get(&pc).ok_or_else(|| unavailable(UNCLEAR))?;
        match step.effect {
            Effect::Return => {
                let instruction = flow.step_at(pc).and(self.program.instruction(pc));
                if instruction.is_none_or(|it| self.program.objection(&it).is_some()) {
                    bail!(unavailable(UNCLEAR));
                }
                // It goes to an address that the function has pushed.
                ensure!(!self.has_frame(pc)?, unavailable(POINTER));
                self.exits.insert(pc);
            }
            Effect::IndirectJump => match self.program.binding(pc) {
                Some(binding) => self.follow_binding(binding, part)?,
                None if self.is_switch(flow, pc)? => {
                    self.with_hidden_paths.insert(self.parts[part].body);
                }
                None => bail!(unavailable(POINTER)),
            },
            // A call within a function is a retpoline, whose return is really a jump.
            Effect::Call(Some(to)) if flow.code.contains(&to) && to != flow.code.start => {
                bail!(unavailable(POINTER));
            }
            // A call that ends a function never returns.
            Effect::Call(_) if flow.steps.range(pc + 1..).all(|(_, it)| it.is_padding) => {}
            effect => {
                if let Some(to) = effect.target() {
                    self.go(to, part)?;
                }
                if effect.goes_on() {
                    self.run_on(step.end(pc), part)?;
                }
            }
        }
        Ok(())
    }

    /// Hand-written code may run past its end, and through the padding into the next function.
    fn run_on(&mut self, next: u64, from: usize) -> Result<()> {
        if self.parts[from].flow.code.contains(&next) {
            return self.go(next, from);
        }
        let padding = next..next + MAX_PADDING;
        for instruction in self.program.sweep(&padding) {
            if extent(self.image, instruction.ip())?.is_some() {
                return self.go(instruction.ip(), from);
            }
            if !x86::is_nop(&instruction) {
                break;
            }
        }
        bail!(unavailable(UNCLEAR))
    }

    fn go(&mut self, to: u64, from: usize) -> Result<()> {
        let part = if self.parts[from].flow.code.contains(&to) {
            from
        } else if to == self.start {
            bail!(unavailable(CYCLE));
        } else if let Some(binding) = self.program.stub(to) {
            return self.follow_binding(binding, from);
        } else {
            self.part_at(to, Some(self.parts[from].body))?
        };
        self.pending.push((to, part));
        Ok(())
    }

    fn follow_binding(&mut self, binding: Binding, from: usize) -> Result<()> {
        let choices = match binding {
            Binding::Own(choices) => choices,
            Binding::Imported(name) => {
                let name = demangle::plain(name);
                bail!(unavailable(format!(
                    "it may leave by a jump to `{name}`, which returns in another file"
                )));
            }
            Binding::Unknown => bail!(unavailable(POINTER)),
        };
        for to in choices {
            ensure!(to != self.start, unavailable(CYCLE));
            let part = self.part_at(to, Some(self.parts[from].body))?;
            self.pending.push((to, part));
        }
        Ok(())
    }

    /// The index of the part that holds an address, to which the function of that body leads.
    fn part_at(&mut self, address: u64, from: Option<usize>) -> Result<usize> {
        let holds = |part: &Fragment| part.flow.code.contains(&address);
        if let Some(known) = self.parts.iter().position(holds) {
            return Ok(known);
        }
        let code = extent(self.image, address)?.filter(|_| self.parts.len() < MAX_PARTS);
        let (code, index) = (code.ok_or_else(|| unavailable(UNCLEAR))?, self.parts.len());
        let body = match from {
            Some(body) if self.is_fragment(&code, body)? => body,
            _ => index,
        };
        let rules = self.image.frame_rules(code.start)?;
        if rules.is_some_and(|rules| rules.has_handlers) {
            self.with_hidden_paths.insert(body);
        }
        self.parts.push(Fragment {
            flow: Disassembly::new(self.program, code),
            body,
            is_open: false,
        });
        Ok(index)
    }

    /// Takes every instruction of a part to run.
    fn open(&mut self, index: usize) -> Result<()> {
        let part = &mut self.parts[index];
        ensure!(part.flow.is_whole, unavailable(UNCLEAR));
        part.is_open = true;
        let steps = part.flow.steps.iter().filter(|(_, step)| !step.is_padding);
        self.pending.extend(steps.map(|(&pc, _)| (pc, index)));
        // Only a jump table may lead to the unlikely part, whose frame is described next.
        let (start, is_body) = (part.flow.code.start, part.body == index);
        let next = self.image.frame_rules(start)?.and_then(|rules| rules.next);
        let Some(next) = next.filter(|next| is_body && self.is_in_text(*next)) else {
            return Ok(());
        };
        let Some(code) = extent(self.image, next)? else {
            return Ok(());
        };
        // Without a name or a frame, only its place before the body hints at what it is.
        let may_be_fragment = next < start && self.image.symbols.containing(next).is_none();
        if may_be_fragment || self.is_fragment(&code, index)? {
            let part = self.part_at(next, Some(index))?;
            self.with_hidden_paths.insert(self.parts[part].body);
        }
        Ok(())
    }

    /// Whether anything but the return address is known to be on the function's stack.
    fn has_frame(&self, pc: u64) -> Result<bool> {
        let rules = self.image.frame_rules(pc)?;
        Ok(rules.is_some_and(|rules| rules.frame != Some((gimli::X86_64::RSP, 8))))
    }

    /// Stubs are in a section of their own.
    fn is_in_text(&self, address: u64) -> bool {
        super::symbols::section_at(&self.program.binary, address, true).is_some()
    }

    fn is_fragment(&self, code: &Range<u64>, body: usize) -> Result<bool> {
        let symbols = &self.image.symbols;
        Ok(match symbols.containing(code.start) {
            Some(symbol) => {
                let mut aliases = symbols.starting_at(self.parts[body].flow.code.start).iter();
                symbol.kind() == SiteKind::Cold
                    && aliases.any(|alias| alias.base() == symbol.base())
            }
            None => self.is_in_text(code.start) && self.has_frame(code.start)?,
        })
    }

    /// Whether an indirect jump stays in the function. One to another leaves no frame behind.
    fn is_switch(&self, flow: &Disassembly, pc: u64) -> Result<bool> {
        if self.has_frame(pc)? {
            return Ok(self.is_in_text(pc));
        }
        let Some(jump) = self.program.instruction(pc) else {
            return Ok(false);
        };
        // A table of addresses, at a fixed one.
        if jump.memory_base() == Register::None && jump.memory_index_scale() == 8 {
            let table = jump.memory_displacement64();
            let first = self.image.bytes_at(table).and_then(|it| it.first_chunk());
            let first = first.map(|bytes| u64::from_le_bytes(*bytes));
            return Ok(first.is_some_and(|to| to != flow.code.start && flow.code.contains(&to)));
        }
        // The jump's register is a sum: of a distance that is loaded with its sign from a table, or of
        // an address in this very code.
        let before: Vec<_> = (flow.steps.range(..pc).rev().take(8))
            .filter_map(|(&at, _)| self.program.instruction(at))
            .collect();
        let adds = |it: &Instruction| {
            let is_sum = match it.mnemonic() {
                Mnemonic::Add => {
                    (it.op0_kind(), it.op1_kind()) == (OpKind::Register, OpKind::Register)
                }
                mnemonic => mnemonic == Mnemonic::Lea && it.memory_index() != Register::None,
            };
            is_sum && it.op0_register().full_register() == jump.op0_register()
        };
        let loads = |it: &Instruction| match it.mnemonic() {
            Mnemonic::Movsxd => it.op1_kind() == OpKind::Memory,
            Mnemonic::Lea => x86::relative_operand(it).is_some_and(|to| flow.code.contains(&to)),
            mnemonic => mnemonic == Mnemonic::Cdqe,
        };
        Ok(before.iter().any(adds) && before.iter().any(loads))
    }

    /// Whether an exit is another function's, or there is a way into this one that passes its start by.
    fn are_shared(&self) -> Result<bool> {
        let own = self.parts.iter().filter(|part| part.body == 0);
        let own: Vec<_> = own.map(|part| &part.flow.code).collect();
        let is_own = |pc: &u64| own.iter().any(|code| code.contains(pc));
        let symbols = &self.image.symbols;
        let has_inner_function =
            symbols.up_to(own[0].end - 1).len() > symbols.up_to(self.start).len();
        if has_inner_function || !self.exits.iter().all(is_own) {
            return Ok(true);
        }
        for code in &own {
            let mut inward = self.program.crossings_into(code)?.iter();
            if inward.any(|it| it.to != self.start && !is_own(&it.from)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
