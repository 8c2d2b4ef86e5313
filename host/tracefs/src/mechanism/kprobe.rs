//! Kprobes: a definition for each site, with many sites in one event. Uprobes and event probes are
//! defined in the same way.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use probebox_probe::{Place, Probe, Read};

use super::armed::ProfileRow;
use super::arming::{Arming, Prepared, id_argument};
use super::event::EventKind;
use super::uprobe::UPROBES_PER_EVENT;
use crate::define::filter;
use crate::define::kernel_fetches::KernelFetches;
use crate::define::syntax::{DynamicEvent, Probed};
use crate::fs::mount::Features;
use crate::fs::names::WhyNot;
use crate::read::layout::RecordLayout;

/// Sites share an event to spare the kernel its folders, but it enables or deletes all of an event's
/// sites under one machine-wide lock.
const KPROBES_PER_EVENT: usize = 32;
const RETURN_MEMORY: usize = 32 << 20;

impl Prepared {
    pub(super) fn in_kernel(
        index: usize,
        probe: &Probe,
        reads: &[Read],
        features: &Features,
    ) -> Result<Self, WhyNot> {
        let fetches = KernelFetches::new(reads, features)?;
        Ok(Self {
            index,
            arguments: fetches.arguments().collect(),
            filter: filter::text(probe, &|read| fetches.field(read)),
            layout: RecordLayout::Fetched(fetches),
        })
    }
}

impl Arming<'_> {
    /// Arms every probe that is not yet settled.
    pub(super) fn arm_kprobes(&mut self) -> ControlFlow<()> {
        let returns = self.plan.probes.iter().filter(|probe| probe.returns);
        let room = room_for_returns(returns.count(), self.shared.instances.hits.cpus().len());
        for group in self.kprobe_groups() {
            let size = match group[0].layout {
                RecordLayout::Copied(_) => UPROBES_PER_EVENT,
                _ => KPROBES_PER_EVENT,
            };
            for sites in group.chunks(size) {
                self.report()?;
                self.kprobes(&Vec::from_iter(sites), room);
            }
        }
        self.report()
    }

    /// Every probe that is not yet settled, among those that it can share an event with.
    fn kprobe_groups(&mut self) -> Vec<Vec<Prepared>> {
        let mut groups: BTreeMap<_, Vec<Prepared>> = BTreeMap::new();
        for (index, probe) in self.plan.probes.iter().enumerate() {
            if self.outcomes[index].is_some() {
                continue;
            }
            match Prepared::new(index, probe, self.shared.tracefs.features()) {
                Err(why) => self.outcomes[index] = Some(Err(why)),
                Ok(site) => {
                    let types: Vec<String> = site
                        .arguments
                        .iter()
                        .map(|argument| argument.fetch.kind().into())
                        .collect();
                    // Sites that share an event come off only together, so a run that adds and removes
                    // probes as it goes would pile them up.
                    let is_alone =
                        self.keeps_apart || matches!(probe.place, Place::Tracepoint { .. });
                    let alone = is_alone.then_some(index);
                    // A file that is about to be overwritten must lose all of its probes at once.
                    let file = match &probe.place {
                        Place::File { file, .. } => Some(file.path.clone()),
                        _ => None,
                    };
                    let key = (
                        file,
                        // Of two probes at one instruction, the later runs first. An entry must see
                        // the stack before a return probe has changed it.
                        !probe.returns && !probe.ends_call(),
                        (probe.pairing.is_some(), probe.counts_as_call()),
                        (probe.only_counts(), self.may_tally(probe)),
                        types,
                        site.filter.clone(),
                        alone,
                    );
                    groups.entry(key).or_default().push(site);
                }
            }
        }
        groups.into_values().collect()
    }

    /// Makes one event of `sites`: kprobes, uprobes, or a single event probe.
    fn kprobes(&mut self, sites: &[&Prepared], room: usize) {
        let name = self.run.next_event_name();
        let (mut defined, mut heads) = (Vec::new(), Vec::new());
        for &site in sites {
            let probe = &self.plan.probes[site.index];
            let define = || {
                let head = Probed::at(&probe.place, probe.returns)?.with_room(room);
                let mut arguments = id_argument(self.id(site.index), sites.len());
                arguments.extend_from_slice(&site.arguments);
                self.shared
                    .tracefs
                    .define(&DynamicEvent::define(&name, &head, &arguments)?)
                    .map(|()| head)
            };
            match define() {
                Ok(head) => {
                    defined.push(site);
                    heads.push(head);
                }
                Err(why) => self.outcomes[site.index] = Some(Err(why)),
            }
        }
        let kind = match defined
            .first()
            .map(|site| &self.plan.probes[site.index].place)
        {
            None => return,
            Some(Place::Tracepoint { .. }) => EventKind::Single,
            Some(Place::File { .. }) => EventKind::Uprobes,
            Some(_) => EventKind::Kprobes,
        };
        let heads = Vec::from_iter(&heads);
        match (
            self.switch_on(name, kind, &defined, &heads),
            defined.as_slice(),
        ) {
            (Ok(()), _) => {}
            (Err(error), [site]) => {
                self.outcomes[site.index] = Some(Err(format!(
                    "the kernel refused it: {}",
                    error.root_cause()
                )));
            }
            // The kernel does not say which site it failed on.
            (Err(_), _) => {
                (defined.chunks(defined.len().isqrt())).for_each(|fewer| self.kprobes(fewer, room))
            }
        }
    }
}

/// How many calls each return probe can have in progress. The kernel sets aside a record for each, and
/// a pointer to it for every CPU.
fn room_for_returns(probes: usize, cpus: usize) -> usize {
    (RETURN_MEMORY / (probes.max(1) * (64 + 8 * cpus))).clamp(256, 4096)
}

pub(super) fn kprobe_row(line: &str) -> Option<ProfileRow<'_>> {
    let mut columns = line.split_whitespace();
    let name = columns.next()?;
    let mut number = || columns.next()?.parse().ok();
    Some((name, (number()?, number()?)))
}
