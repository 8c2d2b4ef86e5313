//! The one pass over `.debug_info` that makes the index.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use gimli::{DebugStrOffsetsBase, Reader as _, Section as _, UnitHeader, constants as dw};
use rayon::prelude::*;

use super::abbreviations::{AbbrevPlans, Attribute, DieRole, RawAttribute, ScannedDie};
use super::index::{CodeRange, IndexBuilder, InstanceRow, NameRow, StringId, UnitStart};
use super::{DieId, DwarfFile, DwarfReader, Named, Sections};
use crate::lock;

/// Small enough to share the work evenly and to keep little mapped at a time.
const BATCH_BYTES: usize = 4 << 20;

pub(super) fn scan(sections: &Sections) -> Result<IndexBuilder> {
    let mut tables = IndexBuilder::default();
    // Each worker has tables of its own, so that none waits for another.
    let workers: Vec<Mutex<Scanner>> = (0..=rayon::current_num_threads())
        .map(|_| Mutex::default())
        .collect();
    for part in &sections.parts {
        let mut headers = part.dwarf.units();
        let next_batch = || -> Option<Result<Vec<UnitHeader<DwarfReader>>>> {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES {
                match headers.next() {
                    Ok(Some(header)) => {
                        bytes += header.length_including_self();
                        batch.push(header);
                    }
                    Ok(None) => break,
                    Err(error) => return Some(Err(error.into())),
                }
            }
            (bytes > 0).then_some(Ok(batch))
        };
        std::iter::from_fn(next_batch)
            .par_bridge()
            .try_for_each(|batch| -> Result<()> {
                let worker = &workers
                    [rayon::current_thread_index().map_or(0, |index| index + 1) % workers.len()];
                let (mut worker, batch) = (lock(worker), batch?);
                for header in &batch {
                    worker
                        .unit(sections, part, header)
                        .with_context(|| format!("in the unit at {:#x}", header.offset().0))?;
                }
                let size: usize = batch.iter().map(UnitHeader::length_including_self).sum();
                part.file
                    .contents
                    .release(&part.info()[batch[0].offset().0..][..size]);
                Ok(())
            })?;
        part.file.contents.release(part.file.contents.bytes);
    }
    let mut types = Vec::new();
    for worker in workers {
        let mut worker = worker.into_inner().unwrap_or_else(PoisonError::into_inner);
        tables.append(&mut worker.tables);
        types.append(&mut worker.types);
    }
    // The same definition from each worker; the first in the file is kept, whoever met it.
    types.sort_unstable_by_key(|(key, name)| (*key, name.die));
    types.dedup_by_key(|(key, _)| *key);
    tables.names.extend(types.into_iter().map(|(_, name)| name));
    Ok(tables)
}

/// What tells two types apart: name, kind, size and line. Every unit repeats the types that it uses.
/// They are packed into one number, which is quick to hash.
type TypeKey = u128;

#[derive(Default)]
struct Scanner {
    tables: IndexBuilder,
    types: Vec<(TypeKey, NameRow)>,
    seen: HashSet<TypeKey>,
    plans: AbbrevPlans,
}

impl Scanner {
    fn unit(
        &mut self,
        sections: &Sections,
        part: &DwarfFile,
        header: &UnitHeader<DwarfReader>,
    ) -> Result<()> {
        let mut abbreviations = *part.dwarf.debug_abbrev.reader();
        abbreviations.skip(header.debug_abbrev_offset().0)?;
        self.plans.compile(abbreviations, header)?;
        let length = header.length_including_self();
        let mut input = header.range_from(header.root_offset()..)?;
        let mut unit = UnitScan {
            sections,
            part,
            header,
            start: part.base + header.offset().0 as u32,
            is_module: part.file.is_module(),
            root: ScannedDie::new(),
        };
        let has_root = self.plans.read(&mut input, &mut unit.root)?;
        let lines = unit.root.get(Attribute::LineTable);
        self.tables.units.push(UnitStart {
            start: DieId(unit.start),
            lines: lines.map_or(u32::MAX, |raw| raw.value as u32),
        });
        if !has_root || unit.root.role != DieRole::Unit {
            return Ok(());
        }

        let mut entry = ScannedDie::new();
        // The depths at which the current function, and a subtree of no interest, began.
        let (mut depth, mut function, mut ignored) = (1_usize, usize::MAX, usize::MAX);
        while !input.is_empty() {
            let offset = length - input.len();
            if !self.plans.read(&mut input, &mut entry)? {
                depth = depth.saturating_sub(1);
                if depth <= ignored {
                    ignored = usize::MAX;
                }
                if depth <= function {
                    function = usize::MAX;
                }
                continue;
            }
            let die = DieId(unit.start + offset as u32);
            let descend = match entry.role {
                DieRole::Other | DieRole::Declaration | DieRole::Unit => false,
                _ if depth > ignored => false,
                DieRole::Scope => true,
                DieRole::Function | DieRole::Inlined => self.function(&unit, &entry, die)?,
                _ if depth > function => false,
                DieRole::Variable => self.variable(&unit, &entry, die).map(|()| false)?,
                DieRole::Type(kind) => self
                    .type_definition(&unit, &entry, die, kind)
                    .map(|()| false)?,
            };
            if !entry.has_children {
                continue;
            }
            if descend && entry.role == DieRole::Function {
                function = function.min(depth);
            } else if !descend {
                if let Some(DieId(sibling)) = unit.reference(entry.get(Attribute::Sibling)) {
                    let position = unit.start + (length - input.len()) as u32;
                    ensure!(
                        sibling >= position,
                        "entry {:#x} has a sibling before it",
                        die.0
                    );
                    input.skip((sibling - position) as usize)?;
                    continue;
                }
                ignored = ignored.min(depth);
            }
            depth += 1;
        }
        Ok(())
    }

    /// Notes a function or an inlined copy. True if it may have code, and so inlined copies within.
    fn function(&mut self, unit: &UnitScan, entry: &ScannedDie, die: DieId) -> Result<bool> {
        if let Some(origin) = unit.reference(entry.get(Attribute::Origin)) {
            self.tables.instances.push(InstanceRow { origin, die });
        } else if let Some(raw) = entry.get(Attribute::Name) {
            let name = unit.name(unit.text(raw)?, Named::Function, die)?;
            self.tables.names.push(name);
        }
        let mut add = |start: u64, size: u64| {
            let size = size as u32;
            self.tables.code.push(CodeRange { start, size, die });
        };
        if let (Some(low), Some(high)) = (entry.get(Attribute::LowPc), entry.get(Attribute::HighPc))
        {
            let start = unit.address(low)?;
            match high.form {
                dw::DW_FORM_addr => add(start, high.value.wrapping_sub(start)),
                _ => add(start, high.value),
            }
        } else if let Some(raw) = entry.get(Attribute::Ranges) {
            let mut ranges = unit.ranges(raw)?;
            // A function has a few parts. The limit keeps shared lists from multiplying the work.
            for _ in 0..64 {
                let Some(range) = ranges.next()? else { break };
                add(range.begin, range.end - range.begin);
            }
        } else {
            return Ok(entry.role == DieRole::Inlined);
        }
        Ok(true)
    }

    fn variable(&mut self, unit: &UnitScan, entry: &ScannedDie, die: DieId) -> Result<()> {
        let mut name = entry.get(Attribute::Name);
        if name.is_none()
            && let Some(origin) = unit.reference(entry.get(Attribute::Origin))
        {
            // The name is on a declaration. In this unit it is quick to get; elsewhere it needs the index.
            let offset = gimli::UnitOffset(origin.0.wrapping_sub(unit.start) as usize);
            if !offset.is_in_bounds(unit.header) {
                self.tables.unnamed.push(die);
                return Ok(());
            }
            let mut declaration = ScannedDie::new();
            self.plans
                .read(&mut unit.header.range_from(offset..)?, &mut declaration)?;
            name = declaration.get(Attribute::Name);
        }
        if let Some(raw) = name {
            let name = unit.name(unit.text(raw)?, Named::Variable, die)?;
            self.tables.names.push(name);
        }
        Ok(())
    }

    fn type_definition(
        &mut self,
        unit: &UnitScan,
        entry: &ScannedDie,
        die: DieId,
        kind: Named,
    ) -> Result<()> {
        let Some(raw) = entry.get(Attribute::Name) else {
            return Ok(());
        };
        let text = unit.text(raw)?;
        // The linker merges equal strings, except in modules and those written into the entry.
        let identity = if raw.form == dw::DW_FORM_string || unit.is_module {
            1 << 32 | u64::from(unit.name(text, kind, die)?.hash)
        } else {
            text.0.into()
        };
        let word = |attribute| u128::from(entry.number(attribute) as u32);
        let key = u128::from(identity << 8 | kind as u64) << 64
            | word(Attribute::Size) << 32
            | word(Attribute::Line);
        if self.seen.insert(key) {
            self.types.push((key, unit.name(text, kind, die)?));
        }
        Ok(())
    }
}

/// Decodes the raw attributes of one unit.
struct UnitScan<'a> {
    sections: &'a Sections,
    part: &'a DwarfFile,
    header: &'a UnitHeader<DwarfReader>,
    start: u32,
    is_module: bool,
    root: ScannedDie,
}

impl UnitScan<'_> {
    fn reference(&self, raw: Option<RawAttribute>) -> Option<DieId> {
        let raw = raw?;
        let base = match raw.form {
            dw::DW_FORM_ref_addr => self.part.base,
            dw::DW_FORM_GNU_ref_alt | dw::DW_FORM_ref_sup4 | dw::DW_FORM_ref_sup8 => {
                self.sections.parts.get(1)?.base
            }
            dw::DW_FORM_ref_sig8 => return None,
            _ => self.start,
        };
        base.checked_add(raw.value.try_into().ok()?).map(DieId)
    }

    fn text(&self, raw: RawAttribute) -> Result<StringId> {
        let offset = match raw.form {
            dw::DW_FORM_strp => u64::from(self.part.strings) + raw.value,
            dw::DW_FORM_string => {
                u64::from(self.start) + self.header.length_including_self() as u64 - raw.value
            }
            dw::DW_FORM_GNU_strp_alt | dw::DW_FORM_strp_sup => {
                let shared = self.sections.parts.get(1);
                let shared = shared.context("a name is in a shared file that is not named")?;
                u64::from(shared.strings) + raw.value
            }
            _ => {
                let base = DebugStrOffsetsBase(self.root.number(Attribute::StringBase) as usize);
                let index = gimli::DebugStrOffsetsIndex(raw.value as u32 as usize);
                let offsets = &self.part.dwarf.debug_str_offsets;
                let offset = offsets.get_str_offset(self.header.format(), base, index)?;
                u64::from(self.part.strings) + offset.0 as u64
            }
        };
        Ok(StringId(offset.try_into()?))
    }

    fn name(&self, text: StringId, kind: Named, die: DieId) -> Result<NameRow> {
        Ok(NameRow::new(self.sections.text(text)?, kind, text, die))
    }

    fn address_base(&self) -> gimli::DebugAddrBase {
        gimli::DebugAddrBase(self.root.number(Attribute::AddressBase) as usize)
    }

    fn address(&self, raw: RawAttribute) -> Result<u64> {
        if raw.form == dw::DW_FORM_addr {
            return Ok(raw.value);
        }
        let index = gimli::DebugAddrIndex(raw.value as u32 as usize);
        let (table, size) = (&self.part.dwarf.debug_addr, self.header.address_size());
        Ok(table.get_address(size, self.address_base(), index)?)
    }

    fn ranges(&self, raw: RawAttribute) -> Result<gimli::RngListIter<DwarfReader>> {
        let (dwarf, encoding) = (&self.part.dwarf, self.header.encoding());
        let mut offset = gimli::RangeListsOffset(raw.value as usize);
        if raw.form == dw::DW_FORM_rnglistx {
            let base = gimli::DebugRngListsBase(self.root.number(Attribute::RangeBase) as usize);
            let index = gimli::DebugRngListsIndex(raw.value as u32 as usize);
            offset = dwarf.ranges.get_offset(encoding, base, index)?;
        }
        let low = self.root.get(Attribute::LowPc);
        let low = low.map_or(Ok(0), |raw| self.address(raw))?;
        let (addresses, base) = (&dwarf.debug_addr, self.address_base());
        Ok((dwarf.ranges).ranges(offset, encoding, low, addresses, base)?)
    }
}
