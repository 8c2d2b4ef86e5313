//! Finds a global variable's type and address.

use anyhow::{Result, bail};
use gimli::{AttributeValue, Operation};
use probebox_diagnostic::not_found;

use super::data::storage_at;
use super::storage::Storage;
use crate::catalog::TypeCatalog;
use crate::dwarf::{DebugInfo, Die, Lang, Named};
use crate::image::Image;
use crate::symbols::Symbol;
use crate::types::Type;

pub(super) struct Global<'a> {
    /// Unknown if only a symbol tells of it.
    pub ty: Option<Type<'a>>,
    pub storage: Storage,
}

/// The image address of a variable that has a fixed one.
pub(super) fn fixed_address(variable: Die) -> Result<Option<u64>> {
    let Some((holder, AttributeValue::Exprloc(code))) =
        variable.inherited(gimli::DW_AT_location)?
    else {
        return Ok(None);
    };
    let mut operations = code.operations(holder.unit().encoding());
    Ok(match (operations.next(), operations.next()) {
        (Ok(Some(Operation::Address { address })), Ok(None)) => Some(address),
        (Ok(Some(Operation::AddressIndex { index })), Ok(None)) => {
            Some(holder.unit().address(index)?)
        }
        _ => None,
    })
}

/// The global that C code in the unit of `within` would mean by a name.
///
/// Another file's static is found only `anywhere`: a parameter that one function of many lacks must
/// not turn into some unrelated variable.
pub(super) fn find<'a>(
    catalog: &'a TypeCatalog,
    within: Option<Die<'a>>,
    name: &str,
    anywhere: bool,
) -> Result<Option<Global<'a>>> {
    for source in catalog.near() {
        let image = source.image()?;
        let at = |ty, address| {
            let storage = storage_at(catalog.target, image, address)?;
            Ok(Some(Global { ty, storage }))
        };
        if let Some(debug) = image.debug() {
            let within = within.filter(|die| std::ptr::eq(die.debug, debug));
            if let Some((ty, address)) =
                debug.reading(|| defined(debug.named(Named::Variable, name)?, within, anywhere))?
            {
                return at(Some(ty), address);
            }
            if image.is_program()
                && let Some(ty) = debug.reading(|| thread_local(debug, name))?
            {
                let (ty, storage) = (Some(ty), Storage::missing("each thread has its own copy"));
                return Ok(Some(Global { ty, storage }));
            }
        }
        let symbols: Vec<_> = image
            .symbols
            .named(name)
            .chain((catalog.target.program.iter()).flat_map(|_| versioned(image, name)))
            .filter(|symbol| anywhere || symbol.global)
            .collect();
        match symbols[..] {
            [] => {}
            [symbol] => {
                let mut ty = match within {
                    Some(die) => die.debug.reading(|| declared(die.root(), name))?,
                    None => None,
                };
                if ty.is_none() {
                    ty = source.btf()?.and_then(|btf| btf.variable(name));
                }
                if ty.is_none() {
                    ty = of_alias(image, symbol.address)?;
                }
                if ty.is_some() || anywhere {
                    return at(ty, symbol.address);
                }
            }
            _ => {
                let (image, count) = (&image.name, symbols.len());
                let help = "read it from a place in the file that defines it";
                bail!(not_found(format!("{image} has {count} globals called `{name}`")).help(help))
            }
        }
    }
    Ok(None)
}

/// The type of the thread-local variable of a name, if there is one.
fn thread_local<'a>(debug: &'a DebugInfo, name: &str) -> Result<Option<Type<'a>>> {
    for die in debug.named(Named::Variable, name)? {
        if let Some(AttributeValue::Exprloc(code)) = die.attr(gimli::DW_AT_location)?
            && let Some(last) = code.0.last().copied().map(gimli::DwOp)
            && matches!(
                last,
                gimli::DW_OP_form_tls_address | gimli::DW_OP_GNU_push_tls_address
            )
            && fixed_address(die)?.is_none()
        {
            return Type::of(die).map(Some);
        }
    }
    Ok(None)
}

fn versioned<'a>(image: &'a Image, name: &str) -> impl Iterator<Item = &'a Symbol> {
    let data = image.symbols.data.iter();
    data.filter(move |symbol| symbol.name != name && symbol.shown() == name)
}

fn defined<'a>(
    candidates: Vec<Die<'a>>,
    within: Option<Die>,
    anywhere: bool,
) -> Result<Option<(Type<'a>, u64)>> {
    let (mut own, mut external, mut statics) = (Vec::new(), Vec::new(), Vec::new());
    let mut qualified = None;
    for die in candidates {
        let Some(address) = fixed_address(die)? else {
            continue;
        };
        // A value cannot say which namespace it means.
        if matches!(die.language()?, Lang::Cpp | Lang::Rust) {
            let name = die.qualified_name()?;
            if let Some(other) = qualified.replace(name.clone())
                && other != name
            {
                bail!(not_found(format!("it may mean `{name}` or `{other}`")));
            }
        }
        let found = (Type::of(die)?, address);
        if die.inherited(gimli::DW_AT_external)?.is_some() {
            external.push(found);
        } else if within.is_some_and(|within| within.root().id() == die.root().id()) {
            own.push(found);
        } else if anywhere {
            statics.push(found);
        }
    }
    // Each unit that uses an inline variable describes it.
    external.dedup_by(|one, next| qualified.is_some() && one.1 == next.1);
    // A weak definition that lost has an entry too. Then the symbol decides.
    let nearest = [own, external, statics]
        .into_iter()
        .find(|found| !found.is_empty());
    Ok(nearest
        .filter(|found| found.len() == 1)
        .and_then(|mut found| found.pop()))
}

/// The type that a unit declares for something that assembly or the linker defines.
fn declared<'a>(unit: Die<'a>, name: &str) -> Result<Option<Type<'a>>> {
    for die in unit.children()? {
        if die.tag()? == gimli::DW_TAG_variable && die.name()? == Some(name) {
            return Type::of(die).map(Some);
        }
    }
    Ok(None)
}

/// The type of the variable that a symbol is another name for, as `jiffies` is for `jiffies_64`.
fn of_alias(image: &Image, address: u64) -> Result<Option<Type<'_>>> {
    let Some(debug) = image.debug() else {
        return Ok(None);
    };
    let symbols = image.symbols.data.iter();
    let aliases = symbols.filter(|it| it.address == address && it.size > 0);
    debug.reading(|| {
        for alias in aliases {
            for die in debug.named(Named::Variable, alias.name)? {
                if fixed_address(die)? == Some(address) {
                    return Type::of(die).map(Some);
                }
            }
        }
        Ok(None)
    })
}
