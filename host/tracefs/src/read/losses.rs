//! Counts, in calls, the hits that were neither delivered nor tallied.

use std::fs::File;

use anyhow::Result;
use foldhash::HashMap;

use crate::fs::mount::Features;
use crate::mechanism::event::EventSite;
use crate::read::decoder::Decoder;
use crate::read::merge::{Gaps, Merge};
use crate::session::control::Shared;
use probebox_probe::{Half, Probe, ProbeId};

/// Hits that happened and were not delivered or counted. A paired call is one hit.
#[derive(Clone, Debug, Default)]
pub struct Losses {
    /// The kernel could not run the probe. It does not note whose hit that was.
    pub missed: u64,
    /// Of the missed, the paired calls whose entry was recorded, by their return's probe.
    pub missed_returns: Vec<(ProbeId, u64)>,
    /// The record was overwritten before it was read, or was too large to write. The returns of paired
    /// calls are left out: the caller sees those as entries that lack one.
    pub lost: u64,
    pub gaps: Gaps,
    /// This kernel has counted any failed read among the missed.
    pub missed_may_be_faults: bool,
}

/// What the kernel's count of a site's missed hits holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Misses {
    Real,
    RealAndFaults,
    NoCalls,
}

impl Misses {
    pub fn of(probe: &Probe, features: &Features) -> Self {
        let mut derefs = probe.reads.iter().flat_map(|read| &read.derefs);
        match derefs.clone().any(|deref| !deref.certain) && features.counts_faults_as_misses {
            _ if probe.is_aside => Self::NoCalls,
            false => Self::Real,
            // Code that is handed user memory runs in no interrupt, and so never inside another probe.
            true if !probe.returns && derefs.any(|deref| deref.user) => Self::NoCalls,
            true => Self::RealAndFaults,
        }
    }
}

/// `before_stacks` is how many records had been lost when each hit came to have two, if it has.
pub(crate) fn count(
    shared: &Shared,
    merge: &Merge<File>,
    decoder: &Decoder,
    before_stacks: Option<u64>,
) -> Result<Losses> {
    let mut lost = shared.instances.hits.totals()?.lost;
    if let Some(single) = before_stacks {
        let halves: u64 = merge.buffers.iter().map(|(_, it)| it.halves).sum();
        lost = single + (lost - single + halves).div_ceil(2);
    }
    if let Some(twins) = shared.instances.twins.get().filter(|_| shared.is_stopped()) {
        // What only the twins saw was too large, or else is among the overwritten.
        let read = decoder.twinned.values().sum();
        lost = lost.max(twins.totals()?.written.saturating_sub(read));
    }
    let mut armed = shared.armed();
    armed.read_profile(&shared.tracefs)?;
    let sum = |counts: &dyn Fn(&EventSite) -> bool| -> u64 {
        armed
            .sites()
            .filter(|it| counts(it))
            .map(EventSite::missed)
            .sum()
    };
    // Whatever the kernel counts against an entry's probe, it counts against its return's too.
    let halves = |half| armed.sites().filter(move |site| site.half == Some(half));
    let entries: HashMap<_, _> = halves(Half::Entry)
        .map(|it| (it.probe.0 + 1, it.missed()))
        .collect();
    let beyond_entry = |site: &EventSite| {
        let calls = site.missed().checked_sub(*entries.get(&site.probe.0)?)?;
        (calls > 0).then_some((site.probe, calls))
    };
    let missed_returns: Vec<_> = halves(Half::Return).filter_map(beyond_entry).collect();
    let others = sum(&|site| site.half != Some(Half::Return) && site.misses != Misses::NoCalls);
    Ok(Losses {
        missed: others + missed_returns.iter().map(|(_, calls)| calls).sum::<u64>(),
        missed_returns,
        missed_may_be_faults: sum(&|site| site.misses == Misses::RealAndFaults) > 0,
        lost: lost + armed.dropped() + decoder.doubtful,
        gaps: merge.gaps,
    })
}
