//! What a run would arm, without arming it.

use anyhow::Result;
use probebox_debuginfo::{Site, split_definition};
use probebox_output::Group;
use probebox_probe::Probe;
use probebox_sandbox::protocol::{Answer, Lookup, Request, SiteQuery};
use probebox_tracefs::{self as tracefs, Features};

use crate::backend::{Backend, Notice};
use crate::error::{Reply, reply, written};
use crate::event::router::Router;
use crate::guest::driver::{Driver, spawn_worker};
use crate::guest::output::Output;
use crate::report::{Planned, Report, SiteInfo, Stopped, Summary};
use crate::request::check::{Checked, Origin};
use crate::request::lower::{Lowered, lower};
use crate::request::resolver::Resolver;
use crate::request::spec::Spec;
use crate::{Job, Probing};

/// Calls the recipe's `start`, and reports the sites and skips of the probes that it asks for.
/// `with_sources` adds each one's file and line, which takes DWARF.
pub fn plan(
    job: &Job,
    probing: &Probing<'_>,
    features: &Features,
    with_sources: bool,
    report: &mut dyn Report,
) -> Result<Summary> {
    let worker = spawn_worker(job)?;
    let resolver = Resolver::new(probing, &job.args, job.budgets.max_sites, with_sources);
    let mut planner = Planner::new(resolver, features);
    let mut sites = 0;
    Driver::new(job, worker, &mut planner, report).start(|imports| {
        sites = imports.backend.describe(probing, &imports.router)?;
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
    let features = Features::assumed();
    let mut planner = Planner::new(Resolver::new(probing, &typed, max_sites, false), &features);
    let (place, reads) = split_definition(definition)?;
    let sites = planner.resolver.search(&SiteQuery {
        place,
        inlines,
        ..SiteQuery::default()
    })?;
    let spec = Spec::parse(Request {
        sites,
        reads,
        ..Request::default()
    })?;
    let spec = Spec {
        is_lasting: true,
        ..spec
    };
    let added = planner.add(&spec, &mut Router::default());
    Output::new(report).tell(planner.notices())?;
    added?;
    let infos = planner.resolver.describe(&planner.sites())?;
    Ok(infos
        .into_iter()
        .zip(planner.lowered.into_iter().map(|lowered| lowered.probe))
        .collect())
}

struct Planner<'a> {
    resolver: Resolver<'a>,
    features: &'a Features,
    /// By tap.
    checked: Vec<Checked>,
    lowered: Vec<Lowered>,
    planned: Vec<Notice>,
}

impl<'a> Planner<'a> {
    fn new(resolver: Resolver<'a>, features: &'a Features) -> Self {
        Self {
            resolver,
            features,
            checked: Vec::new(),
            lowered: Vec::new(),
            planned: Vec::new(),
        }
    }

    fn add(&mut self, spec: &Spec, router: &mut Router) -> Result<()> {
        for (tap, checked) in self.resolver.attach(spec, router)? {
            let lowered = lower(spec, tap, &checked, self.features).into_iter();
            self.lowered.extend(lowered.filter(|it| !it.is_hidden));
            self.checked.push(checked);
        }
        Ok(())
    }

    fn sites(&self) -> Vec<&Site> {
        let site = |lowered: &Lowered| {
            let checked = &self.checked[lowered.tap as usize];
            checked
                .exit()
                .filter(|_| lowered.is_exit(checked))
                .unwrap_or(checked.site())
        };
        self.lowered.iter().map(site).collect()
    }

    /// Returns how many sites would be armed.
    fn describe(&mut self, probing: &Probing<'_>, router: &Router) -> Result<u64> {
        let probes = self
            .lowered
            .iter()
            .map(|lowered| lowered.probe.clone())
            .collect();
        let plan = tracefs::plan(probes, self.features, probing.options)?;
        let mut refused = Vec::new();
        for (index, (site, lowered)) in self
            .resolver
            .describe(&self.sites())?
            .into_iter()
            .zip(&self.lowered)
            .enumerate()
        {
            let description = plan.describe(index);
            if let Some(detail) = description.refusal {
                refused.push((router.tap(lowered.tap).site, detail));
                continue;
            }
            let mut texts = description.fetch.into_iter();
            let checked = &self.checked[lowered.tap as usize];
            let at_exit = lowered.is_exit(checked);
            let fetch = checked
                .slots()
                .iter()
                .filter_map(|(field, origin)| match origin {
                    Origin::Fetch(fetch) if fetch.at_exit == at_exit => {
                        let text = match (texts.next()?, fetch.access.addend) {
                            (text, 0) => text,
                            (text, addend) => format!("{text} {addend:+}"),
                        };
                        Some((field.name.to_string(), Ok(text)))
                    }
                    Origin::Missing(why) if !at_exit => {
                        Some((field.name.to_string(), Err(why.clone())))
                    }
                    _ => None,
                });
            let planned = Planned {
                mechanism: description.mechanism.as_str().into(),
                definition: description.definition,
                fetch: fetch.collect(),
            };
            self.planned.push(Notice::Site(site, planned));
        }
        self.resolver.refuse(refused, self.planned.is_empty())?;
        Ok(self.planned.len() as u64)
    }
}

impl Backend for Planner<'_> {
    fn lookup(&mut self, lookup: &Lookup) -> Result<Answer> {
        self.resolver.lookup(lookup)
    }

    fn attach(&mut self, spec: &Spec, router: &mut Router) -> Reply<()> {
        reply(self.add(spec, router))
    }

    fn remove(&mut self, probe: u32, router: &mut Router) -> Result<()> {
        self.resolver.remove(probe);
        self.lowered
            .retain(|lowered| router.tap(lowered.tap).probe != probe);
        Ok(())
    }

    fn gained(&mut self, _: u32, _: &mut Router) -> Result<Vec<Group>> {
        Ok(Vec::new())
    }

    fn notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut self.planned);
        notices.extend(self.resolver.notices());
        notices
    }
}
