//! Answers a recipe's look-ups from the target, and numbers the sites that it finds.

use std::ops::Range;

use anyhow::{Result, bail};
use foldhash::HashMap;
use probebox_debuginfo::{self as debuginfo, Found, PlaceSpec, Site, split_definition};
use probebox_diagnostic::{DiagnosticKind, invalid, not_found, refused};
use probebox_policy::module_of_file;
use probebox_process::Targets;
use probebox_sandbox::protocol::{self as wit, Answer, Lookup, PAGE, SiteQuery};

use crate::ids::SiteId;
use crate::report::SiteInfo;

const MAX_SITES: usize = 500_000;
const MAX_QUERIES: usize = 16_384;
const MAX_QUERY_BYTES: usize = 16_384;

pub(crate) struct FoundSites<'a> {
    pub targets: Targets<'a>,
    /// What the operator should know about the searches so far.
    pub notes: Vec<String>,
    args: &'a [String],
    sites: Vec<Site>,
    found: HashMap<SiteQuery, Range<usize>>,
}

impl<'a> FoundSites<'a> {
    pub fn new(targets: Targets<'a>, args: &'a [String]) -> Self {
        Self {
            targets,
            args,
            notes: Vec::new(),
            sites: Vec::new(),
            found: HashMap::default(),
        }
    }

    pub fn site(&self, SiteId(id): SiteId) -> Result<&Site> {
        let site = self.sites.get(id as usize);
        site.ok_or_else(|| invalid(format!("there is no site with the id {id}")).into())
    }

    pub fn answer(&mut self, lookup: &Lookup) -> Result<Answer> {
        let (targets, kernel) = (self.targets, self.targets.kernel);
        let source = |file: &str, line| wit::Source {
            file: file.into(),
            line,
        };
        Ok(match lookup {
            Lookup::Release => Answer::Text(kernel.release().into()),
            Lookup::Architecture => Answer::Text(kernel.arch().as_str().into()),
            Lookup::Modules => Answer::Texts(kernel.modules()?),
            Lookup::Sites { query, start } => {
                let page = self.search(query)?.skip(*start as usize).take(PAGE);
                Answer::Sites(
                    page.map(|id| shown_to_recipe(id as u32, &self.sites[id]))
                        .collect(),
                )
            }
            Lookup::Sources(ids) if ids.len() > MAX_SITES => {
                bail!(invalid(format!(
                    "sources are limited to {MAX_SITES} sites at a time"
                )));
            }
            Lookup::Sources(ids) => {
                let sites = ids
                    .iter()
                    .map(|&id| self.site(SiteId(id)))
                    .collect::<Result<Vec<_>>>()?;
                let sources = targets.sources(&sites)?.into_iter();
                Answer::Sources(
                    sources
                        .map(|found| found.map(|at| source(&at.file, at.line)))
                        .collect(),
                )
            }
            Lookup::Variables(id) => {
                let convert = |variable: debuginfo::Variable| wit::Variable {
                    name: variable.name,
                    type_name: variable.type_name,
                    parameter: variable.is_parameter,
                    available: variable.available,
                };
                Answer::Variables(
                    targets
                        .variables(self.site(SiteId(*id))?)?
                        .into_iter()
                        .map(convert)
                        .collect(),
                )
            }
            Lookup::Lines(place) => {
                let functions = targets.lines(&debuginfo::Query::new(self.place(place)?))?;
                let lines = functions
                    .iter()
                    .flat_map(|f| f.probeable.iter().map(|&line| source(&f.file, line)));
                Answer::Lines(lines.collect())
            }
            Lookup::Members(name) => {
                let (module, name) = name
                    .split_once(':')
                    .filter(|(_, name)| !name.starts_with(':'))
                    .map_or((None, &**name), |(module, name)| (Some(module), name));
                module.map_or(Ok(()), |module| self.may_open(module))?;
                let convert = |debuginfo::Member {
                                   name,
                                   type_name,
                                   value,
                               }| wit::Member {
                    name,
                    type_name,
                    value,
                };
                Answer::Members(
                    targets
                        .members(module, name)?
                        .into_iter()
                        .map(convert)
                        .collect(),
                )
            }
        })
    }

    fn place(&self, text: &str) -> Result<PlaceSpec> {
        let place: PlaceSpec = text.parse()?;
        place
            .module()
            .map_or(Ok(()), |module| self.may_open(module))?;
        if place.reads_source() {
            self.typed_by_operator(text, "search source text")?;
        }
        Ok(place)
    }

    /// A module's file of the recipe's choosing would have root parse anything, and redefine what grants mean.
    fn may_open(&self, module: &str) -> Result<()> {
        match module_of_file(module) {
            Some(_) => self.typed_by_operator(module, "name a file"),
            // A way round through some folder would tell whether that exists.
            None if module.split('/').any(|part| part == "..") => {
                self.typed_by_operator(module, "use `..` in a path")
            }
            None => Ok(()),
        }
    }

    fn typed_by_operator(&self, text: &str, doing: &str) -> Result<()> {
        let starts_with_it = |arg: &str| {
            arg.strip_prefix(text)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', ' ']))
                || split_definition(arg).is_ok_and(|(place, _)| place == text)
        };
        let values = |arg: &'a String| {
            [
                Some(arg.as_str()),
                arg.split_once('=').map(|(_, value)| value),
            ]
        };
        if self
            .args
            .iter()
            .flat_map(values)
            .flatten()
            .any(starts_with_it)
        {
            return Ok(());
        }
        let message = format!(
            "a recipe may {doing} only as its arguments say, and `{text}` is not among them"
        );
        Err(refused(message).into())
    }

    /// The same query always gives the same ids, which a replay relies on.
    pub fn search(&mut self, query: &SiteQuery) -> Result<Range<usize>> {
        if let Some(ids) = self.found.get(query) {
            return Ok(ids.clone());
        }
        let names = query.names().into_iter().flatten();
        if names.map(|text| text.len() + 1).sum::<usize>() > MAX_QUERY_BYTES {
            bail!(invalid(format!(
                "a query is limited to {MAX_QUERY_BYTES} bytes"
            )));
        }
        let found = self.first_found(query)?;
        let ids = self.sites.len()..self.sites.len() + found.sites.len();
        if ids.end > MAX_SITES || self.found.len() == MAX_QUERIES {
            let message = format!(
                "the recipe passed the limit of {MAX_QUERIES} searches or {MAX_SITES} sites found"
            );
            bail!(refused(message));
        }
        self.sites.extend(found.sites);
        self.notes.extend(found.notes);
        self.found.insert(query.clone(), ids.clone());
        Ok(ids)
    }

    /// The sites of the first of a query's places that can be probed, or else of the first that has any.
    fn first_found(&self, query: &SiteQuery) -> Result<Found> {
        if query.or_else.is_empty() {
            return self.found_at(&query.place, query);
        }
        let (mut skipped, mut lacks) = (None, Vec::new());
        for place in [&query.place].into_iter().chain(&query.or_else) {
            match self.found_at(place, query) {
                Ok(found) if found.sites.iter().any(|site| site.placement.is_ok()) => {
                    return Ok(found);
                }
                Ok(found) => skipped = skipped.or(Some(found)),
                Err(error) if DiagnosticKind::NotFound.is(&error) => {
                    lacks.extend(error.to_string().lines().next().map(str::to_owned));
                }
                Err(error) => return Err(error),
            }
        }
        let message = format!(
            "none of the recipe's places exists here: {}",
            lacks.join("; ")
        );
        skipped.ok_or_else(|| not_found(message).into())
    }

    fn found_at(&self, place: &str, query: &SiteQuery) -> Result<Found> {
        self.targets.sites(&debuginfo::Query {
            place: self.place(place)?,
            at_return: query.at_return,
            inlines: query.inlines,
            exclude: query.exclude.clone(),
            section: query.section.clone(),
            file: query.file.clone(),
            regex: query.regex.clone(),
            taking: query.taking.clone(),
            callees: query.callees,
        })
    }
}

fn shown_to_recipe(id: u32, site: &Site) -> wit::Site {
    wit::Site {
        id,
        function: site.function.clone(),
        symbol: site.symbol.clone(),
        offset: site.offset,
        module: site.module.clone(),
        section: site.section.clone(),
        kind: site.kind.as_str().into(),
        returns: site.is_return,
        skip: site
            .placement
            .as_ref()
            .err()
            .map(|skip| skip.reason.as_str().into()),
    }
}

impl SiteInfo {
    /// How a site is shown.
    pub fn new(site: &Site, source: Option<debuginfo::SourceLine>) -> Self {
        Self {
            function: site.function.clone(),
            symbol: site.symbol.clone(),
            offset: site.offset,
            module: site.module.clone(),
            section: site.section.clone(),
            address: (site.address != 0 || !site.section.is_empty()).then_some(site.address),
            kind: site.kind.as_str().into(),
            returns: site.is_return,
            source: source.map(|source| (source.file, source.line)),
        }
    }
}
