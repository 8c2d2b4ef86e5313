//! A program's symbols, from all the tables that have some.

use anyhow::{Context, Result};
use foldhash::HashSet;
use object::{Object, ObjectSymbol, SymbolFlags, elf};

use super::{Program, extent, file, indirect};
use crate::SiteKind;
use crate::address::SectionId;
use crate::demangle::Parts;
use crate::elf::{Elf, damaged};
use crate::symbols::{Flavour, Symbol, Symbols, is_noise, mini_debug_info};

/// The symbols, with each IFUNC still at its resolver.
pub(super) fn read(binary: &Elf, debug: Option<&Elf>) -> Result<Symbols> {
    let mut symbols = Symbols::default();
    let versions = versions(binary).map_err(damaged)?;
    let mut versions = versions.into_iter();
    for symbol in binary.object.dynamic_symbols() {
        add(&mut symbols, binary, &symbol, versions.next().flatten())?;
    }
    // The full table repeats these, and may lack their versions.
    let key = |symbol: &Symbol| (symbol.address, symbol.base());
    let exported: HashSet<_> = symbols.all().map(key).collect();
    let mut rest = Symbols::default();
    let owner = debug
        .filter(|file| file.object.symbol_table().is_some())
        .unwrap_or(binary);
    let mut read = || {
        let nested = mini_debug_info(owner)?;
        for symbol in nested.as_ref().unwrap_or(&owner.object).symbols() {
            add(&mut rest, binary, &symbol, None)?;
        }
        anyhow::Ok(())
    };
    read().with_context(|| format!("cannot use the symbols of {}", owner.path.display()))?;
    for (all, rest) in [
        (&mut symbols.functions, rest.functions),
        (&mut symbols.data, rest.data),
    ] {
        all.extend(rest.into_iter().filter(|it| !exported.contains(&key(it))));
    }
    sort(&mut symbols);
    Ok(symbols)
}

/// Each dynamic symbol's name with its version, if it has one.
fn versions(binary: &Elf) -> object::Result<Vec<Option<&'static str>>> {
    /// Symbols may all share one long name, and these are copies.
    const MAX_NAME: usize = 4096;
    let (file, endian) = (file(binary), file(binary).endian());
    let Some(table) = file.elf_section_table().versions(endian, file.data())? else {
        return Ok(Vec::new());
    };
    let versioned = |symbol: object::Symbol<'static, '_>| {
        let index = table.version_index(endian, symbol.index());
        let version = table.version(index)?.filter(|_| !symbol.is_undefined());
        let (Some(version), name) = (version, symbol.name()?) else {
            return Ok(None);
        };
        let mark = if index.is_hidden() { "@" } else { "@@" };
        let version = String::from_utf8_lossy(version.name());
        Ok((name.len() + version.len() <= MAX_NAME)
            .then(|| &*format!("{name}{mark}{version}").leak()))
    };
    binary.object.dynamic_symbols().map(versioned).collect()
}

fn add(
    symbols: &mut Symbols,
    binary: &Elf,
    symbol: &object::Symbol<'static, '_>,
    versioned: Option<&'static str>,
) -> Result<()> {
    let (SymbolFlags::Elf { st_info, .. }, Some(_)) = (symbol.flags(), symbol.section_index())
    else {
        return Ok(());
    };
    // What is not marked as a function may be data, wherever it lies.
    let (flavour, is_code) = match st_info & 0xf {
        elf::STT_FUNC => (Flavour::Program, true),
        elf::STT_GNU_IFUNC => (Flavour::Indirect, true),
        elf::STT_OBJECT => (Flavour::Program, false),
        _ => return Ok(()),
    };
    let name = versioned.map_or_else(|| symbol.name().map_err(damaged), Ok)?;
    let Some(section) = section_at(binary, symbol.address(), is_code).filter(|_| !is_noise(name))
    else {
        return Ok(());
    };
    let found = Symbol {
        name,
        address: symbol.address(),
        size: symbol.size(),
        section,
        entry_offset: 0,
        global: symbol.is_global(),
        typed: true,
        thumb: false,
        flavour,
    };
    if !is_code {
        symbols.data.push(found);
    } else if found.size > 0 || found.kind() != SiteKind::Cold {
        symbols.functions.push(found);
    }
    Ok(())
}

/// Some linkers give symbols to the stubs that call other files, and those are no functions.
pub(super) fn section_at(binary: &Elf, address: u64, is_code: bool) -> Option<SectionId> {
    let at = binary.sections.iter().position(|section| {
        section.range.contains(&address)
            && (!is_code || section.executable && !section.name.contains("plt"))
    });
    at.map(|at| SectionId(at as u32))
}

/// Among the names of one address, the one that people call comes first.
fn sort(symbols: &mut Symbols) {
    symbols.functions.sort_by_cached_key(|symbol| {
        (
            symbol.address,
            symbol.flavour == Flavour::Indirect,
            Parts::of(symbol.name).is_old_version(),
            !symbol.global,
            symbol.name.starts_with("__"),
            symbol.name.len(),
            symbol.name,
        )
    });
}

/// Puts each name on the code that its calls run: an IFUNC's on its implementations, and a method's also on
/// the thunks that hold its body. Returns the IFUNCs that have no implementations too.
pub(super) fn resolve_indirect(program: &Program) -> Result<(Symbols, Vec<Symbol>)> {
    let (image, binary) = (&program.image, &program.binary);
    let (mut symbols, mut unresolved) = (Symbols::default(), Vec::new());
    symbols.data = image.symbols.data.clone();
    let same_address = |one: &Symbol, next: &Symbol| one.address == next.address;
    for aliases in image.symbols.functions.chunk_by(same_address) {
        let indirect = aliases.iter().filter(|it| it.flavour == Flavour::Indirect);
        let Some(resolver) = indirect.clone().next() else {
            symbols.functions.extend(aliases);
            continue;
        };
        let mut bodies = Vec::new();
        for address in indirect::choices(program, resolver.address).unwrap_or_default() {
            let code = extent(image, address)?.filter(|code| code.start == address);
            bodies.push(code.zip(section_at(binary, address, true)));
        }
        let bodies: Vec<_> = Option::from_iter(bodies).unwrap_or_default();
        if bodies.is_empty() {
            unresolved.extend(indirect.clone());
        }
        for (code, section) in bodies {
            let (address, size) = (code.start, code.end - code.start);
            let moved = |name: &Symbol| Symbol {
                address,
                size,
                section,
                ..*name
            };
            symbols.functions.extend(indirect.clone().map(moved));
        }
    }
    symbols.functions.extend(program.copies_in_thunks());
    sort(&mut symbols);
    Ok((symbols, unresolved))
}
