//! Whether a uprobe may replace an instruction, and where in the file that is.

use std::sync::Arc;

use anyhow::Result;
use iced_x86::{EncodingKind, Mnemonic, OpKind, Register};

use super::disassembly::Disassembly;
use super::{Program, extent};
use crate::x86::{self, Effect, Instruction};
use crate::{Placement, SiteKind, Skip, SkipReason, lock};

const NO_CODE: &str = "no process maps code there";
const MIDDLE: &str =
    "it is in the middle of an instruction, or is not known to be the start of one";
const UNREACHED: &str = "no direct jump leads there, so it may be data; name its line instead";
const LOOP: &str = "the function jumps back to its first instruction, so hits would not be calls; \
                    `+0` counts every pass";

impl Program {
    /// The placement of a site of that kind at `pc`.
    pub fn placement(
        &self,
        kind: SiteKind,
        pc: u64,
        at_entry: bool,
    ) -> Result<Result<Placement, Skip>> {
        let pc = match at_entry && kind != SiteKind::Offset {
            true => self.entry(pc)?,
            false => self.inner(kind, pc)?,
        };
        Ok(self.place(pc))
    }

    pub(super) fn place(&self, pc: Result<u64, &'static str>) -> Result<Placement, Skip> {
        let offset = pc.and_then(|pc| self.file_offset(pc).ok_or(NO_CODE));
        let offset = offset.map_err(|why| Skip::new(SkipReason::Instruction, why))?;
        Ok(Placement::File {
            offsets: vec![offset.0],
            semaphore: None,
            entry: None,
        })
    }

    /// The first instruction that runs once in each call and can be probed, with the caller's
    /// registers and stack still in place.
    pub(super) fn entry(&self, start: u64) -> Result<Result<u64, &'static str>> {
        let Some(code) = extent(&self.image, start)? else {
            return Ok(Err(NO_CODE));
        };
        let near: Vec<_> = self
            .sweep(&code)
            .filter_map(|it| Effect::of(&it).target())
            .filter(|target| target.wrapping_sub(start) < 64)
            .collect();
        let mut steps = self.sweep(&code).take(6);
        // Go starts a function over after growing its stack, so a call is a pass of the check for room.
        if self.is_go && near.contains(&start) {
            steps.find(|it| it.mnemonic() == Mnemonic::Jbe);
        }
        let mut why = if near.is_empty() { MIDDLE } else { LOOP };
        for instruction in steps {
            let pc = instruction.ip();
            if near.contains(&pc) {
                return Ok(Err(LOOP));
            }
            match self.objection(&instruction) {
                None => return Ok(Ok(pc)),
                Some(found) => why = found,
            }
            if !keeps_parameters(&instruction) {
                break;
            }
        }
        Ok(Err(why))
    }

    /// A line table, an inlined copy or a note vouches that its address is code. An offset does not.
    pub(super) fn inner(&self, kind: SiteKind, pc: u64) -> Result<Result<u64, &'static str>> {
        let (Some(code), Some(instruction)) = (extent(&self.image, pc)?, self.instruction(pc))
        else {
            return Ok(Err(MIDDLE));
        };
        let known = lock(&self.disassemblies).get(&code.start).cloned();
        let flow = known.unwrap_or_else(|| Arc::new(Disassembly::new(self, code)));
        lock(&self.disassemblies).insert(flow.code.start, flow.clone());
        Ok(match flow.step_at(pc) {
            None => Err(MIDDLE),
            Some(step) if !step.reached && kind == SiteKind::Offset => Err(UNREACHED),
            Some(_) => self.objection(&instruction).map_or(Ok(pc), Err),
        })
    }

    pub(super) fn objection(&self, instruction: &Instruction) -> Option<&'static str> {
        objection(instruction, self.code(instruction.ip())?)
    }
}

/// Why the kernel would refuse a uprobe here, which it may do silently as the file is mapped; or
/// would then run the instruction wrongly. The kernel goes by opcode bytes, and so does this.
fn objection(instruction: &Instruction, code: &[u8]) -> Option<&'static str> {
    const SPECIAL: &str = "uprobes cannot step over this instruction";
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, opcode) = code.split_at(code.iter().take_while(is_prefix).count());
    let has = |any: &[u8]| any.iter().any(|it| prefixes.contains(it));
    if has(&[0x26, 0x2e, 0x36, 0x3e, 0xf0]) {
        return Some("uprobes refuse an instruction with a lock or a segment prefix");
    }
    match *opcode {
        // The kernel looks a vector instruction's opcode up as if it had no prefix.
        [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] | [0x62, _, _, _, opcode, ..] => {
            vector_objection(opcode)
        }
        _ if Effect::of(instruction) == Effect::Stop => Some("it is a trap"),
        [0xa4..=0xa7 | 0xaa..=0xaf, ..] if has(&[0xf2, 0xf3]) => {
            Some("it repeats, and each round would be a hit")
        }
        // AMD's own extensions, whose lengths the kernel gets wrong.
        [0x0f, 0x78, ..] => Some(SPECIAL),
        _ if instruction.encoding() != EncodingKind::Legacy => Some(SPECIAL),
        // An exchange that the kernel takes for a no-op, and branches of 16 bits.
        [0x90, ..] if instruction.mnemonic() == Mnemonic::Xchg => Some(SPECIAL),
        [0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] if has(&[0x66]) => {
            Some(SPECIAL)
        }
        // Ports, segment loads, the flags, interrupts, system calls and transactions.
        [0x6c..=0x6f | 0xe4..=0xe7 | 0xec..=0xef, ..]
        | [0x8e | 0x9c | 0x9d | 0xcd | 0xfa | 0xfb, ..]
        | [0x0f, 0x05 | 0x07 | 0x34 | 0x35, ..]
        | [0xc7, 0xf8, ..] => Some(SPECIAL),
        _ => None,
    }
}

#[rustfmt::skip]
fn vector_objection(opcode: u8) -> Option<&'static str> {
    match opcode {
        0x06 | 0x07 | 0x0e | 0x16 | 0x17 | 0x1e | 0x1f | 0x27 | 0x2f | 0x37 | 0x3f | 0x60..=0x62
        | 0x6c..=0x6f | 0x82 | 0x9a | 0xcc..=0xcf | 0xd4..=0xd6 | 0xe4..=0xe7 | 0xea | 0xec..=0xef
        | 0xf1 | 0xf4 | 0xfa | 0xfb => Some("uprobes refuse this vector instruction"),
        0x70..=0x7f | 0x8e | 0x90 | 0x9d | 0xc2 | 0xc3 | 0xca | 0xcb | 0xe8..=0xeb | 0xff => {
            Some("the kernel would take this vector instruction for another, and corrupt the program")
        }
        _ => None,
    }
}

/// Whether it is a no-op, or a vector instruction that changes no memory and no general register but `rax`.
fn keeps_parameters(instruction: &Instruction) -> bool {
    x86::is_nop(instruction)
        || instruction.encoding() != EncodingKind::Legacy
            && instruction.op0_kind() == OpKind::Register
            && matches!(
                x86::written_registers(instruction)[..],
                [] | [Register::RAX]
            )
}
