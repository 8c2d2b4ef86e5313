//! Turns a recipe's requests into checked sites, within the site budget.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cranelift_entity::SecondaryMap;
use foldhash::HashSet;
use probebox_debuginfo::Site;
use probebox_diagnostic::{refused, unavailable};
use probebox_policy::Grants;
use probebox_process::{RewrittenFile, Targets};
use probebox_sandbox::protocol::{Answer, Lookup, SiteQuery};

use crate::Probing;
use crate::error::reply;
use crate::event::attachment::Attachment;
use crate::event::router::Router;
use crate::ids::{RequestId, SiteId};
use crate::mode::{Notice, SkippedSite};
use crate::report::SiteInfo;
use crate::request::check::{
    Checked, Checker, FieldOrigin, POLICY, REFUSED, Rejected, UNAVAILABLE,
};
use crate::request::found_sites::FoundSites;
use crate::request::spec::ParsedRequest;
use crate::request::usage;

/// Something is kept of each site that was ever armed, so adding and removing has an end too.
const MAX_ATTACHMENTS: usize = 250_000;
const MAX_WARNINGS: usize = 256;
/// Between two looks at the programs' files.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The reason for a site whose file has changed under it.
const REPLACED: &str = "replaced";
/// The reason for a site that has stopped firing during the run.
pub(crate) const SILENCED: &str = "silenced";

pub(crate) struct Resolver<'a> {
    found_sites: FoundSites<'a>,
    grants: &'a Grants,
    max_sites: usize,
    /// How much of the site budget each probe holds.
    held: SecondaryMap<RequestId, usize>,
    /// Look up where skipped sites are in the source, which takes DWARF.
    with_sources: bool,
    skipped: HashSet<(SiteId, &'static str)>,
    /// The sites in programs that have been attached.
    in_programs: Vec<SiteId>,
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
            found_sites: FoundSites::new(targets, args),
            grants: probing.grants,
            max_sites,
            held: SecondaryMap::new(),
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
        Ok(reply(self.found_sites.answer(lookup))?.unwrap_or_else(Answer::Failed))
    }

    pub fn search(&mut self, query: &SiteQuery) -> Result<Vec<u32>> {
        Ok(self
            .found_sites
            .search(query)?
            .map(|id| id as u32)
            .collect())
    }

    /// Adds the request to the router, and returns the sites of its attachments in order.
    pub fn attach(
        &mut self,
        spec: &ParsedRequest,
        router: &mut Router,
    ) -> Result<Vec<(SiteId, Checked)>> {
        let mut rejected = Vec::new();
        let checked = self.check(spec, router, &mut rejected);
        self.skip(rejected)?;
        let (sites, checked): (Vec<SiteId>, Vec<Checked>) = checked?.into_iter().unzip();
        self.warn_of_values(spec, &checked);
        let in_programs = sites
            .iter()
            .zip(&checked)
            .filter(|(_, it)| it.file().is_some());
        self.in_programs.extend(in_programs.map(|(id, _)| id));
        let attachment = |(site, checked): (SiteId, &Checked)| Attachment {
            request: router.next_request(),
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
        let attachments = sites
            .iter()
            .copied()
            .zip(&checked)
            .map(attachment)
            .collect();
        self.held[router.next_request()] = cost(spec, checked.len());
        router.add(spec, attachments);
        Ok(sites.into_iter().zip(checked).collect())
    }

    pub fn remove(&mut self, request: RequestId) {
        self.held[request] = 0;
    }

    fn check(
        &self,
        spec: &ParsedRequest,
        router: &Router,
        rejected: &mut Vec<(SiteId, Rejected)>,
    ) -> Result<Vec<(SiteId, Checked)>> {
        let mut checker = Checker::new(self.found_sites.targets, self.grants, spec);
        let mut seen = HashSet::default();
        let mut admitted = Vec::new();
        for id in spec.request.sites.iter().copied().map(SiteId) {
            let site = self.found_sites.site(id)?;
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
                        rejected.push((id, Rejected::new(REPLACED, detail)));
                    }
                    Ok(site) => admitted.push((id, site)),
                    Err(why) => rejected.push((id, why)),
                }
            }
        }
        let wanted = self.held.values().sum::<usize>() + cost(spec, admitted.len());
        if wanted > self.max_sites {
            bail!(
                refused(format!(
                    "the recipe asks for {wanted} sites, and the limit is {}",
                    self.max_sites
                ))
                .help(format!("narrow the pattern, or give --max-sites {wanted}"))
            );
        }
        if router.next_attachment().0 as usize + admitted.len()
            > MAX_ATTACHMENTS.max(self.max_sites)
        {
            bail!(refused(format!(
                "the recipe passed the limit of {MAX_ATTACHMENTS} sites armed in one run"
            )));
        }
        let (ids, admitted): (Vec<SiteId>, Vec<_>) = admitted.into_iter().unzip();
        let checked = admitted
            .into_iter()
            .map(|site| checker.resolve(site))
            .collect::<Result<Vec<_>>>()?;
        checker.finish()?;
        usage::check(spec, &checked, self.grants)?;
        let mut useful = Vec::new();
        for (id, attachment) in ids.into_iter().zip(checked) {
            match never_passes(spec, &attachment) {
                Some(detail) => rejected.push((id, Rejected::new(UNAVAILABLE, detail))),
                None => useful.push((id, attachment)),
            }
        }
        if useful.is_empty() {
            return Err(self.nothing_left(rejected)?);
        }
        Ok(useful)
    }

    /// The error for a request whose every site was rejected.
    fn nothing_left(&self, rejected: &[(SiteId, Rejected)]) -> Result<anyhow::Error> {
        let denied = rejected.iter().find(|(_, why)| why.reason == POLICY);
        let (id, why) = denied.unwrap_or(&rejected[0]);
        let function = &self.found_sites.site(*id)?.function;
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
    pub fn refuse(&mut self, sites: Vec<(SiteId, String)>, leaves_none: bool) -> Result<()> {
        let first = sites.first().map(|(_, why)| why.clone());
        let rejected = |(id, detail)| (id, Rejected::new(REFUSED, detail));
        self.skip(sites.into_iter().map(rejected).collect())?;
        match first {
            Some(why) if leaves_none => bail!("no site can be armed: {why}"),
            _ => Ok(()),
        }
    }

    /// Reports sites that are not probed, or no longer, for one reason.
    pub fn skip_all(&mut self, sites: Vec<SiteId>, reason: &'static str, why: &str) -> Result<()> {
        let rejected = |id| (id, Rejected::new(reason, why));
        self.skip(sites.into_iter().map(rejected).collect())
    }

    /// Reports the sites whose files have changed, and returns the files that must lose their probes.
    pub fn check_programs(&mut self, is_last: bool) -> Result<Vec<RewrittenFile>> {
        let mut rewritten = Vec::new();
        if !is_last && self.programs_checked.elapsed() < CHECK_INTERVAL {
            return Ok(rewritten);
        }
        self.programs_checked = Instant::now();
        for change in self.found_sites.targets.programs.changes() {
            let mut sites = self.in_programs.clone();
            sites.retain(|&id| {
                (self.found_sites.site(id)).is_ok_and(|it| it.module == *change.file.path)
            });
            self.skip_all(sites, REPLACED, &change.detail)?;
            self.rewritten
                .extend(change.rewritten.iter().map(|it| it.file.path.to_string()));
            rewritten.extend(change.rewritten);
        }
        Ok(rewritten)
    }

    /// Reports sites that will not be probed, each once.
    fn skip(&mut self, mut rejected: Vec<(SiteId, Rejected)>) -> Result<()> {
        rejected.retain(|(id, why)| self.skipped.insert((*id, why.reason)));
        let sites = rejected.iter().map(|(id, _)| self.found_sites.site(*id));
        let sites = self.describe(&sites.collect::<Result<Vec<_>>>()?)?;
        for (site, (_, Rejected { reason, detail })) in sites.into_iter().zip(rejected) {
            let reason = reason.into();
            self.notices.push(Notice::Skip(SkippedSite {
                site,
                reason,
                detail,
            }));
        }
        Ok(())
    }

    pub fn describe(&self, sites: &[&Site]) -> Result<Vec<SiteInfo>> {
        let sources = match self.with_sources {
            true => self.found_sites.targets.sources(sites)?,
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

    fn warn_of_values(&mut self, spec: &ParsedRequest, checked: &[Checked]) {
        for read in spec.reads.iter().filter(|read| !read.is_optional()) {
            let of_read = |attachment: &'_ Checked| -> Option<String> {
                attachment
                    .slots()
                    .iter()
                    .find_map(|(field, origin)| match origin {
                        FieldOrigin::Missing(why) if field.expression == read.field.expression => {
                            let why = why.lines().next().unwrap_or_default();
                            Some(format!(
                                "`{}` is null at {}: {why}",
                                field.name,
                                attachment.site().function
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
        for note in std::mem::take(&mut self.found_sites.notes) {
            self.warn(note);
        }
        std::mem::take(&mut self.notices)
    }
}

/// A return is a site of its own.
fn cost(spec: &ParsedRequest, sites: usize) -> usize {
    sites * (1 + usize::from(spec.request.paired))
}

/// Why the filter can hold for no hit at this site, if it cannot.
fn never_passes(spec: &ParsedRequest, attachment: &Checked) -> Option<String> {
    let condition = spec.condition.as_ref()?;
    let missing = |name: &String| match attachment.origin(name) {
        Some(FieldOrigin::Missing(why)) => Some(format!(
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
