//! Names the kernel's addresses, and remembers the answers.

use foldhash::HashMap;
use probebox_debuginfo::{Frame, Target};

const MAX_CACHED: usize = 1 << 16;

pub(crate) struct KernelSymbols<'a> {
    target: &'a Target,
    cache: HashMap<u64, Option<Frame>>,
}

impl<'a> KernelSymbols<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            target,
            cache: HashMap::default(),
        }
    }

    pub fn at(&mut self, address: u64) -> Option<&Frame> {
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        self.cache
            .entry(address)
            .or_insert_with(|| self.target.symbolize(address))
            .as_ref()
    }
}
