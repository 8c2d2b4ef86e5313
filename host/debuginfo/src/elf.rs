//! One ELF file: its sections at their image addresses, relocated on demand.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{
    CompressedData, CompressionFormat, Object, ObjectKind, ObjectSection, ObjectSymbol,
    RelocationFlags, RelocationKind, RelocationTarget, SectionFlags, SectionIndex, SymbolIndex,
    elf,
};
use probebox_diagnostic::failed;

use crate::file::{FileBytes, TrustedOwners, unpacked_limit};
use crate::{Arch, try_once};

/// Where a module's first section goes: above the 0 and 1 with which linkers mark dead code.
const MODULE_BASE: u64 = 0x10000;

pub(crate) struct Elf {
    pub path: PathBuf,
    pub arch: Arch,
    /// In hex.
    pub build_id: Option<String>,
    pub contents: FileBytes,
    pub object: object::File<'static>,
    /// By section index.
    pub sections: Vec<Section>,
    loaded: Vec<OnceLock<&'static [u8]>>,
    /// The addresses and values of the relocations in `.rela.dyn`, sorted.
    dynamic: OnceLock<Vec<(u64, u64)>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Section {
    pub name: &'static str,
    /// Image addresses; empty for a section that is never loaded.
    pub range: Range<u64>,
    pub executable: bool,
}

impl Elf {
    pub fn open(path: &Path, owners: TrustedOwners) -> Result<Self> {
        FileBytes::read(path, owners)
            .and_then(|contents| Self::parse(path, contents))
            .with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn parse(path: &Path, contents: FileBytes) -> Result<Self> {
        let bytes = contents.bytes;
        ensure!(
            bytes.starts_with(&elf::ELFMAG),
            failed("it is not an ELF file").help("give a module or an uncompressed vmlinux")
        );
        let object = object::File::parse(bytes).map_err(damaged)?;
        let machine = u16::from_le_bytes([bytes[18], bytes[19]]);
        let Some(arch) = Arch::from_elf(machine).filter(|_| object.is_little_endian()) else {
            bail!("it is not for x86-64, or for little-endian arm64, arm or ppc64");
        };
        let mut sections = vec![Section::default()];
        let mut next = MODULE_BASE;
        for section in object.sections() {
            let SectionFlags::Elf { sh_flags } = section.flags() else {
                continue;
            };
            let mut range = 0..0;
            if sh_flags & u64::from(elf::SHF_ALLOC) != 0 {
                let start = if object.kind() == ObjectKind::Relocatable {
                    next
                } else {
                    section.address()
                };
                let end = start
                    .checked_add(section.size())
                    .filter(|end| *end < u64::MAX - 0xfff);
                range = start..end.ok_or_else(|| damaged("a section is too large"))?;
                // The gap keeps the end of one section from being the start of the next.
                next = (range.end + 1).next_multiple_of(64);
            }
            section.data().map_err(damaged)?;
            let executable = sh_flags & u64::from(elf::SHF_EXECINSTR) != 0;
            sections.push(Section {
                name: section.name().map_err(damaged)?,
                range,
                executable,
            });
        }
        Ok(Self {
            path: path.to_owned(),
            arch,
            build_id: object.build_id().map_err(damaged)?.map(hex::encode),
            contents,
            object,
            loaded: vec![OnceLock::new(); sections.len()],
            sections,
            dynamic: OnceLock::new(),
        })
    }

    pub fn is_module(&self) -> bool {
        self.object.kind() == ObjectKind::Relocatable
    }

    pub fn loaded_sections(&self) -> impl Iterator<Item = &Section> {
        self.sections
            .iter()
            .filter(|section| !section.range.is_empty())
    }

    pub fn has_symbols(&self) -> bool {
        self.object.symbol_table().is_some() || self.index_of(".gnu_debugdata").is_some()
    }

    /// The address of a global variable, without reading the whole table.
    pub fn find_symbol(&self, name: &str) -> Option<u64> {
        fn find<H: FileHeader>(file: &ElfFile<H>, name: &str) -> Option<SymbolIndex> {
            let table = file.elf_symbol_table();
            let found = table.enumerate().find(|(_, symbol)| {
                !symbol.is_local()
                    && symbol.st_type() == elf::STT_OBJECT
                    && table.symbol_name(file.endian(), symbol) == Ok(name.as_bytes())
            });
            found.map(|(at, _)| at)
        }
        // Going through `object::File` for each symbol takes several times as long.
        let at = match &self.object {
            object::File::Elf32(file) => find(file, name),
            object::File::Elf64(file) => find(file, name),
            _ => None,
        };
        Some(self.address_of(&self.object.symbol_by_index(at?).ok()?))
    }

    pub fn has_dwarf(&self) -> bool {
        self.index_of(".debug_info").is_some()
    }

    /// The index of a section that has bytes in this file.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        let section = self.object.section_by_name(name)?;
        section
            .file_range()
            .filter(|(_, size)| *size > 0)
            .map(|_| section.index().0)
    }

    /// A section's bytes, unpacked and relocated.
    pub fn section(&self, name: &str) -> Result<Option<&'static [u8]>> {
        self.index_of(name)
            .map(|index| self.section_at(index))
            .transpose()
    }

    fn section_at(&self, index: usize) -> Result<&'static [u8]> {
        let name = self.sections[index].name;
        try_once(&self.loaded[index], || self.load(index))
            .copied()
            .with_context(|| format!("cannot use {name} of {}", self.path.display()))
    }

    fn load(&self, index: usize) -> Result<&'static [u8]> {
        let section = self.object.section_by_index(SectionIndex(index))?;
        let packed = section.compressed_data()?;
        if packed.uncompressed_size > unpacked_limit(packed.data.len() as u64).max(section.size()) {
            return Err(damaged("it claims to unpack to an unlikely size"));
        }
        let mut data = match packed.format {
            CompressionFormat::Zlib => inflate(packed)?.into(),
            _ => packed.decompress().map_err(damaged)?,
        };
        if packed.format != CompressionFormat::None {
            self.contents.release(packed.data);
        }
        if self.is_module() {
            let base = self.sections[index].range.start;
            for (offset, relocation) in section.relocations() {
                self.relocate(data.to_mut(), base, offset, &relocation)?;
            }
        }
        Ok(match data {
            std::borrow::Cow::Borrowed(bytes) => bytes,
            std::borrow::Cow::Owned(bytes) => bytes.leak(),
        })
    }

    /// Applies the plain relocations that DWARF and the kernel's tables use. Others are for code.
    fn relocate(
        &self,
        data: &mut [u8],
        base: u64,
        offset: u64,
        relocation: &object::Relocation,
    ) -> Result<()> {
        let ppc_relative = RelocationFlags::Elf {
            r_type: elf::R_PPC64_REL32,
        };
        let place = base.wrapping_add(offset);
        let (bits, origin) = match relocation.kind() {
            RelocationKind::Absolute => (relocation.size(), 0),
            RelocationKind::Relative => (relocation.size(), place),
            _ if self.arch == Arch::Ppc64le && relocation.flags() == ppc_relative => (32, place),
            _ => return Ok(()),
        };
        let RelocationTarget::Symbol(symbol) = relocation.target() else {
            return Ok(());
        };
        let symbol = self.object.symbol_by_index(symbol).map_err(damaged)?;
        let size = usize::from(bits / 8);
        let field = data
            .get_mut(offset as usize..)
            .and_then(|rest| rest.get_mut(..size))
            .ok_or_else(|| damaged("a relocation is outside its section"))?;
        let addend = if relocation.has_implicit_addend() {
            little_endian(field)
        } else {
            relocation.addend() as u64
        };
        let value = self
            .address_of(&symbol)
            .wrapping_add(addend)
            .wrapping_sub(origin);
        field.copy_from_slice(&value.to_le_bytes()[..size]);
        Ok(())
    }

    pub fn address_of(&self, symbol: &object::Symbol) -> u64 {
        let section = symbol
            .section_index()
            .and_then(|index| self.sections.get(index.0));
        match section {
            Some(section) if self.is_module() => section.range.start.wrapping_add(symbol.address()),
            _ => symbol.address(),
        }
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        self.sections
            .iter()
            .position(|section| section.range.contains(&address))
    }

    /// The file's own bytes from an image address to the end of its section.
    pub fn bytes_at(&self, address: u64) -> Option<&'static [u8]> {
        let index = self.index_at(address)?;
        let section = self.object.section_by_index(SectionIndex(index)).ok()?;
        let data = section.data().ok()?;
        data.get((address - self.sections[index].range.start) as usize..)
            .filter(|rest| !rest.is_empty())
    }

    /// The relocated bytes at a range of image addresses, unless the file leaves them out.
    pub fn table(&self, range: Range<u64>) -> Result<Option<&'static [u8]>> {
        if range.is_empty() {
            return Ok(Some(&[]));
        }
        let Some(index) = self.index_at(range.start) else {
            return Ok(None);
        };
        let base = self.sections[index].range.start;
        Ok(self
            .section_at(index)?
            .get((range.start - base) as usize..(range.end - base) as usize))
    }

    /// The pointers stored at a range of image addresses.
    pub fn pointers(&self, range: Range<u64>) -> Result<Option<Vec<u64>>> {
        let Some(bytes) = self.table(range.clone())? else {
            return Ok(None);
        };
        let size = usize::from(self.arch.word_size());
        let mut pointers: Vec<u64> = bytes.chunks_exact(size).map(little_endian).collect();
        // A position-independent kernel fills its pointers in as it boots.
        let slots = pointers.iter_mut().zip(range.step_by(size));
        for (pointer, at) in slots.filter(|(pointer, _)| **pointer == 0) {
            let dynamic = try_once(&self.dynamic, || {
                let table = self.section(".rela.dyn")?.unwrap_or_default();
                let row = |row: &[u8]| (little_endian(&row[..8]), little_endian(&row[16..]));
                let mut rows: Vec<_> = table.chunks_exact(24).map(row).collect();
                rows.sort();
                Ok(rows)
            })?;
            *pointer = dynamic
                .binary_search_by_key(&at, |(at, _)| *at)
                .map_or(0, |row| dynamic[row].1);
        }
        Ok(Some(pointers))
    }

    /// A value from a module's `.modinfo`.
    pub fn modinfo(&self, key: &str) -> Option<&'static str> {
        let entries = self.section(".modinfo").ok()??.split(|byte| *byte == 0);
        let mut texts = entries.filter_map(|entry| str::from_utf8(entry).ok());
        texts.find_map(|text| text.strip_prefix(key)?.strip_prefix('='))
    }
}

/// Distributions pack their debug files so, and `object`'s own inflater has no vector code.
fn inflate(packed: CompressedData) -> Result<Vec<u8>> {
    let mut bytes = vec![0; packed.uncompressed_size as usize];
    let (filled, code) = zlib_rs::decompress_slice(&mut bytes, packed.data, Default::default());
    if code != zlib_rs::ReturnCode::Ok || filled.len() as u64 != packed.uncompressed_size {
        return Err(damaged("it does not unpack"));
    }
    Ok(bytes)
}

/// Reads up to eight bytes as a number.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, byte| value << 8 | u64::from(*byte))
}

pub(crate) fn damaged(why: impl std::fmt::Display) -> anyhow::Error {
    failed(format!("it is truncated or corrupt ({why})"))
        .help("install or copy the file again")
        .into()
}
