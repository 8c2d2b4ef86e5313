//! An image's DWARF: found through an index, and decoded one unit at a time.

mod abbreviations;
mod cache;
mod die;
mod function;
mod index;
mod lines;
mod nested;
mod outline;
mod scan;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use gimli::{AttributeValue, Section as _};
use probebox_diagnostic::DiagnosticKind;
use rayon::prelude::*;

pub(crate) use die::{Die, DieId};
pub(crate) use function::FunctionInstance;
use index::{DwarfIndex, StringId};
pub use lines::SourceLine;
pub(crate) use lines::{Extent, LineRow};
pub(crate) use outline::Lang;

use crate::elf::{Elf, damaged};
use crate::locate::Locator;
use crate::try_once;

pub(crate) type DwarfReader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// The kinds of name in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Named {
    Function,
    Variable,
    Struct,
    Union,
    Enum,
    Typedef,
}

pub(crate) struct DebugInfo {
    file: Arc<Elf>,
    locator: Arc<Locator>,
    cache: Option<PathBuf>,
    sections: OnceLock<Sections>,
    build_folder: OnceLock<Option<DwarfReader>>,
    index: OnceLock<(DwarfIndex, Vec<OnceLock<Box<Unit>>>)>,
    nested: OnceLock<Vec<nested::Keyed>>,
}

/// The debug file, then the file that it shares with others, if dwz has made one.
struct Sections {
    parts: Vec<DwarfFile>,
}

/// One numbering covers every `.debug_info` and then every `.debug_str`, so an offset is a `u32`.
struct DwarfFile {
    file: Arc<Elf>,
    dwarf: Arc<gimli::Dwarf<DwarfReader>>,
    base: u32,
    strings: u32,
}

struct Unit {
    id: DieId,
    /// The first id of its file.
    base: u32,
    dwarf: Arc<gimli::Dwarf<DwarfReader>>,
    inner: gimli::Unit<DwarfReader>,
    rows: OnceLock<Vec<lines::LineRow>>,
    declared: OnceLock<Vec<lines::Declared>>,
    outline: OnceLock<outline::Outline>,
}

/// Marks an error as naming its file already.
#[derive(std::fmt::Debug)]
struct InFile(PathBuf);

impl std::fmt::Display for InFile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cannot use the DWARF in {}", self.0.display())
    }
}

impl DwarfFile {
    fn info(&self) -> &'static [u8] {
        self.dwarf.debug_info.reader().slice()
    }
}

impl Sections {
    fn load(file: &Arc<Elf>, locator: &Locator) -> Result<Self> {
        let load = |file: &Elf| {
            gimli::Dwarf::load(|id| {
                let bytes = file.section(id.name())?.unwrap_or_default();
                anyhow::Ok(DwarfReader::new(bytes, gimli::LittleEndian))
            })
        };
        let part = |file, dwarf| DwarfFile {
            file,
            dwarf,
            base: 0,
            strings: 0,
        };
        let (mut main, mut parts) = (load(file)?, Vec::new());
        if let Some(shared) = locator.shared_file(file)? {
            let dwarf = Arc::new(load(&shared)?);
            main.sup = Some(dwarf.clone());
            parts.push(part(Arc::new(shared), dwarf));
        }
        parts.insert(0, part(file.clone(), Arc::new(main)));
        let mut next = 0;
        for part in &mut parts {
            part.base = next as u32;
            next += part.info().len();
        }
        for part in &mut parts {
            part.strings = next as u32;
            next += part.dwarf.debug_str.reader().len();
        }
        ensure!(
            next < u32::MAX as usize,
            "it has more than 4 GiB of entries and names"
        );
        Ok(Self { parts })
    }

    fn text(&self, id: StringId) -> Result<&'static [u8]> {
        let rest = self.bytes_from(id);
        let end = memchr::memchr(0, rest).context("a name is outside its section")?;
        Ok(&rest[..end])
    }

    fn bytes_from(&self, StringId(offset): StringId) -> &'static [u8] {
        let parts = || self.parts.iter().rev();
        let strings = parts().map(|part| (part.strings, part.dwarf.debug_str.reader().slice()));
        let mut runs = strings.chain(parts().map(|part| (part.base, part.info())));
        runs.find(|(start, _)| *start <= offset)
            .and_then(|(start, bytes)| bytes.get((offset - start) as usize..))
            .unwrap_or_default()
    }
}

/// A file's index that was already in the cache, for ruling the file out without unpacking it.
#[derive(Clone, Copy)]
pub(crate) struct Cached(DwarfIndex);

impl Cached {
    pub fn load(file: &Elf, cache: &Path) -> Option<Self> {
        cache::CacheFile::new(cache, file)?.load().map(Self)
    }

    pub fn lacks(self, function: &str) -> bool {
        self.0.candidates(Named::Function, function).is_empty()
    }
}

impl DebugInfo {
    pub fn new(file: Arc<Elf>, locator: Arc<Locator>, cache: Option<PathBuf>) -> Self {
        Self {
            file,
            locator,
            cache,
            sections: OnceLock::new(),
            build_folder: OnceLock::new(),
            index: OnceLock::new(),
            nested: OnceLock::new(),
        }
    }

    pub fn file(&self) -> &Elf {
        &self.file
    }

    /// Runs `read`, and names this file in any error other than `NotFound` and `Invalid`.
    pub fn reading<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        read().map_err(|error| {
            let in_file = InFile(self.file.path.clone());
            match DiagnosticKind::of(&error) {
                DiagnosticKind::NotFound | DiagnosticKind::Invalid => error,
                _ if error.is::<InFile>() => error,
                _ if error.is::<gimli::Error>() => damaged(format!("{error:#}")).context(in_file),
                _ => error.context(in_file),
            }
        })
    }

    fn sections(&self) -> Result<&Sections> {
        try_once(&self.sections, || {
            self.reading(|| Sections::load(&self.file, &self.locator))
        })
    }

    /// Makes or loads the index now. Threads that all found it missing would each make it.
    pub fn prepare(&self) -> Result<()> {
        self.index().map(drop)
    }

    /// Unpacks or relocates the large sections side by side. Any error comes again when they are used.
    fn unpack(&self) {
        let rest = ["str", "loclists", "loc", "line", "rnglists", "ranges"];
        let unpack = |name| drop(self.file.section(&format!(".debug_{name}")));
        rayon::join(|| unpack("info"), || rest.into_par_iter().for_each(unpack));
    }

    fn index(&self) -> Result<&(DwarfIndex, Vec<OnceLock<Box<Unit>>>)> {
        try_once(&self.index, || {
            let folder = self.cache.as_ref();
            let slot = folder.and_then(|folder| cache::CacheFile::new(folder, &self.file));
            let index = match slot.as_ref().and_then(cache::CacheFile::load) {
                Some(index) => index,
                None => {
                    self.unpack();
                    let index = self.reading(|| scan::scan(self.sections()?))?.finish();
                    // A full or read-only disk costs only time.
                    let _ = slot.map(|slot| slot.store(&index));
                    index
                }
            };
            Ok((index, index.units.iter().map(|_| OnceLock::new()).collect()))
        })
    }

    pub fn die(&self, id: DieId) -> Result<Die<'_>> {
        let (index, units) = self.index()?;
        let after = index.units.partition_point(|unit| unit.start <= id);
        let at = after.checked_sub(1).context("an entry is in no unit")?;
        let start = index.units[at].start.0;
        let unit = try_once(&units[at], || {
            let mut parts = self.sections()?.parts.iter();
            let part = parts.rfind(|part| part.base <= start);
            let part = part.context("a unit is in no file")?;
            let offset = gimli::DebugInfoOffset((start - part.base) as usize);
            let header = part.dwarf.unit_header(offset)?;
            let (dwarf, inner) = (part.dwarf.clone(), part.dwarf.unit(header)?);
            Ok(Box::new(Unit {
                id: DieId(start),
                base: part.base,
                dwarf,
                inner,
                rows: OnceLock::new(),
                declared: OnceLock::new(),
                outline: OnceLock::new(),
            }))
        })?;
        Ok(Die {
            debug: self,
            unit,
            offset: gimli::UnitOffset((id.0 - start) as usize),
        })
    }

    fn referent(&self, unit: &Unit, value: AttributeValue<DwarfReader>) -> Option<DieId> {
        let (base, offset) = match value {
            AttributeValue::UnitRef(offset) => (unit.id.0, offset.0),
            AttributeValue::DebugInfoRef(offset) => (unit.base, offset.0),
            AttributeValue::DebugInfoRefSup(offset) => {
                (self.sections.get()?.parts.get(1)?.base, offset.0)
            }
            _ => return None,
        };
        base.checked_add(offset.try_into().ok()?).map(DieId)
    }

    /// The top-level definitions of a name, never declarations.
    ///
    /// A type that many units repeat is given once, so more than one means that the name is ambiguous.
    pub fn named(&self, kind: Named, name: &str) -> Result<Vec<Die<'_>>> {
        let ids = self.ids(kind, name)?;
        ids.into_iter().map(|id| self.die(id)).collect()
    }

    fn ids(&self, kind: Named, name: &str) -> Result<Vec<DieId>> {
        let mut found = Vec::new();
        for candidate in self.index()?.0.candidates(kind, name) {
            if self.sections()?.text(candidate.text)? == name.as_bytes() {
                found.push(candidate.die);
            }
        }
        if kind == Named::Variable {
            for id in self.index()?.0.unnamed.iter().copied() {
                if self.die(id)?.name()? == Some(name) {
                    found.push(id);
                }
            }
        }
        Ok(found)
    }

    /// Every name of a kind. One may come more than once.
    pub fn names(&self, kind: Named) -> Result<Vec<&'static str>> {
        self.names_starting(kind, "")
    }

    pub fn names_starting(&self, kind: Named, prefix: &str) -> Result<Vec<&'static str>> {
        let sections = self.sections()?;
        let rows = self.index()?.0.starting(kind, prefix);
        let runs = rows.chunk_by(|one, next| one.text == next.text);
        runs.map(|run| run[0].text)
            .filter(|&text| sections.bytes_from(text).starts_with(prefix.as_bytes()))
            .map(|text| Ok(str::from_utf8(sections.text(text)?)?))
            .collect()
    }
}
