//! fprobes: one definition for all the functions that a prefix matches, with their arguments.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};
use probebox_probe::{Base, Probe, Read};
use probebox_system::LoadedModules;

use super::arming::{Arming, Prepared};
use super::event::EventKind;
use super::filter_functions::{FilterFunctions, Prefix};
use super::plan::{Plan, Route, entered};
use crate::define::syntax::{DynamicEvent, Probed};
use crate::fs::mount::Features;
use crate::fs::names::EventName;

/// The registers that `$arg1`, `$arg2`... stand for at a function's entry.
const ARGUMENT_REGISTERS: [&[&str]; 2] = [
    &["di", "si", "dx", "cx", "r8", "r9"],
    &["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"],
];

/// Newer kernels hook a function once for each of its names that a pattern matches.
fn fires_twice(probe: &Probe, glob: &Prefix) -> bool {
    let names = entered(probe).into_iter().flat_map(|it| &it.names);
    BTreeSet::from_iter(names.filter(|name| glob.matches(name))).len() > 1
}

/// The probe in the terms of an fprobe, which knows arguments and no registers.
fn prepare(index: usize, probe: &Probe, features: &Features) -> Option<Prepared> {
    let mut reads = probe.reads.clone();
    for Read { base, .. } in &mut reads {
        match *base {
            Base::Register("sp") => *base = Base::Stack,
            Base::Register(name) => {
                let position = |set: &&[&str]| set.iter().position(|known| *known == name);
                *base = Base::Argument(ARGUMENT_REGISTERS.iter().find_map(position)? as u8 + 1);
            }
            _ => {}
        }
    }
    Prepared::in_kernel(index, probe, &reads, features).ok()
}

impl Plan {
    /// One pattern has one list of arguments and one filter, so only probes that agree on both can share it.
    pub(super) fn fprobe_batches(
        &self,
        features: &Features,
        include: impl Fn(usize) -> bool,
    ) -> Vec<Vec<usize>> {
        let likeness = |index: usize| {
            let probe = &self.probes[index];
            let Prepared {
                arguments, filter, ..
            } = prepare(index, probe, features)?;
            let any = Probed::functions("f", false).ok()?;
            let line =
                DynamicEvent::define(&EventName::persistent("", 0), &any, &arguments).ok()?;
            Some((
                line.to_string(),
                filter,
                probe.only_counts(),
                (probe.pairing.is_some(), probe.counts_as_call()),
            ))
        };
        let mut batches: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for index in self.candidates(|probe| entered(probe).is_some()) {
            if include(index)
                && let Some(key) = likeness(index)
            {
                batches.entry(key).or_default().push(index);
            }
        }
        batches.into_values().collect()
    }

    pub(super) fn use_fprobes(
        &mut self,
        list: &FilterFunctions,
        batches: &[Vec<usize>],
        worth: usize,
    ) {
        if batches.is_empty() {
            return;
        }
        let mut listed: Vec<_> = batches
            .iter()
            .map(|batch| self.listed(list, batch))
            .collect();
        let globs = loop {
            let groups = listed
                .iter()
                .map(|batch| batch.iter().map(|(_, listing)| listing).collect());
            let globs = list.globs(&Vec::from_iter(groups));
            let doubled: BTreeSet<usize> = (listed.iter().zip(&globs))
                .flat_map(|(batch, globs)| globs.iter().map(move |glob| (batch, glob)))
                .flat_map(|(batch, glob)| {
                    glob.members
                        .iter()
                        .map(move |&member| (batch[member].0, glob))
                })
                .filter_map(|(index, glob)| fires_twice(&self.probes[index], glob).then_some(index))
                .collect();
            if doubled.is_empty() {
                break globs;
            }
            for batch in &mut listed {
                batch.retain(|(index, _)| !doubled.contains(index));
            }
        };
        for (batch, globs) in listed.iter().zip(globs) {
            for glob in globs.iter().filter(|glob| glob.members.len() >= worth) {
                let Ok(head) = Probed::functions(&glob.text, glob.is_prefix) else {
                    continue;
                };
                for (index, listing) in glob.members.iter().map(|&member| &batch[member]) {
                    self.routes[*index] = Ok(Route::Fprobe {
                        pattern: self.patterns.len(),
                        address: listing.address,
                    });
                }
                self.patterns.push(head);
            }
        }
    }
}

impl Arming<'_> {
    pub(super) fn arm_fprobe(&mut self, pattern: usize, functions: &[(usize, u64)]) -> Result<()> {
        let features = self.shared.tracefs.features();
        let sites = (functions.iter())
            .map(|&(index, _)| prepare(index, &self.plan.probes[index], features));
        let sites: Vec<_> = sites
            .collect::<Option<_>>()
            .context("it reads a register")?;
        let mut addresses: Vec<_> = functions
            .iter()
            .map(|&(index, address)| (address, self.id(index)))
            .collect();
        addresses.sort_unstable();

        // A module that was loaded since planning may have functions that the pattern matches.
        let is_current = || self.plan.modules == LoadedModules::now();
        ensure!(is_current(), "the loaded modules changed");
        let name = self.run.next_event_name();
        let head = &self.plan.patterns[pattern];
        let line =
            DynamicEvent::define(&name, head, &sites[0].arguments).map_err(anyhow::Error::msg)?;
        self.shared.tracefs.submit(&line)?;
        let sites: Vec<_> = sites.iter().collect();
        let result = match is_current() {
            true => self.switch_on(name.clone(), EventKind::Fprobe(addresses), &sites, &[head]),
            false => Err(anyhow!("the loaded modules changed")),
        };
        result.or_else(|_| Ok(self.shared.tracefs.submit(&DynamicEvent::delete(&name))?))
    }
}
