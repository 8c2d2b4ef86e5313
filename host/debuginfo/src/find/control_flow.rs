//! The ways in which control can pass through a function's instructions.

use std::ops::Range;

use iced_x86::{Mnemonic, OpKind, Register};

use crate::Arch;
use crate::dwarf::FunctionInstance;
use crate::image::Image;
use crate::types::extend;
use crate::x86::{self, Effect, Instruction};

/// A function past this size is not followed.
const MAX_INSTRUCTIONS: usize = 1 << 18;

/// What an instruction does, as far as that shows how its loop was compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    /// It computes with several numbers at once.
    Packed,
    /// It writes to memory outside the stack.
    Store,
    Other,
}

pub(super) struct FlowStep {
    pub pc: u64,
    pub effect: Effect,
    pub work: Operation,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
}

impl FlowStep {
    /// Its effect, with a jump to another function taken for the call that it stands for.
    pub fn meaning(&self) -> Effect {
        match self.effect {
            Effect::Jump(to) if self.after.is_empty() => Effect::Call(Some(to)),
            effect => effect,
        }
    }
}

/// Steps go by their index.
pub(super) struct ControlFlow {
    /// By address.
    pub steps: Vec<FlowStep>,
    pub entry: usize,
    /// The jumps that close a loop, each as its source and its target.
    back_edges: Vec<(usize, usize)>,
}

/// The length of the instruction at an address, its effect, and its work.
fn decode(code: &[u8], pc: u64, arch: Arch) -> Option<(usize, Effect, Operation)> {
    match arch {
        Arch::X86_64 => {
            let instruction = x86::decode(code, pc).next()?;
            Some((
                instruction.len(),
                Effect::of(&instruction),
                x86_64_work(&instruction),
            ))
        }
        Arch::Arm64 => Some((
            4,
            arm64_effect(u32::from_le_bytes(*code.first_chunk()?), pc),
            Operation::Other,
        )),
        Arch::Arm | Arch::Ppc64le => None,
    }
}

fn x86_64_work(instruction: &Instruction) -> Operation {
    /// How the mnemonics start. The other packed instructions move data, or clear a register.
    const ARITHMETIC: &str =
        "addp subp mulp divp minp maxp padd psub pmul pmadd pmin pmax pavg psad psl psr pand por";
    if instruction.op0_register().is_vector_register() {
        let name = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
        if (ARITHMETIC.split(' ')).any(|start| name.trim_start_matches('v').starts_with(start)) {
            return Operation::Packed;
        }
    }
    let in_frame = matches!(
        (instruction.memory_base(), instruction.memory_index()),
        (Register::RSP, _) | (Register::RBP, Register::None)
    );
    match (instruction.mnemonic(), instruction.op1_kind()) {
        _ if instruction.op0_kind() != OpKind::Memory || in_frame => Operation::Other,
        (Mnemonic::Mov, _) | (Mnemonic::Add, OpKind::Register) => Operation::Store,
        _ => Operation::Other,
    }
}

fn arm64_effect(word: u32, pc: u64) -> Effect {
    let target =
        |shift: u32, bits| pc.wrapping_add(extend((word >> shift).into(), bits, true) << 2);
    match word >> 24 {
        0x14..=0x17 => Effect::Jump(target(0, 26)),
        0x94..=0x97 => Effect::Call(Some(target(0, 26))),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Effect::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Effect::Branch(target(5, 14)),
        0xd6 | 0xd7 => match word >> 21 & 7 {
            0 => Effect::IndirectJump,
            1 => Effect::Call(None),
            _ => Effect::Return,
        },
        _ => Effect::Next,
    }
}

/// Whether some code holds a jump back to its start.
pub(super) fn jumps_back(image: &Image, code: Range<u64>) -> bool {
    let (Some(binary), Some(bytes)) = (image.binary(), image.bytes_at(code.start)) else {
        return false;
    };
    let mut at = 0;
    let mut effects = std::iter::from_fn(|| {
        let pc = code
            .start
            .checked_add(at as u64)
            .filter(|pc| code.contains(pc))?;
        let (length, effect, _) = decode(bytes.get(at..)?, pc, binary.arch)?;
        at += length;
        Some(effect)
    });
    // The first may be a jump that is still to be relocated.
    effects.next().is_some() && effects.any(|effect| effect.target() == Some(code.start))
}

impl ControlFlow {
    /// Of the function that holds a body or an inlined copy. `None` if its code cannot be decoded.
    pub fn of(image: &Image, instance: &FunctionInstance) -> Option<Self> {
        let starts = instance.ranges.iter().map(|range| range.start);
        let symbols = [instance.entry].into_iter().chain(starts);
        let symbols = symbols.filter_map(|address| image.symbols.containing(address));
        Self::new(image, &symbols.map(|it| it.range()).collect::<Vec<_>>())
    }

    /// The part that is entered comes first.
    fn new(image: &Image, parts: &[Range<u64>]) -> Option<Self> {
        let binary = image.binary()?;
        let (mut steps, mut ends) = (Vec::new(), Vec::new());
        let mut sorted = parts.to_vec();
        sorted.sort_by_key(|part| part.start);
        sorted.dedup_by(|next, kept| next.start < kept.end);
        for part in sorted {
            let (mut pc, mut code) = (part.start, binary.bytes_at(part.start)?);
            while pc < part.end {
                let (length, effect, work) =
                    decode(code, pc, binary.arch).filter(|_| steps.len() < MAX_INSTRUCTIONS)?;
                let next = pc.checked_add(length as u64)?;
                // A module's jumps and calls out of their section are still to be relocated.
                let is_blank = |to| binary.is_module() && (to == next || to == pc);
                let effect = match effect {
                    Effect::Jump(to) if is_blank(to) => Effect::Stop,
                    Effect::Call(Some(to)) if is_blank(to) => Effect::Call(None),
                    effect => effect,
                };
                steps.push(FlowStep {
                    pc,
                    effect,
                    work,
                    before: Vec::new(),
                    after: Vec::new(),
                });
                ends.push(next);
                (pc, code) = (next, &code[length..]);
            }
        }
        let mut paths = Self {
            steps,
            entry: 0,
            back_edges: Vec::new(),
        };
        paths.entry = paths.at(parts.first()?.start)?;
        for (from, next) in ends.into_iter().enumerate() {
            let effect = paths.steps[from].effect;
            for to in effect
                .target()
                .into_iter()
                .chain(effect.goes_on().then_some(next))
            {
                if let Some(to) = paths.at(to) {
                    paths.join(from, to);
                }
            }
        }
        paths.join_cases();
        paths.find_back_edges();
        Some(paths)
    }

    pub fn at(&self, pc: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&pc, |step| step.pc).ok()
    }

    fn join(&mut self, from: usize, to: usize) {
        self.steps[from].after.push(to);
        self.steps[to].before.push(from);
    }

    /// Code that no direct jump leads to is taken for a case of the nearest indirect jump before it.
    fn join_cases(&mut self) {
        let mut switch = None;
        for at in 0..self.steps.len() {
            if let Some(switch) =
                switch.filter(|_| self.steps[at].before.is_empty() && at != self.entry)
            {
                self.join(switch, at);
            }
            if self.steps[at].effect == Effect::IndirectJump {
                switch = Some(at);
            }
        }
    }

    fn find_back_edges(&mut self) {
        let (mut seen, mut is_on_path) =
            (vec![false; self.steps.len()], vec![false; self.steps.len()]);
        let mut path = vec![(self.entry, 0)];
        while let Some((from, done)) = path.pop() {
            let next = self.steps[from].after.get(done);
            (seen[from], is_on_path[from]) = (true, next.is_some());
            let Some(&to) = next else { continue };
            path.push((from, done + 1));
            if is_on_path[to] {
                self.back_edges.push((from, to));
            } else if !seen[to] {
                path.push((to, 0));
            }
        }
        self.back_edges.sort_unstable();
    }

    fn is_back_edge(&self, from: usize, to: usize) -> bool {
        self.back_edges.binary_search(&(from, to)).is_ok()
    }

    /// Whether it is a call that may never return, since a jump explains the code that follows it.
    pub fn may_be_dead_end(&self, step: usize) -> bool {
        let FlowStep { effect, after, .. } = &self.steps[step];
        let is_jumped_to = |&next: &usize| {
            let mut before = self.steps[next].before.iter();
            before.any(|&from| from != step && !self.is_back_edge(from, next))
        };
        matches!(effect, Effect::Call(_)) && after.iter().all(is_jumped_to)
    }

    /// Which steps control reaches from `start` without going round a loop, or on from a step that `stops`.
    pub fn reached(&self, start: usize, stops: impl Fn(usize) -> bool) -> Vec<bool> {
        let (mut seen, mut pending) = (vec![false; self.steps.len()], vec![start]);
        while let Some(from) = pending.pop() {
            if !std::mem::replace(&mut seen[from], true) && !stops(from) {
                let is_forward = |to: &&usize| !self.is_back_edge(from, **to);
                pending.extend(self.steps[from].after.iter().filter(is_forward));
            }
        }
        seen
    }

    /// The marks that control can reach from the entry before any other.
    pub fn firsts(&self, is_mark: impl Fn(usize) -> bool) -> Vec<usize> {
        let reached = self.reached(self.entry, |step| {
            is_mark(step) || self.may_be_dead_end(step)
        });
        (0..self.steps.len())
            .filter(|&step| reached[step] && is_mark(step))
            .collect()
    }

    /// The steps that `stop` the ways back from one.
    pub fn preceding(&self, step: usize, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut seen, mut found) = (foldhash::HashSet::default(), Vec::new());
        let mut pending = self.steps[step].before.clone();
        while let Some(at) = pending.pop() {
            match seen.insert(at) {
                true if stops(at) => found.push(at),
                true => pending.extend(&self.steps[at].before),
                false => {}
            }
        }
        found
    }

    /// The head of the innermost loop around a step.
    pub fn loop_around(&self, step: usize) -> Option<usize> {
        let mut loops: Vec<_> = self.back_edges.iter().map(|&(_, head)| head).collect();
        if loops.is_empty() {
            return None;
        }
        let ahead = self.reached(step, |_| false);
        // Of the loops that it goes on to close, it is in those whose head it is, or has passed.
        loops.retain(|head| {
            let closes = |&(from, to): &(usize, usize)| to == *head && ahead[from];
            (*head == step || !ahead[*head]) && self.back_edges.iter().any(closes)
        });
        if loops.contains(&step) {
            return Some(step);
        }
        self.preceding(step, |at| loops.contains(&at))
            .into_iter()
            .min()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn arm64_branches_lead_where_the_assembler_aimed_them() {
        for (word, expected) in [
            (0x17ff_fffe, Effect::Jump(0xff8)),
            (0x9400_0004, Effect::Call(Some(0x1010))),
            (0x54ff_ffc1, Effect::Branch(0xff8)),
            (0xb400_0040, Effect::Branch(0x1008)),
            (0x3707_ffe0, Effect::Branch(0xffc)),
            (0xd61f_0200, Effect::IndirectJump),
            (0xd63f_0020, Effect::Call(None)),
            (0xd65f_03c0, Effect::Return),
            (0xd503_201f, Effect::Next),
        ] {
            assert_eq!(arm64_effect(word, 0x1000), expected, "{word:#x}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn an_instruction_lies_within_any_bytes_that_decode(bytes: Vec<u8>, pc in 0..1_u64 << 62) {
                        for arch in [Arch::X86_64, Arch::Arm64] {
                let length = decode(&bytes, pc, arch).map(|(length, ..)| length);
                prop_assert!(length.is_none_or(|length| (1..=bytes.len()).contains(&length)));
            }
        }
    }
}
