//! Counts, in calls, the hits that were neither delivered nor tallied.

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use probebox_probe::{Losses, Pairing, Probe, Sink};

use crate::fs::mount::Features;
use crate::mechanism::event::EventSite;
use crate::read::decoder::HitDecoder;
use crate::read::merge::{BufferKind, Merge};
use crate::session::control::Shared;

/// What the kernel's count of a site's missed hits holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Misses {
    Real,
    RealAndFaults,
    /// Hits that stand for no call, or failed reads alone.
    Irrelevant,
}

impl Misses {
    pub fn of(probe: &Probe, features: &Features) -> Self {
        let mut derefs = probe.reads.iter().flat_map(|read| &read.derefs);
        match derefs.clone().any(|deref| !deref.certain) && features.counts_faults_as_misses {
            _ if probe.sink == Sink::Aside => Self::Irrelevant,
            false => Self::Real,
            // Code that is handed user memory runs in no interrupt, and so never inside another probe.
            true if !probe.returns && derefs.any(|deref| deref.user) => Self::Irrelevant,
            true => Self::RealAndFaults,
        }
    }
}

/// `before_stacks` is how many records had been lost when each hit came to have two, if it has.
pub(crate) fn count(
    shared: &Shared,
    merge: &Merge<Arc<File>>,
    decoder: &HitDecoder,
    before_stacks: Option<u64>,
) -> Result<Losses> {
    let mut lost = shared.instances.hits.totals()?.lost;
    if let Some(single) = before_stacks {
        let halves: u64 = merge
            .queues(BufferKind::Hits)
            .map(|it| it.lock().buffer.halves)
            .sum();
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
    let missed_at: HashMap<_, _> = armed.sites().map(|it| (it.probe, it.missed())).collect();
    let beyond_entry = |site: &EventSite| {
        let Some(Pairing::ReturnOf(entry)) = site.pairing else {
            return None;
        };
        let calls = site.missed().checked_sub(*missed_at.get(&entry)?)?;
        (calls > 0).then_some((site.probe, calls))
    };
    let missed_returns: Vec<_> = armed.sites().filter_map(beyond_entry).collect();
    let others = sum(&|site| {
        !matches!(site.pairing, Some(Pairing::ReturnOf(_))) && site.misses != Misses::Irrelevant
    });
    Ok(Losses {
        missed: others + missed_returns.iter().map(|(_, calls)| calls).sum::<u64>(),
        missed_returns,
        missed_may_be_faults: sum(&|site| site.misses == Misses::RealAndFaults) > 0,
        lost: lost + armed.dropped() + decoder.doubtful,
        gaps: decoder.clock.our_gaps(merge.moment.gaps),
    })
}
