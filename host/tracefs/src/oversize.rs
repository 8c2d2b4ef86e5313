//! Counts the hits whose strings do not fit in a page of the buffer.
//!
//! The kernel drops such a hit before any of its counters or triggers has seen it. So the event gets a
//! twin, at the same sites and without values. Both are tallied, and what only the twin saw was dropped.

use anyhow::Result;

use crate::events::Event;
use crate::instance::Instance;
use crate::probe::{Place, Probe, Shape};

/// How often to look for a moment at which no hit comes between two readings.
const ATTEMPTS: usize = 4;

pub(crate) struct Twin {
    pub event: Event,
    /// How far it was ahead at the last reading: at least, and at most.
    lead: (i64, i64),
    /// The most that it was ahead when recording began.
    head_start: i64,
}

/// A program's strings, and those in arrays, have a bound.
pub(crate) fn needs_twin(probe: &Probe) -> bool {
    let mut reads = probe.reads.iter().filter(|read| !read.hops.is_empty());
    !matches!(probe.place, Place::File { .. })
        && reads.any(|read| matches!(read.shape, Shape::String { limit: None }))
}

impl Twin {
    pub fn new(event: Event) -> Self {
        Self {
            event,
            lead: (0, 0),
            head_start: 0,
        }
    }

    /// The two cannot be read at once, so the twin is read before and after `total` reads the other.
    pub fn compare(
        &mut self,
        instance: &Instance,
        mut total: impl FnMut() -> Result<u64>,
    ) -> Result<()> {
        let mut before = self.event.read_own_tallies(instance)?;
        for _ in 0..ATTEMPTS {
            let other = total()? as i64;
            let after = self.event.read_own_tallies(instance)?;
            self.lead = (before as i64 - other, after as i64 - other);
            if std::mem::replace(&mut before, after) == after {
                break;
            }
        }
        Ok(())
    }

    pub fn zero(&mut self) {
        self.head_start = self.lead.1;
    }

    pub fn dropped(&self) -> u64 {
        (self.lead.0 - self.head_start).max(0) as u64
    }
}
