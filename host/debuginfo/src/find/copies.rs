//! Where the calls of an inlined copy begin.
//!
//! The DWARF gives a copy one entry, though the compiler may go on to duplicate it, as when it unrolls
//! the loop around it.

use anyhow::Result;

use super::control_flow::{self, ControlFlow};
use super::statements::{Starts, Statements};
use crate::dwarf::{Die, FunctionInstance, LineRow};
use crate::image::Image;

const LOOP: &str = "the copy begins at the top of a loop of its own, so hits would not be calls";

/// The entry comes first.
pub(super) fn entries(image: &Image, definition: Die, copy: &FunctionInstance) -> Result<Starts> {
    let own_code = copy.ranges.iter().find(|range| range.contains(&copy.entry));
    if own_code.is_some_and(|code| control_flow::jumps_back(image, copy.entry..code.end)) {
        return Ok(Err((copy.entry, LOOP)));
    }
    let ranges = copy.die.listed_ranges()?;
    let duplicates = match ranges.len() {
        0 | 1 => Ok(Vec::new()),
        _ if copy.die.producer()?.starts_with(b"GNU") => {
            Ok(marked_entries(image, definition, copy, &ranges)?)
        }
        _ => first_lines(image, definition, copy)?,
    };
    Ok(duplicates.map(|mut all| {
        all.retain(|pc| *pc != copy.entry);
        all.insert(0, copy.entry);
        all
    }))
}

/// gcc marks each entry as a statement at the function's declaration, in a range that may be empty.
fn marked_entries(
    image: &Image,
    definition: Die,
    copy: &FunctionInstance,
    ranges: &[std::ops::Range<u64>],
) -> Result<Vec<u64>> {
    let statements = |range: &std::ops::Range<u64>| {
        let rows = copy
            .die
            .rows_in(range.start..range.end.max(range.start.saturating_add(1)))?;
        anyhow::Ok(rows.iter().filter(|row| row.is_statement))
    };
    let (mut found, mut is_macro) = (Vec::new(), false);
    let Some(declared) = definition.source()? else {
        return Ok(found);
    };
    let column = definition
        .inherited(gimli::DW_AT_decl_column)?
        .and_then(|(_, it)| it.udata_value());
    let is_at_name =
        |row: &&LineRow| row.line == declared.line && Some(row.column.into()) == column;
    for range in ranges {
        let mut last = None;
        for row in statements(range)?.filter(is_at_name) {
            if copy.die.file(row.file)?.as_ref() == Some(&declared.file) {
                is_macro |= last.replace(row.address) == Some(row.address);
                found.push(row.address);
            }
        }
    }
    found.sort_unstable();
    found.dedup();
    found.retain(|pc| *pc != copy.entry);
    // A function that a macro defines has all of its statements there, and a tail that was split off and
    // inlined again has an entry too. Then only a mark that comes first on its way is sure to be a call.
    if !found.is_empty() && (is_macro || copy.holds_copy_of(definition)?) {
        let Some(paths) = ControlFlow::of(image, copy) else {
            return Ok(Vec::new());
        };
        let is_mark = |step: usize| {
            paths.steps[step].pc == copy.entry || found.contains(&paths.steps[step].pc)
        };
        let firsts = paths.firsts(is_mark);
        let after_entry = paths
            .at(copy.entry)
            .map(|entry| paths.reached(entry, |_| false));
        found.retain(|pc| {
            paths.at(*pc).is_some_and(|step| {
                firsts.contains(&step) && after_entry.as_ref().is_some_and(|it| !it[step])
            })
        });
    }
    Ok(found)
}

/// Other compilers mark no entry, but its duplicates are those of the line that it lies in.
fn first_lines(image: &Image, definition: Die, copy: &FunctionInstance) -> Result<Starts> {
    let row = copy.die.rows_up_to(copy.entry)?.last();
    let (Some(row), Some(extent)) = (row, definition.extent()?) else {
        return Ok(Ok(Vec::new()));
    };
    let passes = Statements::new(image, copy, &extent)?;
    if !passes.is_marked(row) {
        return Ok(Ok(Vec::new()));
    }
    let starts = passes.starts(row.line)?;
    Ok(starts.map(|all| {
        if all.contains(&copy.entry) {
            all
        } else {
            Vec::new()
        }
    }))
}
