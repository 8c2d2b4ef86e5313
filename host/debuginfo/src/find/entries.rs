//! The ways into a function, and offsets from its symbol.

use std::sync::Arc;

use anyhow::{Result, bail};
use probebox_diagnostic::invalid;
use probebox_glob::Glob;
use rayon::prelude::*;

use super::filter::is_in;
use super::statements::points;
use super::{Names, Search, copies};
use crate::demangle::{Parts, is_mangled};
use crate::dwarf::{DebugInfo, Die, DieId, Named};
use crate::image::{Image, Origin};
use crate::program::thunks;
use crate::site::Code;
use crate::symbols::Symbol;
use crate::{Site, SiteKind};

/// How far past its symbol a function's DWARF may start.
const MAX_PADDING: u64 = 16;

impl Search<'_> {
    pub(super) fn entries(&self, image: &Arc<Image>) -> Result<Vec<Site>> {
        let mut sites = self.unresolved();
        let mut parts = Vec::new();
        for symbol in self.symbols(image) {
            match symbol.kind() {
                kind if self.name.is(symbol)
                    || matches!(kind, SiteKind::Entry | SiteKind::Clone) =>
                {
                    sites.push(self.target.entry_site(image, symbol)?)
                }
                SiteKind::Part => parts.push(symbol),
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
        // Where the DWARF does describe the body in a thunk, it is an inlined copy.
        let start_of = |site: &Site| Some((site.code.as_ref()?.start, site.function.clone()));
        let copies = sites.iter().filter(|site| site.kind == SiteKind::Inline);
        let mut copies: Vec<_> = copies.filter_map(start_of).collect();
        copies.retain(|(start, _)| thunks::method_of(image, *start).is_some());
        sites.retain(|site| {
            site.kind == SiteKind::Inline || start_of(site).is_none_or(|it| !copies.contains(&it))
        });
        // Only some calls reach a split-off tail, so it stands in only for want of anything better.
        for part in parts {
            let mut site = self.target.entry_site(image, part)?;
            let own_definition = |debug: &DebugInfo, code: &Code| {
                let definition = code.body(debug)?.map(Die::definition).transpose()?;
                let names = definition.map_or(Ok(None), |it| self.names_of(it))?;
                let is_own = names.is_some_and(|names| names.function == part.source_name());
                Ok(definition.filter(|_| is_own).map(Die::id))
            };
            let definition = match (debug, &site.code) {
                (Some(debug), Some(code)) => debug.reading(|| own_definition(debug, code))?,
                _ => None,
            };
            if !definition.map_or(has_body, |id| entered.contains(&id)) {
                site.function = part.source_name().into_owned();
                site.aliases.retain(|alias| *alias != site.function);
                sites.push(site);
            }
        }
        sites.sort_by_cached_key(|site| site.code.as_ref().map(|code| code.pc));
        Ok(sites)
    }

    fn symbols<'a>(&self, image: &'a Image) -> Vec<&'a Symbol> {
        if let Some(name) = self.name.exact().filter(|_| !image.is_program()) {
            return image.symbols.related(name, |it| self.name.covers(it));
        }
        let all = image.symbols.functions.par_iter().with_min_len(4096);
        let mut found: Vec<_> = all.filter(|symbol| self.name.covers(symbol)).collect();
        // A linker may fold thousands of functions into one, whose site then lists them all.
        if image.is_program() {
            found.dedup_by_key(|symbol| symbol.address);
        }
        found
    }

    /// What a definition is called, if it is wanted.
    pub(super) fn names_of(&self, definition: Die) -> Result<Option<Names>> {
        if let Some((_, names)) = self.aliased.iter().find(|(id, _)| *id == definition.id()) {
            return Ok(Some(names.clone()));
        }
        if self.target.program.is_some() {
            return self.name.definition(definition);
        }
        let name = definition.name()?.filter(|name| self.name.matches(name));
        Ok(name.map(|name| Names {
            function: name.to_owned(),
            aliases: Vec::new(),
        }))
    }

    /// The definitions of the wanted symbols' code, if none has the name itself.
    pub(super) fn aliased_definitions(
        &self,
        image: &Image,
        debug: &DebugInfo,
    ) -> Result<Vec<(DieId, Names)>> {
        let mut found = Vec::new();
        if self.name.exact().is_none() || !self.definitions(debug)?.is_empty() {
            return Ok(found);
        }
        for symbol in self.symbols(image) {
            if let Some(body) = debug.function_at(symbol.address)?
                && self.name.is_source_of(symbol)
                && !symbol.is_fragment()
            {
                let function = symbol.source_name().into_owned();
                let aliases = super::other_names(image, symbol, &function);
                found.push((body.definition()?.id(), Names { function, aliases }));
            }
        }
        Ok(found)
    }

    /// The DWARF definitions whose name matches.
    pub(super) fn definitions(&self, debug: &DebugInfo) -> Result<Vec<DieId>> {
        let mut found = self.indexed_definitions(debug)?;
        let Some(program) = &self.target.program else {
            return Ok(found);
        };
        found.extend(self.aliased.iter().map(|(id, _)| *id));
        let mut functions = program.image.symbols.functions.iter();
        if program.has_mangled_names || functions.any(|it| is_mangled(it.name)) {
            let hints = &self.name.hints.own;
            if hints.is_empty() {
                found.extend(debug.nested_definitions()?);
            }
            for word in hints {
                found.extend(debug.nested_by_word(word)?);
            }
        }
        found.sort_unstable();
        found.dedup();
        let wanted = |id: DieId| Ok(self.names_of(debug.die(id)?)?.and(Some(id)));
        let found = found.into_par_iter().with_min_len(256);
        found.filter_map(|id| wanted(id).transpose()).collect()
    }

    fn indexed_definitions(&self, debug: &DebugInfo) -> Result<Vec<DieId>> {
        if let Some(name) = self.name.exact() {
            return debug.definitions(name);
        }
        let mut names = debug.names_starting(Named::Function, self.name.prefix())?;
        names.retain(|name| self.name.matches(name));
        names.sort_unstable();
        names.dedup();
        let found = names.iter().map(|name| debug.definitions(name));
        Ok(found.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The entries that the DWARF of one definition knows: its inlined copies, and bodies under any symbol.
    fn instances(
        &self,
        image: &Arc<Image>,
        debug: &DebugInfo,
        definition: DieId,
    ) -> Result<Vec<Site>> {
        let definition = debug.die(definition)?;
        let mut sites = Vec::new();
        let Some(Names { function, aliases }) = &self.names_of(definition)? else {
            return Ok(sites);
        };
        let instances = definition.instances()?;
        for instance in &instances {
            // The code of an overridden weak function stays in the file, without a symbol or a caller.
            let Some(symbol) = image.symbols.containing(instance.entry) else {
                continue;
            };
            if instance.inlined {
                for (pc, objection) in points(copies::entries(image, definition, instance)?) {
                    // Another copy may begin where some of this one's code lies.
                    let is_own = pc == instance.entry || instances.iter().all(|it| it.entry != pc);
                    let Some(symbol) = image.symbols.containing(pc).filter(|_| is_own) else {
                        continue;
                    };
                    let mut code = Code::at(image, symbol, pc);
                    code.die = Some(instance.die.id());
                    // A duplicate has no entry view, so the line stands in for that.
                    if pc != instance.entry {
                        code.line = definition.source()?.map(|it| it.line);
                    }
                    let (kind, names) = (SiteKind::Inline, (&**function, &**aliases));
                    sites.push(self.target.site(code, symbol, kind, names, objection)?);
                }
                continue;
            }
            // Such a symbol says for itself whether it is wanted.
            let is_judged = image.is_program()
                && (is_mangled(symbol.name) || Parts::of(symbol.name).is_old_version());
            if !is_judged && !symbol.is_fragment() && instance.entry - symbol.address < MAX_PADDING
            {
                let (code, kind) = (Code::at(image, symbol, symbol.entry()), symbol.kind());
                sites.push(
                    self.target
                        .site(code, symbol, kind, (function, &[]), None)?,
                );
            }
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
            for id in debug.reading(|| self.definitions(debug))? {
                let source = debug.reading(|| debug.die(id)?.source())?;
                if file.as_ref().is_none_or(|file| is_in(&source, file)) {
                    let at =
                        source.map_or(String::new(), |it| format!(" at {}:{}", it.file, it.line));
                    let why = format!("it is defined{at}, but none of its code was kept");
                    return Ok(Some(Site::no_instance(name, image, &why)));
                }
            }
        }
        Ok(None)
    }

    /// An offset counts from one symbol: the one of that very name, or else its clones.
    pub(super) fn offsets(&self, image: &Arc<Image>, offset: u64) -> Result<Vec<Site>> {
        let mut symbols = self.symbols(image);
        // A thunk has its method's name, but other instructions.
        symbols.retain(|it| {
            thunks::method_of(image, it.address).is_none_or(|method| method.name != it.name)
        });
        match symbols.iter().any(|symbol| self.name.is(symbol)) {
            true => symbols.retain(|symbol| self.name.is(symbol)),
            false => symbols.retain(|symbol| !symbol.is_fragment()),
        }
        let place = &self.query.place;
        let Some(longest) = symbols.iter().map(|symbol| symbol.size.max(1)).max() else {
            return Ok(Vec::new());
        };
        if offset != 0 && matches!(image.origin, Origin::HiddenKallsyms) {
            let what = format!("`{place}` cannot be checked: kernel addresses are hidden");
            bail!(invalid(what).help("install the kernel's debug package"));
        }
        if offset >= longest && self.name.exact().is_some() {
            let what =
                format!("`{place}` is past the end of the function, which has {longest} bytes");
            bail!(invalid(what).help("give a smaller offset"));
        }
        let site = |symbol: &Symbol| {
            let function = symbol.function();
            let code = Code::at(image, symbol, symbol.address + offset);
            self.target
                .site(code, symbol, SiteKind::Offset, (&function, &[]), None)
        };
        let fits = |symbol: &&Symbol| {
            let pc = symbol.address.checked_add(offset);
            pc.is_some_and(|pc| symbol.range().contains(&pc))
        };
        symbols.into_iter().filter(fits).map(site).collect()
    }
}
