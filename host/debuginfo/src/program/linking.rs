//! What the dynamic linker is told about a file.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use object::read::elf::{Rela, SectionHeader};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};
use serde::{Deserialize, Serialize};

use super::{File, Program, file, indirect};
use crate::x86::{self, Effect};

/// How a program or a library finds its libraries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Linking {
    /// `DT_NEEDED`, in order.
    pub needed: Vec<String>,
    /// The folders of `DT_RPATH`, with `$ORIGIN` and its like as written.
    pub rpath: Vec<String>,
    /// The same for `DT_RUNPATH`.
    pub runpath: Vec<String>,
}

impl Linking {
    pub(super) fn read(file: &File) -> object::Result<Self> {
        /// Entries may all share one long string.
        const MAX_ENTRIES: usize = 4096;
        const MAX_TEXT: usize = 16 << 10;
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT)]).into_owned()
        };
        let folders = |bytes| text(bytes).split(':').map(str::to_owned).collect();
        let mut linking = Self::default();
        let table = file.elf_dynamic_table()?;
        for entry in table.iter().take(MAX_ENTRIES) {
            match entry.tag {
                elf::DT_NEEDED => linking.needed.push(text(table.string(entry)?)),
                elf::DT_RPATH => linking.rpath = folders(table.string(entry)?),
                elf::DT_RUNPATH => linking.runpath = folders(table.string(entry)?),
                _ => {}
            }
        }
        Ok(linking)
    }
}

/// A word in which the dynamic linker stores the address of one of the file's own symbols, or
/// that of another file's which takes its place.
pub(super) struct GotEntry {
    pub address: u64,
    pub symbol: Range<u64>,
}

impl Program {
    pub(super) fn got(&self) -> &[GotEntry] {
        self.got.get_or_init(|| {
            let file = file(&self.binary);
            let slot = |(address, relocation): (u64, object::Relocation)| {
                let r_type = elf::R_X86_64_GLOB_DAT;
                let RelocationTarget::Symbol(index) = relocation.target() else {
                    return None;
                };
                let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                let end = symbol.address().saturating_add(symbol.size());
                (relocation.flags() == RelocationFlags::Elf { r_type } && symbol.is_definition())
                    .then_some(GotEntry {
                        address,
                        symbol: symbol.address()..end,
                    })
            };
            let relocations = file.dynamic_relocations().into_iter().flatten();
            relocations.filter_map(slot).collect()
        })
    }

    /// The slot through which the code reaches a global, and how far into that the address is.
    ///
    /// A program that uses a library's global has the live copy of it, and the library's own is stale.
    pub fn got_entry_of(&self, address: u64) -> Option<(u64, u64)> {
        let mut got = self.got().iter();
        let slot = got.find(|slot| slot.symbol.contains(&address))?;
        Some((slot.address, address - slot.symbol.start))
    }
}

/// Where a jump or a call leads that goes through a word which the dynamic linker fills.
pub(super) enum Binding {
    /// To this file's function, or to one of the implementations of its IFUNC. A file that is searched
    /// earlier may have a function of that name, and then the call never comes back to this one.
    Own(BTreeSet<u64>),
    Imported(&'static str),
    Unknown,
}

/// What the dynamic linker stores in such a word.
#[derive(Clone, Copy)]
pub(super) enum Relocation {
    /// The result of the resolver at this address.
    Indirect(u64),
    Symbol(object::SymbolIndex),
}

/// By the word's address. A static program has some too, though it has no dynamic section.
fn relocations(file: &File) -> HashMap<u64, Relocation> {
    let endian = file.endian();
    let tables = file.elf_section_table().iter();
    let tables = tables.filter_map(|section| section.rela(endian, file.data()).ok().flatten());
    let relocation = |entry: &elf::Rela64<_>| {
        let relocation = match entry.r_type(endian, false) {
            elf::R_X86_64_IRELATIVE => Relocation::Indirect(entry.r_addend(endian) as u64),
            elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                Relocation::Symbol(entry.symbol(endian, false)?)
            }
            _ => return None,
        };
        Some((entry.r_offset(endian), relocation))
    };
    tables
        .flat_map(|(entries, _)| entries)
        .filter_map(relocation)
        .collect()
}

impl Program {
    /// That of the indirect jump or call at `pc`, if it goes through such a word.
    pub(super) fn binding(&self, pc: u64) -> Option<Binding> {
        let (binary, instruction) = (&*self.binary, self.instruction(pc)?);
        let word = x86::relative_operand(&instruction)?;
        let all = self.relocations.get_or_init(|| relocations(file(binary)));
        let chosen_by =
            |resolver| indirect::choices(self, resolver).map_or(Binding::Unknown, Binding::Own);
        let symbol = match *all.get(&word)? {
            Relocation::Indirect(resolver) => return Some(chosen_by(resolver)),
            Relocation::Symbol(index) => file(binary)
                .dynamic_symbol_table()?
                .symbol_by_index(index)
                .ok()?,
        };
        Some(match symbol.elf_symbol().st_type() {
            _ if symbol.is_undefined() => Binding::Imported(symbol.name().ok()?),
            elf::STT_GNU_IFUNC => chosen_by(symbol.address()),
            _ => Binding::Own([symbol.address()].into()),
        })
    }

    /// That of the linker's stub at an address, if one is there.
    pub(super) fn stub(&self, address: u64) -> Option<Binding> {
        if super::symbols::section_at(&self.binary, address, true).is_some() {
            return None;
        }
        // `endbr64` may come first, and mold loads the stub's number.
        let code = address..address.saturating_add(16);
        let jump = self
            .sweep(&code)
            .find(|it| Effect::of(it) != Effect::Next)?;
        self.binding(jump.ip())
    }
}
