//! Names the kernel's addresses, and remembers the answers.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use probebox_debuginfo::{SymbolOffset, Target};

const MAX_CACHED: usize = 1 << 16;
/// A module can be loaded at any time, and where another one was.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub(crate) struct KernelSymbols<'a> {
    target: &'a Target,
    /// Each with when it was looked up, unless it is in the kernel itself.
    cache: HashMap<u64, (Option<SymbolOffset>, Option<Instant>)>,
}

impl<'a> KernelSymbols<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            target,
            cache: HashMap::default(),
        }
    }

    pub fn at(&mut self, address: u64) -> Option<&SymbolOffset> {
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        let look_up = || {
            let frame = self.target.symbolize(address);
            let may_change = frame.as_ref().is_none_or(|it| it.module != "vmlinux");
            (frame, may_change.then(Instant::now))
        };
        let known = self.cache.entry(address).or_insert_with(look_up);
        if known.1.is_some_and(|at| at.elapsed() > FRESH_FOR) {
            *known = look_up();
        }
        known.0.as_ref()
    }
}
