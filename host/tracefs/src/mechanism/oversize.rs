//! Counts the hits whose strings do not fit in a page of the buffer.
//!
//! The kernel drops such a hit before any of its counters or triggers has seen it. So the event gets a
//! twin, at the same sites and without values. Both are tallied, and what only the twin saw was dropped.
//! Without hist triggers, the twin writes to an instance of its own, whose totals count its hits.

use anyhow::Result;
use probebox_probe::{FetchType, Place, Probe, Read};

use crate::fs::mount::Features;
use crate::mechanism::event::TraceEvent;

/// How often to look for a moment at which no hit comes between two readings.
const ATTEMPTS: usize = 4;

pub(crate) struct Twin {
    pub event: TraceEvent,
    /// How far it was ahead at the last reading: at least, and at most.
    lead: (i64, i64),
    /// The most that it was ahead when recording began.
    head_start: i64,
}

/// A program's strings have a bound. A dropped return shows as an entry that lacks one.
pub(crate) fn needs_twin(probe: &Probe, features: &Features) -> bool {
    // Bytes may be part of a text, and then so is the string that shows them to have been read.
    let may_be_long = |read: &Read| match (read.shape, read.derefs.last()) {
        (_, None) => false,
        (FetchType::String { limit }, _) => limit.is_none(),
        // On older kernels, the witness of a word is the text that it may point to.
        (_, Some(deref)) if deref.user => !features.may_zero_failed_reads,
        (FetchType::Array { bytes, .. } | FetchType::Scalar { bytes, .. }, Some(deref)) => {
            bytes == 1 && !deref.certain
        }
        (FetchType::Bits { .. }, _) => false,
    };
    !matches!(probe.place, Place::File { .. })
        && probe.counts_as_call()
        && probe.reads.iter().any(may_be_long)
}

impl Twin {
    pub fn new(event: TraceEvent) -> Self {
        Self {
            event,
            lead: (0, 0),
            head_start: 0,
        }
    }

    /// The two cannot be read at once, so the twin is read before and after `total` reads the other.
    pub fn compare(&mut self, mut total: impl FnMut() -> Result<u64>) -> Result<()> {
        let mut before = self.event.read_own_tallies()?;
        for _ in 0..ATTEMPTS {
            let other = total()? as i64;
            let after = self.event.read_own_tallies()?;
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
