//! Carries out a plan. A probe that the kernel refuses never stops the others, and one that a batch
//! mechanism fails on becomes a kprobe.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use probebox_probe::{OnProgress, Operand, Place, Probe, ProbeId, Scope, Sink};

use crate::cleanup::run::RunLock;
use crate::define::filter;
use crate::define::syntax::{DynamicEvent, FetchArg, NamedFetch, Probed};
use crate::fs::mount::Features;
use crate::fs::names::{EventName, WhyNot};
use crate::mechanism::event::{ADDRESS_FIELD, EventKind, EventSite, ID_FIELD, TraceEvent};
use crate::mechanism::oversize::{Twin, needs_twin};
use crate::mechanism::plan::{Plan, Route};
use crate::read::decoder::{Decoding, Demux, HitDecoder};
use crate::read::layout::RecordLayout;
use crate::read::losses::Misses;
use crate::session::control::Shared;
use crate::tasks::scope::is_exact;

pub(crate) struct Arming<'a> {
    pub run: &'a RunLock,
    pub shared: &'a Shared,
    pub decoder: &'a mut HitDecoder,
    pub plan: &'a Plan,
    pub scope: &'a Scope,
    pub can_start_tracer: bool,
    pub has_triggers: bool,
    /// No two sites are to share an event.
    pub keeps_apart: bool,
    pub now: u64,
    pub progress: OnProgress<'a>,
    pub outcomes: Vec<Option<Result<(), WhyNot>>>,
}

/// A probe made ready for an event of our own.
pub(super) struct Prepared {
    /// Among the plan's probes.
    pub index: usize,
    pub layout: RecordLayout,
    pub arguments: Vec<NamedFetch>,
    pub filter: Option<String>,
}

impl Prepared {
    pub fn new(index: usize, probe: &Probe, features: &Features) -> Result<Self, WhyNot> {
        match probe.place {
            Place::File { .. } => Self::in_program(index, probe),
            _ => Self::in_kernel(index, probe, &probe.reads, features),
        }
    }
}

/// The field that tells an event's sites apart. It costs every hit, so a lone site goes without.
pub(super) fn id_argument(id: ProbeId, sites: usize) -> Vec<NamedFetch> {
    let argument = || NamedFetch::new(ID_FIELD, FetchArg::number(id.0));
    Vec::from_iter((sites > 1).then(argument))
}

impl Arming<'_> {
    pub fn arm(mut self) -> Vec<Result<(), WhyNot>> {
        let _ = self.arm_until_cancelled();
        let or_cancelled =
            |it: Option<_>| it.unwrap_or_else(|| Err("arming was interrupted".into()));
        self.outcomes.into_iter().map(or_cancelled).collect()
    }

    pub(super) fn report(&mut self) -> ControlFlow<()> {
        (self.progress)(self.outcomes.iter().flatten().count(), self.outcomes.len())
    }

    fn arm_until_cancelled(&mut self) -> ControlFlow<()> {
        let (mut traced, mut prefixes) = (Vec::new(), BTreeMap::<usize, Vec<_>>::new());
        for (index, route) in self.plan.routes.iter().enumerate() {
            match route {
                _ if self.outcomes[index].is_some() => {}
                Err(why) => self.outcomes[index] = Some(Err(why.clone())),
                Ok(Route::Ftrace(listing)) => traced.push((index, listing.clone())),
                &Ok(Route::Fprobe { pattern, address }) => {
                    prefixes.entry(pattern).or_default().push((index, address))
                }
                Ok(Route::Tracepoint) => {
                    self.report()?;
                    if let Err(error) = self.arm_tracepoint(index) {
                        self.outcomes[index] = Some(Err(format!("{error:#}")));
                    }
                }
                Ok(Route::Kprobe | Route::Uprobe | Route::EventProbe | Route::Provisional(_)) => {}
            }
        }
        // What these two leave undone goes to kprobes.
        for (pattern, functions) in prefixes {
            self.report()?;
            let _ = self.arm_fprobe(pattern, &functions);
        }
        if self.can_start_tracer && !traced.is_empty() {
            self.report()?;
            let _ = self.arm_tracer(traced);
        }
        self.arm_kprobes()
    }

    pub(super) fn id(&self, index: usize) -> ProbeId {
        self.plan.probes[index].id
    }

    pub(super) fn records(&self, probe: &Probe) -> bool {
        !(probe.only_counts() && self.has_triggers && is_exact(self.scope, probe))
    }

    /// Whether hits that leave equal records may be counted as one. Their task is then known only as of the first.
    pub(super) fn may_tally(&self, probe: &Probe) -> bool {
        let Sink::Tally { keys, measure } = &probe.sink else {
            return false;
        };
        let is_in_record = |it: &Operand| {
            matches!(
                it,
                Operand::Read(_) | Operand::Cpu | Operand::Tid | Operand::Stack
            )
        };
        keys.iter().chain(measure).all(is_in_record)
            && probe.pairing.is_none()
            && !probe.user_stack
            && is_exact(self.scope, probe)
    }

    /// The probe's records have the id `event`, and their fetches begin at `start`.
    pub(super) fn succeed(
        &mut self,
        index: usize,
        event: u16,
        layout: RecordLayout,
        start: usize,
        records: bool,
    ) {
        let probe = &self.plan.probes[index];
        self.outcomes[index] = Some(Ok(()));
        self.decoder.probes[probe.id] =
            records.then(|| Decoding::new(probe, layout, start, self.now));
        if records && !self.may_tally(probe) {
            self.decoder.ordered.insert(event);
        }
    }

    /// Defines the twin of an event, if it needs one.
    fn twin(
        &self,
        kind: &EventKind,
        sites: &[&Prepared],
        heads: &[&Probed],
    ) -> Result<Option<Twin>> {
        let needs_one = |site: &&Prepared| {
            needs_twin(
                &self.plan.probes[site.index],
                self.shared.tracefs.features(),
            )
        };
        if !sites.iter().any(needs_one) {
            return Ok(None);
        }
        let instances = &self.shared.instances;
        let instance = instances.twins.get().unwrap_or(&instances.hits);
        let name = self.run.next_event_name();
        for (site, head) in sites.iter().zip(heads) {
            let id = id_argument(self.id(site.index), heads.len());
            let line = DynamicEvent::define(&name, head, &id);
            (self.shared.tracefs).submit(&line.map_err(anyhow::Error::msg)?)?;
        }
        let others = filter::excluding(&self.decoder.own, true);
        let counter = |site: &&Prepared| {
            EventSite::new(self.id(site.index), !self.has_triggers, others.clone())
        };
        let sites = sites.iter().map(counter).collect();
        Ok(Some(Twin::new(TraceEvent::new(
            instance,
            name,
            kind.clone(),
            sites,
        ))))
    }

    /// Enables an event that has been defined with these sites, on a line for each of `heads`.
    pub(super) fn switch_on(
        &mut self,
        name: EventName,
        kind: EventKind,
        sites: &[&Prepared],
        heads: &[&Probed],
    ) -> Result<()> {
        let instance = self.shared.instances.of(&self.plan.probes[sites[0].index]);
        let format = instance.format(&name)?;
        let demux = match (&kind, sites) {
            (EventKind::Fprobe(functions), _) => {
                Demux::ByAddress(format.field(ADDRESS_FIELD)?, functions.clone())
            }
            (_, [site]) => Demux::Shared(vec![self.id(site.index)]),
            _ => Demux::Numbered(format.field(ID_FIELD)?),
        };
        let start = match sites[0].arguments.is_empty() {
            true => 0,
            false => format.field(&NamedFetch::number_name(0))?.offset,
        };
        // An event records or tallies as a whole, and a tally must be exact for every site.
        let records = (sites.iter()).any(|site| self.records(&self.plan.probes[site.index]));
        let twin = self.twin(&kind, sites, heads)?;
        // With no trigger to count the hits that a filter rejects, they would pass for dropped ones.
        let counts_records = twin.is_some() && !self.has_triggers;
        let site = |prepared: &&Prepared| {
            let filter = prepared.filter.clone().filter(|_| !counts_records);
            let mut site = EventSite::new(self.id(prepared.index), records, filter);
            let probe = &self.plan.probes[prepared.index];
            site.pairing = probe.pairing;
            site.misses = Misses::of(probe, self.shared.tracefs.features());
            if let Place::File { offsets, .. } = &probe.place {
                site.lines = offsets.len();
            }
            site
        };
        let mut event = TraceEvent::new(instance, name, kind, sites.iter().map(site).collect());
        event.twin = twin.map(Box::new);
        event.arm(self.has_triggers, &self.decoder.own)?;
        self.shared.armed().events.push(event);
        self.decoder.demux.insert(format.id, demux);
        if counts_records {
            self.decoder.twinned.insert(format.id, 0);
        }
        for site in sites {
            self.succeed(site.index, format.id, site.layout.clone(), start, records);
        }
        Ok(())
    }
}
