//! Many CPUs' records on one timeline.
//!
//! A heap of the CPUs would make each record dearer the more there are. So the records up to some time
//! are gathered from all of them, and put in order by a radix sort.

use std::io::{self, Read};
use std::sync::Arc;

use probebox_probe::{Gaps, Progress};

use crate::read::buffer::Record;
use crate::read::queue::{Chunk, SharedQueue};

/// About so many records are ordered at a time, so that they stay in the processor's cache.
const GATHERED: usize = 4096;
const MIN_SHARE: usize = 16;

/// What a buffer holds. Among records of the same time, they come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BufferKind {
    Tasks,
    Hits,
    Returns,
}

/// One buffer's way into the merge.
struct Lane<R> {
    kind: BufferKind,
    cpu: u32,
    queue: Arc<SharedQueue<R>>,
    chunk: Chunk,
    /// The first record of the chunk that has not been gathered.
    next: usize,
    /// Records up to the horizon may follow the chunk.
    has_more: bool,
}

/// Where the timeline is, at a record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    /// The latest time that was delivered or promised. It can be after the record's own.
    pub time: u64,
    pub gaps: Gaps,
    /// When the latest gap in the events of tasks ended, or 0.
    pub task_gap: u64,
}

pub(crate) struct Merge<R> {
    lanes: Vec<Lane<R>>,
    /// The time up to which records are being delivered, and the lanes that may still have some.
    horizon: u64,
    open: Vec<usize>,
    /// Copies of the next records, which are quicker to pick from than many chunks.
    gathered: Chunk,
    /// Each one's time, lane and place there, in order.
    order: Vec<(u64, u32, u32)>,
    delivered: usize,
    pub moment: Moment,
}

impl<R: Read> Merge<R> {
    pub fn new() -> Self {
        Self {
            lanes: Vec::new(),
            horizon: 0,
            open: Vec::new(),
            gathered: Chunk::default(),
            order: Vec::new(),
            delivered: 0,
            moment: Moment::default(),
        }
    }

    pub fn add(&mut self, kind: BufferKind, cpu: u32, queue: Arc<SharedQueue<R>>) {
        self.lanes.push(Lane {
            kind,
            cpu,
            queue,
            chunk: Chunk::default(),
            next: 0,
            has_more: true,
        });
    }

    pub fn queues(&self, kind: BufferKind) -> impl Iterator<Item = &SharedQueue<R>> {
        (self.lanes.iter().filter(move |lane| lane.kind == kind)).map(|lane| &*lane.queue)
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
        mut each: impl FnMut(BufferKind, u32, &Record, &Moment) -> usize,
    ) -> io::Result<Progress> {
        // An earlier read's horizon is reached first, so that idle CPUs are not asked for every batch.
        let mut horizon = Some(if is_last { u64::MAX } else { now });
        let mut hits = 0;
        let more = loop {
            if let Some(&(time, lane, index)) = self.order.get(self.delivered) {
                if hits >= limit {
                    break true;
                }
                let lane = &self.lanes[lane as usize];
                self.moment.time = self.moment.time.max(time);
                if let Some(record) = self.gathered.get(index as usize) {
                    hits += each(lane.kind, lane.cpu, &record, &self.moment);
                }
                self.delivered += 1;
            } else if !self.open.is_empty() {
                self.gather()?;
            } else if let Some(horizon) = horizon.take() {
                self.horizon = horizon;
                self.lanes.iter_mut().for_each(|lane| lane.has_more = true);
                self.open.extend(0..self.lanes.len());
                self.open.sort_by_key(|&lane| self.lanes[lane].kind);
            } else {
                self.moment.time = self.moment.time.max(now);
                break false;
            }
        };
        Ok(Progress {
            up_to_ns: self.moment.time,
            more,
        })
    }

    /// Orders the records up to the earliest time at which a lane has given its share, or needs another chunk.
    fn gather(&mut self) -> io::Result<()> {
        let (mut until, share) = (self.horizon, (GATHERED / self.open.len()).max(MIN_SHARE));
        for &index in &self.open {
            let lane = &mut self.lanes[index];
            if lane.chunk.times_from(lane.next).len() == 0 {
                (lane.chunk, lane.has_more) = lane.queue.lock().take(self.horizon)?;
                lane.next = 0;
                let gap = match lane.kind {
                    BufferKind::Tasks => &mut self.moment.task_gap,
                    BufferKind::Hits => &mut self.moment.gaps.hits,
                    BufferKind::Returns => &mut self.moment.gaps.returns,
                };
                *gap = lane.chunk.gap_until.max(*gap);
            }
            let end = match lane.chunk.times_from(lane.next).len() > share {
                true => lane.chunk.times_from(lane.next).take(share).max(),
                false => lane.has_more.then_some(lane.chunk.latest),
            };
            until = until.min(end.unwrap_or(u64::MAX));
        }
        self.gathered.clear();
        self.order.clear();
        self.delivered = 0;
        self.open.retain(|&index| {
            let (lane, mut latest) = (&mut self.lanes[index], 0);
            let (first, before) = (lane.next, self.order.len());
            for time in lane.chunk.times_from(first).take_while(|&it| it <= until) {
                // One CPU's records keep their order, even if its clock steps back.
                latest = time.max(latest);
                let place = self.order.len() as u32;
                self.order.push((latest, index as u32, place));
            }
            lane.next += self.order.len() - before;
            self.gathered.append(&lane.chunk, first..lane.next);
            let next = lane.chunk.times_from(lane.next).next();
            next.map_or(lane.has_more, |time| time <= self.horizon)
        });
        if !self.order.is_sorted_by_key(|&(time, ..)| time) {
            radsort::sort_by_key(&mut self.order, |&(time, ..)| time);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::read::buffer::{RingBuffer, Stacks};
    use crate::read::page::tests::{Item, encode};
    use crate::read::queue::Tallied;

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
        let mut merge = Merge::new();
        for cpu in 0..cpus {
            let mut buffer = RingBuffer::new(Pages::default(), 4096);
            buffer.stacks = has_stacks.then_some(Stacks {
                since: 0,
                stack_event: STACK.into(),
                function_event: None,
            });
            merge.add(
                BufferKind::Hits,
                cpu,
                SharedQueue::new(buffer, &Arc::default()),
            );
        }
        merge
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
        merge.lanes[cpu]
            .queue
            .lock()
            .buffer
            .source
            .0
            .push_back(page);
    }

    /// Each record's time, its mark, its stack's mark and the end of the gap before it.
    fn read(merge: &mut Merge<Pages>, now: u64, limit: usize) -> Vec<(u64, u8, Option<u8>, u64)> {
        let mut seen = Vec::new();
        let mut note = |_, _, record: &Record, moment: &Moment| {
            seen.push((
                moment.time,
                record.bytes[11],
                record.stack.last().copied(),
                moment.gaps.hits,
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
        assert_eq!(merge.lanes[0].queue.lock().buffer.halves, 2);
    }

    #[test]
    fn a_gap_is_not_told_before_the_records_that_were_queued_ahead_of_it() {
        let mut merge = merge(2, false);
        write(&mut merge, 0, false, &[(1, EVENT, 1), (3, EVENT, 3)]);
        write(&mut merge, 1, false, &[(2, EVENT, 2), (4, EVENT, 4)]);
        write(&mut merge, 0, true, &[(8, EVENT, 8)]);
        merge.lanes[0].queue.lock().fill(9, 0).unwrap();
        let gaps = Vec::from_iter(read(&mut merge, 9, 9).iter().map(|it| it.3));
        assert_eq!(gaps, [0, 0, 0, 8, 8]);
    }

    #[test]
    fn equal_records_of_a_tally_come_as_one_unless_they_are_from_before_it() {
        let mut merge = merge(1, false);
        merge.lanes[0].queue.lock().tallied = Tallied {
            events: [EVENT.into()].into(),
            since: 2,
        };
        let marks = [
            (EVENT, 7),
            (EVENT, 7),
            (EVENT, 8),
            (1, 7),
            (1, 7),
            (EVENT, 7),
            (EVENT, 7),
        ];
        let records = Vec::from_iter(
            (1..)
                .zip(marks)
                .map(|(time, (event, mark))| (time, event, mark)),
        );
        write(&mut merge, 0, false, &records);
        let mut seen = Vec::new();
        let note = |_, _, record: &Record, _: &Moment| {
            seen.push((record.time, record.count));
            1
        };
        merge.read(9, false, 9, note).unwrap();
        assert_eq!(seen, [(1, 1), (2, 3), (3, 1), (4, 1), (5, 1)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn records_come_in_order_however_they_are_paged_and_read(
            cpus in prop::collection::vec(prop_oneof![Just(0), 0..3usize], 0..4000),
            read_ahead in 0..4000u64,
            per_page in 1..30usize,
            step in 1..5000usize,
            limit in 1..20usize,
        ) {
            let mut merge = merge(3, false);
            for cpu in 0..3 {
                let times = (0..cpus.len()).filter(|&time| cpus[time] == cpu);
                let records: Vec<_> = times.map(|time| (time as u64, EVENT, time as u8)).collect();
                records.chunks(per_page).for_each(|page| write(&mut merge, cpu, false, page));
            }
            while merge.lanes[0].queue.lock().fill(read_ahead, 0).unwrap() {}
            let seen: Vec<_> = (0..9000).step_by(step).flat_map(|now| read(&mut merge, now, limit)).collect();
            prop_assert_eq!(seen, (0..cpus.len()).map(|time| (time as u64, time as u8, None, 0)).collect::<Vec<_>>());
        }
    }
}
