//! One CPU's records that have left the kernel, and wait for the session's thread.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::fast::FixedState;

use crate::read::buffer::{Record, RingBuffer};
use crate::read::page::CommonFields;

const CHUNK_RECORDS: usize = 1024;
const CHUNK_BYTES: usize = 128 << 10;
const TALLY_SLOTS: usize = 2 * CHUNK_RECORDS;

/// From `since` on, equal records of these events need no order and are kept as one, with a count.
#[derive(Clone, Default)]
pub(crate) struct Tallied {
    /// Sorted.
    pub events: Arc<[u16]>,
    pub since: u64,
}

#[derive(Clone, Copy)]
struct StoredRecord {
    time: u64,
    count: u32,
    start: u32,
    /// Of the record and then of its stack. Neither is longer than a page.
    lengths: [u16; 2],
}

/// Records with no gap among them.
#[derive(Default)]
pub(crate) struct Chunk {
    records: Vec<StoredRecord>,
    bytes: Vec<u8>,
    /// When the latest gap before them ended, or 0.
    pub gap_until: u64,
    /// The time of the latest.
    pub latest: u64,
}

impl Chunk {
    pub fn times_from(&self, index: usize) -> impl ExactSizeIterator<Item = u64> {
        self.records[index..].iter().map(|it| it.time)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        let stored = self.records.get(index)?;
        let (bytes, rest) = self.bytes[stored.start as usize..].split_at(stored.lengths[0].into());
        Some(Record {
            time: stored.time,
            count: stored.count,
            common: CommonFields::of(bytes)?,
            bytes,
            stack: &rest[..stored.lengths[1].into()],
        })
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.bytes.clear();
    }

    /// Copies some of another chunk's records.
    pub fn append(&mut self, other: &Self, records: Range<usize>) {
        let start_of = |at: usize| {
            other
                .records
                .get(at)
                .map_or(other.bytes.len(), |it| it.start as usize)
        };
        let (from, to) = (start_of(records.start), self.bytes.len() as u32);
        self.bytes
            .extend_from_slice(&other.bytes[from..start_of(records.end)]);
        let moved = |it: &StoredRecord| StoredRecord {
            start: it.start - from as u32 + to,
            ..*it
        };
        self.records
            .extend(other.records[records].iter().map(moved));
    }

    fn memory(&self) -> usize {
        self.records.capacity() * size_of::<StoredRecord>() + self.bytes.capacity()
    }
}

pub(crate) struct Queue<R> {
    pub buffer: RingBuffer<R>,
    pub tallied: Tallied,
    /// The chunks before `open`, the oldest first.
    full: VecDeque<Chunk>,
    open: Chunk,
    /// By its hash, where in `open` an equal record may be. A collision only costs a second copy.
    slots: Box<[u16; TALLY_SLOTS]>,
    /// The memory of every queue's full chunks.
    memory: Arc<AtomicUsize>,
    /// What a reader ran into.
    pub failure: Option<io::Error>,
}

/// A queue that a reader fills and the session's thread empties.
pub(crate) struct SharedQueue<R>(Mutex<Queue<R>>);

impl<R> SharedQueue<R> {
    pub fn new(buffer: RingBuffer<R>, memory: &Arc<AtomicUsize>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Queue {
            buffer,
            tallied: Tallied::default(),
            full: VecDeque::new(),
            open: Chunk::default(),
            slots: Box::new([0; TALLY_SLOTS]),
            memory: memory.clone(),
            failure: None,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Queue<R>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R: Read> Queue<R> {
    /// Moves some of the records up to `until` out of the kernel, and says whether there may be more.
    /// `now` tells when a stack is overdue.
    pub fn fill(&mut self, until: u64, now: u64) -> io::Result<bool> {
        for _ in 0..CHUNK_RECORDS {
            let time = self.buffer.peek(now)?;
            if self.buffer.gap_until != self.open.gap_until
                || self.open.records.len() == CHUNK_RECORDS
                || self.open.bytes.len() >= CHUNK_BYTES
            {
                let full = self.close();
                self.memory.fetch_add(full.memory(), Ordering::Relaxed);
                self.full.push_back(full);
            }
            if time.is_none_or(|time| time > until) {
                return Ok(false);
            }
            self.keep_next();
        }
        Ok(true)
    }

    #[inline]
    fn keep_next(&mut self) {
        let (chunk, Some(record)) = (&mut self.open, self.buffer.take()) else {
            return;
        };
        if self
            .tallied
            .events
            .binary_search(&record.common.event)
            .is_ok()
        {
            let hash = FixedState::default().hash_one((record.bytes, record.stack));
            let slot = &mut self.slots[hash as usize % TALLY_SLOTS];
            let is_equal = |first: Record| {
                (first.bytes, first.stack) == (record.bytes, record.stack)
                    && first.time >= self.tallied.since
                    && first.count < u32::MAX
            };
            if chunk.get(usize::from(*slot)).is_some_and(is_equal) {
                chunk.records[usize::from(*slot)].count += 1;
                return;
            }
            *slot = chunk.records.len() as u16;
        }
        chunk.latest = chunk.latest.max(record.time);
        chunk.records.push(StoredRecord {
            time: record.time,
            count: 1,
            start: chunk.bytes.len() as u32,
            lengths: [record.bytes.len() as u16, record.stack.len() as u16],
        });
        chunk.bytes.extend_from_slice(record.bytes);
        chunk.bytes.extend_from_slice(record.stack);
    }

    /// Starts a new chunk, as large as the last one came to be, and returns that one.
    fn close(&mut self) -> Chunk {
        let next = Chunk {
            records: Vec::with_capacity(self.open.records.len()),
            bytes: Vec::with_capacity(self.open.bytes.len()),
            gap_until: self.buffer.gap_until,
            latest: 0,
        };
        std::mem::replace(&mut self.open, next)
    }

    pub fn has_full_chunk(&self) -> bool {
        !self.full.is_empty()
    }

    /// The oldest chunk, and whether more records up to `until` may follow it. It asks the kernel for
    /// what the readers have left there, so it never waits for them.
    pub fn take(&mut self, until: u64) -> io::Result<(Chunk, bool)> {
        self.failure.take().map_or(Ok(()), Err)?;
        while self.full.is_empty() && self.fill(until, until)? {}
        let Some(chunk) = self.full.pop_front() else {
            return Ok((self.close(), false));
        };
        self.memory.fetch_sub(chunk.memory(), Ordering::Relaxed);
        Ok((chunk, true))
    }
}
