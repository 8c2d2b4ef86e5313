//! An image's symbols, from an ELF file or from a list such as kallsyms.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result};
use foldhash::HashMap;
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, elf};
use serde::{Deserialize, Serialize};

use crate::address::SectionId;
use crate::demangle::{self, Parts};
use crate::elf::{Elf, damaged};
use crate::file::unpack_xz;
use crate::name_index::{NameIndex, base_name};
use crate::{Arch, SiteKind};

/// The name of the kernel's own image, among those of its modules.
pub(crate) const KERNEL: &str = "vmlinux";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol {
    pub name: &'static str,
    pub address: u64,
    pub size: u64,
    pub section: SectionId,
    /// How far in calls arrive: past ppc64le's set-up of the table of contents.
    pub entry_offset: u8,
    pub global: bool,
    /// False for assembly code that is not marked as a function.
    pub typed: bool,
    pub thumb: bool,
    pub flavour: Flavour,
}

/// A run-time address in terms of symbols.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SymbolOffset {
    /// The function that holds the address.
    pub symbol: String,
    /// In bytes from the function's start.
    pub offset: u64,
    /// `vmlinux`, a module's name, or a program's path.
    pub module: String,
}

/// Whose symbol it is, which decides how its name is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavour {
    Kernel,
    /// Its name may be mangled, and may end in a version.
    Program,
    /// The same, for the name of an IFUNC.
    Indirect,
}

impl Symbol {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size.max(1))
    }

    pub fn entry(&self) -> u64 {
        self.address.saturating_add(self.entry_offset.into())
    }

    /// The name without the compiler's suffixes.
    pub fn base(&self) -> &'static str {
        match self.flavour {
            Flavour::Kernel => base_name(self.name),
            _ => Parts::of(self.name).stem,
        }
    }

    /// What the compiler added to the name, such as `.isra.0`.
    pub fn suffix(&self) -> &'static str {
        match self.flavour {
            Flavour::Kernel => &self.name[self.base().len()..],
            _ => Parts::of(self.name).suffix,
        }
    }

    /// The name as it is shown: without a version, unless that is an old one.
    pub fn shown(&self) -> &'static str {
        match self.flavour {
            Flavour::Kernel => self.name,
            _ => self.name.split("@@").next().unwrap_or(self.name),
        }
    }

    /// The name of the function in the source.
    pub fn source_name(&self) -> Cow<'static, str> {
        if self.flavour == Flavour::Kernel {
            return self.base().into();
        }
        let parts = Parts::of(self.name);
        let version = if parts.is_old_version() {
            parts.version
        } else {
            ""
        };
        (demangle::plain(parts.stem) + version).into()
    }

    /// The same, but a fragment goes by its own name.
    pub fn function(&self) -> Cow<'static, str> {
        match self.is_fragment() {
            true => (self.source_name().into_owned() + self.suffix()).into(),
            false => self.source_name(),
        }
    }

    /// Every way to write its name.
    pub fn names(&self) -> Vec<String> {
        let mut all = vec![self.name.to_owned(), self.base().to_owned()];
        if self.flavour != Flavour::Kernel {
            all.extend([self.shown().to_owned(), self.function().into_owned()]);
            all.extend(demangle::spellings(self.base()));
        }
        all
    }

    pub fn kind(&self) -> SiteKind {
        let suffix = self.suffix();
        let has = |wanted| suffix.split('.').any(|part| part == wanted);
        if suffix.is_empty() {
            SiteKind::Entry
        } else if has("cold") {
            SiteKind::Cold
        } else if has("part") {
            SiteKind::Part
        } else {
            SiteKind::Clone
        }
    }

    pub fn is_fragment(&self) -> bool {
        matches!(self.kind(), SiteKind::Cold | SiteKind::Part)
    }

    /// Whether the name is `base`, alone or with suffixes.
    pub fn is_from(&self, base: &str) -> bool {
        self.name
            .strip_prefix(base)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// Padding before a function, a mark for the disassembler, or one of the many labels of the export table.
pub(crate) fn is_noise(name: &str) -> bool {
    name.is_empty() || starts_as_noise(name.as_bytes())
}

fn starts_as_noise(name: &[u8]) -> bool {
    match name {
        [b'_', b'_', rest @ ..] => [&b"pfx_"[..], b"cfi_", b"crc_", b"kstrtab", b"ksymtab_"]
            .iter()
            .any(|start| rest.starts_with(start)),
        _ => matches!(name, [b'$', ..] | [b'.', b'L', ..]),
    }
}

/// The packed ELF file in which a stripped one may keep the symbols that stripping took.
pub(crate) fn mini_debug_info(file: &Elf) -> Result<Option<object::File<'static>>> {
    let packed = file.section(".gnu_debugdata")?;
    let Some(packed) = packed.filter(|_| file.object.symbol_table().is_none()) else {
        return Ok(None);
    };
    let bytes = unpack_xz(packed, packed.len() as u64)?.leak();
    object::File::parse(&*bytes).map(Some).map_err(damaged)
}

#[derive(Default)]
pub(crate) struct Symbols {
    /// By address; among aliases, global and then short names first.
    pub functions: Vec<Symbol>,
    /// The linker's marks, such as `_stext`.
    pub labels: Vec<Symbol>,
    pub data: Vec<Symbol>,
    by_name: NameIndex,
    function_names: NameIndex,
}

impl Symbols {
    pub fn from_elf(file: &Elf) -> Result<Self> {
        let mut symbols = Self::default();
        let mut read = || {
            symbols.add(file, &file.object, false)?;
            mini_debug_info(file)?.map_or(Ok(()), |inner| symbols.add(file, &inner, true))
        };
        read().with_context(|| format!("cannot use the symbols of {}", file.path.display()))?;
        symbols.sort();
        Ok(symbols)
    }

    fn add(&mut self, file: &Elf, owner: &object::File<'static>, nested: bool) -> Result<()> {
        match owner {
            object::File::Elf32(owner) => self.add_table(file, owner, nested),
            object::File::Elf64(owner) => self.add_table(file, owner, nested),
            _ => unreachable!("no other format is parsed"),
        }
    }

    /// Every query waits for this, so it reads the table's own rows, and measures no name that it drops.
    fn add_table<H: FileHeader>(
        &mut self,
        file: &Elf,
        owner: &ElfFile<'static, H>,
        nested: bool,
    ) -> Result<()> {
        let table = match owner.elf_symbol_table() {
            stripped if stripped.is_empty() => owner.elf_dynamic_symbol_table(),
            full => full,
        };
        if table.is_empty() {
            return Ok(());
        }
        let names = owner.section_by_index(table.string_section());
        let names = names.and_then(|names| names.data()).map_err(damaged)?;
        // The owner may be a nested file, whose sections have other numbers.
        let by_name: HashMap<_, _> = file.sections.iter().map(|it| it.name).zip(0..).collect();
        // Room that is never touched costs nothing, and growing a list copies it.
        self.functions.reserve(table.len());
        self.data.reserve(table.len());
        let (endian, is_module) = (owner.endian(), file.is_module());
        for (at, symbol) in table.enumerate() {
            let (kind, st_other) = (symbol.st_type(), symbol.st_other());
            let index = table.symbol_section(endian, symbol, at).ok().flatten();
            let Some(index) = index.filter(|_| kind <= elf::STT_FUNC) else {
                continue;
            };
            let index = match nested {
                true => owner
                    .section_by_index(index)
                    .and_then(|section| section.name())
                    .ok()
                    .and_then(|name| by_name.get(name).copied()),
                false => Some(index.0),
            };
            let Some((index, section)) =
                index.and_then(|index| Some((index, file.sections.get(index)?)))
            else {
                return Err(damaged("a symbol is in no section"));
            };
            let name = names
                .get(symbol.st_name(endian) as usize..)
                .unwrap_or_default();
            if name.first() == Some(&0) || starts_as_noise(name) || section.range.end == 0 {
                continue;
            }
            let name = memchr::memchr(0, name).and_then(|end| str::from_utf8(&name[..end]).ok());
            let name = name.ok_or_else(|| damaged("a symbol's name is not text"))?;
            let base = if is_module { section.range.start } else { 0 };
            let mut found = Symbol {
                name,
                address: base.wrapping_add(symbol.st_value(endian).into()),
                size: symbol.st_size(endian).into(),
                section: SectionId(index as u32),
                entry_offset: 0,
                global: !symbol.is_local(),
                typed: kind == elf::STT_FUNC,
                thumb: false,
                flavour: Flavour::Kernel,
            };
            if kind == elf::STT_NOTYPE && found.size == 0 {
                self.labels.push(found);
            } else if kind == elf::STT_OBJECT || !section.executable {
                self.data.push(found);
            } else if section.range.contains(&found.address) {
                match file.arch {
                    // The low bit marks Thumb code.
                    Arch::Arm => {
                        (found.thumb, found.address) = (found.address & 1 == 1, found.address & !1)
                    }
                    Arch::Ppc64le => found.entry_offset = (1 << (st_other >> 5)) & !3,
                    Arch::X86_64 | Arch::Arm64 => {}
                }
                self.functions.push(found);
            }
        }
        file.contents
            .release(object::bytes_of_slice(table.symbols()));
        Ok(())
    }

    pub fn sort(&mut self) {
        let rank = |alias: &Symbol| (!alias.typed, !alias.global, alias.name.len(), alias.name);
        // Sorting the addresses alone moves less than half as much.
        self.functions.sort_by_cached_key(|symbol| symbol.address);
        for aliases in self.functions.chunk_by_mut(|a, b| a.address == b.address) {
            aliases.sort_by_key(rank);
        }
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Symbol> + Clone {
        self.functions.iter().chain(&self.labels).chain(&self.data)
    }

    /// The symbols that have a name: functions first, by address.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Symbol> + use<'_> {
        let found = (self.by_name).find(self.all(), |it| it.name, name, |it| it.name == name);
        found.into_iter()
    }

    /// The functions that are `wanted`, each of which has the name, give or take suffixes.
    pub fn related(&self, name: &str, wanted: impl Fn(&&Symbol) -> bool) -> Vec<&Symbol> {
        (self.function_names).find(self.functions.iter(), |it| it.name, name, wanted)
    }

    pub fn label(&self, name: &str) -> Option<u64> {
        Some(self.labels.iter().find(|it| it.name == name)?.address)
    }

    /// What lies between two labels.
    pub fn between(&self, start: &str, end: &str) -> Option<Range<u64>> {
        Some(self.label(start)?..self.label(end)?)
    }

    /// The functions that start at or before an address.
    pub fn up_to(&self, address: u64) -> &[Symbol] {
        &self.functions[..self
            .functions
            .partition_point(|symbol| symbol.address <= address)]
    }

    /// Every name of the function that starts at an address.
    pub fn starting_at(&self, address: u64) -> &[Symbol] {
        let before = self.up_to(address);
        &before[before.partition_point(|symbol| symbol.address < address)..]
    }

    /// The function that holds an address. The code of an overridden weak function is in none.
    pub fn containing(&self, address: u64) -> Option<&Symbol> {
        let start = self.up_to(address).last()?.address;
        self.starting_at(start)
            .iter()
            .find(|symbol| symbol.range().contains(&address))
    }
}
