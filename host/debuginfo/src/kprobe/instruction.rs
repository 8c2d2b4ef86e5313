//! Whether an address inside a function is an instruction that a probe may replace.

use iced_x86::{Mnemonic, OpKind, Register};

use crate::elf::little_endian;
use crate::image::{Image, KernelTables};
use crate::symbols::Symbol;
use crate::{Arch, x86};

const MIDDLE: &str = "it is in the middle of an instruction";
const TRAP: &str = "it is a trap, as for BUG() or WARN()";
const SPECIAL: &str = "the kernel cannot step over this instruction";
const ATOMIC: &str = "it is inside an atomic load and store sequence";

/// What is wrong with the instruction at `pc`, as far as the image's file shows.
pub(super) fn objection(
    arch: Arch,
    image: &Image,
    tables: &KernelTables,
    symbol: &Symbol,
    pc: u64,
) -> Option<String> {
    if let Ok(at) = tables.reserved.binary_search_by_key(&pc, |it| it.0) {
        return Some(format!("it is {}", tables.reserved[at].1));
    }
    let offset = (pc - symbol.address) as usize;
    let code = image
        .bytes_at(symbol.address)
        .filter(|code| code.len() > offset);
    let sites = tables.ftrace.as_deref().unwrap_or_default();
    let is_ftrace_site = code.is_some() && sites.binary_search(&pc).is_ok();
    let why = match arch {
        Arch::X86_64 if tables.is_inside_alternative(pc) => {
            "it is inside code that the kernel replaces at boot"
        }
        Arch::X86_64 => x86_64(code?, offset)?,
        Arch::Arm64 | Arch::Arm if is_ftrace_site => "it is the instruction that ftrace rewrites",
        Arch::Arm if symbol.thumb => thumb(code?, offset)?,
        _ if !offset.is_multiple_of(4) => MIDDLE,
        Arch::Arm64 => arm64(code?, offset)?,
        Arch::Arm => arm(word(code?, offset)?)?,
        Arch::Ppc64le => ppc64(code?, offset)?,
    };
    Some(why.to_owned())
}

fn word(code: &[u8], offset: usize) -> Option<u32> {
    Some(little_endian(code.get(offset..offset + 4)?) as u32)
}

fn x86_64(code: &[u8], offset: usize) -> Option<&'static str> {
    use Mnemonic::*;
    let next = x86::decode(code, 0).find(|it| it.ip() >= offset as u64);
    let Some(it) = next.filter(|it| it.ip() == offset as u64) else {
        return Some(MIDDLE);
    };
    match it.mnemonic() {
        Int | Int1 | Int3 | Ud0 | Ud1 | Ud2 => Some(TRAP),
        // In a kernel, a call through a global is a paravirtual hook, which boot makes direct.
        _ if it.is_call_near_indirect() && it.is_ip_rel_memory_operand() => None,
        Call | Jmp if it.op0_kind() == OpKind::Memory => Some(SPECIAL),
        Mov if it.op0_register() == Register::SS => Some(SPECIAL),
        Iret | Iretd | Iretq => Some(SPECIAL),
        _ => None,
    }
}

fn arm64(code: &[u8], offset: usize) -> Option<&'static str> {
    let instruction = word(code, offset)?;
    let is = |mask: u32, value: u32| instruction & mask == value;
    // Of the hints, only the no-op, pointer signing and landing pads can be stepped.
    let is_other_hint = is(0xffff_f01f, 0xd503_201f)
        && !matches!(
            instruction >> 5 & 0x7f,
            0 | 7 | 8 | 10 | 24..=27 | 32 | 34 | 36 | 38
        );
    let writes_system_register = is(0xfff0_0000, 0xd510_0000) || is(0xfff8_f01f, 0xd500_401f);
    let reads_interrupt_mask = is(0xffff_ffe0, 0xd53b_4220);
    // The nearest ordered or exclusive access in the 32 instructions before this one.
    let mut before = (offset.saturating_sub(128)..offset)
        .step_by(4)
        .rev()
        .filter_map(|at| word(code, at));
    let follows_load = before
        .find(|earlier| earlier & 0x3f00_0000 == 0x0800_0000)
        .is_some_and(|access| access & 0x40_0000 != 0);
    if is(0xff00_0000, 0xd400_0000) {
        Some(TRAP)
    } else if is_other_hint
        || writes_system_register
        || reads_interrupt_mask
        || instruction == 0xd69f_03e0
    {
        Some(SPECIAL)
    } else {
        (is(0x3f80_0000, 0x0800_0000) || follows_load).then_some(ATOMIC)
    }
}

fn arm(instruction: u32) -> Option<&'static str> {
    let is = |mask: u32, value: u32| instruction & mask == value;
    let is_coprocessor = is(0x0c00_0000, 0x0c00_0000);
    let changes_status = is(0x0fb0_00f0, 0x0120_0000) || is(0xfff1_0020, 0xf100_0000);
    let is_barrier = is(0xffff_ff00, 0xf57f_f000);
    if is(0x0ff0_00f0, 0x07f0_00f0) {
        Some(TRAP)
    } else if is(0x0f80_00f0, 0x0180_0090) {
        Some(ATOMIC)
    } else {
        (is_coprocessor || changes_status || is_barrier).then_some(SPECIAL)
    }
}

fn thumb(code: &[u8], offset: usize) -> Option<&'static str> {
    let mut at = 0;
    while at < offset {
        at += if *code.get(at + 1)? >= 0xe8 { 4 } else { 2 };
    }
    if at != offset {
        Some(MIDDLE)
    } else {
        (*code.get(at + 1)? == 0xde).then_some(TRAP)
    }
}

fn ppc64(code: &[u8], offset: usize) -> Option<&'static str> {
    let is_prefix = |instruction: u32| instruction >> 26 == 1;
    if offset
        .checked_sub(4)
        .and_then(|at| word(code, at))
        .is_some_and(is_prefix)
    {
        return Some(MIDDLE);
    }
    let instruction = word(code, offset)?;
    match (instruction >> 26, instruction >> 1 & 0x3ff) {
        (2 | 3, _) | (31, 4 | 68) => Some(TRAP),
        // System calls, returns from interrupts, and writes to the machine state.
        (17, _) | (19, 18 | 50 | 274) | (31, 146 | 178) => Some(SPECIAL),
        (31, 20 | 52 | 84 | 116 | 276 | 150 | 182 | 214 | 694 | 726) => Some(ATOMIC),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_an_instruction_only_at_its_first_byte() {
        // mov $1, %eax; ud2; call *8(%rax)
        let code = &[0xb8, 1, 0, 0, 0, 0x0f, 0x0b, 0xff, 0x50, 0x08];
        let found = (0..12).map(|offset| (offset, x86_64(code, offset)));
        assert_eq!(
            Vec::from_iter(found.filter(|(_, why)| *why != Some(MIDDLE))),
            [(0, None), (5, Some(TRAP)), (7, Some(SPECIAL))]
        );
    }
}
