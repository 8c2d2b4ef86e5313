//! What a watchdog needs: measuring and stopping a session from another thread, whatever its own thread is doing.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use cranelift_entity::SecondaryMap;
use foldhash::HashSet;
use probebox_probe::{Control, Load, ProbeId};

use crate::fs::instance::Instance;
use crate::fs::instances::Instances;
use crate::fs::mount::Tracefs;
use crate::mechanism::armed::Armed;

const HOTTEST: usize = 5;

pub(crate) struct Shared {
    pub tracefs: Tracefs,
    pub instances: Instances,
    /// Never held while a caller's code runs.
    armed: Mutex<Armed>,
    is_stopped: AtomicBool,
    /// Every hit writes two records.
    pub has_stacks: AtomicBool,
}

impl Shared {
    pub fn new(tracefs: Tracefs, instance: Instance) -> Self {
        Self {
            tracefs,
            instances: Instances::new(instance),
            armed: Mutex::default(),
            is_stopped: false.into(),
            has_stacks: false.into(),
        }
    }

    /// Tells other threads what has been decoded, unless that would mean waiting for them.
    pub fn publish(&self, seen: &SecondaryMap<ProbeId, u64>) {
        if let Ok(mut armed) = self.armed.try_lock() {
            armed.seen.clone_from(seen);
        }
    }

    pub fn armed(&self) -> MutexGuard<'_, Armed> {
        self.armed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    /// Takes off the chosen probes, one event at a time so that other threads get a turn.
    pub fn remove(&self, chosen: &dyn Fn(ProbeId) -> bool) -> Result<()> {
        let events = {
            let mut armed = self.armed();
            armed.read_counters(&self.tracefs)?;
            if let Some(tracer) = &mut armed.tracer {
                tracer.remove(&self.tracefs, &self.instances.hits, chosen)?;
            }
            armed.events.len()
        };
        (0..events).try_for_each(|event| self.armed().events[event].remove(chosen))
    }
}

impl Control for Shared {
    fn stop(&self) {
        // These fail only when the instance is gone, which has stopped it too.
        let _ = self.instances.record(false);
        let mut armed = self.armed();
        let _ = armed.read_counters(&self.tracefs);
        armed.is_frozen = true;
        // Recording may have been started while the lock was awaited.
        let _ = self.instances.record(false);
        self.is_stopped.store(true, Ordering::Release);
    }

    fn load(&self) -> Result<Load> {
        let per_hit = 1 + u64::from(self.has_stacks.load(Ordering::Relaxed));
        let hits = self.instances.hits.stats()?;
        let mut recorded: Vec<u64> = hits.iter().map(|stats| stats.written / per_hit).collect();
        if let Some(returns) = self.instances.returns.get() {
            for (total, stats) in recorded.iter_mut().zip(returns.stats()?) {
                *total += stats.written;
            }
        }
        let mut armed = self.armed();
        armed.read_counters(&self.tracefs)?;
        let counted = armed.sites().map(|site| site.load()).sum();
        Ok(Load {
            by_cpu: recorded,
            anywhere: counted,
        })
    }

    fn hottest(&self) -> Result<Vec<(ProbeId, u64)>> {
        let mut armed = self.armed();
        armed.read_counters(&self.tracefs)?;
        let mut most = armed.seen.clone();
        for site in armed.sites() {
            most[site.probe] = site.load().max(most[site.probe]);
        }
        let mut hits = Vec::from_iter(most.iter().map(|(probe, &hits)| (probe, hits)));
        hits.retain(|&(_, hits)| hits > 0);
        hits.sort_by_key(|&(_, hits)| Reverse(hits));
        hits.truncate(HOTTEST);
        Ok(hits)
    }

    fn disarm(&self) -> Result<()> {
        let mut first: HashSet<ProbeId> = self.hottest()?.iter().map(|&(probe, _)| probe).collect();
        // Sites that share an event come off only together.
        for event in &self.armed().events {
            if event.sites.iter().any(|site| first.contains(&site.probe)) {
                first.extend(event.sites.iter().map(|site| site.probe));
            }
        }
        self.remove(&|probe| first.contains(&probe))?;
        self.remove(&|_| true)
    }
}
