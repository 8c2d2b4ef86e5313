//! Names the data at an image address in terms that hold wherever it has been loaded.

use anyhow::Result;

use super::Base;
use super::storage::{Available, Storage, Word};
use crate::Target;
use crate::address::SectionId;
use crate::image::{Image, Origin};
use crate::symbols::Symbol;

pub(super) fn storage_at(target: &Target, image: &Image, address: u64) -> Result<Storage> {
    Ok(Storage::at(address_of_data(target, image, address)?, true))
}

pub(super) fn address_of_data(
    target: &Target,
    image: &Image,
    address: u64,
) -> Result<Available<Word>> {
    let named = |name: &str, offset: u64| {
        let (name, offset) = (name.to_owned(), offset as i64);
        Ok(Ok(Base::Symbol { name, offset }.into()))
    };
    let unavailable = |why: &str| Ok(Err(why.to_owned()));
    let mut sections = image.sections.iter();
    let Some(section) = sections.position(|it| it.range.contains(&address)) else {
        return unavailable("the compiler or the linker removed it");
    };
    if let Some(program) = &target.program {
        let in_file = |address: u64| Word::from(Base::File(address as i64));
        return Ok(Ok(match program.got_entry_of(address) {
            Some((slot, offset)) => in_file(slot).load(false, true).plus(offset as i64),
            None => in_file(address),
        }));
    }
    let per_cpu = image.symbols.between("__per_cpu_start", "__per_cpu_end");
    if image.sections[section].name.contains("percpu")
        || per_cpu.is_some_and(|range| range.contains(&address))
    {
        return unavailable("each CPU has its own copy");
    }
    let section = SectionId(section as u32);
    if image.is_freed(section, address) {
        return unavailable("it is freed after start-up");
    }
    if image.is_kernel()
        && let Some((name, start)) = target.kernel_anchor(image)
        && start <= address
    {
        return named(name, address - start);
    }
    if !target.is_loaded(image) && !target.has_config("KALLSYMS_ALL") {
        return unavailable("the kernel lists no data symbols, and the module is not loaded");
    }
    // A probe cannot say which module a data symbol is in.
    let is_hidden = matches!(image.origin, Origin::HiddenKallsyms);
    let is_before = |symbol: &&Symbol| {
        symbol.section == section
            && (symbol.address == address || !is_hidden && symbol.address < address)
    };
    let mut before: Vec<_> = image.symbols.all().filter(is_before).collect();
    before.sort_by_key(|symbol| address - symbol.address);
    for symbol in before {
        if target.is_unique(image, symbol.name)? {
            return named(symbol.name, address - symbol.address);
        }
    }
    let runtime = target.runtime_address(image, section, address);
    Ok(runtime
        .map(|address| Base::Address(address.0).into())
        .ok_or_else(|| "its name is not unique, and its address is not known".to_owned()))
}
