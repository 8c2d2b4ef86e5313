//! What only a program has: markers, symbol versions, IFUNCs and names in namespaces.

use anyhow::{Result, bail};
use probebox_diagnostic::{Diagnostic, invalid, not_found};
use probebox_glob::Glob;

use super::Search;
use crate::demangle::{self, Parts};
use crate::error::{clauses, did_you_mean};
use crate::image::Image;
use crate::place::{CodePlace, Point, is_source_file};
use crate::program::Program;
use crate::site::Code;
use crate::symbols::Symbol;
use crate::{Site, SiteKind, Target};

impl Target {
    pub(super) fn marker_sites(&self, provider: &str, name: &str) -> Result<Vec<Site>> {
        let Some(program @ Program { image, .. }) = &self.program else {
            bail!(
                invalid("only a program has USDT markers")
                    .help("the kernel's are tracepoint:GROUP:NAME")
            );
        };
        let (providers, names) = (Glob::new(provider)?, Glob::new(name)?);
        let mut sites = Vec::new();
        for marker in program.markers()? {
            if !providers.matches(marker.provider) || !names.matches(marker.name) {
                continue;
            }
            let pc = marker.address;
            let function = format!("usdt:{}:{}", marker.provider, marker.name);
            let placement = program.marker_placement(marker)?;
            let mut site =
                Site::without_code(function, image.name.clone(), SiteKind::Marker, placement);
            let symbol = image.symbols.containing(pc);
            if let Some(symbol) = symbol {
                site.container_aliases = super::other_names(image, symbol, "");
                (site.symbol, site.offset) = (symbol.shown().to_owned(), pc - symbol.address);
            }
            let section = image.sections.iter().find(|it| it.range.contains(&pc));
            sites.push(Site {
                section: section.map_or("", |it| it.name).to_owned(),
                address: pc,
                code: Some(Code {
                    image: image.clone(),
                    pc,
                    start: symbol.map_or(pc, |symbol| symbol.address),
                    at_entry: false,
                    die: None,
                    line: None,
                }),
                ..site
            });
        }
        if program.markers()?.is_empty() {
            bail!(
                not_found(format!("{} has no USDT markers", image.name))
                    .help("probe its functions, or build it with sys/sdt.h")
            );
        }
        if sites.is_empty() {
            let path = &image.name;
            let what = format!("no marker in {path} matches `usdt:{provider}:{name}`");
            let help = format!("list them with `probebox funcs '{path}:usdt:*:*'`");
            bail!(not_found(what).help(help));
        }
        Ok(sites)
    }
}

/// Makes what follows a place's `@` part of its name, if that is a version rather than a file.
pub(super) fn join_version(program: &Program, place: &mut CodePlace) {
    let image = &program.image;
    let (Some(function), Some(after)) = (&place.function, &place.file) else {
        return;
    };
    let mut versions = image.symbols.functions.iter().chain(&program.unresolved);
    let is_version = after.starts_with('@')
        || !is_source_file(after) && image.debug().is_none()
        || versions.any(|it| Parts::of(it.name).version.trim_start_matches('@') == after);
    if is_version {
        place.function = Some(format!("{function}@{after}"));
        place.file = None;
        if let Point::Line(line) = place.point {
            place.point = Point::RelativeLine(line);
        }
    }
}

impl Search<'_> {
    /// A skip for each IFUNC whose implementations are not known.
    pub(super) fn unresolved(&self) -> Vec<Site> {
        let Some(program @ Program { image, .. }) = &self.target.program else {
            return Vec::new();
        };
        let unresolved = program.unresolved.iter();
        let mut wanted: Vec<_> = unresolved.filter(|it| self.name.is(it)).collect();
        wanted.dedup_by_key(|symbol| symbol.address);
        let why = "it is an IFUNC, and the code that it chooses is not certain to be in this file, \
                   as the vDSO's is not; name an implementation, for which the debug package has the symbols";
        let site = |symbol: &Symbol| Site::no_instance(&symbol.function(), image, why);
        wanted.into_iter().map(site).collect()
    }

    pub(super) fn explain_no_function(&self, image: &Image) -> Diagnostic {
        let (path, wanted, refused) = (&image.name, self.wanted(), clauses(&image.refused));
        let help = (self.suggestion(image, &wanted)).filter(|_| self.place.file.is_none());
        let help = help.unwrap_or_else(|| match image.debug() {
            Some(_) => format!("`probebox funcs '{path}:*'` lists its functions"),
            None => "if it is static or inlined, install the debug package; \
                     if it is a library's, name the library"
                .into(),
        });
        let what = format!("there is no function `{wanted}` in {path}{refused}");
        not_found(what).help(help)
    }

    /// The same name in a namespace, with other parameters or in another version; or else a near one.
    fn suggestion(&self, image: &Image, wanted: &str) -> Option<String> {
        let leaf = |name: &str| {
            let name = demangle::without_arguments(name.split(['(', '@']).next().unwrap_or(name));
            name.rsplit("::").next().unwrap_or("").to_owned()
        };
        let wanted_leaf = leaf(self.name.exact()?);
        let (mut all, mut namesakes) = (Vec::new(), Vec::new());
        for symbol in &image.symbols.functions {
            let name = symbol.function().into_owned();
            if leaf(&name) == wanted_leaf && !name.contains('{') {
                let signature = demangle::signatures(symbol.base()).pop();
                namesakes.push(format!("`{}`", signature.as_ref().unwrap_or(&name)));
            }
            all.push(name);
        }
        namesakes.sort();
        namesakes.dedup();
        namesakes.truncate(4);
        match namesakes.is_empty() {
            true => did_you_mean(wanted, all.iter().map(String::as_str)),
            false => Some(format!("did you mean {}?", namesakes.join(" or "))),
        }
    }
}
