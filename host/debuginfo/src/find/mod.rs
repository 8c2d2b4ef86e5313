//! Turns a query into sites.

mod callees;
mod control_flow;
mod copies;
mod entries;
mod explain;
mod filter;
mod lines;
mod name_hints;
mod patches;
mod pattern;
mod program;
mod source;
mod statements;

use std::sync::Arc;

use anyhow::{Result, bail};
use probebox_diagnostic::{DiagnosticKind, invalid, not_found};
use rayon::prelude::*;

use crate::dwarf::DieId;
use crate::image::{Image, Origin};
use crate::kallsyms::Line;
use crate::name_index::base_name;
use crate::place::{CodePlace, PlaceKind, Point};
use crate::program::Program;
use crate::site::Code;
use crate::symbols::{KERNEL, Symbol};
use crate::{Found, Placement, Query, Site, SiteKind, Skip, SkipReason, Target};
use filter::SiteFilter;
pub use lines::FunctionLines;
use pattern::{NamePattern, Names};
pub use source::as_user;

/// A place in code, with the images that it covers.
struct Search<'a> {
    target: &'a Target,
    query: &'a Query,
    place: CodePlace,
    name: NamePattern,
    images: Vec<Arc<Image>>,
    /// A program's definitions that have the name only through a symbol, as `__libc_malloc` has `malloc`.
    aliased: Vec<(DieId, Names)>,
}

impl Target {
    /// Every site of a place, whether or not it can be probed. Finding none is a `NotFound` error.
    pub fn sites(&self, query: &Query) -> Result<Found> {
        let filter = SiteFilter::new(query)?;
        let (place, mut notes) = (&query.place, Vec::new());
        let sites = match &place.what {
            PlaceKind::Tracepoint { group, name } => self.tracepoint_sites(group, name)?,
            PlaceKind::Marker { provider, name, .. } => self.marker_sites(provider, name)?,
            PlaceKind::Code(place) => Search::new(self, query, place)?.run(&mut notes)?,
        };
        let matched = sites.len();
        let sites = filter.apply(self, sites)?;
        if sites.is_empty() {
            let what = format!("the filters leave none of the {matched} sites of `{place}`");
            bail!(not_found(what).help("loosen or remove a filter"));
        }
        let mut found = Found { sites, notes };
        self.add_callees(&mut found, query.callees, &filter)?;
        self.add_replacements(&mut found)?;

        let mut seen = foldhash::HashSet::default();
        found.sites.retain(|site| {
            let name = (site.kind == SiteKind::Inline).then(|| site.function.clone());
            site.code
                .as_ref()
                .is_none_or(|code| seen.insert((site.module.clone(), code.pc, name)))
        });
        if query.at_return || query.place.is_return() {
            for site in &mut found.sites {
                *site = self.return_site(site)?;
            }
        }
        Ok(found)
    }

    fn tracepoint_sites(&self, group: &str, name: &str) -> Result<Vec<Site>> {
        let site = |(group, name, module): (String, String, String)| {
            let function = format!("{group}:{name}");
            let placement = Ok(Placement::Tracepoint { group, name });
            Site::without_code(function, module, SiteKind::Tracepoint, placement)
        };
        let found = self.tracepoints(group, name)?;
        Ok(found.into_iter().map(site).collect())
    }

    /// The site at the start of a symbol, under that symbol's name.
    fn entry_site(&self, image: &Arc<Image>, symbol: &Symbol) -> Result<Site> {
        let code = Code::at(image, symbol, symbol.entry());
        self.site(code, symbol, symbol.kind(), (&symbol.function(), &[]), None)
    }

    /// The site of `code`, which is in `symbol`. Only an inlined copy takes its `aliases` from here.
    /// An `objection` says why its hits would not be what it stands for.
    fn site(
        &self,
        mut code: Code,
        symbol: &Symbol,
        kind: SiteKind,
        (function, aliases): (&str, &[String]),
        objection: Option<&str>,
    ) -> Result<Site> {
        // Calls from within a ppc64le module never run the instructions before the local entry.
        if kind != SiteKind::Offset {
            code.pc = code.pc.max(symbol.entry());
        }
        let (image, pc, copy) = (&code.image, code.pc, code.die);
        let at_entry = copy.is_none() && symbol.kind() != SiteKind::Cold && pc == symbol.entry();
        let names = other_names(image, symbol, function);
        let (aliases, container_aliases) = match copy {
            None => (names, Vec::new()),
            Some(_) => (aliases.to_vec(), names),
        };
        let placement = match &self.program {
            Some(program) => program.placement(kind, pc, at_entry)?,
            None => self.placement(image, symbol, pc, at_entry)?,
        };
        let objection = objection.map(|why| Skip::new(SkipReason::Ambiguous, why));
        let placement = placement.and_then(|placement| objection.map_or(Ok(placement), Err));
        let section = image.section_of(symbol);
        let address = match &image.origin {
            Origin::File(file) if file.is_module() => pc - section.range.start,
            Origin::File(_) | Origin::SystemMap => pc,
            // A run-time address would give away the kernel's layout.
            Origin::Kallsyms | Origin::HiddenKallsyms => 0,
        };
        Ok(Site {
            function: function.to_owned(),
            aliases,
            container_aliases,
            container: copy.map(|_| symbol.source_name().into_owned()),
            symbol: symbol.shown().to_owned(),
            offset: pc - symbol.address,
            module: image.name.clone(),
            section: section.name.to_owned(),
            address,
            kind,
            is_return: false,
            placement,
            handle: 0,
            code: Some(Code { at_entry, ..code }),
        })
    }
}

/// Waking other threads takes longer than quick work does, and a recipe may search thousands of times.
fn shared_out<T: Sync>(items: &[T], is_quick: bool) -> impl ParallelIterator<Item = &T> {
    let least = if is_quick { usize::MAX } else { 1 };
    items.par_iter().with_min_len(least)
}

/// The names of a symbol and its aliases, but for the two that a site shows.
fn other_names(image: &Image, symbol: &Symbol, function: &str) -> Vec<String> {
    let symbols = image.symbols.starting_at(symbol.address).iter();
    let mut names: Vec<_> = symbols.flat_map(Symbol::names).collect();
    names.retain(|name| name != function && name != symbol.shown());
    names.sort_unstable();
    names.dedup();
    names
}

impl<'a> Search<'a> {
    fn new(target: &'a Target, query: &'a Query, place: &CodePlace) -> Result<Self> {
        if query.at_return && !matches!(place.point, Point::Entry | Point::Return) {
            let what = format!(
                "`{}` is inside a function, so it has no return",
                query.place
            );
            bail!(invalid(what).help("name the function alone"));
        }
        let mut place = place.clone();
        if let Some(program) = &target.program {
            program::join_version(program, &mut place);
        }
        let name = place.function.as_deref().unwrap_or("*");
        let mut search = Self {
            target,
            query,
            name: match target.program {
                Some(_) => NamePattern::in_program(name)?,
                None => NamePattern::in_kernel(name)?,
            },
            place,
            images: Vec::new(),
            aliased: Vec::new(),
        };
        if let Some(Program { image, .. }) = &target.program {
            search.images.push(image.clone());
            if let Some(debug) = image.debug().filter(|_| search.needs_dwarf()) {
                debug.prepare()?;
                search.aliased = debug.reading(|| search.aliased_definitions(image, debug))?;
            }
            return Ok(search);
        }
        search.images = search.open_images()?;
        Ok(search)
    }

    fn needs_dwarf(&self) -> bool {
        self.name.exact().is_some()
            || self.query.inlines
            || self.place.file.is_some()
            || self.place.point.is_line()
    }

    fn open_images(&self) -> Result<Vec<Arc<Image>>> {
        let target = self.target;
        let open = |name: &str| {
            let image = target.image(Some(name))?;
            if let Some(debug) = image.debug().filter(|_| self.needs_dwarf()) {
                debug.prepare()?;
            }
            target.tables(&image)?;
            anyhow::Ok(image)
        };
        if let Some(module) = &self.place.module {
            return Ok(vec![open(module)?]);
        }
        let mut images = match open(KERNEL) {
            Err(error)
                if DiagnosticKind::NotFound.is(&error) && !target.options.modules.is_empty() =>
            {
                Vec::new()
            }
            kernel => vec![kernel?],
        };
        let mut modules = target.searched_modules();
        // Unpacking every loaded module is slow, and worth it only to look for inlined code.
        let sees_copies = self.needs_dwarf() && images.iter().any(|it| it.debug().is_some());
        let exact = self.name.exact().map(base_name);
        if let Some(live) = &target.live
            && (!sees_copies || exact.is_some())
        {
            let symbols = live.module_symbols()?;
            let matches = |line: &&Line| {
                self.name.matches(line.name) || self.name.matches(base_name(line.name))
            };
            let lines = match exact {
                Some(name) => symbols.related(name, matches),
                None => symbols.lines.iter().filter(matches).collect(),
            };
            let matching: foldhash::HashSet<_> = lines.iter().map(|line| line.module).collect();
            modules.retain(|name| {
                let may_inline = |function| sees_copies && !target.has_no_copy(name, function);
                matching.contains(name.as_str())
                    || target.is_given(name)
                    || exact.is_some_and(may_inline)
            });
        }
        let is_quick = modules.iter().all(|name| target.is_open(name));
        let modules = shared_out(&modules, is_quick).map(|name| open(name));
        images.extend(modules.collect::<Result<Vec<_>>>()?);
        Ok(images)
    }

    fn run(&self, notes: &mut Vec<String>) -> Result<Vec<Site>> {
        let in_image = |image| match &self.place.point {
            Point::Entry | Point::Return => self.entries(image),
            Point::Offset(offset) => self.offsets(image, *offset),
            Point::RelativeLine(_) | Point::Line(_) | Point::Pattern(_) => self.line_sites(image),
        };
        let mut sites: Vec<_> = shared_out(&self.images, self.name.exact().is_some())
            .map(in_image)
            .try_reduce(Vec::new, |mut all, mut more| {
                // A wildcard's sites can take a hundred megabytes, so the first lot is not copied.
                if all.is_empty() {
                    return Ok(more);
                }
                all.append(&mut more);
                Ok(all)
            })?;
        self.narrow(&mut sites, notes)?;
        if sites.is_empty() && matches!(self.place.point, Point::Entry | Point::Return) {
            sites.extend(self.without_code()?);
        }
        if sites.is_empty() {
            bail!(self.explain_nothing(self.place.point.is_line())?);
        }
        notes.extend(self.caveats(&sites)?);
        Ok(sites)
    }
}
