//! Call frame information: where a function's frame is, at a given instruction.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use gimli::{BaseAddresses, CfaRule, CieOrFde, RegisterRule, UnwindContext, UnwindSection};

use super::Image;
use crate::dwarf::DwarfReader;
use crate::elf::damaged;
use crate::try_once;

/// A table's entries, in the order of their code.
pub(super) type FdeIndex = Vec<Fde>;

pub(super) struct Fde {
    code: Range<u64>,
    offset: usize,
    next: Option<u64>,
}

/// What is known of the frame at one instruction.
pub(crate) struct FrameRules {
    /// The function, or the fragment, that the instruction is in.
    pub code: Range<u64>,
    /// Where the code starts that the table describes next.
    pub next: Option<u64>,
    /// An exception can land in this code.
    pub has_handlers: bool,
    /// The canonical frame address, as a DWARF register and an offset from it.
    pub frame: Option<(gimli::Register, i64)>,
    pub return_address: Option<RegisterRule<usize>>,
    /// The rule for x86-64's.
    pub frame_pointer: Option<RegisterRule<usize>>,
}

impl Image {
    /// The canonical frame address at `pc`.
    pub fn frame_address(&self, pc: u64) -> Result<Option<(gimli::Register, i64)>> {
        Ok(self.frame_rules(pc)?.and_then(|rules| rules.frame))
    }

    /// Each function and fragment that the tables describe.
    pub fn code_with_frames(&self) -> Result<Vec<Range<u64>>> {
        // No code is at 0, so this indexes both tables.
        self.frame_rules(0)?;
        let entries = self.frames.iter().filter_map(OnceLock::get).flatten();
        Ok(entries.map(|entry| entry.code.clone()).collect())
    }

    pub fn frame_rules(&self, pc: u64) -> Result<Option<FrameRules>> {
        let word = self.binary().map_or(8, |file| file.arch.word_size());
        for (name, index) in [".debug_frame", ".eh_frame"].into_iter().zip(&self.frames) {
            let Some(section) = self.section(name)? else {
                continue;
            };
            let bases = BaseAddresses::default().set_eh_frame(section.address);
            let rule = if name == ".debug_frame" {
                let mut table = gimli::DebugFrame::new(section.data, gimli::LittleEndian);
                table.set_address_size(word);
                rule_at(&table, &bases, index, pc)
            } else {
                let mut table = gimli::EhFrame::new(section.data, gimli::LittleEndian);
                table.set_address_size(word);
                rule_at(&table, &bases, index, pc)
            };
            let rule = rule
                .map_err(damaged)
                .with_context(|| format!("cannot use {name} of {}", section.path.display()))?;
            if rule.is_some() {
                return Ok(rule);
            }
        }
        Ok(None)
    }
}

fn rule_at<S: UnwindSection<DwarfReader>>(
    table: &S,
    bases: &BaseAddresses,
    index: &OnceLock<FdeIndex>,
    pc: u64,
) -> Result<Option<FrameRules>> {
    let index = try_once(index, || {
        let (mut index, mut entries) = (FdeIndex::new(), table.entries(bases));
        while let Some(entry) = entries.next()? {
            if let CieOrFde::Fde(entry) = entry {
                let entry = entry.parse(S::cie_from_offset)?;
                if let Some(last) = index.last_mut() {
                    last.next = Some(entry.initial_address());
                }
                index.push(Fde {
                    code: entry.initial_address()..entry.end_address(),
                    offset: entry.offset(),
                    next: None,
                });
            }
        }
        // The linker leaves what it drops at 0.
        index.retain(|entry| entry.code.start != 0);
        index.sort_unstable_by_key(|entry| (entry.code.start, entry.code.end));
        Ok(index)
    })?;
    let before = &index[..index.partition_point(|entry| entry.code.start <= pc)];
    let Some(described) = before.last().filter(|entry| entry.code.contains(&pc)) else {
        return Ok(None);
    };
    let entry = table.fde_from_offset(bases, described.offset.into(), S::cie_from_offset)?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(table, bases, &mut context, pc)?;
    Ok(Some(FrameRules {
        code: described.code.clone(),
        next: described.next,
        has_handlers: entry.lsda().is_some(),
        frame: match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
            CfaRule::Expression(_) => None,
        },
        return_address: row.register(entry.cie().return_address_register()),
        frame_pointer: row.register(gimli::X86_64::RBP),
    }))
}
