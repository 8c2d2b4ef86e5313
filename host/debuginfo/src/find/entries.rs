//! The ways into a function, and offsets from its symbol.

use std::sync::Arc;

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::{Search, Spot};
use crate::dwarf::{Debug, Die, DieId, Named};
use crate::glob::Glob;
use crate::image::{Image, Origin};
use crate::symbols::Symbol;
use crate::{Invalid, Kind, Reason, Site, Skip};

/// How far past its symbol a function's DWARF may start.
const MAX_PADDING: u64 = 16;

impl Search<'_> {
    pub(super) fn entries(&self, image: &Arc<Image>) -> Result<Vec<Site>> {
        let mut sites = Vec::new();
        let mut parts = Vec::new();
        for symbol in self.symbols(image) {
            match symbol.kind() {
                _ if self.name.matches(symbol.name) => {
                    sites.push(self.target.entry_site(image, symbol)?)
                }
                Kind::Entry | Kind::Clone => sites.push(self.target.entry_site(image, symbol)?),
                Kind::Part => parts.push(symbol),
                _ => {}
            }
        }
        let has_body = !sites.is_empty();
        // The definitions that some site enters.
        let mut entered = foldhash::HashSet::default();
        let debug = image
            .debug()
            .filter(|_| self.name.exact().is_some() || self.query.inlines);
        if let Some(debug) = debug {
            let definitions = debug.reading(|| self.definitions(debug))?;
            let found = definitions
                .par_iter()
                .map(|id| debug.reading(|| self.instances(image, debug, *id)));
            for (id, found) in definitions.iter().zip(found.collect::<Result<Vec<_>>>()?) {
                entered.extend((!found.is_empty()).then_some(*id));
                sites.extend(found);
            }
        }
        // Only some calls reach a split-off tail, so it stands in only for want of anything better.
        for part in parts {
            let mut site = self.target.entry_site(image, part)?;
            let own_definition = |debug: &Debug, code| {
                let definition = debug.body_of(code)?.map(Die::definition).transpose()?;
                let name = definition.map(Die::name).transpose()?.flatten();
                Ok(definition
                    .filter(|_| name == Some(part.base()))
                    .map(Die::id))
            };
            let definition = match (debug, &site.code) {
                (Some(debug), Some(code)) => debug.reading(|| own_definition(debug, code))?,
                _ => None,
            };
            if !definition.map_or(has_body, |id| entered.contains(&id)) {
                site.function = part.base().to_owned();
                site.aliases.retain(|alias| alias != part.base());
                sites.push(site);
            }
        }
        sites.sort_by_key(|site| site.code.as_ref().map(|code| code.pc));
        Ok(sites)
    }

    /// An exact name takes every symbol that derives from it. A wildcard takes fragments by their own names.
    fn symbols<'a>(&'a self, image: &'a Image) -> impl Iterator<Item = &'a Symbol> {
        image
            .symbols
            .functions
            .iter()
            .filter(|symbol| match self.name.exact() {
                Some(name) if name.contains('.') => symbol.name == name,
                Some(name) => symbol.is_from(name),
                None => {
                    symbol.typed
                        && (self.name.matches(symbol.name)
                            || self.name.matches(symbol.base()) && !symbol.is_fragment())
                }
            })
    }

    /// The DWARF definitions whose name matches.
    pub(super) fn definitions(&self, debug: &Debug) -> Result<Vec<DieId>> {
        if let Some(name) = self.name.exact() {
            return debug.definitions(name);
        }
        let mut names = debug.names_starting(Named::Function, self.name.prefix())?;
        names.retain(|name| self.name.matches(name));
        names.sort_unstable();
        names.dedup();
        Ok(names
            .iter()
            .map(|name| debug.definitions(name))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    /// The entries that the DWARF of one definition knows: its inlined copies, and bodies under any symbol.
    fn instances(&self, image: &Arc<Image>, debug: &Debug, definition: DieId) -> Result<Vec<Site>> {
        let definition = debug.die(definition)?;
        let function = definition.name()?.unwrap_or_default();
        let mut sites = Vec::new();
        for instance in definition.instances()? {
            // The code of an overridden weak function stays in the file, without a symbol or a caller.
            let Some(symbol) = image.symbols.containing(instance.entry) else {
                continue;
            };
            let spot = if instance.inlined {
                Spot {
                    function,
                    kind: Kind::Inline,
                    pc: instance.entry,
                    copy: Some(instance.die.id()),
                    line: None,
                }
            } else if !symbol.is_fragment() && instance.entry - symbol.address < MAX_PADDING {
                Spot {
                    function,
                    kind: symbol.kind(),
                    pc: symbol.entry(),
                    copy: None,
                    line: None,
                }
            } else {
                continue;
            };
            sites.push(self.target.site(image, symbol, spot)?);
        }
        Ok(sites)
    }

    /// For a name that only the debug info knows, the one skip that says so.
    pub(super) fn without_code(&self) -> Result<Option<Site>> {
        let Some(name) = self.name.exact() else {
            return Ok(None);
        };
        let file = self.place.file.as_deref().map(Glob::new).transpose()?;
        for image in &self.images {
            let Some(debug) = image.debug() else {
                continue;
            };
            for id in debug.reading(|| debug.definitions(name))? {
                let source = debug.reading(|| debug.die(id)?.source())?;
                if file.as_ref().is_none_or(|file| {
                    source
                        .as_ref()
                        .is_some_and(|source| file.matches_path(&source.file))
                }) {
                    let at = source
                        .map(|source| format!(" at {}:{}", source.file, source.line))
                        .unwrap_or_default();
                    let skip = Skip::new(
                        Reason::NoInstance,
                        format!("it is defined{at}, but none of its code was kept"),
                    );
                    return Ok(Some(Site::without_code(
                        name.to_owned(),
                        image.name.clone(),
                        Kind::Entry,
                        Err(skip),
                    )));
                }
            }
        }
        Ok(None)
    }

    /// An offset counts from one symbol: the one of that very name, or else its clones.
    pub(super) fn offsets(&self, image: &Arc<Image>, offset: u64) -> Result<Vec<Site>> {
        let mut symbols: Vec<_> = self
            .symbols(image)
            .filter(|symbol| self.name.matches(symbol.name))
            .collect();
        if symbols.is_empty() {
            symbols.extend(self.symbols(image).filter(|symbol| !symbol.is_fragment()));
        }
        let place = &self.query.place;
        let Some(longest) = symbols.iter().map(|symbol| symbol.size.max(1)).max() else {
            return Ok(Vec::new());
        };
        if offset != 0 && matches!(image.origin, Origin::HiddenKallsyms) {
            bail!(Invalid(format!(
                "`{place}` cannot be checked: kernel addresses are hidden\nhelp: install the kernel's debug package"
            )));
        }
        if offset >= longest && self.name.exact().is_some() {
            bail!(Invalid(format!(
                "`{place}` is past the end of the function, which has {longest} bytes\nhelp: give a smaller offset"
            )));
        }
        let site = |symbol: &Symbol| {
            let function = if symbol.is_fragment() {
                symbol.name
            } else {
                symbol.base()
            };
            self.target.site(
                image,
                symbol,
                Spot {
                    function,
                    kind: Kind::Offset,
                    pc: symbol.address + offset,
                    copy: None,
                    line: None,
                },
            )
        };
        let fits = |symbol: &&Symbol| {
            symbol
                .address
                .checked_add(offset)
                .is_some_and(|pc| symbol.range().contains(&pc))
        };
        symbols.into_iter().filter(fits).map(site).collect()
    }
}
