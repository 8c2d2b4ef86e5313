//! What an IFUNC's resolver can return, by following every path through it.

use std::collections::BTreeSet;

use foldhash::HashSet;
use iced_x86::{ConditionCode, FlowControl, Mnemonic, OpKind};

use super::Program;
use crate::x86::{self, Effect, Instruction};

/// A resolver tests a few bits. Anything longer is doing something else.
const MAX_STEPS: usize = 4000;
const MAX_CHOICES: usize = 64;

/// The address of code that each register holds, by the processor's numbers. The first is the result.
type Registers = [Option<u64>; 16];

/// The addresses that the resolver at `start` chooses among, unless it may return some other.
pub(super) fn choices(program: &Program, start: u64) -> Option<BTreeSet<u64>> {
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
        let next = instruction.next_ip();
        match Effect::of(&instruction) {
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
            Effect::IndirectJump => return None,
            // A call, of a function or of the kernel.
            _ if instruction.flow_control() != FlowControl::Next => registers = [None; 16],
            _ => {
                if is_conditional_move(&instruction) {
                    pending.push((next, registers));
                }
                step(program, &instruction, &mut registers);
            }
        }
        pending.push((next, registers));
    }
    Some(found)
}

fn is_conditional_move(instruction: &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None && instruction.op_count() == 2
}

/// Applies an instruction, as far as it moves addresses about. A conditional move is taken.
fn step(program: &Program, instruction: &Instruction, registers: &mut Registers) {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    let relative = x86::relative_operand(instruction);
    let value = match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Lea, _) => relative,
        (mnemonic, _) if mnemonic != Mnemonic::Mov && !is_conditional_move(instruction) => None,
        (_, OpKind::Register) if from.is_gpr() => registers[from.full_register().number()],
        (_, OpKind::Memory) => {
            let mut got = program.got().iter();
            let loaded = got.find(|it| Some(it.address) == relative);
            loaded.map(|it| it.symbol.start)
        }
        _ => instruction.try_immediate(1).ok(),
    };
    // Numbers that are no addresses would only multiply the paths.
    let value = value.filter(|it| (to.is_gpr32() || to.is_gpr64()) && program.code(*it).is_some());
    for written in x86::written_registers(instruction) {
        registers[written.number()] = value;
    }
}
