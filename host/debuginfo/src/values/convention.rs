//! Each architecture's registers, and where its calls put parameters and results.

mod x86_64;

use anyhow::Result;

use super::Base;
use super::storage::{Storage, Word};
use crate::types::{Node, Signature, Type};
use crate::{Arch, Target};
use x86_64::{Class, Passing};

pub(super) struct Convention {
    arch: Arch,
    /// The kernel's names, by DWARF number.
    pub registers: &'static [&'static str],
    pub stack_pointer: &'static str,
    pub arguments: &'static [&'static str],
    /// How far above the stack pointer the frame's canonical address is, at a function's entry.
    pub entry_frame: i64,
    /// How far above the canonical address the parameters start that were passed on the stack.
    pub stack_arguments: i64,
    /// How far below the stack pointer a function may keep data.
    pub red_zone: i64,
    /// Where the second word of a result is.
    second_result: &'static str,
    /// The start of the names of functions that take a system call's registers.
    pub syscall_prefix: Option<&'static str>,
    /// Which words of `struct pt_regs` hold a system call's arguments. The layout is a user ABI.
    pub syscall_words: [i64; 6],
}

#[rustfmt::skip]
const X86_64: Convention = Convention {
    arch: Arch::X86_64,
    registers: probebox_probe::X86_64_REGISTERS,
    stack_pointer: "sp",
    arguments: &["di", "si", "dx", "cx", "r8", "r9"],
    entry_frame: 8,
    stack_arguments: 0,
    red_zone: 0,
    second_result: "dx",
    syscall_prefix: Some("__x64_sys_"),
    syscall_words: [14, 13, 12, 7, 9, 8],
};

#[rustfmt::skip]
const ARM64: Convention = Convention {
    arch: Arch::Arm64,
    registers: &[
        "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16",
        "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "lr", "sp", "pc",
    ],
    stack_pointer: "sp",
    arguments: &["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"],
    entry_frame: 0,
    stack_arguments: 0,
    red_zone: 0,
    second_result: "x1",
    syscall_prefix: Some("__arm64_sys_"),
    syscall_words: [0, 1, 2, 3, 4, 5],
};

#[rustfmt::skip]
const ARM: Convention = Convention {
    arch: Arch::Arm,
    registers: &["r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "fp", "ip", "sp", "lr", "pc"],
    stack_pointer: "sp",
    arguments: &["r0", "r1", "r2", "r3"],
    entry_frame: 0,
    stack_arguments: 0,
    red_zone: 0,
    second_result: "r1",
    syscall_prefix: None,
    syscall_words: [0; 6],
};

#[rustfmt::skip]
const PPC64LE: Convention = Convention {
    arch: Arch::Ppc64le,
    registers: &[
        "gpr0", "gpr1", "gpr2", "gpr3", "gpr4", "gpr5", "gpr6", "gpr7", "gpr8", "gpr9", "gpr10", "gpr11", "gpr12",
        "gpr13", "gpr14", "gpr15", "gpr16", "gpr17", "gpr18", "gpr19", "gpr20", "gpr21", "gpr22", "gpr23", "gpr24",
        "gpr25", "gpr26", "gpr27", "gpr28", "gpr29", "gpr30", "gpr31",
    ],
    stack_pointer: "gpr1",
    arguments: &["gpr3", "gpr4", "gpr5", "gpr6", "gpr7", "gpr8", "gpr9", "gpr10"],
    entry_frame: 0,
    // Past the frame's header, and the room that is kept for the eight in registers.
    stack_arguments: 32 + 64,
    red_zone: 288,
    second_result: "gpr4",
    syscall_prefix: Some("sys_"),
    syscall_words: [3, 4, 5, 6, 7, 8],
};

impl Convention {
    /// That of programs, which are all x86-64.
    pub const USER: Self = Self {
        red_zone: 128,
        syscall_prefix: None,
        ..X86_64
    };

    pub fn of(target: &Target) -> &'static Self {
        match target.arch() {
            _ if target.program.is_some() => &Self::USER,
            Arch::X86_64 => &X86_64,
            Arch::Arm64 => &ARM64,
            Arch::Arm => &ARM,
            Arch::Ppc64le => &PPC64LE,
        }
    }

    pub fn word(&self) -> u8 {
        self.arch.word_size()
    }

    /// A register or the result, as far as it is wide.
    pub fn whole(&self, base: Base) -> Word {
        Word {
            bits: self.word() * 8,
            ..base.into()
        }
    }

    /// How many words a type is passed as, unless it goes some other way.
    fn words(&self, ty: &Type) -> Result<Option<usize>> {
        let word = self.word();
        let is_integer = matches!(ty.peel()?.node, Node::Integer { .. });
        let words = ty.size(word)?.unwrap_or(0).div_ceil(word.into()) as usize;
        Ok(match words {
            2 if self.arch == Arch::Arm => is_integer.then_some(2),
            1 | 2 => ty.is_plain(word)?.then_some(words),
            _ => None,
        })
    }

    fn in_word(&self, base: Base) -> Storage {
        Storage::Word(self.whole(base))
    }

    fn in_words(&self, bases: impl Iterator<Item = Base>) -> Storage {
        let bits = i64::from(self.word()) * 8;
        Storage::Pieces(bases.map(|base| (bits, self.in_word(base))).collect())
    }

    /// Takes the next of `words` for each eight bytes that are of the integer class.
    fn in_classes(&self, classes: &[Class], mut words: impl Iterator<Item = Base>) -> Storage {
        let unreadable = || Storage::missing("it is in a register that probes cannot read");
        let piece = |class: &Class| {
            let word = (*class == Class::Integer).then(|| words.next()).flatten();
            (64, word.map_or_else(unreadable, |base| self.in_word(base)))
        };
        match classes {
            [] => Storage::missing("it is empty, so calls do not pass it"),
            _ if !classes.contains(&Class::Integer) => unreadable(),
            _ => Storage::Pieces(classes.iter().map(piece).collect()),
        }
    }

    /// Where a function's result is as it returns.
    pub fn result(&self, ty: &Type) -> Result<Storage> {
        let words = [Base::Retval, Base::Register(self.second_result)].into_iter();
        if self.arch == Arch::X86_64
            && let Some(Passing::Registers(classes)) = x86_64::classify(ty)?.map(|it| it.passing)
            && classes.contains(&Class::Integer)
        {
            return Ok(self.in_classes(&classes, words));
        }
        Ok(match self.words(ty)? {
            Some(count) => self.in_words(words.take(count)),
            None if matches!(ty.peel()?.node, Node::Void) => {
                Storage::missing("the function returns nothing")
            }
            None => Storage::missing("the result is not returned in registers"),
        })
    }

    /// Where each parameter is at a function's entry, up to the first whose place is not certain.
    pub fn parameters(&self, signature: &Signature) -> Result<Vec<Storage>> {
        if self.arch == Arch::X86_64 {
            return self.x86_64_parameters(signature);
        }
        let (word, mut places) = (self.word(), Vec::new());
        let mut registers = self.arguments;
        let result = &signature.result;
        if self.arch != Arch::Arm64 && self.words(result)?.is_none() {
            // A large result is written to an address that comes as a hidden first parameter.
            let largest = if self.arch == Arch::Arm { 4 } else { 16 };
            match result.peel()?.node {
                Node::Void => {}
                Node::Record {
                    bytes: Some(bytes), ..
                } if bytes > largest => registers = &registers[1..],
                _ => return Ok(places),
            }
        }
        let mut stack = self.entry_frame + self.stack_arguments;
        for (_, ty) in &signature.parameters {
            let Some(words) = self.words(ty)? else { break };
            if self.arch == Arch::Arm && words == 2 {
                registers = &registers[registers.len() % 2..];
                stack += stack % 8;
            }
            if let Some((taken, rest)) = registers.split_at_checked(words) {
                places.push(self.in_words(taken.iter().map(|name| Base::Register(name))));
                registers = rest;
            } else if registers.is_empty() {
                places.push(Storage::on_stack(self.stack_pointer, stack));
                stack += words as i64 * i64::from(word);
            } else {
                break;
            }
        }
        Ok(places)
    }

    fn x86_64_parameters(&self, signature: &Signature) -> Result<Vec<Storage>> {
        let (mut places, mut vectors, mut stack) = (Vec::new(), 8, 0_u64);
        let mut registers = self.arguments.iter().map(|name| Base::Register(name));
        let result = signature.result.peel()?.node;
        if !matches!(result, Node::Void) {
            let is_large = matches!(result, Node::Record { bytes, .. } if bytes > Some(16));
            match x86_64::classify(&signature.result)?.map(|it| it.passing) {
                None if !is_large => return Ok(places),
                // The address to write it to comes as a hidden first parameter.
                None | Some(Passing::Memory | Passing::Address) => drop(registers.next()),
                Some(Passing::Registers(_) | Passing::X87) => {}
            }
        }
        for (_, ty) in &signature.parameters {
            let Some(found) = x86_64::classify(ty)? else {
                break;
            };
            let classes = match &found.passing {
                Passing::Registers(classes) => Some(&classes[..]),
                Passing::Address => Some(&[Class::Integer][..]),
                Passing::Memory | Passing::X87 => None,
            };
            let needed = classes.unwrap_or_default();
            let count = |class| needed.iter().filter(|it| **it == class).count();
            let fits = count(Class::Integer) <= registers.len() && count(Class::Sse) <= vectors;
            let place = match classes {
                Some(classes) if fits => {
                    vectors -= count(Class::Sse);
                    self.in_classes(classes, &mut registers)
                }
                // Compilers disagree on an `__int128` that the registers have no room for.
                Some([_, _]) if found.alignment == 16 => break,
                _ => {
                    let at = stack.next_multiple_of(found.alignment);
                    stack = at + found.bytes;
                    Storage::on_stack(self.stack_pointer, self.entry_frame + at as i64)
                }
            };
            places.push(match found.passing {
                Passing::Address => Storage::at(place.pointer(0, 8), false),
                _ => place,
            });
        }
        Ok(places)
    }
}
