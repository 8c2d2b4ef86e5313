//! Follows direct calls, as the DWARF's call sites record them.

use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::filter::{SiteFilter, need_debug};
use crate::demangle::is_mangled;
use crate::dwarf::{DebugInfo, Die};
use crate::image::Image;
use crate::site::Code;
use crate::symbols::Symbol;
use crate::{Found, Site, Target};

/// What a call leads to.
enum Callee<'a> {
    /// A function of the same image.
    Own(&'a Symbol),
    /// A global function that is defined in another unit, perhaps of another image.
    Named(&'static str),
}

impl Target {
    /// Adds what the found sites call, and what that calls, `depth` times over.
    pub(super) fn add_callees(
        &self,
        found: &mut Found,
        depth: u32,
        filter: &SiteFilter,
    ) -> Result<()> {
        if depth == 0 {
            return Ok(());
        }
        need_debug(&found.sites, "finding callees")?;
        let codes = found.sites.iter().filter_map(|site| site.code.as_ref());
        let mut images: Vec<_> = codes.map(|code| code.image.clone()).collect();
        images.dedup_by(|one, next| Arc::ptr_eq(one, next));
        images.extend(self.images()?);
        let mut globals = HashMap::default();
        for image in images.iter().rev() {
            let exported = image.symbols.functions.iter().filter(|it| it.global);
            globals.extend(exported.map(|symbol| (symbol.shown(), (image, symbol))));
        }

        let key = |site: &Site| (site.module.clone(), site.code.as_ref().map(|code| code.pc));
        let mut seen: HashSet<_> = found.sites.iter().map(key).collect();
        let mut done = 0;
        for _ in 0..depth {
            let callers: Vec<Code> = found.sites[done..]
                .iter()
                .filter_map(|site| site.code.clone())
                .collect();
            if callers.is_empty() {
                break;
            }
            done = found.sites.len();
            for code in &callers {
                let Some(debug) = code.image.debug() else {
                    continue;
                };
                for callee in debug.reading(|| callees(debug, code))? {
                    let callee = match callee {
                        Callee::Own(symbol) => Some((&code.image, symbol)),
                        Callee::Named(name) => globals.get(name).copied(),
                    };
                    if let Some((image, symbol)) = callee
                        && seen.insert((image.name.clone(), Some(symbol.entry())))
                    {
                        let site = self.entry_site(image, symbol)?;
                        found
                            .sites
                            .extend((!filter.excludes(&site)).then_some(site));
                    }
                }
            }
        }
        Ok(())
    }
}

fn callees<'a>(debug: &DebugInfo, code: &'a Code) -> Result<Vec<Callee<'a>>> {
    let mut found = Vec::new();
    for callee in code.instance(debug)?.map_or(Ok(Vec::new()), Die::callees)? {
        // A call to a clone names the clone; any other names the definition, or a declaration.
        let bodies = match callee.ranges()?.first() {
            Some(range) => vec![range.start],
            None => bodies(&code.image, callee)?,
        };
        let symbol = |address| code.image.symbols.containing(address);
        let bodies: Vec<_> = bodies.into_iter().filter_map(symbol).collect();
        if bodies.is_empty() {
            // The compiler calls `memcpy` by the name `__builtin_memcpy`.
            let mangled = callee.linkage_name()?.filter(|name| is_mangled(name));
            let name = mangled.or(callee.name()?);
            found.extend(name.map(|name| Callee::Named(name.trim_start_matches("__builtin_"))));
        }
        found.extend(bodies.into_iter().map(Callee::Own));
    }
    Ok(found)
}

/// The function's own body or, if it has none, its clones and tails.
fn bodies(image: &Image, definition: Die) -> Result<Vec<u64>> {
    let bodies = definition.instances()?.into_iter().filter(|it| !it.inlined);
    let entries: Vec<_> = bodies.map(|body| body.entry).collect();
    let is_own = |entry: &u64| {
        let symbol = image.symbols.containing(*entry);
        symbol.is_some_and(|symbol| symbol.suffix().is_empty())
    };
    let own = entries.iter().copied().find(is_own);
    Ok(own.map_or(entries, |own| vec![own]))
}
