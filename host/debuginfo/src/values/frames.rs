//! Call frame information: where a function's frame is, at a given instruction.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use gimli::{BaseAddresses, CfaRule, CieOrFde, UnwindContext, UnwindSection};

use crate::dwarf::Reader;
use crate::elf::damaged;
use crate::image::Image;
use crate::try_once;

/// The code that each entry of a table covers, in order, with the entry's offset.
type Index = Vec<(Range<u64>, usize)>;

/// The indexes of an image's `.debug_frame` and `.eh_frame`.
#[derive(Default)]
pub(crate) struct Frames([OnceLock<Index>; 2]);

/// The canonical frame address, as a DWARF register and an offset from it.
pub(super) fn frame_address(
    image: &Image,
    pc: u64,
    word: u8,
) -> Result<Option<(gimli::Register, i64)>> {
    for (name, index) in [".debug_frame", ".eh_frame"]
        .into_iter()
        .zip(&image.frames.0)
    {
        let Some(section) = image.section(name)? else {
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
        if let Some(CfaRule::RegisterAndOffset { register, offset }) = rule {
            return Ok(Some((register, offset)));
        }
    }
    Ok(None)
}

fn rule_at<S: UnwindSection<Reader>>(
    table: &S,
    bases: &BaseAddresses,
    index: &OnceLock<Index>,
    pc: u64,
) -> Result<Option<CfaRule<usize>>> {
    let index = try_once(index, || {
        let (mut index, mut entries) = (Vec::new(), table.entries(bases));
        while let Some(entry) = entries.next()? {
            if let CieOrFde::Fde(entry) = entry {
                let entry = entry.parse(S::cie_from_offset)?;
                index.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        index.sort_unstable_by_key(|(code, _)| (code.start, code.end));
        Ok(index)
    })?;
    let before = &index[..index.partition_point(|(code, _)| code.start <= pc)];
    let Some((_, offset)) = before.last().filter(|(code, _)| code.contains(&pc)) else {
        return Ok(None);
    };
    let entry = table.fde_from_offset(bases, (*offset).into(), S::cie_from_offset)?;
    Ok(Some(
        entry
            .unwind_info_for_address(table, bases, &mut UnwindContext::new(), pc)?
            .cfa()
            .clone(),
    ))
}
