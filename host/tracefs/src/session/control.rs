//! What a watchdog needs: measuring and stopping a session from another thread, whatever its reader is doing.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use foldhash::HashSet;

use crate::fs::instance::Instance;
use crate::fs::instances::Instances;
use crate::fs::mount::{self, Tracefs};
use crate::mechanism::armed::Armed;
use probebox_probe::ProbeId;

const HOTTEST: usize = 5;

#[derive(Clone)]
pub struct Control(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub tracefs: Tracefs,
    pub instances: Instances,
    /// Never held while a caller's code runs.
    armed: Mutex<Armed>,
    is_stopped: AtomicBool,
    /// Every hit writes two records.
    pub has_stacks: AtomicBool,
}

/// Running totals of the hits that cost the machine time, be they recorded, counted or filtered out.
#[derive(Clone, Debug)]
pub struct Load {
    recorded: Vec<u64>,
    /// The kernel's counters, which do not say on which CPU.
    counted: u64,
    /// Each online CPU's time in the kernel, in clock ticks.
    kernel_time: Vec<u64>,
}

impl Load {
    /// The most hits that one CPU took between the two samples. Hits that left no record are shared
    /// out by the time that each CPU spent in the kernel.
    pub fn busiest_cpu_since(&self, earlier: &Self) -> u64 {
        let growth = |now: &[u64], then: &[u64]| -> Vec<u64> {
            now.iter()
                .zip(then)
                .map(|(now, then)| now.saturating_sub(*then))
                .collect()
        };
        let recorded = growth(&self.recorded, &earlier.recorded)
            .into_iter()
            .max()
            .unwrap_or(0);
        let ticks = growth(&self.kernel_time, &earlier.kernel_time);
        // A tick more for each keeps a few stray ones on an idle machine from deciding the shares.
        let (most, all) = (
            ticks.iter().max().unwrap_or(&0) + 1,
            ticks.iter().map(|ticks| ticks + 1).sum::<u64>(),
        );
        recorded.max(self.counted.saturating_sub(earlier.counted) * most / all.max(1))
    }
}

impl Shared {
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

impl Control {
    pub(crate) fn new(tracefs: Tracefs, instance: Instance) -> Self {
        Self(Arc::new(Shared {
            tracefs,
            instances: Instances::new(instance),
            armed: Mutex::default(),
            is_stopped: false.into(),
            has_stacks: false.into(),
        }))
    }

    /// Tells other threads what the reader has seen, unless that would hold the reader up.
    pub(crate) fn publish(&self, seen: &[u64]) {
        if let Ok(mut armed) = self.0.armed.try_lock() {
            armed.seen.copy_from_slice(seen);
        }
    }

    /// Ends recording and counting for good. The probes stay armed.
    pub fn stop(&self) {
        let shared = &*self.0;
        // These fail only when the instance is gone, which has stopped it too.
        let _ = shared.instances.record(false);
        let mut armed = shared.armed();
        let _ = armed.read_counters(&shared.tracefs);
        armed.is_frozen = true;
        // Recording may have been started while the lock was awaited.
        let _ = shared.instances.record(false);
        shared.is_stopped.store(true, Ordering::Release);
    }

    pub fn load(&self) -> Result<Load> {
        let shared = &*self.0;
        let per_hit = 1 + u64::from(shared.has_stacks.load(Ordering::Relaxed));
        let hits = shared.instances.hits.stats()?;
        let mut recorded: Vec<u64> = hits.iter().map(|stats| stats.written / per_hit).collect();
        if let Some(returns) = shared.instances.returns.get() {
            for (total, stats) in recorded.iter_mut().zip(returns.stats()?) {
                *total += stats.written;
            }
        }
        let mut armed = shared.armed();
        armed.read_counters(&shared.tracefs)?;
        let counted = armed.sites().map(|site| site.load()).sum();
        Ok(Load {
            recorded,
            counted,
            kernel_time: kernel_time()?,
        })
    }

    /// The few probes with the most hits so far, hottest first.
    pub fn hottest(&self) -> Result<Vec<(ProbeId, u64)>> {
        let mut armed = self.0.armed();
        armed.read_counters(&self.0.tracefs)?;
        let mut hits: Vec<(ProbeId, u64)> =
            (0..).map(ProbeId).zip(armed.seen.iter().copied()).collect();
        for site in armed.sites() {
            let known = &mut hits[site.probe.index()].1;
            *known = site.load().max(*known);
        }
        hits.retain(|&(_, hits)| hits > 0);
        hits.sort_by_key(|&(_, hits)| Reverse(hits));
        hits.truncate(HOTTEST);
        Ok(hits)
    }

    /// Takes every probe off, the hottest first. What was recorded can still be read.
    pub fn disarm(&self) -> Result<()> {
        let mut first: HashSet<ProbeId> = self.hottest()?.iter().map(|&(probe, _)| probe).collect();
        // Sites that share an event come off only together.
        for event in &self.0.armed().events {
            if event.sites.iter().any(|site| first.contains(&site.probe)) {
                first.extend(event.sites.iter().map(|site| site.probe));
            }
        }
        self.0.remove(&|probe| first.contains(&probe))?;
        self.0.remove(&|_| true)
    }
}

fn kernel_time() -> Result<Vec<u64>> {
    const SYSTEM_IRQ_SOFTIRQ: [usize; 3] = [3, 6, 7];
    let text = mount::read("/proc/stat".as_ref())?;
    let of_cpu = |line: &str| {
        let columns: Vec<&str> = line.split(' ').collect();
        SYSTEM_IRQ_SOFTIRQ
            .iter()
            .filter_map(|&n| columns.get(n)?.parse::<u64>().ok())
            .sum()
    };
    Ok(text
        .lines()
        .skip(1)
        .take_while(|line| line.starts_with("cpu"))
        .map(of_cpu)
        .collect())
}
