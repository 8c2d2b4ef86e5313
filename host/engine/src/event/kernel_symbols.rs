//! Names the kernel's addresses, and remembers the answers.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use probebox_debuginfo::{Frame, Target};

const MAX_CACHED: usize = 1 << 16;
/// A module can be loaded at any time, and where another one was.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// Reading the clock costs more than a look-up does.
const LOOKUPS_PER_CHECK: u32 = 16;

pub(crate) struct KernelSymbols<'a> {
    target: &'a Target,
    cache: HashMap<u64, Option<Frame>>,
    refreshed: Instant,
    lookups: u32,
}

impl<'a> KernelSymbols<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            target,
            cache: HashMap::default(),
            refreshed: Instant::now(),
            lookups: 0,
        }
    }

    pub fn at(&mut self, address: u64) -> Option<&Frame> {
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        self.lookups = (self.lookups + 1) % LOOKUPS_PER_CHECK;
        if self.lookups == 0 && self.refreshed.elapsed() > FRESH_FOR {
            self.refreshed = Instant::now();
            (self.cache).retain(|_, frame| frame.as_ref().is_some_and(|it| it.module == "vmlinux"));
        }
        self.cache
            .entry(address)
            .or_insert_with(|| self.target.symbolize(address))
            .as_ref()
    }
}
