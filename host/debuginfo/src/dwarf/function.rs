//! Functions: their bodies and inlined copies, the scopes around a site, and what they call.

use std::ops::Range;

use anyhow::{Result, bail};
use gimli::{AttributeValue, constants as dw};

use super::die::MAX_ORIGINS;
use super::{DebugInfo, Die, DieId, Named};

/// Deeper nesting comes only from corrupt files, and would take quadratic time.
const MAX_DEPTH: usize = 1000;

/// One body or inlined copy of a function.
pub(crate) struct FunctionInstance<'a> {
    pub die: Die<'a>,
    pub inlined: bool,
    pub entry: u64,
    pub ranges: Vec<Range<u64>>,
}

impl DebugInfo {
    /// The definitions of a function's name. Each unit that inlines a function has its own.
    pub fn definitions(&self, name: &str) -> Result<Vec<DieId>> {
        self.ids(Named::Function, name)
    }

    pub fn function_at(&self, address: u64) -> Result<Option<Die<'_>>> {
        let Some(id) = self.index()?.0.function_at(address) else {
            return Ok(None);
        };
        // A function that the linker dropped is left at 0, and may reach into a program's code.
        let die = self.die(id)?;
        let is_dropped = die.ranges()?.first().is_none_or(|range| range.start == 0);
        Ok((!is_dropped).then_some(die))
    }

    /// The one definition of a name, if it has no body: gcc gives none to a function that is
    /// identical to another, although it keeps its code.
    pub fn folded(&self, name: &str) -> Result<Option<Die<'_>>> {
        let [id] = self.definitions(name)?[..] else {
            return Ok(None);
        };
        let definition = self.die(id)?;
        let has_body = definition.instances()?.iter().any(|it| !it.inlined);
        Ok((!has_body).then_some(definition))
    }
}

impl<'a> Die<'a> {
    /// This body, then the lexical blocks and inlined copies down to `inner`, then its blocks around `pc`.
    pub fn scopes(self, inner: DieId, pc: Option<u64>) -> Result<Vec<Self>> {
        let mut scopes = self.path_to(inner)?;
        while let Some((scope, pc)) = scopes.last().zip(pc).filter(|_| scopes.len() < MAX_DEPTH)
            && let Some(blocks) = scope.block_at(pc, 0)?
        {
            scopes.extend(blocks);
        }
        Ok(scopes)
    }

    /// The entry that describes the function as it is written.
    pub fn definition(self) -> Result<Self> {
        let mut die = self;
        for _ in 0..MAX_ORIGINS {
            match die.reference(dw::DW_AT_abstract_origin)? {
                Some(origin) => die = origin,
                None => return Ok(die),
            }
        }
        bail!("entry {:#x} is its own origin", self.id().0)
    }

    pub(super) fn number(self, name: gimli::DwAt) -> Result<Option<u64>> {
        Ok(self.attr(name)?.and_then(|value| match value {
            AttributeValue::FileIndex(index) => Some(index),
            value => value.udata_value(),
        }))
    }

    /// Every body and inlined copy of this definition, without the tails that were split off and inlined again.
    pub fn instances(self) -> Result<Vec<FunctionInstance<'a>>> {
        let index = &self.debug.index()?.0;
        let mut found = Vec::new();
        // An entry has one origin and a definition has none, so this walks a tree.
        let mut pending = vec![self.id()];
        while let Some(id) = pending.pop() {
            let below = index.instances(id).iter().map(|instance| instance.die);
            pending.extend(below.filter(|below| *below != self.id()));
            if let Some(instance) = self.debug.die(id)?.instance()?
                && !(instance.inlined && instance.is_stray(self)?)
            {
                found.push(instance);
            }
        }
        Ok(found)
    }

    fn instance(self) -> Result<Option<FunctionInstance<'a>>> {
        let ranges = self.ranges()?;
        let address = |value| self.unit().attr_address(value);
        let low = self.attr(dw::DW_AT_low_pc)?.map_or(Ok(None), address)?;
        let start = low.or(ranges.first().map(|range| range.start));
        let entry = match self.attr(dw::DW_AT_entry_pc)? {
            Some(value) => address(value)?.or_else(|| start?.checked_add(value.udata_value()?)),
            None => start,
        };
        let inlined = self.tag()? == dw::DW_TAG_inlined_subroutine;
        Ok(entry.map(|entry| FunctionInstance {
            die: self,
            inlined,
            entry,
            ranges,
        }))
    }

    /// This entry and those below it down to `target`.
    fn path_to(self, target: DieId) -> Result<Vec<Self>> {
        let mut path = vec![self];
        let mut die = self;
        while die.id() != target {
            let children = die.children()?;
            match children.into_iter().rfind(|child| child.id() <= target) {
                Some(child) if path.len() < MAX_DEPTH => die = child,
                _ => bail!("entry {:#x} is not within its function", target.0),
            }
            path.push(die);
        }
        Ok(path)
    }

    /// The way down to the next block that holds an address, through blocks that have no addresses.
    fn block_at(self, address: u64, depth: u8) -> Result<Option<Vec<Self>>> {
        for child in self.children()? {
            if child.tag()? != dw::DW_TAG_lexical_block {
                continue;
            }
            let ranges = child.ranges()?;
            if ranges.iter().any(|range| range.contains(&address)) {
                return Ok(Some(vec![child]));
            }
            if ranges.is_empty()
                && depth < 32
                && let Some(below) = child.block_at(address, depth + 1)?
            {
                return Ok(Some([vec![child], below].concat()));
            }
        }
        Ok(None)
    }

    /// What this body or copy calls directly, its inlined code's calls included.
    pub fn callees(self) -> Result<Vec<Self>> {
        let mut entries = self.unit.inner.entries_raw(Some(self.offset))?;
        let mut found = Vec::new();
        loop {
            let die = self.at(entries.next_offset());
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
                match abbreviation.tag() {
                    dw::DW_TAG_call_site => found.extend(die.reference(dw::DW_AT_call_origin)?),
                    dw::DW_TAG_GNU_call_site => {
                        found.extend(die.reference(dw::DW_AT_abstract_origin)?)
                    }
                    _ => {}
                }
            }
            if entries.next_depth() <= 0 {
                return Ok(found);
            }
        }
    }
}

impl<'a> FunctionInstance<'a> {
    /// Whether a function of that name is inlined somewhere within it.
    pub fn holds_copy_of(&self, definition: Die) -> Result<bool> {
        let (name, mut pending) = (definition.name()?, self.die.children()?);
        while let Some(die) = pending.pop() {
            if die.tag()? == dw::DW_TAG_inlined_subroutine && die.name()? == name {
                return Ok(true);
            }
            pending.extend(die.children()?);
        }
        Ok(false)
    }

    /// Whether an inlined copy is no call of its own.
    ///
    /// One that was optimised to nothing can sit just past its container. And gcc describes a tail
    /// that it split off and inlined again as a copy of the function, called from its own
    /// declaration; where two functions' tails are alike, even as a copy of the wrong one.
    fn is_stray(&self, definition: Die<'a>) -> Result<bool> {
        let Some(body) = self.die.debug.function_at(self.entry)? else {
            return Ok(true);
        };
        let end = body.reference(dw::DW_AT_sibling)?;
        if body.root().id() != self.die.root().id()
            || body.id() > self.die.id()
            || end.is_some_and(|end| end.id() <= self.die.id())
        {
            return Ok(true);
        }
        let same = |call, declaration| {
            anyhow::Ok(self.die.number(call)? == definition.number(declaration)?)
        };
        if !same(dw::DW_AT_call_line, dw::DW_AT_decl_line)?
            || !same(dw::DW_AT_call_column, dw::DW_AT_decl_column)?
        {
            return Ok(false);
        }
        if self.die.file_named_by(dw::DW_AT_call_file)?
            != definition.source()?.map(|source| source.file)
        {
            return Ok(false);
        }
        for scope in body.path_to(self.die.id())?.into_iter().rev().skip(1) {
            if scope.tag()? != dw::DW_TAG_lexical_block {
                // One macro can make a function and its caller, at the same line and column.
                let is_other = scope.definition()?.id() != definition.id();
                return Ok(!(is_other && scope.source()? == definition.source()?));
            }
        }
        Ok(false)
    }
}
