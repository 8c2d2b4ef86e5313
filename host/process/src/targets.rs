//! Puts each question to the kernel or to the program that it is about.

use std::sync::Arc;

use anyhow::{Result, bail};
use probebox_debuginfo::{
    Found, FunctionLines, Member, Query, Site, SourceLine, Target, TypedValue, ValueSpec, Variable,
};
use probebox_diagnostic::{DiagnosticKind, not_found};
use probebox_policy::{Grants, module_of_file};

use crate::Programs;
use crate::parser::{ParsedProgram, ParserRequest};

/// The kernel and the programs, behind the same questions as a [`Target`] answers.
#[derive(Clone, Copy)]
pub struct Targets<'a> {
    /// For places with no prefix, or with that of a module.
    pub kernel: &'a Target,
    /// For places whose prefix is a path or a library's short name.
    pub programs: &'a Programs,
    /// Set when it is a recipe that asks.
    pub grants: Option<&'a Grants>,
}

impl Targets<'_> {
    /// The program that a place's prefix names. A kernel module goes before a library of its name.
    fn program(&self, prefix: Option<&str>) -> Result<Option<Arc<ParsedProgram>>> {
        let Some(prefix) = prefix.filter(|prefix| module_of_file(prefix).is_none()) else {
            return Ok(None);
        };
        let is_path = prefix.contains('/');
        let may_be_file = self.programs.has_short_names() || prefix.starts_with("lib");
        if !is_path && (!may_be_file || self.kernel.has_module(prefix)) {
            return Ok(None);
        }
        if !is_path && !self.programs.has_short_names() {
            bail!(
                not_found(format!("the kernel has no module `{prefix}`"))
                    .help("for a library, give its path, or say whose it is with -p or -c")
            );
        }
        self.programs.named(prefix, self.grants).map(Some)
    }

    /// Where a query would put probes.
    pub fn sites(&self, query: &Query) -> Result<Found> {
        match self.program(query.place.module())? {
            Some(program) => program.sites(query),
            None => self.kernel.sites(query).map_err(|error| {
                let is_bare = query.place.module().is_none() && self.programs.has_short_names();
                match is_bare && DiagnosticKind::NotFound.is(&error) {
                    true => not_found(format!("{error:#}"))
                        .help("in a program, write /PATH:FUNC or libc:FUNC")
                        .into(),
                    false => error,
                }
            }),
        }
    }

    /// The lines of a query's functions, and which can be probed.
    pub fn lines(&self, query: &Query) -> Result<Vec<FunctionLines>> {
        match self.program(query.place.module())? {
            Some(program) => program.ask(&ParserRequest::Lines(query.clone())),
            None => self.kernel.lines(query),
        }
    }

    /// The text of a file that [`Self::lines`] named for this query.
    pub fn source_text(&self, query: &Query, file: &str) -> Result<String> {
        match self.program(query.place.module())? {
            Some(program) => program.ask(&ParserRequest::SourceText(file.into())),
            None => self.kernel.source_text(file),
        }
    }

    /// The fields of a type, in the module or program that `prefix` names.
    pub fn members(&self, prefix: Option<&str>, type_name: &str) -> Result<Vec<Member>> {
        match self.program(prefix)? {
            Some(program) => program.ask(&ParserRequest::Members(type_name.into())),
            None => self.kernel.members(prefix, type_name),
        }
    }

    /// Each site's line of source, where it is known.
    pub fn sources(&self, sites: &[&Site]) -> Result<Vec<Option<SourceLine>>> {
        let share =
            |a: &Site, b: &Site| a.module == b.module || !(a.is_in_program() || b.is_in_program());
        let mut sources = Vec::new();
        for sites in sites.chunk_by(|a, b| share(a, b)) {
            sources.extend(match self.programs.of(sites[0]) {
                Some(program) => program.sources(sites)?,
                None => self.kernel.sources(sites)?,
            });
        }
        Ok(sources)
    }

    /// The parameters and locals that are in scope at a site.
    pub fn variables(&self, site: &Site) -> Result<Vec<Variable>> {
        match self.programs.of(site) {
            Some(program) => program.ask(&ParserRequest::Variables(site.handle)),
            None => self.kernel.variables(site),
        }
    }

    /// How to read what `spec` names at a site.
    pub fn values(&self, site: &Site, spec: &ValueSpec) -> Result<Vec<TypedValue>> {
        match self.programs.of(site) {
            Some(program) => program.ask(&ParserRequest::Values(site.handle, spec.clone())),
            None => self.kernel.values(site, spec),
        }
    }

    /// Where the function of an entry site returns.
    pub fn return_site(&self, site: &Site) -> Result<Site> {
        match self.programs.of(site) {
            Some(program) => program.return_site(site),
            None => self.kernel.return_site(site),
        }
    }
}
