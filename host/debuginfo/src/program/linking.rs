//! What the dynamic linker is told about a file.

use std::ops::Range;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};
use serde::{Deserialize, Serialize};

use super::{File, Program, file};
use crate::elf::Elf;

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
pub(super) struct Slot {
    pub address: u64,
    pub symbol: Range<u64>,
}

impl Program {
    pub(super) fn slots(&self, binary: &Elf) -> &[Slot] {
        self.slots.get_or_init(|| {
            let file = file(binary);
            let slot = |(address, relocation): (u64, object::Relocation)| {
                let r_type = elf::R_X86_64_GLOB_DAT;
                let RelocationTarget::Symbol(index) = relocation.target() else {
                    return None;
                };
                let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                let end = symbol.address().saturating_add(symbol.size());
                (relocation.flags() == RelocationFlags::Elf { r_type } && symbol.is_definition())
                    .then_some(Slot {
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
    pub fn slot_of(&self, binary: &Elf, address: u64) -> Option<(u64, u64)> {
        let mut slots = self.slots(binary).iter();
        let slot = slots.find(|slot| slot.symbol.contains(&address))?;
        Some((slot.address, address - slot.symbol.start))
    }
}
