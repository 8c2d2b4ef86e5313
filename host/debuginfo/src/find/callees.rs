//! Follows direct calls, as the DWARF's call sites record them.

use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::filter::SiteFilter;
use crate::demangle::is_mangled;
use crate::dwarf::{DebugInfo, Die};
use crate::image::Image;
use crate::site::Code;
use crate::symbols::Symbol;
use crate::{Found, Site, Target};

/// What a call leads to.
enum Callee {
    /// A function of the same image.
    At(u64),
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
        let mut images: Vec<_> = found
            .sites
            .iter()
            .filter_map(|site| Some(site.code.as_ref()?.image.clone()))
            .collect();
        images.dedup_by(|one, next| Arc::ptr_eq(one, next));
        if let Some(image) = images
            .first()
            .filter(|_| !images.iter().any(|image| image.debug().is_some()))
        {
            image.need_debug("finding callees")?;
        }
        images.extend(self.images()?);
        let mut globals = HashMap::default();
        for image in images.iter().rev() {
            globals.extend(
                image
                    .symbols
                    .functions
                    .iter()
                    .filter(|symbol| symbol.global)
                    .map(|symbol| (symbol.shown(), (image, symbol))),
            );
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
                    let callee: Option<(_, &Symbol)> = match callee {
                        Callee::At(address) => code
                            .image
                            .symbols
                            .containing(address)
                            .map(|symbol| (&code.image, symbol)),
                        Callee::Named(name) => globals.get(name).copied(),
                    };
                    if let Some((image, symbol)) = callee.filter(|(image, symbol)| {
                        seen.insert((image.name.clone(), Some(symbol.entry())))
                    }) {
                        found.sites.extend(
                            Some(self.entry_site(image, symbol)?)
                                .filter(|site| !filter.excludes(site)),
                        );
                    }
                }
            }
        }
        Ok(())
    }
}

fn callees(debug: &DebugInfo, code: &Code) -> Result<Vec<Callee>> {
    let mut found = Vec::new();
    for callee in code.instance(debug)?.map_or(Ok(Vec::new()), Die::callees)? {
        // A call to a clone names the clone; any other names the definition, or a declaration.
        let bodies = match callee.ranges()?.first() {
            Some(range) => vec![range.start],
            None => bodies(&code.image, callee)?,
        };
        let bodies: Vec<_> = bodies
            .into_iter()
            .filter(|address| code.image.symbols.containing(*address).is_some())
            .collect();
        if bodies.is_empty() {
            // The compiler calls `memcpy` by the name `__builtin_memcpy`.
            let mangled = callee.linkage_name()?.filter(|name| is_mangled(name));
            found.extend(
                mangled
                    .or(callee.name()?)
                    .map(|name| Callee::Named(name.trim_start_matches("__builtin_"))),
            );
        }
        found.extend(bodies.into_iter().map(Callee::At));
    }
    Ok(found)
}

/// The function's own body or, if it has none, its clones and tails.
fn bodies(image: &Image, definition: Die) -> Result<Vec<u64>> {
    let bodies: Vec<_> = definition
        .instances()?
        .iter()
        .filter(|instance| !instance.inlined)
        .map(|instance| instance.entry)
        .collect();
    let is_own = |address: &&u64| {
        image
            .symbols
            .containing(**address)
            .is_some_and(|symbol| symbol.suffix().is_empty())
    };
    Ok(bodies
        .iter()
        .find(is_own)
        .map(|own| vec![*own])
        .unwrap_or(bodies))
}
