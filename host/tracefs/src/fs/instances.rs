//! The instances that a run's probes write to.
//!
//! The kernel counts the records that it overwrites, and not their kinds. So each call leaves exactly
//! one record in `hits`, whose losses are then calls, and whatever else it leaves goes elsewhere.

use std::sync::OnceLock;

use anyhow::Result;
use probebox_probe::Probe;

use crate::fs::instance::Instance;

pub(crate) struct Instances {
    pub hits: Instance,
    /// The returns of paired calls, and the hits that only add values to a call.
    pub returns: OnceLock<Instance>,
    /// Never read: where there are no hist triggers, its totals count the hits of [twins](crate::mechanism::oversize).
    pub twins: OnceLock<Instance>,
}

impl Instances {
    pub fn new(hits: Instance) -> Self {
        Self {
            hits,
            returns: OnceLock::new(),
            twins: OnceLock::new(),
        }
    }

    pub fn of(&self, probe: &Probe) -> &Instance {
        let returns = self.returns.get();
        (returns.filter(|_| !probe.counts_as_call())).unwrap_or(&self.hits)
    }

    /// The order is such that no entry lacks its return, and no twin's hit the other's, for want of recording.
    pub fn record(&self, on: bool) -> Result<()> {
        let mut all = [self.returns.get(), Some(&self.hits), self.twins.get()];
        if !on {
            all.reverse();
        }
        all.into_iter().flatten().try_for_each(|it| it.record(on))
    }
}
