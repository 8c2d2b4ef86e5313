//! Turns a recipe's requests into checked sites, within the site budget.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use foldhash::HashSet;
use probebox_debuginfo::Site;
use probebox_diagnostic::{refused, unavailable};
use probebox_policy::Grants;
use probebox_process::{RewrittenFile, Targets};
use probebox_sandbox::protocol::{Answer, Lookup, SiteQuery};

use crate::Probing;
use crate::backend::Notice;
use crate::error::reply;
use crate::event::router::Router;
use crate::event::tap::Tap;
use crate::report::SiteInfo;
use crate::request::catalog::Catalog;
use crate::request::check::{Checked, Checker, Origin, POLICY, REFUSED, Rejected, UNAVAILABLE};
use crate::request::spec::Spec;
use crate::request::usage;

/// Something is kept of each site that was ever armed, so adding and removing has an end too.
const MAX_TAPS: usize = 250_000;
const MAX_WARNINGS: usize = 256;
/// Between two looks at the programs' files.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The reason for a site whose file has changed under it.
const REPLACED: &str = "replaced";
/// The reason for a site that has stopped firing during the run.
const SILENCED: &str = "silenced";

pub(crate) struct Resolver<'a> {
    catalog: Catalog<'a>,
    grants: &'a Grants,
    max_sites: usize,
    /// How much of the site budget each probe holds.
    held: Vec<usize>,
    /// Look up where skipped sites are in the source, which takes DWARF.
    with_sources: bool,
    skipped: HashSet<(u32, &'static str)>,
    /// The sites in programs that have been attached.
    in_programs: Vec<u32>,
    programs_checked: Instant,
    /// The paths of the programs whose sites no longer fit their contents.
    rewritten: HashSet<String>,
    warned: HashSet<String>,
    notices: Vec<Notice>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        probing: &Probing<'a>,
        args: &'a [String],
        max_sites: usize,
        with_sources: bool,
    ) -> Self {
        let targets = Targets {
            kernel: probing.target,
            programs: probing.programs,
            grants: Some(probing.grants),
        };
        Self {
            catalog: Catalog::new(targets, args),
            grants: probing.grants,
            max_sites,
            held: Vec::new(),
            with_sources,
            skipped: HashSet::default(),
            in_programs: Vec::new(),
            programs_checked: Instant::now(),
            rewritten: HashSet::default(),
            warned: HashSet::default(),
            notices: Vec::new(),
        }
    }

    pub fn lookup(&mut self, lookup: &Lookup) -> Result<Answer> {
        Ok(reply(self.catalog.answer(lookup))?.unwrap_or_else(Answer::Failed))
    }

    pub fn search(&mut self, query: &SiteQuery) -> Result<Vec<u32>> {
        Ok(self.catalog.search(query)?.map(|id| id as u32).collect())
    }

    /// Adds the probe to the router, and returns its taps by their ids there.
    pub fn attach(&mut self, spec: &Spec, router: &mut Router) -> Result<Vec<(u32, Checked)>> {
        let mut rejected = Vec::new();
        let checked = self.check(spec, router, &mut rejected);
        self.skip(rejected)?;
        let (sites, checked): (Vec<u32>, Vec<Checked>) = checked?.into_iter().unzip();
        self.warn_of_values(spec, &checked);
        let in_programs = sites
            .iter()
            .zip(&checked)
            .filter(|(_, it)| it.file().is_some());
        self.in_programs.extend(in_programs.map(|(id, _)| id));
        let tap = |(site, checked): (u32, &Checked)| Tap {
            probe: router.next_probe(),
            site,
            function: checked.site().function.clone(),
            module: checked.site().module.clone(),
            returns: checked.site().is_return,
            fields: checked
                .slots()
                .iter()
                .map(|(field, _)| field.clone())
                .collect(),
        };
        let taps = sites.into_iter().zip(&checked).map(tap).collect();
        let first = router.next_tap();
        router.add(spec, taps);
        self.held.push(cost(spec, checked.len()));
        Ok((first..).zip(checked).collect())
    }

    pub fn remove(&mut self, probe: u32) {
        self.held[probe as usize] = 0;
    }

    fn check(
        &self,
        spec: &Spec,
        router: &Router,
        rejected: &mut Vec<(u32, Rejected)>,
    ) -> Result<Vec<(u32, Checked)>> {
        let mut checker = Checker::new(self.catalog.targets, self.grants, spec);
        let mut seen = HashSet::default();
        let mut admitted = Vec::new();
        for &id in &spec.request.sites {
            let site = self.catalog.site(id)?;
            // Two searches may find the same site, and one call is one hit.
            let identity = (
                &site.module,
                &site.symbol,
                site.offset,
                site.address,
                site.is_return,
                site.placement.as_ref().ok(),
            );
            if seen.insert((identity, site.container.as_ref().map(|_| &site.function))) {
                match checker.admit(site)? {
                    Ok(_) if self.rewritten.contains(&site.module) => {
                        let detail =
                            format!("{} has been overwritten since it was read", site.module);
                        rejected.push((
                            id,
                            Rejected {
                                reason: REPLACED,
                                detail,
                            },
                        ));
                    }
                    Ok(site) => admitted.push((id, site)),
                    Err(why) => rejected.push((id, why)),
                }
            }
        }
        let wanted = self.held.iter().sum::<usize>() + cost(spec, admitted.len());
        if wanted > self.max_sites {
            return Err(refused(format!(
                "the recipe asks for {wanted} sites, and the limit is {}\nhelp: narrow the pattern, or give --max-sites {wanted}",
                self.max_sites
            ))
            .into());
        }
        if router.next_tap() as usize + admitted.len() > MAX_TAPS.max(self.max_sites) {
            return Err(refused(format!(
                "the recipe passed the limit of {MAX_TAPS} sites armed in one run"
            ))
            .into());
        }
        let (ids, admitted): (Vec<u32>, Vec<_>) = admitted.into_iter().unzip();
        let checked = admitted
            .into_iter()
            .map(|site| checker.resolve(site))
            .collect::<Result<Vec<_>>>()?;
        checker.finish()?;
        usage::check(spec, &checked, self.grants)?;
        let mut useful = Vec::new();
        for (id, tap) in ids.into_iter().zip(checked) {
            match never_passes(spec, &tap) {
                Some(detail) => rejected.push((
                    id,
                    Rejected {
                        reason: UNAVAILABLE,
                        detail,
                    },
                )),
                None => useful.push((id, tap)),
            }
        }
        if useful.is_empty() {
            return Err(self.nothing_left(rejected)?);
        }
        Ok(useful)
    }

    /// The error for a request whose every site was rejected.
    fn nothing_left(&self, rejected: &[(u32, Rejected)]) -> Result<anyhow::Error> {
        let denied = rejected.iter().find(|(_, why)| why.reason == POLICY);
        let (id, why) = denied.unwrap_or(&rejected[0]);
        let function = &self.catalog.site(*id)?.function;
        let message = match rejected.len() {
            1 => format!("{function} cannot be probed: {}", why.detail),
            all => format!(
                "none of the {all} sites can be probed; at {function}: {}",
                why.detail
            ),
        };
        Ok(if denied.is_some() {
            refused(message).into()
        } else {
            unavailable(message).into()
        })
    }

    /// Reports the sites that the kernel does not take. If that leaves none, it is an error.
    pub fn refuse(&mut self, sites: Vec<(u32, String)>, leaves_none: bool) -> Result<()> {
        let first = sites.first().map(|(_, why)| why.clone());
        let reason = REFUSED;
        let rejected = |(id, detail)| (id, Rejected { reason, detail });
        self.skip(sites.into_iter().map(rejected).collect())?;
        match first {
            Some(why) if leaves_none => bail!("no site can be armed: {why}"),
            _ => Ok(()),
        }
    }

    /// Reports sites that have stopped firing.
    pub fn silence(&mut self, sites: Vec<u32>, why: &str) -> Result<()> {
        let why = || Rejected {
            reason: SILENCED,
            detail: why.into(),
        };
        self.skip(sites.into_iter().map(|id| (id, why())).collect())
    }

    /// Reports the sites whose files have changed, and returns the files that must lose their probes.
    pub fn check_programs(&mut self, is_last: bool) -> Result<Vec<RewrittenFile>> {
        let mut rewritten = Vec::new();
        if !is_last && self.programs_checked.elapsed() < CHECK_INTERVAL {
            return Ok(rewritten);
        }
        self.programs_checked = Instant::now();
        for change in self.catalog.targets.programs.changes() {
            let is_in_it = |id: &&u32| {
                self.catalog
                    .site(**id)
                    .is_ok_and(|site| site.module == *change.file.path)
            };
            let why = || Rejected {
                reason: REPLACED,
                detail: change.detail.clone(),
            };
            self.skip(
                self.in_programs
                    .iter()
                    .filter(is_in_it)
                    .map(|id| (*id, why()))
                    .collect(),
            )?;
            self.rewritten
                .extend(change.rewritten.iter().map(|it| it.file.path.to_string()));
            rewritten.extend(change.rewritten);
        }
        Ok(rewritten)
    }

    /// Reports sites that will not be probed, each once.
    fn skip(&mut self, mut rejected: Vec<(u32, Rejected)>) -> Result<()> {
        rejected.retain(|(id, why)| self.skipped.insert((*id, why.reason)));
        let sites = rejected
            .iter()
            .map(|(id, _)| self.catalog.site(*id))
            .collect::<Result<Vec<_>>>()?;
        for (site, (_, Rejected { reason, detail })) in
            self.describe(&sites)?.into_iter().zip(rejected)
        {
            self.notices.push(Notice::Skip {
                site,
                reason: reason.into(),
                detail,
            });
        }
        Ok(())
    }

    pub fn describe(&self, sites: &[&Site]) -> Result<Vec<SiteInfo>> {
        let sources = match self.with_sources {
            true => self.catalog.targets.sources(sites)?,
            false => vec![None; sites.len()],
        };
        Ok(sites
            .iter()
            .zip(sources)
            .map(|(site, source)| SiteInfo::new(site, source))
            .collect())
    }

    pub fn skipped(&self) -> u64 {
        self.skipped.len() as u64
    }

    fn warn_of_values(&mut self, spec: &Spec, checked: &[Checked]) {
        for read in spec.reads.iter().filter(|read| !read.is_optional()) {
            let of_read = |tap: &'_ Checked| -> Option<String> {
                tap.slots().iter().find_map(|(field, origin)| match origin {
                    Origin::Missing(why) if field.expression == read.field.expression => {
                        let why = why.lines().next().unwrap_or_default();
                        Some(format!(
                            "`{}` is null at {}: {why}",
                            field.name,
                            tap.site().function
                        ))
                    }
                    _ => None,
                })
            };
            let mut missing = checked.iter().filter_map(of_read);
            match (missing.next(), missing.count()) {
                (None, _) => {}
                (Some(first), 0) => self.warn(first),
                (Some(first), more) => self.warn(format!(
                    "{first} (and at {more} more of {} sites)",
                    checked.len()
                )),
            }
        }
    }

    pub fn warn(&mut self, text: String) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(text.clone()) {
            self.notices.push(Notice::Warning(text));
        }
    }

    pub fn notices(&mut self) -> Vec<Notice> {
        for note in std::mem::take(&mut self.catalog.notes) {
            self.warn(note);
        }
        std::mem::take(&mut self.notices)
    }
}

/// A return is a site of its own.
fn cost(spec: &Spec, sites: usize) -> usize {
    sites * (1 + usize::from(spec.request.paired))
}

/// Why the filter can hold for no hit at this site, if it cannot.
fn never_passes(spec: &Spec, tap: &Checked) -> Option<String> {
    let condition = spec.condition.as_ref()?;
    let missing = |name: &String| match tap.origin(name) {
        Some(Origin::Missing(why)) => Some(format!(
            "it has no `{name}` to test: {}",
            why.lines().next()?
        )),
        _ => None,
    };
    let can_pass = condition
        .root
        .can_be(true, &|field| missing(&condition.fields[field]).is_some());
    condition
        .fields
        .iter()
        .filter(|_| !can_pass)
        .find_map(missing)
}
