//! Many CPUs' records on one timeline.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Read};

use crate::read::buffer::{Record, RingBuffer};

/// How far a read got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// No later read delivers a hit from before this time.
    pub up_to_ns: u64,
    /// It stopped at its limit, so reading again at once is worthwhile.
    pub more: bool,
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Tasks,
    Hits { cpu: u32 },
    Returns { cpu: u32 },
}

pub(crate) struct Merge<R> {
    pub buffers: Vec<(Source, RingBuffer<R>)>,
    /// The latest time that was delivered or promised.
    floor: u64,
    pub gaps: Gaps,
}

/// When the latest run of lost records of each kind ended, on any CPU; or 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    pub hits: u64,
    /// Of paired calls.
    pub returns: u64,
    pub(crate) tasks: u64,
}

impl Gaps {
    /// On a clock that is `offset` ahead.
    pub(crate) fn shifted(self, offset: i64) -> Self {
        let shift = |time: u64| {
            if time == 0 {
                0
            } else {
                time.saturating_add_signed(offset)
            }
        };
        Self {
            hits: shift(self.hits),
            returns: shift(self.returns),
            tasks: shift(self.tasks),
        }
    }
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
                record.ordered_time = self.floor;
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
            Source::Returns { .. } => &mut self.gaps.returns,
            Source::Tasks => &mut self.gaps.tasks,
        };
        *gap = buffer.gap_until.max(*gap);
        Ok(time
            .filter(|&time| time <= horizon)
            .map(|time| Reverse((time, index))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::read::buffer::Stacks;
    use crate::read::page::tests::{Item, encode};

    const EVENT: u8 = 9;
    const STACK: u8 = 4;

    /// Hands over a page for each read, as `trace_pipe_raw` does.
    #[derive(Default)]
    struct Pages(VecDeque<Vec<u8>>);

    impl Read for Pages {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            self.0
                .pop_front()
                .ok_or(io::ErrorKind::WouldBlock)?
                .as_slice()
                .read(into)
        }
    }

    fn merge(cpus: u32, has_stacks: bool) -> Merge<Pages> {
        let buffer = |cpu| {
            let mut buffer = RingBuffer::new(Pages::default(), 4096);
            buffer.stacks = has_stacks.then_some(Stacks {
                since: 0,
                stack_event: STACK.into(),
                function_event: None,
            });
            (Source::Hits { cpu }, buffer)
        };
        Merge {
            buffers: (0..cpus).map(buffer).collect(),
            ..Merge::new()
        }
    }

    /// Each record is a time, an event and a mark by which to know it again.
    fn write(merge: &mut Merge<Pages>, cpu: usize, follows_gap: bool, records: &[(u64, u8, u8)]) {
        let item = |&(time, event, mark): &(u64, u8, u8)| Item {
            time,
            payload: vec![event, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, mark],
            ..Item::default()
        };
        let page = encode(
            records[0].0,
            follows_gap,
            &records.iter().map(item).collect::<Vec<_>>(),
        );
        merge.buffers[cpu].1.source.0.push_back(page);
    }

    /// Each record's time, its mark, its stack's mark and the end of the gap before it.
    fn read(merge: &mut Merge<Pages>, now: u64, limit: usize) -> Vec<(u64, u8, Option<u8>, u64)> {
        let mut seen = Vec::new();
        let mut note = |_, record: &Record, gaps: Gaps| {
            seen.push((
                record.ordered_time,
                record.bytes[11],
                record.stack.last().copied(),
                gaps.hits,
            ));
            1
        };
        while merge.read(now, false, limit, &mut note).unwrap().more {}
        seen
    }

    #[test]
    fn a_record_that_was_finished_late_does_not_go_back_in_time() {
        let mut merge = merge(2, false);
        write(&mut merge, 0, false, &[(20, EVENT, 1), (40, EVENT, 3)]);
        assert_eq!(read(&mut merge, 30, 9), [(20, 1, None, 0)]);
        write(&mut merge, 1, false, &[(10, EVENT, 2)]);
        assert_eq!(
            read(&mut merge, 50, 9),
            [(30, 2, None, 0), (40, 3, None, 0)]
        );
    }

    #[test]
    fn stacks_find_their_events_through_interrupts_pages_and_reads() {
        let mut merge = merge(1, true);
        write(
            &mut merge,
            0,
            false,
            &[
                (1, EVENT, 1),
                (2, STACK, 1),
                (3, EVENT, 2),
                (4, EVENT, 3),
                (5, STACK, 3),
            ],
        );
        assert_eq!(read(&mut merge, 5, 9), [(1, 1, Some(1), 0)]);
        write(&mut merge, 0, false, &[(6, STACK, 2)]);
        assert_eq!(
            read(&mut merge, 9, 9),
            [(5, 2, Some(2), 0), (5, 3, Some(3), 0)]
        );
    }

    #[test]
    fn a_stack_is_not_joined_to_an_event_across_a_gap() {
        let mut merge = merge(1, true);
        write(&mut merge, 0, false, &[(1, EVENT, 1)]);
        write(
            &mut merge,
            0,
            true,
            &[(7, STACK, 2), (8, EVENT, 3), (9, STACK, 3)],
        );
        assert_eq!(read(&mut merge, 9, 9), [(8, 3, Some(3), 7)]);
        assert_eq!(merge.buffers[0].1.halves, 2);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn records_come_in_order_however_they_are_paged_and_read(
            cpus in prop::collection::vec(0..3usize, 0..200),
            per_page in 1..30usize,
            step in 1..100usize,
            limit in 1..20usize,
        ) {
            let mut merge = merge(3, false);
            for cpu in 0..3 {
                let times = (0..cpus.len()).filter(|&time| cpus[time] == cpu);
                let records: Vec<_> = times.map(|time| (time as u64, EVENT, time as u8)).collect();
                records.chunks(per_page).for_each(|page| write(&mut merge, cpu, false, page));
            }
            let seen: Vec<_> = (0..300).step_by(step).flat_map(|now| read(&mut merge, now, limit)).collect();
            prop_assert_eq!(seen, (0..cpus.len()).map(|time| (time as u64, time as u8, None, 0)).collect::<Vec<_>>());
        }
    }
}
