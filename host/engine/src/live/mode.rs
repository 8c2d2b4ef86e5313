//! Answers a recipe from the kernel.

use std::cmp::Reverse;

use anyhow::Result;
use probebox_output::Group;
use probebox_probe::{Backend, HitBatch, Losses, Probe, ProbeId, Scope, Session};
use probebox_sandbox::protocol::{Answer, Lookup};

use crate::error::{Reply, reply};
use crate::event::batch::EventHead;
use crate::event::collect::{Collector, Ending, Settled};
use crate::event::router::Router;
use crate::ids::RequestId;
use crate::live::pending::PendingSession;
use crate::live::session::LiveSession;
use crate::live::{Tracing, audit, placing};
use crate::mode::{EventSource, Mode, Notice, Step};
use crate::report::{Phase, Report, RunInfo, Stopped, Summary};
use crate::request::probes::ProbeTable;
use crate::request::resolver::{Resolver, SILENCED};
use crate::request::spec::ParsedRequest;
use crate::{Job, Probing};

pub(super) struct LiveRun<'a, B: Backend> {
    job: &'a Job,
    probing: &'a Probing<'a>,
    tracing: &'a Tracing,
    backend: &'a B,
    /// Becomes `live` once `start` has returned.
    pending: Option<PendingSession<B::Session>>,
    pub live: Option<LiveSession<B::Session>>,
    worker: u32,
    resolver: Resolver<'a>,
    collector: Collector<'a>,
    probes: ProbeTable,
    leaving: Vec<ProbeId>,
    batch: HitBatch,
    /// The back end's totals have not been routed since the last step.
    wants_totals: bool,
    /// Some probe only counts.
    has_counters: bool,
    ever_armed: u64,
    /// Set once recording has ended.
    settled: Option<(Losses, Settled)>,
}

impl<'a, B: Backend> LiveRun<'a, B> {
    pub fn new(
        job: &'a Job,
        probing: &'a Probing<'a>,
        tracing: &'a Tracing,
        backend: &'a B,
        pending: PendingSession<B::Session>,
        worker: u32,
    ) -> Self {
        Self {
            job,
            probing,
            tracing,
            backend,
            pending: Some(pending),
            live: None,
            worker,
            resolver: Resolver::new(probing, &job.args, job.budgets.max_sites, false),
            collector: Collector::new(probing.target, probing.programs),
            probes: ProbeTable::default(),
            leaving: Vec::new(),
            batch: HitBatch::default(),
            wants_totals: true,
            has_counters: false,
            ever_armed: 0,
            settled: None,
        }
    }

    /// For the pending probes, if there are any.
    fn plan(&self) -> Result<Option<B::Plan>> {
        let probes = Vec::from_iter(self.probes.pending.values().cloned());
        (!probes.is_empty())
            .then(|| self.backend.plan(probes))
            .transpose()
    }

    fn apply(
        &mut self,
        plan: Option<B::Plan>,
        router: &Router,
        progress: &mut dyn FnMut(Phase),
    ) -> Result<()> {
        let Some(live) = self.live.as_mut().filter(|it| it.stopped().is_none()) else {
            return Ok(());
        };
        if !self.leaving.is_empty() {
            live.session.remove(&std::mem::take(&mut self.leaving))?;
        }
        let Some(plan) = plan else {
            return Ok(());
        };
        let probes = Vec::from_iter(std::mem::take(&mut self.probes.pending).into_values());
        let command = live
            .command
            .as_ref()
            .map(|it| it.pid().as_raw_pid().unsigned_abs());
        (self.probing.programs).follow(probes.iter().any(|it| it.user_stack), command)?;
        self.has_counters |= probes.iter().any(Probe::only_counts);
        let outcomes = match live.arm(plan, progress) {
            _ if live.stopped().is_some() => return Ok(()),
            outcomes => Vec::from_iter(probes.iter().zip(outcomes?)),
        };

        let mut refused = Vec::new();
        // A pair is armed whole or not at all.
        for halves in outcomes.chunk_by(|_, (next, _)| next.ends_call()) {
            let armed = halves
                .iter()
                .filter(|(_, it)| it.is_ok())
                .map(|(it, _)| it.id);
            if let Some((probe, Err(why))) = halves.iter().find(|(_, it)| it.is_err()) {
                refused.push((
                    router.attachment(self.probes.first(probe.id)).site,
                    why.clone(),
                ));
                self.leaving.extend(armed);
                continue;
            }
            for probe in armed {
                self.probes.uses[probe].is_armed = true;
                self.ever_armed += u64::from(!self.probes.uses[probe].is_hidden);
            }
        }
        self.resolver.refuse(refused, self.ever_armed == 0)
    }

    /// Reports the programs that have changed, and takes the probes out of those that are to be overwritten.
    fn check_programs(&mut self, is_last: bool) -> Result<()> {
        let live = self.live.as_mut().expect("checks follow `begin`");
        for rewritten in self.resolver.check_programs(is_last)? {
            // They stay marked as armed, for the hits that are still to be read.
            let probes =
                (self.probes).abandon(|_, checked| checked.file() == Some(&rewritten.file));
            live.session.remove(&probes)?;
        }
        Ok(())
    }

    /// Counts, once, the calls that gave no event.
    fn settle(&mut self, router: &mut Router) -> Result<(Losses, Settled)> {
        if let Some(settled) = &self.settled {
            return Ok(settled.clone());
        }
        let live = self.live.as_mut().expect("the end follows `begin`");
        let losses = live.session.losses()?;
        let of_attachments = |&(probe, calls): &(ProbeId, u64)| {
            (self.probes.uses[probe].attachments.iter()).map(move |&it| (it, calls))
        };
        let ending = Ending {
            time_ns: live.zero_ns + live.now,
            returns_gap: losses.gaps.returns,
            missed_returns: losses
                .missed_returns
                .iter()
                .flat_map(of_attachments)
                .collect(),
            is_scoped: live.scope != Scope::Everything,
            is_alive: &|tid| live.session.is_alive(tid),
        };
        let settled = self.collector.settle(&self.probes, &ending, router);
        Ok(self.settled.insert((losses, settled)).clone())
    }

    /// Routes what the back end has counted since the last time.
    fn fetch_totals(&mut self, router: &mut Router) -> Result<()> {
        let is_due = std::mem::take(&mut self.wants_totals) && self.has_counters;
        let Some(live) = self.live.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        for (id, total) in live.session.counts()? {
            let probe = &mut self.probes.uses[id];
            if probe.is_armed && total > probe.counted {
                let gained = total - std::mem::replace(&mut probe.counted, total);
                let attachment = probe.attachments[0];
                router.batch.begin(
                    EventHead {
                        attachment,
                        ..EventHead::default()
                    },
                    "",
                );
                router.hits += gained * u64::from(router.route(gained));
            }
        }
        Ok(())
    }
}

impl<B: Backend> Mode for LiveRun<'_, B> {
    fn lookup(&mut self, lookup: &Lookup) -> Result<Answer> {
        self.resolver.lookup(lookup)
    }

    fn attach(&mut self, spec: &ParsedRequest, router: &mut Router) -> Reply<()> {
        let unwinds = self.backend.unwinds_through_returns();
        let add = |(site, checked)| self.probes.add(spec, site, checked, unwinds);
        reply((self.resolver.attach(spec, router)).map(|sites| sites.into_iter().for_each(add)))
    }

    fn remove(&mut self, request: RequestId, router: &mut Router) -> Result<()> {
        self.fetch_totals(router)?;
        self.resolver.remove(request);
        for probe in self.probes.abandon(|id, _| router.has_gone(id, request)) {
            self.probes.uses[probe].is_armed = false;
            self.leaving.push(probe);
        }
        Ok(())
    }

    fn gained(&mut self, request: RequestId, router: &mut Router) -> Result<Vec<Group>> {
        self.fetch_totals(router)?;
        Ok(router.take_fresh(request))
    }

    fn find_unfinished(&mut self, _: RequestId, router: &mut Router) -> Result<()> {
        self.fetch_totals(router)?;
        self.settle(router).map(drop)
    }

    fn notices(&mut self) -> Vec<Notice> {
        if self.collector.take_made_token() {
            let text = "kernel addresses are shown as tokens, which begin with 0x1; --allow addresses shows them";
            self.resolver.warn(text.into());
        }
        self.resolver.notices()
    }
}

impl<B: Backend> EventSource for LiveRun<'_, B> {
    fn begin(&mut self, router: &mut Router, report: &mut dyn Report) -> Result<RunInfo> {
        let mut run = RunInfo {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            kernel: self.probing.target.release().into(),
            recipe: self.job.recipe.manifest.name.clone(),
            digest: self.job.recipe.digest.to_string(),
            args: self.job.args.clone(),
            grants: self.probing.grants.list(),
            start_unix_ns: 0,
            launch_unix_ns: self.launch_unix_ns(),
        };
        audit::log(&run, self.tracing.operator);
        let pending = self.pending.take().expect("a run begins once");
        // The back end may still be opening the session, so this takes no time of its own.
        let plan = self.plan()?;
        let live = self
            .live
            .insert(LiveSession::open(pending, self.tracing, &self.job.budgets)?);
        live.session.ignore(self.worker);
        if let Scope::Cgroup(_) = live.scope
            && let Some(probe) = placing::probe(self.probing.target)
        {
            live.session.follow_placing(probe);
        }
        self.apply(plan, router, &mut |phase| report.phase(phase))?;
        if let Some(live) = &mut self.live {
            run.start_unix_ns = live.start()?;
            self.collector.zero_ns = live.zero_ns;
        }
        Ok(run)
    }

    fn commit(&mut self, router: &mut Router) -> Result<()> {
        self.apply(self.plan()?, router, &mut |_| {})
    }

    fn armed(&self) -> usize {
        let uses = self.probes.uses.values();
        uses.filter(|it| it.is_armed && !it.is_hidden).count()
    }

    fn step(&mut self, until: u64, router: &mut Router) -> Result<Step> {
        self.wants_totals = true;
        let live = self.live.as_mut().expect("steps follow `begin`");
        let step = live.step(until, &mut self.batch)?;
        for hit in self.batch.iter() {
            let (probe, mut is_wanted) = (&self.probes.uses[hit.probe], false);
            for &id in probe.attachments.iter().filter(|_| probe.is_armed) {
                is_wanted |=
                    (self.collector).take(&hit, probe, id, self.probes.checked(id), router);
            }
            router.hits += u64::from(hit.count) * u64::from(is_wanted);
        }
        for warning in self.probing.programs.catch_up(live.zero_ns + step.now) {
            self.resolver.warn(warning);
        }
        // Their counts are too low by an unknown number, so they go with the sites that were never armed.
        for outage in live.session.take_outages() {
            let site = |&probe: &ProbeId| router.attachment(self.probes.first(probe)).site;
            let sites = outage.probes.iter().map(site).collect();
            self.resolver.skip_all(sites, SILENCED, &outage.why)?;
            (self.resolver).warn(format!("some hits are not counted: {}", outage.why));
        }
        self.check_programs(false)?;
        Ok(step)
    }

    fn halt(&mut self) {
        self.wants_totals = true;
        self.live.iter().for_each(|it| it.session.control().stop());
    }

    fn account(&mut self, stopped: Stopped, router: &mut Router) -> Result<Summary> {
        self.fetch_totals(router)?;
        // A recording asks how far the run has got, in case it is cut short there.
        let is_last = stopped != Stopped::Truncated;
        let settled = is_last.then(|| self.settle(router)).transpose()?;
        self.check_programs(is_last)?;
        let live = self.live.as_mut().expect("an account follows `begin`");
        let (losses, settled) = match settled {
            Some(settled) => settled,
            None => (live.session.losses()?, Settled::default()),
        };
        if let Some(status) = live
            .command
            .as_mut()
            .and_then(|command| command.status())
            .filter(|status| !status.success())
        {
            self.resolver
                .warn(format!("the command ended with {status}"));
        }
        if losses.missed_may_be_faults && losses.missed > 0 {
            let text =
                "this kernel counts each failed read as a missed hit, though the hit is reported";
            self.resolver.warn(text.into());
        }
        // A function's sites, and its entry and return, are named once.
        let mut hottest = Vec::<(String, u64)>::new();
        for (id, hits) in live.watchdog.state.hottest.get().into_iter().flatten() {
            let function = &router.attachment(self.probes.first(*id)).function;
            match hottest.iter_mut().find(|(known, _)| known == function) {
                Some((_, total)) => *total += hits,
                None => hottest.push((function.clone(), *hits)),
            }
        }
        hottest.sort_by_key(|&(_, hits)| Reverse(hits));
        Ok(Summary {
            sites: self.ever_armed,
            skipped: self.resolver.skipped(),
            hits: router.hits,
            missed: losses.missed,
            lost: losses.lost + settled.lost,
            unfinished: settled.unfinished,
            // A budget that stopped recording is the news, whatever became of the recipe afterwards.
            stopped: live
                .stopped()
                .filter(|reason| matches!(reason, Stopped::MaxRate | Stopped::MaxRunTime))
                .unwrap_or(stopped),
            hottest,
        })
    }
}
