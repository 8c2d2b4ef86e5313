//! What a run would arm, without arming it.

use anyhow::Result;
use probebox_debuginfo::split_definition;
use probebox_output::Group;
use probebox_probe::{Backend, Probe};
use probebox_sandbox::protocol::{Answer, Lookup, Request, SiteQuery};

use crate::error::{Reply, reply, written};
use crate::event::attachment::Field;
use crate::event::router::Router;
use crate::guest::driver::{Driver, spawn_worker};
use crate::guest::output::Output;
use crate::ids::RequestId;
use crate::mode::{Mode, Notice};
use crate::report::{Planned, Report, SiteInfo, Stopped, Summary};
use crate::request::check::FieldOrigin;
use crate::request::probes::ProbeTable;
use crate::request::resolver::Resolver;
use crate::request::spec::ParsedRequest;
use crate::{Job, Probing};

/// Calls the recipe's `start`, and reports the sites and skips of the probes that it asks for.
/// `with_sources` adds each one's file and line, which takes DWARF.
pub fn plan(
    job: &Job,
    probing: &Probing<'_>,
    backend: &impl Backend,
    with_sources: bool,
    report: &mut dyn Report,
) -> Result<Summary> {
    let worker = spawn_worker(job)?;
    let resolver = Resolver::new(probing, &job.args, job.budgets.max_sites, with_sources);
    let mut planner = Planner::new(resolver, backend.unwinds_through_returns());
    let mut sites = 0;
    Driver::new(job, worker, &mut planner, report).start(|imports| {
        sites = imports.mode.describe(backend, &imports.router)?;
        Ok(())
    })?;
    let summary = Summary {
        sites,
        skipped: planner.resolver.skipped(),
        ..Summary::empty(Stopped::Planned)
    };
    written(report.summary(&summary))?;
    Ok(summary)
}

/// The probes for an operator's own `PLACE [VALUE]...`, with no recipe in between.
pub fn define(
    probing: &Probing<'_>,
    definition: &str,
    inlines: bool,
    max_sites: usize,
    report: &mut dyn Report,
) -> Result<Vec<(SiteInfo, Probe)>> {
    let typed = [definition.to_owned()];
    let mut planner = Planner::new(Resolver::new(probing, &typed, max_sites, false), true);
    let (place, reads) = split_definition(definition)?;
    let sites = planner.resolver.search(&SiteQuery {
        place,
        inlines,
        ..SiteQuery::default()
    })?;
    let spec = ParsedRequest::parse(Request {
        sites,
        reads,
        ..Request::default()
    })?;
    let spec = ParsedRequest {
        is_persistent: true,
        ..spec
    };
    let added = planner.add(&spec, &mut Router::default());
    Output::new(report).tell(planner.notices())?;
    added?;
    planner.shown()
}

struct Planner<'a> {
    resolver: Resolver<'a>,
    unwinds_through_returns: bool,
    probes: ProbeTable,
    planned: Vec<Notice>,
}

impl<'a> Planner<'a> {
    fn new(resolver: Resolver<'a>, unwinds_through_returns: bool) -> Self {
        Self {
            resolver,
            unwinds_through_returns,
            probes: ProbeTable::default(),
            planned: Vec::new(),
        }
    }

    fn add(&mut self, spec: &ParsedRequest, router: &mut Router) -> Result<()> {
        for (site, checked) in self.resolver.attach(spec, router)? {
            (self.probes).add(spec, site, checked, self.unwinds_through_returns);
        }
        Ok(())
    }

    /// Takes the probes that are sites of the recipe's.
    fn shown(&mut self) -> Result<Vec<(SiteInfo, Probe)>> {
        let mut probes = Vec::from_iter(std::mem::take(&mut self.probes.pending).into_values());
        probes.retain(|probe| !self.probes.uses[probe.id].is_hidden);
        let sites = Vec::from_iter(probes.iter().map(|probe| self.probes.site(probe).0));
        Ok(self
            .resolver
            .describe(&sites)?
            .into_iter()
            .zip(probes)
            .collect())
    }

    /// Returns how many sites would be armed.
    fn describe(&mut self, backend: &impl Backend, router: &Router) -> Result<u64> {
        let shown = self.shown()?;
        let plan = backend.plan(shown.iter().map(|(_, it)| it.clone()).collect())?;
        let mut refused = Vec::new();
        for ((site, probe), description) in shown.into_iter().zip(backend.describe(&plan)) {
            let attachment = self.probes.first(probe.id);
            let description = match description {
                Ok(description) => description,
                Err(why) => {
                    refused.push((router.attachment(attachment).site, why));
                    continue;
                }
            };
            let (mut texts, at_exit) = (description.fetch.into_iter(), self.probes.site(&probe).1);
            let fetch = |(field, origin): &(Field, FieldOrigin)| {
                let text = match origin {
                    FieldOrigin::Fetch(it) if it.at_exit == at_exit => match it.access.addend {
                        0 => Ok(texts.next()?),
                        addend => Ok(format!("{} {addend:+}", texts.next()?)),
                    },
                    FieldOrigin::Missing(why) if !at_exit => Err(why.clone()),
                    _ => return None,
                };
                Some((field.name.to_string(), text))
            };
            let slots = self.probes.checked(attachment).slots();
            let planned = Planned {
                mechanism: description.mechanism.into(),
                definition: description.definition,
                fetch: slots.iter().filter_map(fetch).collect(),
            };
            self.planned.push(Notice::Site(site, planned));
        }
        self.resolver.refuse(refused, self.planned.is_empty())?;
        Ok(self.planned.len() as u64)
    }
}

impl Mode for Planner<'_> {
    fn lookup(&mut self, lookup: &Lookup) -> Result<Answer> {
        self.resolver.lookup(lookup)
    }

    fn attach(&mut self, spec: &ParsedRequest, router: &mut Router) -> Reply<()> {
        reply(self.add(spec, router))
    }

    fn remove(&mut self, request: RequestId, router: &mut Router) -> Result<()> {
        self.resolver.remove(request);
        (self.probes).abandon(|id, _| router.has_gone(id, request));
        Ok(())
    }

    fn gained(&mut self, _: RequestId, _: &mut Router) -> Result<Vec<Group>> {
        Ok(Vec::new())
    }

    fn notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut self.planned);
        notices.extend(self.resolver.notices());
        notices
    }
}
