//! What a function takes and returns.

use std::cmp::Ordering;

use anyhow::Result;

use super::storage::Available;
use crate::catalog::TypeCatalog;
use crate::dwarf::{Die, Lang};
use crate::name_index::base_name;
use crate::program::thunks;
use crate::site::Code;
use crate::types::{Btf, Signature, Type};

/// How many functions on each side count as neighbours.
const NEIGHBOURS: usize = 16;
/// How many functions apart they may be in the code, since a compiler reorders those of one file.
const REORDERED: usize = 48;

/// The signature in a function's entry. An assembler's entries have names, but no types.
pub(super) fn of_entry(function: Die<'_>) -> Result<Option<Signature<'_>>> {
    if function.language()? == Lang::Assembly {
        return Ok(None);
    }
    let mut parameters = Vec::new();
    for die in function.definition()?.children()? {
        match die.tag()? {
            // Of these two, each variant of a constructor takes only some.
            gimli::DW_TAG_formal_parameter
                if matches!(die.name()?, Some("__in_chrg" | "__vtt_parm")) =>
            {
                break;
            }
            gimli::DW_TAG_GNU_formal_parameter_pack => break,
            gimli::DW_TAG_formal_parameter => parameters.push((die.name()?, Type::of(die)?)),
            _ => {}
        }
    }
    Ok(Some(Signature {
        parameters,
        result: Type::of(function)?,
    }))
}

/// The signature that BTF has under a function's name, unless it may be that of a namesake.
pub(super) fn from_btf<'a>(
    catalog: &'a TypeCatalog,
    code: &Code,
    function: &str,
) -> Result<Available<Signature<'a>>> {
    if code.image.is_program() {
        return Ok(Err(format!("no debug info describes {function}")));
    }
    let name = base_name(function);
    let Some(btf) = catalog.near()[0].btf()? else {
        return Ok(Err(format!("neither debug info nor BTF describes {name}")));
    };
    let Some(signature) = btf.signature(name)? else {
        return Ok(Err(format!("BTF does not describe {name}")));
    };
    if code.image.symbols.named(name).count() > 1 || !is_in_its_unit(btf, code, name) {
        return Ok(Err(format!(
            "BTF cannot tell the functions called {name} apart"
        )));
    }
    Ok(Ok(signature))
}

/// Whether BTF's entry for a static function comes from the file that its code is in.
///
/// Up to version 1.24, pahole takes the first function of a name that it meets, even one that was
/// inlined everywhere. It lists functions file by file, as the linker does, so a true entry has
/// neighbours in common with the code. Later versions sort by name, and can leave out what is in doubt.
fn is_in_its_unit(btf: &Btf, code: &Code, name: &str) -> bool {
    let symbols = &code.image.symbols;
    if symbols.named(name).any(|symbol| symbol.global) {
        return true;
    }
    let listed = btf.functions_around(name, NEIGHBOURS);
    let position = |address| symbols.up_to(address).len();
    let mut neighbours = listed
        .iter()
        .filter(|&&other| other != name)
        .flat_map(|other| symbols.named(other));
    listed.is_sorted()
        || neighbours
            .any(|other| position(other.address).abs_diff(position(code.start)) <= REORDERED)
}

/// As [`from_btf`], but also ruling out a namesake in the next file, which costs a few true entries.
pub(super) fn surely_from_btf<'a>(
    catalog: &'a TypeCatalog,
    code: &Code,
    function: &str,
) -> Result<Available<Signature<'a>>> {
    let (name, found) = (base_name(function), from_btf(catalog, code, function)?);
    match catalog.near()[0].btf()? {
        Some(btf) if found.is_ok() && is_across_a_boundary(btf, code, name) => {
            Ok(Err(format!("BTF may describe another file's {name}")))
        }
        _ => Ok(found),
    }
}

/// Whether a file seems to end between a static function's entry and its code, or at both.
///
/// A compiler shuffles the functions of one file, so one ends where all that are listed before
/// have their code before all that are listed after.
fn is_across_a_boundary(btf: &Btf, code: &Code, name: &str) -> bool {
    /// Code that is further off is in another section.
    const FAR: isize = 2000;
    /// With fewer functions on one side, the order may be chance.
    const FEWEST: usize = 4;
    let symbols = &code.image.symbols;
    let listed = btf.functions_around(name, NEIGHBOURS);
    if listed.is_sorted() || symbols.named(name).any(|symbol| symbol.global) {
        return false;
    }
    let position = |address| symbols.up_to(address).len() as isize;
    let distance = |other: &&str| {
        let [symbol] = symbols.named(other).collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(position(symbol.address) - position(code.start)).filter(|it| it.abs() < FAR)
    };
    let mut sides = listed.splitn(2, |other| *other == name);
    let before = sides.next().unwrap_or_default();
    let mut distances: Vec<_> = before.iter().filter_map(distance).collect();
    let entry = distances.len();
    distances.extend(sides.flatten().filter_map(distance));
    let boundary = |at: usize| {
        let (before, after) = distances.split_at(at);
        let (last, first) = (*before.iter().max()?, *after.iter().min()?);
        (last < first).then_some((at, last, first))
    };
    let candidates = FEWEST..(distances.len() + 1).saturating_sub(FEWEST);
    let boundaries: Vec<_> = candidates.filter_map(boundary).collect();
    // clang keeps the order, which then says nothing of where a file ends.
    boundaries.len() <= NEIGHBOURS / 2
        && boundaries
            .iter()
            .any(|&(at, last, first)| match at.cmp(&entry) {
                Ordering::Less => last > 0,
                Ordering::Equal => last < 0 && first > 0,
                Ordering::Greater => first < 0,
            })
}

/// The signature of a function that has no DWARF body, because it is a thunk or was folded into a copy of an identical one.
pub(super) fn of_folded<'a>(code: &'a Code, function: &str) -> Result<Option<Signature<'a>>> {
    let Some(debug) = code.image.debug() else {
        return Ok(None);
    };
    if let Some(method) = thunks::method_of(&code.image, code.start) {
        return debug.reading(|| {
            let function = debug.function_at(method.address)?;
            let mut signature = function.map_or(Ok(None), of_entry)?;
            // A thunk's `this` points to a base class, so it goes unnamed.
            if let Some((this, _)) = signature.as_mut().and_then(|it| it.parameters.first_mut()) {
                *this = None;
            }
            Ok(signature)
        });
    }
    debug.reading(|| match debug.definitions(function)?[..] {
        [only] if code.image.symbols.named(function).count() == 1 => of_entry(debug.die(only)?),
        _ => Ok(None),
    })
}
