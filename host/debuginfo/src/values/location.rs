//! Which of a variable's DWARF locations holds at a site.
//!
//! Several statements may share one address, with a variable changing between them. gcc numbers
//! these moments as *views*, and the right value is the one at the view that the site stands for.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use gimli::{AttributeValue, Expression, RawLocListEntry, Reader as _};

use super::Base;
use super::convention::Convention;
use super::evaluator::Evaluator;
use super::storage::Storage;
use crate::dwarf::{Die, DwarfReader};
use crate::site::Code;
use crate::types::{Node, Type};
use crate::{Arch, Target, try_once};

/// The view just before the instruction runs.
const LAST_VIEW: u64 = u64::MAX;

/// A site, as DWARF sees it.
pub(super) struct ProgramPoint<'a> {
    pub target: &'a Target,
    pub code: &'a Code,
    pub convention: &'static Convention,
    /// The concrete function that the code is in.
    pub function: Die<'a>,
    pub pc: u64,
    view: u64,
    /// While nothing has run but the tracing hook: the address at which the hook ends.
    hook_end: Option<u64>,
    prologue_end: OnceLock<u64>,
}

impl<'a> ProgramPoint<'a> {
    /// `own` is the function or the inlined copy that the site is about.
    pub fn new(
        target: &'a Target,
        code: &'a Code,
        function: Die<'a>,
        own: Die<'a>,
    ) -> Result<Self> {
        let arch = target.arch();
        // Where a function has a cold part, the part that is called comes first.
        let start = function
            .ranges()?
            .first()
            .map_or(code.start, |range| range.start);
        // gcc starts an arm64 function's DWARF after the two instructions that ftrace patches.
        let pc = if code.at_entry && (code.pc..=code.pc.saturating_add(12)).contains(&start) {
            start
        } else {
            code.pc
        };
        let hook_end = match arch {
            Arch::X86_64 => {
                let bytes = code.image.bytes_at(start).unwrap_or_default();
                start.saturating_add(hook_length(bytes, target.program.is_none()))
            }
            _ => start,
        };
        let hook_end =
            (code.at_entry || (start..=hook_end).contains(&pc)).then_some(hook_end.max(pc));
        let view = match (code.line, own.attr(gimli::DW_AT_entry_pc)?) {
            (Some(line), _) => view_of_line(function, pc, line)?,
            (None, Some(entry)) if own.unit().attr_address(entry)? == Some(pc) => own
                .attr(gimli::DW_AT_GNU_entry_view)?
                .and_then(|view| view.udata_value())
                .unwrap_or(0),
            _ => LAST_VIEW,
        };
        Ok(Self {
            target,
            code,
            convention: Convention::of(target),
            function,
            pc,
            view,
            hook_end,
            prologue_end: OnceLock::new(),
        })
    }

    /// Whether the registers and the stack are still as the caller left them.
    pub fn is_untouched(&self) -> bool {
        self.hook_end.is_some()
    }

    /// Where a variable is. `passed` says that it is a parameter of the concrete function.
    pub fn locate(&self, variable: Die<'a>, passed: bool) -> Result<Storage> {
        let evaluator = |early, throughout| Evaluator {
            point: self,
            holder: variable,
            early,
            throughout,
        };
        match variable.attr(gimli::DW_AT_location)? {
            Some(AttributeValue::Exprloc(code)) => {
                let early = self.is_untouched()
                    || self.pc < *try_once(&self.prologue_end, || self.find_prologue_end())?;
                evaluator(early, true).storage(code)
            }
            Some(list) => match self.choose(variable, list, passed)? {
                Some(code) => evaluator(self.is_untouched(), false).storage(code),
                None => Ok(Storage::missing("it is optimised out at this point")),
            },
            None => constant(variable),
        }
    }

    fn choose(
        &self,
        variable: Die<'a>,
        list: AttributeValue<DwarfReader>,
        passed: bool,
    ) -> Result<Option<Expression<DwarfReader>>> {
        let unit = variable.unit();
        let mut entries = unit
            .attr_locations(list)?
            .context("a location is neither an expression nor a list")?;
        let mut views = views_of(variable)?;
        let mut default = None;
        while let Some(mut raw) = entries.next_raw()? {
            // gimli drops an empty range, though it may span views. So it is lent one more byte.
            let lent = match &mut raw {
                RawLocListEntry::AddressOrOffsetPair { end, .. }
                | RawLocListEntry::OffsetPair { end, .. }
                | RawLocListEntry::StartEnd { end, .. }
                | RawLocListEntry::StartLength { length: end, .. }
                | RawLocListEntry::StartxLength { length: end, .. } => {
                    *end = end.wrapping_add(1);
                    1
                }
                RawLocListEntry::StartxEndx { .. } => 0,
                RawLocListEntry::DefaultLocation { data } => {
                    default = Some(*data);
                    continue;
                }
                RawLocListEntry::BaseAddress { .. } | RawLocListEntry::BaseAddressx { .. } => {
                    entries.convert_raw(raw)?;
                    continue;
                }
            };
            let (first_view, end_view) = match &mut views {
                Some(views) => (views.read_uleb128()?, views.read_uleb128()?),
                None => (0, 0),
            };
            let Some(entry) = entries.convert_raw(raw)? else {
                continue;
            };
            let (begin, end) = (entry.range.begin, entry.range.end - lent);
            let holds = match self.hook_end {
                // The value that was passed is the first, even if it changes before any instruction runs.
                Some(hook_end) if passed && self.code.line.is_none() => {
                    begin <= hook_end && end >= self.pc
                }
                _ => ((begin, first_view)..(end, end_view)).contains(&(self.pc, self.view)),
            };
            if holds {
                return Ok(Some(entry.data));
            }
        }
        Ok(default)
    }

    /// Where the function has stored its parameters: the row so marked, or else its second.
    fn find_prologue_end(&self) -> Result<u64> {
        let ranges = self.function.ranges()?;
        let Some(body) = ranges.first().filter(|body| body.contains(&self.pc)) else {
            return Ok(0);
        };
        let (mut marked, mut second) = (None, body.end);
        self.function.each_row(|row| {
            if row.address() > body.start && row.address() < body.end {
                second = second.min(row.address());
                marked = marked.or(row.prologue_end().then_some(row.address()));
            }
        })?;
        Ok(marked.unwrap_or(second))
    }
}

/// The views that go with the entries of a variable's list, two for each.
fn views_of(variable: Die) -> Result<Option<DwarfReader>> {
    let offset = variable.attr(gimli::DW_AT_GNU_locviews)?;
    let Some(offset) = offset.and_then(|offset| offset.offset_value()) else {
        return Ok(None);
    };
    let name = match variable.unit().header.version() {
        5.. => ".debug_loclists",
        _ => ".debug_loc",
    };
    let section = variable.debug.file().section(name)?;
    let views = section.and_then(|section| section.get(offset..));
    let views = views.context("a list of views is outside its section")?;
    Ok(Some(DwarfReader::new(views, gimli::LittleEndian)))
}

/// The length of the `endbr64` that an x86 function starts with and, in a kernel, the call to `__fentry__`.
fn hook_length(code: &[u8], in_kernel: bool) -> u64 {
    let rest = code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code);
    let has_call = in_kernel && rest.starts_with(b"\xe8");
    (code.len() - rest.len()) as u64 + if has_call { 5 } else { 0 }
}

/// A row's view is the number of rows before it at its address.
fn view_of_line(function: Die, pc: u64, line: u32) -> Result<u64> {
    let (mut view, mut found) = (0, None);
    function.each_row(|row| {
        if row.address() == pc {
            let wanted = row.is_stmt() && row.line().is_some_and(|n| n.get() == line.into());
            found = found.or(wanted.then_some(view));
            view += 1;
        }
    })?;
    Ok(found.unwrap_or(LAST_VIEW))
}

/// A variable without a location is a constant, or is gone.
fn constant(variable: Die) -> Result<Storage> {
    let value = match variable.inherited(gimli::DW_AT_const_value)? {
        None => return Ok(Storage::missing("it is optimised out")),
        Some((_, AttributeValue::Sdata(value))) => Some(value as u64),
        Some((_, AttributeValue::Block(bytes))) => return Ok(Storage::literal(bytes.slice())),
        Some((_, value)) => value.udata_value(),
    };
    Ok(match (value, Type::of(variable)?.peel()?.node) {
        (None, _) | (_, Node::Array { .. }) => {
            Storage::missing("it is a constant that is kept nowhere")
        }
        (Some(value), _) => Base::Constant(value).into(),
    })
}
