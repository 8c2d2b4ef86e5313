//! The clock that stamps records.

use probebox_probe::Gaps;
use probebox_system::monotonic_ns;

use crate::fs::mount;

pub(crate) struct Clock {
    /// How far our `CLOCK_MONOTONIC` is ahead of the kernel's, which it can be in a time namespace.
    offset: i64,
}

impl Default for Clock {
    fn default() -> Self {
        let offsets = mount::read("/proc/self/timens_offsets".as_ref()).unwrap_or_default();
        let monotonic = |line: &str| {
            let mut numbers = line
                .strip_prefix("monotonic")?
                .split_whitespace()
                .map(str::parse::<i64>);
            Some(numbers.next()?.ok()? * 1_000_000_000 + numbers.next()?.ok()?)
        };
        Self {
            offset: offsets.lines().find_map(monotonic).unwrap_or(0),
        }
    }
}

impl Clock {
    /// One of the kernel's times, on our clock.
    pub fn ours(&self, time: u64) -> u64 {
        time.saturating_add_signed(self.offset)
    }

    pub fn our_gaps(&self, Gaps { hits, returns }: Gaps) -> Gaps {
        Gaps {
            hits: self.ours(hits),
            returns: self.ours(returns),
        }
    }

    /// The kernel's time, in nanoseconds.
    pub fn now(&self) -> u64 {
        monotonic_ns().wrapping_add_signed(-self.offset)
    }
}
