//! Many CPUs' records on one timeline.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Read};

use crate::buffer::{Buffer, Record};

/// How far a read got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// No later read delivers a hit from before this time.
    pub up_to_ns: u64,
    /// It stopped at its limit, so reading again at once is worthwhile.
    pub more: bool,
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Hits { cpu: u32 },
    Tasks,
}

pub(crate) struct Merge<R> {
    pub buffers: Vec<(Source, Buffer<R>)>,
    /// The latest time that was delivered or promised.
    floor: u64,
    gaps: Gaps,
}

/// When the latest gap in each kind of source ended, or 0.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gaps {
    pub hits: u64,
    pub tasks: u64,
}

impl<R: Read> Merge<R> {
    pub fn new() -> Self {
        Self {
            buffers: Vec::new(),
            floor: 0,
            gaps: Gaps::default(),
        }
    }

    /// Passes on the records up to `now` until `each` has counted `limit` hits; all of them if `is_last`.
    ///
    /// `now` must be taken before the call. Whatever had finished by then is in a buffer, so an effect
    /// is never delivered before its cause. A record that was still being written turns up in a later
    /// read, and is given the earliest time that keeps the order: a moment at which its probe was running.
    pub fn read(
        &mut self,
        now: u64,
        is_last: bool,
        limit: usize,
        mut each: impl FnMut(Source, &Record, Gaps) -> usize,
    ) -> io::Result<Progress> {
        let horizon = if is_last { u64::MAX } else { now };
        let mut heads = BinaryHeap::new();
        for index in 0..self.buffers.len() {
            heads.extend(self.peek(index, horizon)?);
        }
        let mut delivered = 0;
        while let Some(Reverse((_, index))) = heads.peek().copied() {
            if delivered >= limit {
                return Ok(Progress {
                    up_to_ns: self.floor,
                    more: true,
                });
            }
            let (source, buffer) = &mut self.buffers[index];
            if let Some(mut record) = buffer.take() {
                self.floor = self.floor.max(record.time);
                record.time = self.floor;
                delivered += each(*source, &record, self.gaps);
            }
            match (self.peek(index, horizon)?, heads.peek_mut()) {
                (Some(next), Some(mut head)) => *head = next,
                (_, head) => drop(head.map(std::collections::binary_heap::PeekMut::pop)),
            }
        }
        self.floor = self.floor.max(now);
        Ok(Progress {
            up_to_ns: self.floor,
            more: false,
        })
    }

    #[inline]
    fn peek(&mut self, index: usize, horizon: u64) -> io::Result<Option<Reverse<(u64, usize)>>> {
        let (source, buffer) = &mut self.buffers[index];
        let time = buffer.peek(horizon)?;
        let gap = match source {
            Source::Hits { .. } => &mut self.gaps.hits,
            Source::Tasks => &mut self.gaps.tasks,
        };
        *gap = buffer.gap_until.max(*gap);
        Ok(time
            .filter(|&time| time <= horizon)
            .map(|time| Reverse((time, index))))
    }
}
