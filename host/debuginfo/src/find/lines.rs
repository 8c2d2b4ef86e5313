//! Sites at source lines, and the lines that a function has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use probebox_diagnostic::{Diagnostic, invalid, not_found};
use probebox_glob::Glob;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::statements::{self, Statements};
use super::{Names, Search, copies};
use crate::dwarf::{DebugInfo, Die, DieId, Extent};
use crate::image::Image;
use crate::place::{PlaceKind, Point};
use crate::program::thunks;
use crate::site::Code;
use crate::symbols::Symbol;
use crate::{Query, Site, SiteKind, Target};

const IN_THUNK: &str =
    "the compiler has copied the function into this thunk, and recorded no lines for the copy";

/// The lines of one function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionLines {
    /// Its name in the source.
    pub function: String,
    /// As in [`Site::module`].
    pub module: String,
    /// As in [`SourceLine::file`](crate::SourceLine::file).
    pub file: String,
    /// The line of the declaration, from which `FUNC:N` counts.
    pub first: u32,
    /// The last line that has code.
    pub last: u32,
    /// The lines that have code, in order.
    pub probeable: Vec<u32>,
}

impl Target {
    /// The lines of each function that a place names or is in.
    pub fn lines(&self, query: &Query) -> Result<Vec<FunctionLines>> {
        let PlaceKind::Code(place) = &query.place.what else {
            bail!(invalid("a tracepoint or a marker has no lines").help("name a function"));
        };
        let search = Search::new(self, query, place)?;
        let found = search.lines()?;
        if found.is_empty() {
            bail!(search.explain_nothing(true)?);
        }
        Ok(found)
    }
}

impl Search<'_> {
    /// Runs `each` on the definitions that the place names or is in.
    fn each_definition<T: Send>(
        &self,
        image: &Image,
        each: impl Fn(Die, Extent) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let Some(debug) = image.debug() else {
            return Ok(Vec::new());
        };
        let one = |id: &DieId| {
            let definition = debug.die(*id)?;
            if self.names_of(definition)?.is_none() {
                return Ok(None);
            }
            let extent = definition.extent()?;
            extent.map(|extent| each(definition, extent)).transpose()
        };
        debug.reading(|| {
            self.line_definitions(debug)?
                .par_iter()
                .filter_map(|id| one(id).transpose())
                .collect()
        })
    }

    fn line_definitions(&self, debug: &DebugInfo) -> Result<Vec<DieId>> {
        match (&self.place.file, &self.place.point) {
            (Some(file), Point::Line(line)) => debug.definitions_in(file, Some(*line)),
            (Some(file), _) if self.name.exact().is_none() => debug.definitions_in(file, None),
            _ => self.definitions(debug),
        }
    }

    pub(super) fn line_sites(&self, image: &Arc<Image>) -> Result<Vec<Site>> {
        let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
        let pattern = match &self.place.point {
            Point::Pattern(pattern) => Some(Glob::new(&without_spaces(pattern))?),
            _ => None,
        };
        let found = self.each_definition(image, |definition, extent| {
            let mut wanted = BTreeSet::new();
            if let Some(pattern) = &pattern {
                let folder = definition.build_folder();
                let source = self.target.source_in(&extent.file, &folder)?;
                for (line, text) in (1..extent.lines.end).zip(source.lines()) {
                    if line >= extent.lines.start && pattern.matches(&without_spaces(text)) {
                        wanted.insert(line);
                    }
                }
            }
            match self.place.point {
                Point::RelativeLine(line) => wanted.extend(extent.lines.start.checked_add(line)),
                Point::Line(line) => wanted.extend([line]),
                _ => {}
            }
            let is_wanted = |line| wanted.contains(&line);
            Ok(self.statements(image, definition, &extent, is_wanted)?.0)
        })?;
        let mut sites = Vec::from_iter(found.into_iter().flatten());
        sites.sort_by_cached_key(|site| site.code.as_ref().map(|code| code.pc));
        Ok(sites)
    }

    /// The sites of the wanted lines in each instance of a function, and the last line that has code.
    fn statements(
        &self,
        image: &Arc<Image>,
        definition: Die,
        extent: &Extent,
        wanted: impl Fn(u32) -> bool,
    ) -> Result<(Vec<Site>, u32)> {
        let first = extent.lines.start;
        let (mut sites, mut last) = (Vec::new(), first);
        let Some(Names { function, aliases }) = &self.names_of(definition)? else {
            return Ok((sites, last));
        };
        for instance in definition.instances()? {
            let Some(entered) = image.symbols.containing(instance.entry) else {
                continue;
            };
            let copy = instance.inlined.then(|| instance.die.id());
            let passes = Statements::new(image, &instance, extent)?;
            last = passes.lines().fold(last, u32::max);
            // Each is a line, an address, and why it is not to be probed there.
            let mut points = Vec::new();
            let later = passes.lines().filter(|line| *line != first);
            for line in [first].into_iter().chain(later).filter(|it| wanted(*it)) {
                // The declaration stands for the entry, which a split-off tail is not.
                let starts = match line == first {
                    true if instance.inlined => copies::entries(image, definition, &instance)?,
                    true if entered.is_fragment() => continue,
                    true => Ok(vec![entered.entry()]),
                    false => passes.starts(line)?,
                };
                let starts = statements::points(starts).into_iter();
                points.extend(starts.map(|(pc, why)| (line, pc, why)));
            }
            if !instance.inlined {
                let lines = BTreeSet::from_iter(points.iter().map(|(line, ..)| *line));
                for thunk in undescribed_thunks(image, definition.debug, entered)? {
                    let point = |&line| (line, thunk, (line != first).then_some(IN_THUNK));
                    points.extend(lines.iter().map(point));
                }
            }
            for (line, pc, objection) in points {
                let Some(symbol) = image.symbols.containing(pc) else {
                    continue;
                };
                let mut code = Code::at(image, symbol, pc);
                (code.die, code.line) = (copy, Some(line));
                let (kind, names) = (SiteKind::Line, (&**function, &**aliases));
                sites.push(self.target.site(code, symbol, kind, names, objection)?);
            }
        }
        Ok((sites, last))
    }

    fn lines(&self) -> Result<Vec<FunctionLines>> {
        let mut merged = BTreeMap::new();
        for image in &self.images {
            let found = self.each_definition(image, |definition, extent| {
                let (sites, last) = self.statements(image, definition, &extent, |_| true)?;
                Ok((extent, sites, last))
            })?;
            let (mut sites, mut extents) = (Vec::new(), foldhash::HashMap::default());
            let key = |site: &Site| site.code.as_ref().map(|it| (it.pc, it.die, it.line));
            for (extent, own, last) in &found {
                extents.extend(own.iter().map(|site| (key(site), (extent, *last))));
                sites.extend(own.iter().cloned());
            }
            self.narrow(&mut sites, &mut Vec::new())?;
            for site in sites {
                let (extent, last) = extents[&key(&site)];
                let (file, first) = (extent.file.clone(), extent.lines.start);
                let owner = (!image.is_kernel(), &image.name);
                let lines = merged.entry((owner, file.clone(), first, site.function.clone()));
                let lines = lines.or_insert_with(|| FunctionLines {
                    function: site.function,
                    module: site.module,
                    file,
                    first,
                    last,
                    probeable: Vec::new(),
                });
                lines.last = lines.last.max(last);
                if site.placement.is_ok() {
                    lines.probeable.extend(site.code.and_then(|code| code.line));
                }
            }
        }
        let mut found: Vec<_> = merged.into_values().collect();
        for lines in &mut found {
            lines.probeable.sort_unstable();
            lines.probeable.dedup();
        }
        Ok(found)
    }

    /// Why a place has no lines, or not the one asked for; `None` if it is the function that is unknown.
    pub(super) fn explain_no_line(&self) -> Result<Option<Diagnostic>> {
        let place = &self.query.place;
        let has_symbol = |image: &Image| {
            let mut functions = image.symbols.functions.iter();
            functions.any(|symbol| self.name.is_source_of(symbol))
        };
        let has_debug = self.has_debug();
        for image in &self.images {
            if !has_debug || self.place.function.is_some() && has_symbol(image) {
                image.need_debug(&format!("`{place}`"))?;
            }
        }
        let error = match (self.lines()?.first(), &self.place.point) {
            (Some(_), Point::Pattern(_)) => {
                not_found(format!("no line with code matches `{place}`"))
                    .help("the pattern must match a whole line; put * at its ends")
            }
            (Some(lines), point) => {
                let (wanted, base) = match *point {
                    Point::RelativeLine(line) => (lines.first.saturating_add(line), lines.first),
                    Point::Line(line) => (line, 0),
                    _ => return Ok(None),
                };
                let all = &lines.probeable;
                let (before, after) = all.split_at(all.partition_point(|line| *line < wanted));
                let near = before.last().into_iter().chain(after.first());
                let near: Vec<_> = near.map(|line| (line - base).to_string()).collect();
                let help = match near.is_empty() {
                    true => format!("no line of {} can be probed", lines.function),
                    false => format!("the nearest in {}: {}", lines.function, near.join(" and ")),
                };
                let file = &lines.file;
                not_found(format!(
                    "no statement starts at `{place}` ({file}:{wanted})"
                ))
                .help(help)
            }
            (None, _) if self.place.function.is_none() => {
                let module = match self.target.program {
                    Some(_) => "",
                    None => "; a module that is not loaded needs its prefix",
                };
                not_found(format!("no function has code at `{place}`"))
                    .help(format!("check the file's name and the line{module}"))
            }
            (None, _)
                if self.without_code()?.is_some()
                    || self.name.exact().is_some()
                        && self.images.iter().any(|image| has_symbol(image)) =>
            {
                not_found(format!("the debug info has no lines for `{place}`"))
                    .help("`probebox funcs` shows the function's file, and whether it has code")
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(error))
    }
}

/// Where the thunks start that hold a method's body without DWARF for it.
fn undescribed_thunks(image: &Image, debug: &DebugInfo, method: &Symbol) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    if !method.name.starts_with("_Z") {
        return Ok(found);
    }
    for copy in image.symbols.named(method.name) {
        let is_thunk =
            thunks::method_of(image, copy.address).is_some_and(|it| it.address == method.address);
        if is_thunk && debug.function_at(copy.address)?.is_none() {
            found.push(copy.address);
        }
    }
    Ok(found)
}
