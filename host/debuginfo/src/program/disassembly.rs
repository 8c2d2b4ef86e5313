//! Which bytes of a function are instructions, by following its code from its start.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Program;
use crate::x86::{self, Effect, Instruction};

/// A function past this size has only its entry.
pub(super) const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Decoded {
    pub length: u8,
    pub effect: Effect,
    /// Direct jumps lead here. Any other step merely decodes: a `case`, a handler, padding or data.
    pub reached: bool,
    pub is_padding: bool,
}

/// The instructions of one range of code.
pub(super) struct Disassembly {
    pub code: Range<u64>,
    pub steps: BTreeMap<u64, Decoded>,
    /// Every byte is in some step.
    pub is_whole: bool,
}

impl Program {
    pub(super) fn instruction(&self, pc: u64) -> Option<Instruction> {
        x86::decode(self.code(pc)?, pc).next()
    }

    /// The instructions of a range, taken one after another until one does not decode.
    pub(super) fn sweep(&self, code: &Range<u64>) -> impl Iterator<Item = Instruction> {
        let end = code.end.min(code.start.saturating_add(MAX_BYTES));
        let bytes = self.code(code.start).unwrap_or_default();
        x86::decode(bytes, code.start).take_while(move |it| it.ip() < end)
    }
}

impl Disassembly {
    pub fn new(program: &Program, code: Range<u64>) -> Self {
        let mut flow = Self {
            steps: BTreeMap::new(),
            is_whole: code.end - code.start <= MAX_BYTES,
            code,
        };
        if flow.is_whole {
            flow.follow(program);
            flow.fill_gaps(program);
        }
        flow
    }

    fn follow(&mut self, program: &Program) {
        let mut pending = vec![self.code.start];
        while let Some(pc) = pending.pop() {
            if !self.code.contains(&pc) || self.steps.contains_key(&pc) {
                continue;
            }
            let Some(instruction) = program.instruction(pc) else {
                self.is_whole = false;
                continue;
            };
            let step = Decoded::new(&instruction, true);
            self.steps.insert(pc, step);
            pending.extend(step.effect.target());
            pending.extend(step.effect.goes_on().then_some(step.end(pc)));
        }
    }

    /// What lies between is taken for code only if its instructions fit the room exactly.
    fn fill_gaps(&mut self, program: &Program) {
        let (mut covered, mut gaps) = (self.code.start, Vec::new());
        for (&pc, step) in &self.steps {
            gaps.push(covered..pc);
            covered = covered.max(step.end(pc));
        }
        gaps.push(covered..self.code.end);
        for gap in gaps.into_iter().filter(|gap| !gap.is_empty()) {
            let steps: Vec<_> = program
                .sweep(&gap)
                .map(|it| (it.ip(), Decoded::new(&it, false)))
                .collect();
            match steps.last() {
                Some((pc, last)) if last.end(*pc) == gap.end => self.steps.extend(steps),
                _ => self.is_whole = false,
            }
        }
    }

    /// The step that starts at `pc`, unless that byte is also inside another, as after a jump over a prefix.
    pub fn step_at(&self, pc: u64) -> Option<Decoded> {
        let mut before = self
            .steps
            .range(pc.saturating_sub(x86::MAX_LENGTH as u64)..pc);
        let is_inside = before.any(|(&start, step)| step.end(start) > pc);
        self.steps.get(&pc).copied().filter(|_| !is_inside)
    }
}

impl Decoded {
    fn new(instruction: &Instruction, reached: bool) -> Self {
        Self {
            length: instruction.len() as u8,
            effect: Effect::of(instruction),
            reached,
            is_padding: x86::is_nop(instruction),
        }
    }

    pub fn end(self, pc: u64) -> u64 {
        pc + u64::from(self.length)
    }
}
