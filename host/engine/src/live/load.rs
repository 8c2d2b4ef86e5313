//! How many hits a second the busiest CPU takes.

use std::time::Instant;

use probebox_probe::Load;
use procfs_core::{CpuTime, ExplicitSystemInfo, FromReadSI, KernelStats};

pub(super) struct LoadSample {
    at: Instant,
    load: Load,
    /// Each online CPU's time in the kernel, in clock ticks.
    kernel_time: Vec<u64>,
}

impl LoadSample {
    pub fn now(load: Load) -> Option<Self> {
        // Only shares are taken of the ticks, so none of this matters.
        let any = ExplicitSystemInfo {
            boot_time_secs: 0,
            ticks_per_second: 1,
            page_size: 1,
            is_little_endian: true,
        };
        let cpus = KernelStats::from_file("/proc/stat", &any).ok()?.cpu_time;
        let ticks = |cpu: &CpuTime| cpu.system + cpu.irq.unwrap_or(0) + cpu.softirq.unwrap_or(0);
        Some(Self {
            at: Instant::now(),
            load,
            kernel_time: cpus.iter().map(ticks).collect(),
        })
    }

    /// Hits whose CPU is not known are shared out by the time that each spent in the kernel.
    pub fn rate_since(&self, earlier: &Self) -> f64 {
        let recorded = growth(&self.load.by_cpu, &earlier.load.by_cpu).max();
        // A tick more for each keeps a few stray ones on an idle machine from deciding the shares.
        let ticks = || growth(&self.kernel_time, &earlier.kernel_time).map(|ticks| ticks + 1);
        let anywhere = self.load.anywhere.saturating_sub(earlier.load.anywhere);
        let share = anywhere * ticks().max().unwrap_or(1) / ticks().sum::<u64>().max(1);
        share.max(recorded.unwrap_or(0)) as f64 / (self.at - earlier.at).as_secs_f64()
    }
}

fn growth(now: &[u64], then: &[u64]) -> impl Iterator<Item = u64> {
    (now.iter().zip(then)).map(|(now, then)| now.saturating_sub(*then))
}
