//! What an IFUNC's resolver can return, by following every path through it.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::Program;
use crate::elf::Elf;
use crate::x86::{Effect, Instruction};

/// A resolver tests a few bits. Anything longer is doing something else.
const MAX_STEPS: usize = 4000;
const MAX_CHOICES: usize = 64;

/// The address of code that each register holds, by the processor's numbers. The first is the result.
type Registers = [Option<u64>; 16];

/// The addresses that the resolver at `start` chooses among, unless it may return some other.
pub(super) fn choices(binary: &Elf, program: &Program, start: u64) -> Option<BTreeSet<u64>> {
    let (mut found, mut seen) = (BTreeSet::new(), HashSet::default());
    let mut pending: Vec<(u64, Registers)> = vec![(start, [None; 16])];
    while let Some((pc, mut registers)) = pending.pop() {
        if !seen.insert((pc, registers)) {
            continue;
        }
        if seen.len() > MAX_STEPS || found.len() > MAX_CHOICES {
            return None;
        }
        let instruction = program.instruction(pc)?;
        let next = pc + instruction.length as u64;
        match instruction.effect(pc) {
            Effect::Return => {
                found.insert(registers[0]?);
                continue;
            }
            Effect::Stop => continue,
            Effect::Jump(target) => {
                pending.push((target, registers));
                continue;
            }
            Effect::Branch(target) => pending.push((target, registers)),
            Effect::Call(_) => registers = [None; 16],
            Effect::IndirectJump => return None,
            Effect::Next => {
                if matches!((instruction.map, instruction.opcode), (1, 0x40..=0x4f)) {
                    pending.push((next, registers));
                }
                step(binary, program, &instruction, next, &mut registers)?;
            }
        }
        pending.push((next, registers));
    }
    Some(found)
}

/// Applies an instruction, as far as it moves addresses about. A conditional move is taken.
fn step(
    binary: &Elf,
    program: &Program,
    instruction: &Instruction,
    next: u64,
    registers: &mut Registers,
) -> Option<()> {
    let (register, operand) = (instruction.register(), instruction.register_operand());
    let relative = instruction.relative_operand(next);
    let in_opcode = usize::from(instruction.opcode & 7 | (instruction.rex & 1) << 3);
    let (written, value) = match (instruction.map, instruction.opcode) {
        _ if instruction.is_vector => return None,
        (0, 0x8d) => (Some(register), relative),
        (0, 0x89) => (operand, registers[register]),
        (0, 0x8b) | (1, 0x40..=0x4f) => {
            let slot_at = |address| {
                program
                    .slots(binary)
                    .iter()
                    .find(|it| it.address == address)
            };
            let loaded = relative.and_then(slot_at);
            let value = operand.map_or(loaded.map(|slot| slot.symbol.start), |at| registers[at]);
            (Some(register), value)
        }
        (0, 0xb8..=0xbf) => (Some(in_opcode), Some(instruction.immediate as u64)),
        (0, 0xc7) => (operand, Some(instruction.immediate as u64)),
        // Comparisons, pushes and no-ops.
        (0, 0x38..=0x3d | 0x50..=0x57 | 0x84 | 0x85 | 0xa8 | 0xa9) | (1, 0x1e | 0x1f | 0xa3) => {
            (None, None)
        }
        (0, 0x80..=0x83) if register & 7 == 7 => (None, None),
        (0, 0xf6 | 0xf7) if register & 7 == 0 => (None, None),
        (0, 0x90) if instruction.rex == 0 => (None, None),
        (0, 0x58..=0x5f) => (Some(in_opcode), None),
        (0, 0xc9) => (Some(5), None),
        (0, 0x00..=0x37) if instruction.opcode & 4 != 0 => (Some(0), None),
        (0, 0x00..=0x37) if instruction.opcode & 2 != 0 => (Some(register), None),
        (0, 0x63) | (1, 0xb6 | 0xb7 | 0xbe | 0xbf) => (Some(register), None),
        (0, 0x00..=0x37 | 0x80..=0x83 | 0xc1 | 0xd1) | (1, 0x90..=0x9f | 0xba) => (operand, None),
        (0, 0xf7) if matches!(register & 7, 2 | 3) => (operand, None),
        _ => {
            *registers = [None; 16];
            return Some(());
        }
    };
    let is_byte =
        matches!(
            (instruction.map, instruction.opcode),
            (0, 0x80) | (1, 0x90..=0x9f)
        ) || instruction.map == 0 && instruction.opcode < 0x38 && instruction.opcode & 1 == 0;
    if let Some(mut written) = written {
        // Without a prefix, these numbers mean `ah` to `bh`.
        if is_byte && instruction.rex == 0 {
            written &= 3;
        }
        // Numbers that are no addresses would only multiply the paths.
        registers[written] = value.filter(|value| program.code(*value).is_some());
    }
    Some(())
}
