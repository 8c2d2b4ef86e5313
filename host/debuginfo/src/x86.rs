//! The lengths of x86-64 instructions, where they lead, and the few kinds that kprobes refuse.

use crate::elf::little_endian;
use crate::types::extend;

pub(crate) const MAX_LENGTH: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Plain,
    Trap,
    /// A far or memory-indirect transfer, or a load of the stack segment.
    Special,
}

/// Where the processor goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Next,
    /// With its target, if it is direct.
    Call(Option<u64>),
    Branch(u64),
    Jump(u64),
    IndirectJump,
    Return,
    /// A trap, or a transfer that no compiler makes.
    Stop,
}

impl Effect {
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Branch(target) | Self::Jump(target) => Some(target),
            _ => None,
        }
    }

    /// Whether the next instruction may run.
    pub fn goes_on(self) -> bool {
        matches!(self, Self::Next | Self::Call(_) | Self::Branch(_))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    pub length: usize,
    prefixes: &'static [u8],
    pub rex: u8,
    /// It has a VEX or an EVEX prefix.
    pub is_vector: bool,
    /// It has the prefix `f2` or `f3`, by itself or within one of those.
    is_scalar: bool,
    /// 0 for the one-byte opcodes, then those after `0f`, `0f 38` and `0f 3a`.
    pub map: u8,
    pub opcode: u8,
    /// The ModRM byte and what it asks for, if it has one.
    addressing: &'static [u8],
    pub immediate: i64,
}

impl Instruction {
    pub fn prefixes(&self) -> &[u8] {
        self.prefixes
    }

    fn modrm(&self) -> u8 {
        self.addressing.first().copied().unwrap_or(0)
    }

    /// The register in the ModRM byte, whose low bits extend some opcodes instead.
    pub fn register(&self) -> usize {
        usize::from(self.modrm() >> 3 & 7 | (self.rex & 4) << 1)
    }

    /// The other operand, if it is a register.
    pub fn register_operand(&self) -> Option<usize> {
        (self.modrm() >= 0xc0).then_some(usize::from(self.modrm() & 7 | (self.rex & 1) << 3))
    }

    /// The other operand's address, if it counts from that of the next instruction.
    pub fn relative_operand(&self, next: u64) -> Option<u64> {
        (self.modrm() & 0xc7 == 5).then(|| next.wrapping_add_signed(signed(&self.addressing[1..])))
    }

    /// Whether the other operand's address has an index register.
    pub fn has_index(&self) -> bool {
        matches!(self.addressing, [modrm, sib, ..] if modrm & 7 == 4 && (sib & 0x38 != 0x20 || self.rex & 2 != 0))
    }

    /// The fixed address of the table of words that the other operand is an item of.
    pub fn indexed_table(&self) -> Option<u64> {
        match self.addressing {
            [modrm, sib, table @ ..] if modrm & 0xc7 == 4 && sib & 0xc7 == 0xc5 => {
                Some(signed(table) as u64)
            }
            _ => None,
        }
    }

    pub fn is_nop(&self) -> bool {
        !self.is_vector && (self.map, self.opcode) == (1, 0x1f)
            || (self.map, self.opcode, self.rex) == (0, 0x90, 0)
    }

    /// Whether it adds, multiplies or the like several numbers at once.
    pub fn is_packed_arithmetic(&self) -> bool {
        match (self.map, self.opcode) {
            (1, 0x58 | 0x59 | 0x5c..=0x5f) => !self.is_scalar,
            // The rest of these move data, or clear a register.
            (1, 0xd1..=0xfe) => !matches!(self.opcode, 0xd6 | 0xd7 | 0xe6 | 0xe7 | 0xef | 0xf0),
            (1, 0x71..=0x73) | (2, 0x38..=0x40) => true,
            _ => false,
        }
    }

    /// Whether it moves or adds an integer to memory that it does not reach by the stack or the frame pointer.
    pub fn is_store(&self) -> bool {
        let in_frame = self.rex & 1 == 0
            && match *self.addressing {
                [modrm, sib, ..] if modrm & 7 == 4 => sib & 7 == 4,
                _ => self.modrm() & 7 == 5 && self.modrm() >= 0x40,
            };
        let writes = matches!(
            (self.map, self.opcode),
            (0, 0x01 | 0x88 | 0x89 | 0xc6 | 0xc7)
        );
        writes && self.register_operand().is_none() && !in_frame
    }

    /// False for what is no instruction, and for the extensions whose lengths are not decoded.
    pub fn is_known(&self) -> bool {
        match (self.map, self.opcode) {
            (map, _) if self.is_vector => (1..=3).contains(&map) || (5..=6).contains(&map),
            (0, 0x06 | 0x07 | 0x0e | 0x16 | 0x17 | 0x1e | 0x1f | 0x27 | 0x2f | 0x37 | 0x3f)
            | (0, 0x60 | 0x61 | 0x82 | 0x9a | 0xce | 0xd4..=0xd6 | 0xea)
            | (1, 0x0f | 0x78) => false,
            (0, 0x8f) => self.register() & 7 == 0,
            _ => self.length <= MAX_LENGTH,
        }
    }

    /// Its effect when it is at `pc`.
    pub fn effect(&self, pc: u64) -> Effect {
        let target = (pc + self.length as u64).wrapping_add_signed(self.immediate);
        match (self.map, self.opcode, self.register() & 7) {
            _ if self.is_vector => Effect::Next,
            (0, 0x70..=0x7f | 0xe0..=0xe3, _) | (1, 0x80..=0x8f, _) | (0, 0xc7, 7) => {
                Effect::Branch(target)
            }
            (0, 0xe9 | 0xeb, _) => Effect::Jump(target),
            (0, 0xe8, _) => Effect::Call(Some(target)),
            (0, 0xff, 2) => Effect::Call(None),
            (0, 0xff, 4) => Effect::IndirectJump,
            (0, 0xc2 | 0xc3, _) => Effect::Return,
            (0, 0xca..=0xcc | 0xcf | 0xf1 | 0xf4, _) | (0, 0xff, 3 | 5) => Effect::Stop,
            (1, 0x0b | 0xb9 | 0xff, _) => Effect::Stop,
            _ => Effect::Next,
        }
    }

    fn class(&self) -> Class {
        let modrm = self.modrm();
        match (self.map, self.opcode, self.register() & 7) {
            (0, 0xcc | 0xcd | 0xf1, _) | (1, 0x0b | 0xb9 | 0xff, _) => Class::Trap,
            (0, 0xcf, _) | (0, 0xff, 3 | 5) | (0, 0x8e, 2) => Class::Special,
            // In a kernel, a call through a global is a paravirtual hook, which boot makes direct.
            (0, 0xff, 2 | 4) if modrm < 0xc0 && modrm != 0x15 => Class::Special,
            _ => Class::Plain,
        }
    }
}

fn signed(bytes: &[u8]) -> i64 {
    match bytes.len() {
        0 => 0,
        length => extend(little_endian(bytes), length as u8 * 8, true) as i64,
    }
}

/// The instruction that starts `offset` bytes into a function, if one does.
pub(crate) fn at(code: &'static [u8], offset: usize) -> Option<Class> {
    let mut position = 0;
    loop {
        let instruction = decode(code.get(position..)?)?;
        if position >= offset {
            return (position == offset).then(|| instruction.class());
        }
        position += instruction.length;
    }
}

pub(crate) fn decode(code: &'static [u8]) -> Option<Instruction> {
    let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = code.split_at(
        code.iter()
            .take(MAX_LENGTH)
            .position(|byte| !is_prefix(byte))?,
    );
    let rex = prefixes.last().filter(|last| *last & 0xf0 == 0x40);
    let rex = rex.copied().unwrap_or(0);
    let wide = rex & 8 != 0;
    let word = if prefixes.contains(&0x66) && !wide {
        2
    } else {
        4
    };

    // The opcode map, and how many bytes select it: escapes, or a VEX or EVEX prefix.
    let (map, escape) = match *rest {
        [0x0f, 0x38, ..] => (2, 2),
        [0x0f, 0x3a, ..] => (3, 2),
        [0x0f, ..] => (1, 1),
        [0xc5, ..] => (1, 2),
        [0xc4, select, ..] => (select & 0x1f, 3),
        [0x62, select, ..] => (select & 0x07, 4),
        _ => (0, 0),
    };
    // These prefixes hold the bits of REX, inverted.
    let rex = match *rest {
        [0xc4 | 0x62, select, ..] => !select >> 5,
        _ => rex,
    };
    let (&opcode, operands) = rest.get(escape..)?.split_first()?;
    let modrm = operands.first().copied().unwrap_or(0);
    let extension = modrm >> 3 & 7;
    let (has_modrm, immediate) = match (map, opcode) {
        (0, 0x00..=0x3f) => [
            (true, 0),
            (true, 0),
            (true, 0),
            (true, 0),
            (false, 1),
            (false, word),
            (false, 0),
            (false, 0),
        ][usize::from(opcode & 7)],
        (0, 0x69 | 0x81 | 0xc7) => (true, word),
        (0, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6) => (true, 1),
        (0, 0xf6) => (true, if extension < 2 { 1 } else { 0 }),
        (0, 0xf7) => (true, if extension < 2 { word } else { 0 }),
        (0, 0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff) => (true, 0),
        (0, 0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe7 | 0xeb) => (false, 1),
        (0, 0x68 | 0xa9) => (false, word),
        (0, 0xa0..=0xa3) => (false, if prefixes.contains(&0x67) { 4 } else { 8 }),
        (0, 0xb8..=0xbf) => (false, if wide { 8 } else { word }),
        (0, 0xc2 | 0xca) => (false, 2),
        (0, 0xc8) => (false, 3),
        (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => (false, 4),
        (0, _)
        | (1, 0x05..=0x0b | 0x0e | 0x30..=0x37 | 0x77 | 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf) => {
            (false, 0)
        }
        (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => (true, 1),
        _ => (true, 0),
    };
    let addressing = if has_modrm {
        addressing_length(operands)?
    } else {
        0
    };

    let (addressing, immediate) = operands.get(..addressing + immediate)?.split_at(addressing);
    Some(Instruction {
        length: prefixes.len() + escape + 1 + addressing.len() + immediate.len(),
        prefixes,
        rex,
        is_vector: escape > 0 && rest[0] != 0x0f,
        is_scalar: match *rest {
            [0xc5, bits, ..] | [0xc4 | 0x62, _, bits, ..] => bits & 2 != 0,
            _ => prefixes.contains(&0xf2) || prefixes.contains(&0xf3),
        },
        map,
        opcode,
        addressing,
        immediate: signed(immediate),
    })
}

/// The ModRM byte, with the SIB byte and the displacement that it asks for.
fn addressing_length(operands: &[u8]) -> Option<usize> {
    let (mode, register) = (operands.first()? >> 6, operands[0] & 7);
    let has_sib = mode != 3 && register == 4;
    let base = if has_sib {
        operands.get(1)? & 7
    } else {
        register
    };
    let displacement = match mode {
        0 if base == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn lengths_agree_with_objdump_on_a_whole_program() {
        let program = std::env::current_exe().unwrap();
        let mut objdump = std::process::Command::new("objdump");
        let output = objdump
            .args(["-d", "-j", ".text", "--insn-width=15"])
            .arg(program)
            .output()
            .unwrap();
        let mut checked = 0;
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            let [_, bytes, text] = line.split('\t').collect::<Vec<_>>()[..] else {
                continue;
            };
            let code = &*hex::decode(bytes.replace(' ', "")).unwrap().leak();
            // objdump joins `fwait` to the instruction after it.
            if !text.contains("(bad)") && code[0] != 0x9b {
                assert_eq!(
                    decode(code).map(|instruction| instruction.length),
                    Some(code.len()),
                    "{line}"
                );
                checked += 1;
            }
        }
        assert!(checked > 10_000);
    }

    #[test]
    fn an_offset_is_an_instruction_only_at_its_first_byte() {
        // mov $1, %eax; ud2; call *8(%rax)
        let code = &[0xb8, 1, 0, 0, 0, 0x0f, 0x0b, 0xff, 0x50, 0x08];
        let found: Vec<_> = (0..12)
            .filter_map(|offset| Some((offset, at(code, offset)?)))
            .collect();
        assert_eq!(
            found,
            [(0, Class::Plain), (5, Class::Trap), (7, Class::Special)]
        );
    }
}
