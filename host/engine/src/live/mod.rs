//! A run on the kernel that we are running on.

mod audit;
pub mod capture;
mod opening;
pub mod operator;
mod placing;
mod sharing;
mod watchdog;

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use probebox_diagnostic::{Diagnostic, refused};
use probebox_output::Group;
use probebox_policy::Budgets;
use probebox_probe::{Half, ProbeId};
use probebox_sandbox::protocol::{Answer, Lookup};
use probebox_tracefs::{self as tracefs, Losses, Plan};

use crate::backend::{Backend, Notice, Source, Step};
use crate::error::{Reply, reply};
use crate::event::batch::Batch;
use crate::event::collect::{Collector, Ending, Settled};
use crate::event::router::Router;
use crate::guest::driver::{Driver, spawn_worker};
use crate::live::capture::{Capture, Subject, Tracing};
use crate::live::opening::Opening;
use crate::live::operator::{Command, Interrupts};
use crate::live::sharing::Sharing;
use crate::recording::Writer;
use crate::report::{Phase, Report, RunInfo, Stopped, Summary};
use crate::request::check::Checked;
use crate::request::lower::{Lowered, lower};
use crate::request::resolver::Resolver;
use crate::request::spec::Spec;
use crate::{Job, Probing};

/// Runs the recipe until something ends the run. When this returns, its probes are gone.
pub fn run(
    job: &Job,
    probing: &Probing<'_>,
    tracing: Tracing<'_>,
    command: Option<Box<dyn Command>>,
    interrupts: Box<dyn Interrupts>,
    report: &mut dyn Report,
) -> Result<Summary> {
    let opening = Opening::begin(&tracing, command, interrupts)?;
    let worker = spawn_worker(job)?;
    let mut live = Live {
        job,
        probing,
        tracing: &tracing,
        opening: Some(opening),
        worker: worker.pid(),
        resolver: Resolver::new(probing, &job.args, job.budgets.max_sites, false),
        collector: Collector::new(probing.target, probing.programs),
        capture: None,
        checked: Vec::new(),
        pending: Vec::new(),
        sharing: Sharing::default(),
        leaving: Vec::new(),
        roles: Vec::new(),
        has_totals: false,
        ever_armed: 0,
        settled: None,
    };
    let traced = match &tracing.record {
        None => Driver::new(job, worker, &mut live, report).trace(),
        Some(path) => {
            let mut writer =
                Writer::create(path, tracing.operator, job, probing.target, &mut live)?;
            let traced = Driver::new(job, worker, &mut writer, report).trace();
            traced.and_then(|summary| writer.close().map(|()| summary))
        }
    };
    let failure = (live.capture.as_ref()).and_then(|it| it.watchdog.state.failure.get().copied());
    let closed = live.capture.map_or(Ok(()), |capture| capture.close(report));
    report.phase(Phase::Done);
    let summary = traced?;
    closed?;
    if let Some(failure) = failure {
        bail!(failure);
    }
    ensure!(
        summary.stopped != Stopped::Failed,
        "the janitor process was killed, so the run ended early"
    );
    broken_budget(summary.stopped, &job.budgets).map_or(Ok(summary), |refusal| Err(refusal.into()))
}

fn broken_budget(stopped: Stopped, budgets: &Budgets) -> Option<Diagnostic> {
    Some(refused(match stopped {
        Stopped::MaxRate => format!(
            "the probes passed the rate limit of {} hits a second on one CPU, and were disarmed\n\
             help: leave out the hottest functions, or raise --max-rate",
            budgets.max_rate
        ),
        Stopped::MaxRunTime => format!(
            "the run reached its run-time limit of {:?}\n\
             help: give --duration; a policy's max-run-time is the most that it can be",
            budgets.max_run_time?
        ),
        _ => return None,
    }))
}

struct Live<'a> {
    job: &'a Job,
    probing: &'a Probing<'a>,
    tracing: &'a Tracing<'a>,
    /// Becomes `capture` once `start` has returned.
    opening: Option<Opening>,
    worker: u32,
    resolver: Resolver<'a>,
    collector: Collector<'a>,
    capture: Option<Capture>,
    /// By tap.
    checked: Vec<Checked>,
    pending: Vec<Lowered>,
    sharing: Sharing,
    leaving: Vec<ProbeId>,
    /// By the kernel probe's id.
    roles: Vec<Role>,
    /// The kernel's counts have been routed since the last step.
    has_totals: bool,
    ever_armed: u64,
    /// Set once recording has ended.
    settled: Option<(Losses, Settled)>,
}

/// What a kernel probe is for.
struct Role {
    tap: u32,
    half: Option<Half>,
    is_hidden: bool,
    armed: bool,
    /// Of the kernel's running total, what has been routed; `None` when its hits come one by one.
    counted: Option<u64>,
}

impl Live<'_> {
    /// For the pending probes, if there are any.
    fn plan(&self) -> Result<Option<Plan>> {
        let probes = || self.pending.iter().map(|it| it.probe.clone()).collect();
        let features = self.tracing.tracefs.features();
        let plan = || tracefs::plan(probes(), features, self.probing.options);
        (!self.pending.is_empty()).then(plan).transpose()
    }

    fn apply(
        &mut self,
        plan: Option<Plan>,
        router: &Router,
        progress: &mut dyn FnMut(Phase),
    ) -> Result<()> {
        let Some(capture) = self
            .capture
            .as_mut()
            .filter(|capture| capture.stopped().is_none())
        else {
            return Ok(());
        };
        if !self.leaving.is_empty() {
            capture.session.remove(&std::mem::take(&mut self.leaving))?;
        }
        let Some(plan) = plan else {
            return Ok(());
        };
        let for_stacks = self.pending.iter().any(|it| it.probe.user_stack);
        let command = capture
            .command
            .as_ref()
            .map(|it| it.pid().as_raw_pid().unsigned_abs());
        self.probing.programs.follow(for_stacks, command)?;
        let first = self.roles.len();
        let role = |lowered: Lowered| Role {
            tap: lowered.tap,
            half: lowered.probe.half,
            is_hidden: lowered.is_hidden,
            armed: false,
            counted: lowered.probe.count_only.then_some(0),
        };
        self.roles.extend(self.pending.drain(..).map(role));
        let outcomes = match capture.arm(plan, progress) {
            _ if capture.stopped().is_some() => return Ok(()),
            outcomes => outcomes?,
        };

        let mut refused = Vec::new();
        let mut outcomes = outcomes.into_iter();
        // A pair is armed whole or not at all.
        for halves in self.roles[first..].chunk_by_mut(|a, b| a.tap == b.tap) {
            let outcomes: Vec<_> = outcomes.by_ref().take(halves.len()).collect();
            if let Some(Err(why)) = outcomes.iter().find(|outcome| outcome.is_err()) {
                refused.push((router.tap(halves[0].tap).site, why.clone()));
                self.leaving.extend(outcomes.iter().flatten());
            } else {
                halves.iter_mut().for_each(|half| half.armed = true);
                self.ever_armed += halves.iter().filter(|half| !half.is_hidden).count() as u64;
            }
        }
        self.resolver.refuse(refused, self.ever_armed == 0)
    }

    /// Reports the programs that have changed, and takes the probes out of those that are to be overwritten.
    fn check_programs(&mut self, is_last: bool) -> Result<()> {
        let capture = self.capture.as_mut().expect("checks follow `begin`");
        for rewritten in self.resolver.check_programs(is_last)? {
            let is_in_it = |tap: u32| self.checked[tap as usize].file() == Some(&rewritten.file);
            self.pending.retain(|lowered| !is_in_it(lowered.tap));
            // The roles stay armed, for the hits that are still to be read.
            let roles = (0..)
                .zip(&self.roles)
                .filter(|(_, role)| is_in_it(role.tap));
            capture
                .session
                .remove(&roles.map(|(id, _)| ProbeId(id)).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Counts, once, the calls that gave no event.
    fn settle(&mut self, router: &mut Router) -> Result<(Losses, Settled)> {
        if let Some(settled) = &self.settled {
            return Ok(settled.clone());
        }
        let capture = self.capture.as_mut().expect("the end follows `begin`");
        let losses = capture.session.losses()?;
        let of_taps = |&(probe, calls): &(ProbeId, u64)| {
            (self.sharing.all(self.roles[probe.index()].tap)).map(move |tap| (tap, calls))
        };
        let ending = Ending {
            time_ns: capture.zero_ns + capture.now,
            returns_gap: losses.gaps.returns,
            missed_returns: losses.missed_returns.iter().flat_map(of_taps).collect(),
            is_scoped: capture.session.is_scoped(),
            is_alive: &|tid| capture.session.is_alive(tid),
            is_second: &|tap| self.sharing.is_second(tap),
        };
        let settled = self.collector.settle(&self.checked, &ending, router);
        Ok(self.settled.insert((losses, settled)).clone())
    }

    /// Routes what the kernel has counted since the last time.
    fn fetch_totals(&mut self, router: &mut Router) -> Result<()> {
        if std::mem::replace(&mut self.has_totals, true) {
            return Ok(());
        }
        let counting = self
            .roles
            .iter()
            .any(|role| role.armed && role.counted.is_some());
        let Some(capture) = self.capture.as_mut().filter(|_| counting) else {
            return Ok(());
        };
        for (id, total) in capture.session.counts()? {
            if let Role {
                tap,
                counted: Some(counted),
                armed: true,
                ..
            } = &mut self.roles[id.index()]
            {
                router.route_total(*tap, total.saturating_sub(*counted));
                *counted = total.max(*counted);
            }
        }
        Ok(())
    }
}

impl Backend for Live<'_> {
    fn lookup(&mut self, lookup: &Lookup) -> Result<Answer> {
        self.resolver.lookup(lookup)
    }

    fn attach(&mut self, spec: &Spec, router: &mut Router) -> Reply<()> {
        reply(self.resolver.attach(spec, router).map(|taps| {
            for (tap, checked) in taps {
                let features = self.tracing.tracefs.features();
                let lowered = lower(spec, tap, &checked, features);
                (self.sharing).add(router.tap(tap).site, lowered, &mut self.pending);
                self.checked.push(checked);
            }
        }))
    }

    fn remove(&mut self, probe: u32, router: &mut Router) -> Result<()> {
        self.fetch_totals(router)?;
        self.resolver.remove(probe);
        let is_needed = |tap| {
            let mut probes = self.sharing.all(tap).map(|it| router.tap(it).probe);
            probes.any(|it| it != probe && router.is_armed(it))
        };
        self.pending.retain(|lowered| is_needed(lowered.tap));
        for (id, role) in (0..).zip(&mut self.roles) {
            if role.armed && !is_needed(role.tap) {
                role.armed = false;
                self.leaving.push(ProbeId(id));
            }
        }
        Ok(())
    }

    fn gained(&mut self, probe: u32, router: &mut Router) -> Result<Vec<Group>> {
        self.fetch_totals(router)?;
        Ok(router.take_fresh(probe))
    }

    fn unfinished(&mut self, probe: u32, router: &mut Router) -> Result<Batch> {
        self.fetch_totals(router)?;
        self.settle(router)?;
        Ok(router.take_unfinished(probe))
    }

    fn notices(&mut self) -> Vec<Notice> {
        if self.collector.take_made_token() {
            let text = "kernel addresses are shown as tokens, which begin with 0x1; --allow addresses shows them";
            self.resolver.warn(text.into());
        }
        self.resolver.notices()
    }
}

impl Source for Live<'_> {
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
        let opening = self.opening.take().expect("a run begins once");
        // The kernel may still be making the instance, so this takes no time of its own.
        let plan = self.plan()?;
        let capture = Capture::open(opening, self.tracing, &self.job.budgets)?;
        let session = &mut self.capture.insert(capture).session;
        session.ignore(self.worker);
        if let Subject::Cgroup(_) = self.tracing.subject
            && let Some(probe) = placing::probe(self.probing.target)
        {
            session.follow_placing(probe);
        }
        self.apply(plan, router, &mut |phase| report.phase(phase))?;
        if let Some(capture) = &mut self.capture {
            run.start_unix_ns = capture.start()?;
            self.collector.zero_ns = capture.zero_ns;
        }
        Ok(run)
    }

    fn commit(&mut self, router: &mut Router) -> Result<()> {
        self.apply(self.plan()?, router, &mut |_| {})
    }

    fn armed(&self) -> usize {
        self.roles
            .iter()
            .filter(|role| role.armed && !role.is_hidden)
            .count()
    }

    fn step(&mut self, until: u64, router: &mut Router) -> Result<Step> {
        self.has_totals = false;
        let capture = self.capture.as_mut().expect("steps follow `begin`");
        let step = capture.step(until, |hit| {
            if let &Role {
                tap,
                half,
                armed: true,
                ..
            } = &self.roles[hit.probe.index()]
            {
                let at_most = router.hits + 1;
                for tap in self.sharing.all(tap) {
                    (self.collector).take(hit, tap, &self.checked[tap as usize], half, router);
                }
                router.hits = router.hits.min(at_most);
            }
        })?;
        for warning in self.probing.programs.catch_up(capture.zero_ns + step.now) {
            self.resolver.warn(warning);
        }
        // Their counts are too low by an unknown number, so they go with the sites that were never armed.
        for outage in capture.session.take_outages() {
            let site = |probe: &ProbeId| router.tap(self.roles[probe.index()].tap).site;
            self.resolver
                .silence(outage.probes.iter().map(site).collect(), &outage.why)?;
            self.resolver
                .warn(format!("some hits are not counted: {}", outage.why));
        }
        self.check_programs(false)?;
        Ok(step)
    }

    fn halt(&mut self) {
        self.has_totals = false;
        self.capture
            .iter()
            .for_each(|capture| capture.session.control().stop());
    }

    fn account(&mut self, stopped: Stopped, router: &mut Router) -> Result<Summary> {
        self.fetch_totals(router)?;
        // A recording asks how far the run has got, in case it is cut short there.
        let is_last = stopped != Stopped::Truncated;
        let settled = is_last.then(|| self.settle(router)).transpose()?;
        self.check_programs(is_last)?;
        let capture = self.capture.as_mut().expect("an account follows `begin`");
        let (losses, settled) = match settled {
            Some(settled) => settled,
            None => (capture.session.losses()?, Settled::default()),
        };
        if let Some(status) = capture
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
        for (id, hits) in capture.watchdog.state.hottest.get().into_iter().flatten() {
            let function = &router.tap(self.roles[id.index()].tap).function;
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
            stopped: capture
                .stopped()
                .filter(|reason| matches!(reason, Stopped::MaxRate | Stopped::MaxRunTime))
                .unwrap_or(stopped),
            hottest,
        })
    }
}
