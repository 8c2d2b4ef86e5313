//! Source files and lines.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gimli::{Section as _, constants as dw};
use memchr::memmem;
use probebox_glob::Glob;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{DebugInfo, Die, DieId, DwarfFile, FunctionInstance};
use crate::elf::little_endian;
use crate::try_once;

/// A position in the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// Relative to the build's top folder, where the debug info allows.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct LineRow {
    pub address: u64,
    pub file: u64,
    /// 0 for code that belongs to no one line.
    pub line: u32,
    pub column: u32,
    /// Whether a statement starts here.
    pub is_statement: bool,
}

/// Where one of a unit's functions is written.
pub(super) struct Declared {
    file: String,
    line: u32,
    die: DieId,
    /// It is inside another function, whose lines go on after it.
    is_local: bool,
}

/// The lines that can belong to a function: from its declaration up to the next one's.
pub(crate) struct Extent {
    pub file: String,
    pub lines: std::ops::Range<u32>,
}

impl<'a> Die<'a> {
    /// The path of one of the unit's files, relative to the build's folder if it is inside it.
    pub fn file(self, index: u64) -> Result<Option<String>> {
        let unit = self.unit();
        let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else {
            return Ok(None);
        };
        let Some(file) = header.file(index) else {
            return Ok(None);
        };
        let folder = file
            .directory(header)
            .filter(|_| file.directory_index() != 0);
        let folder = folder.map(|folder| unit.attr_string(folder)).transpose()?;
        let name = unit.attr_string(file.path_name())?.to_string_lossy();
        let folder = folder.map_or("".into(), |folder| folder.to_string_lossy());
        Ok(Some(self.tidy(&folder, &name)))
    }

    /// The file whose index is in an attribute of this very entry.
    pub(super) fn file_named_by(self, name: gimli::DwAt) -> Result<Option<String>> {
        self.number(name)?.map_or(Ok(None), |at| self.file(at))
    }

    /// The file that was compiled to make the unit.
    pub fn unit_file(self) -> Option<String> {
        Some(self.tidy("", &self.unit().name?.to_string_lossy()))
    }

    /// The folder that the compiler ran in. dwz's shared units have none, so the first unit's stands in.
    pub fn build_folder(self) -> PathBuf {
        let of_first_unit = || {
            let mut units = self.debug.index().ok()?.0.units.iter();
            units.find_map(|unit| self.debug.die(unit.start).ok()?.unit().comp_dir)
        };
        let own = self.unit().comp_dir;
        let folder = own.or_else(|| *self.debug.build_folder.get_or_init(of_first_unit));
        folder.map_or_else(PathBuf::new, |it| it.to_string_lossy().into_owned().into())
    }

    fn tidy(self, folder: &str, name: &str) -> String {
        let path = Path::new(folder).join(name);
        let mut tidy = PathBuf::new();
        for part in path.strip_prefix(self.build_folder()).unwrap_or(&path) {
            if part == ".." && tidy.file_name().is_some() {
                tidy.pop();
            } else if part != "." {
                tidy.push(part);
            }
        }
        // Debian builds its real-time kernels from a patched copy of the source.
        let tidy = tidy.strip_prefix("debian/build/source_rt").unwrap_or(&tidy);
        tidy.to_string_lossy().into_owned()
    }

    /// Where the entry is declared.
    pub fn source(self) -> Result<Option<SourceLine>> {
        let (Some((in_file, _)), Some((at_line, _))) = (
            self.inherited(dw::DW_AT_decl_file)?,
            self.inherited(dw::DW_AT_decl_line)?,
        ) else {
            return Ok(None);
        };
        let line = at_line.number(dw::DW_AT_decl_line)?.unwrap_or(0) as u32;
        let file = in_file.file_named_by(dw::DW_AT_decl_file)?;
        Ok(file.map(|file| SourceLine { file, line }))
    }

    /// The unit's line table as it is listed, without the code that the linker dropped and left at 0.
    pub fn each_row(self, mut each: impl FnMut(&gimli::LineRow)) -> Result<()> {
        let Some(program) = self.unit.inner.line_program.clone() else {
            return Ok(());
        };
        let (mut rows, mut is_dropped) = (program.rows(), false);
        while let Some((_, row)) = rows.next_row()? {
            is_dropped = (is_dropped || row.address() == 0) && !row.end_sequence();
            if !is_dropped && !row.end_sequence() {
                each(row);
            }
        }
        Ok(())
    }

    /// The unit's line table, by address.
    fn rows(self) -> Result<&'a [LineRow]> {
        let rows = try_once(&self.unit.rows, || {
            let mut found = Vec::new();
            self.each_row(|row| {
                found.push(LineRow {
                    address: row.address(),
                    file: row.file_index(),
                    line: row.line().map_or(0, |line| line.get() as u32),
                    column: match row.column() {
                        gimli::ColumnType::LeftEdge => 0,
                        gimli::ColumnType::Column(column) => column.get() as u32,
                    },
                    is_statement: row.is_stmt(),
                });
            })?;
            found.sort_by_key(|row| row.address);
            Ok(found)
        })?;
        Ok(rows)
    }

    /// Optimising gcc marks where each statement starts. Other compilers mark each return to a line.
    pub fn marks_each_statement_once(self) -> Result<bool> {
        let is_gcc = self.producer()?.starts_with(b"GNU");
        Ok(is_gcc && self.rows()?.iter().any(|row| !row.is_statement))
    }

    /// The rows that start at or before an address. The last is that of its instruction.
    pub fn rows_up_to(self, address: u64) -> Result<&'a [LineRow]> {
        let rows = self.rows()?;
        Ok(&rows[..rows.partition_point(|row| row.address <= address)])
    }

    pub fn rows_in(self, code: std::ops::Range<u64>) -> Result<&'a [LineRow]> {
        let rows = self.rows()?;
        let rest = &rows[rows.partition_point(|row| row.address < code.start)..];
        Ok(&rest[..rest.partition_point(|row| row.address < code.end)])
    }

    /// The line that the instruction at an address was compiled from.
    pub fn source_at(self, address: u64) -> Result<Option<SourceLine>> {
        let Some(row) = self.rows_up_to(address)?.iter().rfind(|row| row.line != 0) else {
            return Ok(None);
        };
        Ok(self.file(row.file)?.map(|file| SourceLine {
            file,
            line: row.line,
        }))
    }

    fn declared(self) -> Result<&'a [Declared]> {
        let declared = try_once(&self.unit.declared, || {
            let mut found = Vec::new();
            for die in self.functions()? {
                if let Some(SourceLine { file, line }) = die.source()? {
                    found.push(Declared {
                        file,
                        line,
                        die: die.id(),
                        is_local: die.is_local()?,
                    });
                }
            }
            Ok(found)
        })?;
        Ok(declared)
    }

    pub fn extent(self) -> Result<Option<Extent>> {
        let Some(SourceLine { file, line }) = self.source()? else {
            return Ok(None);
        };
        let all = self.declared()?.iter();
        let later = all.filter(|other| other.line > line && !other.is_local && other.file == file);
        let limit = later.map(|other| other.line).min().unwrap_or(u32::MAX);
        Ok(Some(Extent {
            file,
            lines: line..limit,
        }))
    }
}

impl FunctionInstance<'_> {
    /// clang describes a function's calls only when it optimises.
    pub fn is_optimised(&self) -> Result<bool> {
        let has = |name| anyhow::Ok(self.die.attr(name)?.is_some());
        Ok(match self.die.producer()?.starts_with(b"GNU") {
            true => self.die.marks_each_statement_once()?,
            false => {
                self.inlined || has(dw::DW_AT_call_all_calls)? || has(dw::DW_AT_GNU_all_call_sites)?
            }
        })
    }

    /// The rows of this instance that are lines of its own function, its likely code first.
    pub fn rows(&self, extent: &Extent) -> Result<Vec<LineRow>> {
        let mut is_own_file = BTreeMap::new();
        let mut found = Vec::new();
        // A copy's first statements may have no code, and so lie outside its ranges.
        let mut outside = vec![self.entry];
        if self.inlined {
            outside.extend(self.die.listed_ranges()?.iter().map(|range| range.start));
        }
        outside.retain(|pc| !self.ranges.iter().any(|range| range.contains(pc)));
        outside.sort_unstable_by_key(|pc| (*pc != self.entry, *pc));
        outside.dedup();
        let outside = outside.into_iter().map(|pc| pc..pc.saturating_add(1));
        for range in outside.chain(self.ranges.iter().cloned()) {
            let rows = self.die.rows_in(range)?.iter();
            for row in rows.filter(|row| row.line != 0 && extent.lines.contains(&row.line)) {
                let is_own = match is_own_file.entry(row.file) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        *new.insert(self.die.file(row.file)?.as_ref() == Some(&extent.file))
                    }
                };
                found.extend(is_own.then_some(*row));
            }
        }
        Ok(found)
    }
}

impl DebugInfo {
    /// The folders that the compiler ran in.
    pub fn build_folders(&self) -> Result<Vec<PathBuf>> {
        let mut found = std::collections::BTreeSet::new();
        for unit in self.index()?.0.units {
            found.insert(self.die(unit.start)?.build_folder());
        }
        Ok(found.into_iter().collect())
    }

    /// The functions that are written in the matching files; with a line, those that it may be part of.
    pub fn definitions_in(&self, pattern: &str, line: Option<u32>) -> Result<Vec<DieId>> {
        let glob = Glob::new(pattern)?;
        let is_literal = |name: &&str| Glob::new(name).is_ok_and(|name| name.exact().is_some());
        let units = self.units_that_may_use(pattern.rsplit('/').next().filter(is_literal))?;
        let declared = units
            .par_iter()
            .map(|unit| self.die(*unit)?.declared())
            .collect::<Result<Vec<_>>>()?;

        let mut by_file = BTreeMap::<&str, Vec<&Declared>>::new();
        for function in declared.into_iter().flatten() {
            by_file.entry(&function.file).or_default().push(function);
        }
        by_file.retain(|file, _| glob.matches_path(file));
        let mut found = Vec::new();
        for functions in by_file.into_values() {
            let outer = functions.iter().filter(|function| !function.is_local);
            let firsts = outer.map(|function| function.line);
            let nearest = line.map(|line| firsts.filter(|first| *first <= line).max());
            let wanted = functions.iter().filter(|function| {
                nearest.is_none_or(|nearest| (nearest..=line).contains(&Some(function.line)))
            });
            found.extend(wanted.map(|function| function.die));
        }
        Ok(found)
    }

    /// Narrows the units by searching the bytes of their file tables, which is far quicker than parsing them.
    fn units_that_may_use(&self, name: Option<&str>) -> Result<Vec<DieId>> {
        let mut found = Vec::new();
        let parts = &self.sections()?.parts;
        for (at, part) in parts.iter().enumerate() {
            let needles = name.map(|name| needles(part, name));
            let end = parts.get(at + 1).map_or(u32::MAX, |next| next.base);
            let tables = part.dwarf.debug_line.reader().slice();
            let units = self.index()?.0.units.iter();
            for unit in units.filter(|unit| (part.base..end).contains(&unit.start.0)) {
                let Some(header) = tables.get(unit.lines as usize..).and_then(table_header) else {
                    continue;
                };
                if needles.as_ref().is_none_or(|needles| {
                    needles.iter().any(|needle| needle.find(header).is_some())
                }) {
                    found.push(unit.start);
                }
            }
        }
        Ok(found)
    }
}

/// A file table holds a name itself, or the offset of a path that ends with it.
fn needles(part: &DwarfFile, name: &str) -> Vec<memmem::Finder<'static>> {
    let text = format!("{name}\0").into_bytes();
    let strings = part.dwarf.debug_line_str.reader().slice();
    let mut needles = vec![memmem::Finder::new(&text).into_owned()];
    for at in memmem::find_iter(strings, &text) {
        let path = memchr::memrchr(0, &strings[..at]).map_or(0, |end| end + 1);
        // The linker lets a string share the end of a longer one.
        let starts = (path..=at).filter(|start| *start == at || strings[at - 1] == b'/');
        needles.extend(
            starts.map(|start| memmem::Finder::new(&(start as u32).to_le_bytes()).into_owned()),
        );
    }
    needles
}

/// The start of a line table, up to its program.
fn table_header(table: &[u8]) -> Option<&[u8]> {
    let (word, version_at) = if table.starts_with(&[0xff; 4]) {
        (8, 12)
    } else {
        (4, 4)
    };
    let length_at = version_at + if *table.get(version_at)? >= 5 { 4 } else { 2 };
    let length = little_endian(table.get(length_at..length_at + word)?) as usize;
    table.get(..length.checked_add(length_at + word)?)
}
