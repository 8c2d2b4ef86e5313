//! Keeps the sites that a query's file, section, names and types select.

use anyhow::{Result, bail};
use probebox_diagnostic::invalid;
use probebox_glob::Glob;
use rayon::prelude::*;

use super::Search;
use crate::locate::canonical_name;
use crate::place::Point;
use crate::symbols::KERNEL;
use crate::{Query, Site, SiteKind, SourceLine, Target};

/// Queries come from recipes, so the work that one can ask for is bounded.
const MAX_PATTERNS: usize = 1000;
const MAX_REGEX_BYTES: usize = 256 << 10;

pub(super) struct SiteFilter<'a> {
    exclude: Vec<Glob>,
    section: Option<Glob>,
    file: Option<Glob>,
    regex: Option<regex::bytes::Regex>,
    taking: &'a [String],
}

impl<'a> SiteFilter<'a> {
    pub fn new(query: &'a Query) -> Result<Self> {
        if query.exclude.len().max(query.taking.len()) > MAX_PATTERNS {
            bail!(invalid(format!(
                "a query may have at most {MAX_PATTERNS} exclusions or types"
            )));
        }
        let regex = |text: &str| {
            let built = regex::bytes::RegexBuilder::new(text)
                .unicode(false)
                .size_limit(MAX_REGEX_BYTES)
                .build();
            built.map_err(|error| {
                invalid(format!(
                    "`{}` is not a usable regular expression: {error}",
                    text.escape_debug()
                ))
            })
        };
        let exclude = query.exclude.iter().map(|pattern| Glob::new(pattern));
        Ok(Self {
            exclude: exclude.collect::<Result<_, _>>()?,
            section: query.section.as_deref().map(Glob::new).transpose()?,
            file: query.file.as_deref().map(Glob::new).transpose()?,
            regex: query.regex.as_deref().map(regex).transpose()?,
            taking: &query.taking,
        })
    }

    pub fn excludes(&self, site: &Site) -> bool {
        names(site).any(|name| self.exclude.iter().any(|pattern| pattern.matches(name)))
    }

    pub fn apply(&self, target: &Target, mut sites: Vec<Site>) -> Result<Vec<Site>> {
        sites.retain(|site| !self.excludes(site));
        if let Some(section) = &self.section {
            sites.retain(|site| section.matches(&site.section));
        }
        if let Some(regex) = &self.regex {
            sites.retain(|site| names(site).any(|name| regex.is_match(name.as_bytes())));
        }
        if let Some(file) = &self.file {
            need_debug(&sites, "selecting by source file")?;
            let sources = target.sources(&sites.iter().collect::<Vec<_>>())?;
            keep(&mut sites, sources.iter().map(|source| is_in(source, file)));
        }
        if !self.taking.is_empty() {
            let takes = |site: &Site| target.takes(site, self.taking);
            // The first look-up loads the types, which the rest can then share.
            sites.first().map(takes).transpose()?;
            let verdicts = sites.par_iter().map(takes).collect::<Result<Vec<_>>>()?;
            keep(&mut sites, verdicts);
        }
        Ok(sites)
    }
}

/// The names of a site's own function; not those of the code around an inlined copy.
fn names(site: &Site) -> impl Iterator<Item = &str> {
    let own = match site.kind {
        SiteKind::Tracepoint => site.function.split(':').nth(1),
        SiteKind::Marker => site.function.split(':').nth(2),
        _ => site.container.is_none().then_some(site.symbol.as_str()),
    };
    [&site.function]
        .into_iter()
        .chain(&site.aliases)
        .map(String::as_str)
        .chain(own)
}

pub(super) fn is_in(source: &Option<SourceLine>, file: &Glob) -> bool {
    (source.as_ref()).is_some_and(|source| file.matches_path(&source.file))
}

fn keep(sites: &mut Vec<Site>, verdicts: impl IntoIterator<Item = bool>) {
    let mut verdicts = verdicts.into_iter();
    sites.retain(|_| verdicts.next() == Some(true));
}

/// Fails if none of the sites has debug info. Some may lack it, as an out-of-tree module's do.
pub(super) fn need_debug(sites: &[Site], what: &str) -> Result<()> {
    let mut codes = sites.iter().filter_map(|site| site.code.as_ref());
    if codes.clone().all(|code| code.image.debug().is_none())
        && let Some(code) = codes.next()
    {
        code.image.need_debug(what)?;
    }
    Ok(())
}

impl Search<'_> {
    /// Applies the place's own `@FILE`, and the prefix of a module that is built into the kernel.
    pub(super) fn narrow(&self, sites: &mut Vec<Site>, notes: &mut Vec<String>) -> Result<()> {
        if let Some(file) = &self.place.file
            && !matches!(self.place.point, Point::Line(_))
        {
            need_debug(sites, &format!("`@{file}`"))?;
            let file = Glob::new(file)?;
            let sources = self.target.sources(&sites.iter().collect::<Vec<_>>())?;
            let written = sources.iter().map(|source| is_in(source, &file));
            let units = self.target.unit_files(sites)?;
            let scores: Vec<_> = written
                .zip(&units)
                .map(|(written, unit)| u8::from(written) + u8::from(file.matches_path(unit)))
                .collect();
            // A file that another includes is compiled twice; its own name then means its own unit.
            let best = scores.iter().copied().fold(1, u8::max);
            keep(sites, scores.iter().map(|score| *score == best));
        }

        let module = self.place.module.as_deref();
        let module = module.filter(|module| *module != KERNEL && self.images[0].is_kernel());
        let built_in = |module| self.target.locator.built_in(&canonical_name(module));
        let Some(path) = module.and_then(built_in) else {
            return Ok(());
        };
        if self.name.exact().is_some() && sites.len() <= 1 {
            return Ok(());
        }
        let Some(debug) = self.images[0].debug() else {
            notes.push(format!("{path} is built in, and without debug info its functions cannot be told from the rest of the kernel"));
            return Ok(());
        };
        // A module is one file of its own name, or else is taken to be its whole folder.
        let units = self.target.unit_files(sites)?;
        let own = format!("{path}.c");
        let defined = debug.reading(|| debug.definitions_in(&own, None))?;
        let folder = path.rsplit_once('/').map_or(&*path, |(folder, _)| folder);
        let folder = Glob::new(if defined.is_empty() { folder } else { &own })?;
        let inside: Vec<_> = units.iter().map(|unit| folder.matches_path(unit)).collect();
        if self.name.exact().is_none() || inside.contains(&true) {
            keep(sites, inside);
        }
        Ok(())
    }
}
