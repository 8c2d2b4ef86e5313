//! A cheap handle on one debugging information entry.

use anyhow::{Result, bail};
use bytemuck::{Pod, Zeroable};
use gimli::{AttributeValue, DwAt, DwTag, UnitOffset};

use super::{DebugInfo, DwarfReader, Unit};

/// Longer chains of abstract origins come only from corrupt files, where they may be circular.
pub(super) const MAX_ORIGINS: usize = 16;

/// An entry's offset in `.debug_info`. The entries of a dwz file follow those of the main file.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub(crate) struct DieId(pub(super) u32);

#[derive(Clone, Copy)]
pub(crate) struct Die<'a> {
    pub debug: &'a DebugInfo,
    pub(super) unit: &'a Unit,
    pub offset: UnitOffset,
}

impl<'a> Die<'a> {
    pub fn id(self) -> DieId {
        DieId(self.unit.id.0.wrapping_add(self.offset.0 as u32))
    }

    /// The unit, together with the sections of the file that it is in.
    pub fn unit(self) -> gimli::UnitRef<'a, DwarfReader> {
        self.unit.inner.unit_ref(&self.unit.dwarf)
    }

    /// Another entry of the same unit.
    pub fn at(self, offset: UnitOffset) -> Self {
        Self { offset, ..self }
    }

    /// The entry of the whole unit.
    pub fn root(self) -> Self {
        self.at(self.unit.inner.header.root_offset())
    }

    pub fn entry(self) -> Result<gimli::DebuggingInformationEntry<DwarfReader>> {
        Ok(self.unit.inner.entry(self.offset)?)
    }

    pub fn tag(self) -> Result<DwTag> {
        let mut entries = self.unit.inner.entries_raw(Some(self.offset))?;
        Ok(entries
            .read_abbreviation()?
            .map_or(gimli::DW_TAG_null, |found| found.tag()))
    }

    /// An attribute of this very entry.
    pub fn attr(self, name: DwAt) -> Result<Option<AttributeValue<DwarfReader>>> {
        let mut entries = self.unit.inner.entries_raw(Some(self.offset))?;
        let specs = entries
            .read_abbreviation()?
            .map_or(&[][..], |found| found.attributes());
        let Some(at) = specs.iter().position(|spec| spec.name() == name) else {
            return Ok(None);
        };
        entries.skip_attributes(&specs[..at])?;
        Ok(Some(entries.read_attribute(specs[at])?.value()))
    }

    /// The entry that an attribute of this very entry refers to, in whichever unit or file.
    pub fn reference(self, name: DwAt) -> Result<Option<Self>> {
        let value = self.attr(name)?;
        let id = value.and_then(|value| self.debug.referent(self.unit, value));
        id.map(|id| self.debug.die(id)).transpose()
    }

    /// The abstract entry or the declaration that this one completes.
    pub(super) fn parent_origin(self) -> Result<Option<Self>> {
        match self.reference(gimli::DW_AT_abstract_origin)? {
            None => self.reference(gimli::DW_AT_specification),
            origin => Ok(origin),
        }
    }

    /// The first entry along the chain of origins that has the attribute, and its value there.
    pub fn inherited(self, name: DwAt) -> Result<Option<(Self, AttributeValue<DwarfReader>)>> {
        let mut die = self;
        for _ in 0..MAX_ORIGINS {
            if let Some(value) = die.attr(name)? {
                return Ok(Some((die, value)));
            }
            match die.parent_origin()? {
                Some(origin) => die = origin,
                None => return Ok(None),
            }
        }
        bail!("entry {:#x} is its own origin", self.id().0)
    }

    /// The name, its own or inherited.
    pub fn name(self) -> Result<Option<&'static str>> {
        self.text(gimli::DW_AT_name)
    }

    /// The symbol, where that differs from the name.
    pub fn linkage_name(self) -> Result<Option<&'static str>> {
        self.text(gimli::DW_AT_linkage_name)
    }

    fn text(self, attribute: DwAt) -> Result<Option<&'static str>> {
        let Some((die, value)) = self.inherited(attribute)? else {
            return Ok(None);
        };
        Ok(Some(str::from_utf8(
            die.unit().attr_string(value)?.slice(),
        )?))
    }

    pub fn children(self) -> Result<Vec<Self>> {
        let mut tree = self.unit.inner.entries_tree(Some(self.offset))?;
        let mut nodes = tree.root()?.children();
        let mut children = Vec::new();
        while let Some(node) = nodes.next()? {
            children.push(self.at(node.entry().offset()));
        }
        Ok(children)
    }

    /// The image addresses of the entry's code, in the order listed.
    pub fn ranges(self) -> Result<Vec<std::ops::Range<u64>>> {
        let mut list = self.unit().die_ranges(&self.entry()?)?;
        let mut ranges = Vec::new();
        while let Some(range) = list.next()? {
            ranges.push(range.begin..range.end);
        }
        Ok(ranges)
    }

    /// The same with the empty ones, which gcc lists where a statement has no code.
    pub fn listed_ranges(self) -> Result<Vec<std::ops::Range<u64>>> {
        use gimli::RawRngListEntry as Entry;
        let (unit, mut ranges) = (self.unit(), self.ranges()?);
        let offset = self
            .attr(gimli::DW_AT_ranges)?
            .map(|it| unit.attr_ranges_offset(it));
        let Some(offset) = offset.transpose()?.flatten() else {
            return Ok(ranges);
        };
        let (mut list, mut base) = (unit.raw_ranges(offset)?, unit.low_pc);
        while let Some(entry) = list.next()? {
            match entry {
                Entry::BaseAddress { addr } => base = addr,
                Entry::AddressOrOffsetPair { begin, end } | Entry::OffsetPair { begin, end }
                    if begin == end =>
                {
                    ranges.push(base.wrapping_add(begin)..base.wrapping_add(begin));
                }
                Entry::StartEnd { begin, end } if begin == end => ranges.push(begin..end),
                Entry::StartLength { begin, length: 0 } => ranges.push(begin..begin),
                _ => {}
            }
        }
        Ok(ranges)
    }
}
