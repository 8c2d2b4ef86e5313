//! One CPU's records in order, each joined to its stack.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;

use crate::read::page::{CommonFields, RingPage};

/// A stack follows its event within microseconds, unless a virtual CPU is held up in between.
const STACK_PATIENCE_NS: u64 = 2_000_000_000;
const STACK_PATIENCE_RECORDS: usize = 4096;

/// From `since` on, the kernel writes a stack after every record except the function tracer's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stacks {
    pub since: u64,
    pub stack_event: u16,
    pub function_event: Option<u16>,
}

pub(crate) struct Record<'a> {
    pub time: u64,
    /// How many equal records it stands for.
    pub count: u32,
    pub common: CommonFields,
    pub bytes: &'a [u8],
    /// The stack's own record, or nothing.
    pub stack: &'a [u8],
}

struct ParsedRecord {
    time: u64,
    common: CommonFields,
    bytes: Range<usize>,
    /// Unset while it is awaited.
    stack: Option<Range<usize>>,
}

pub(crate) struct RingBuffer<R> {
    pub source: R,
    page_size: usize,
    bytes: Vec<u8>,
    queue: VecDeque<ParsedRecord>,
    pub stacks: Option<Stacks>,
    /// The kernel has no buffer for a CPU that was never online.
    pub is_absent: bool,
    /// When the latest gap ended, or 0.
    pub gap_until: u64,
    /// Records that the kernel did not count as lost, thrown away for lack of their other half.
    pub halves: u64,
}

impl<R: Read> RingBuffer<R> {
    pub fn new(source: R, page_size: usize) -> Self {
        Self {
            source,
            page_size,
            bytes: Vec::new(),
            queue: VecDeque::new(),
            stacks: None,
            is_absent: false,
            gap_until: 0,
            halves: 0,
        }
    }

    /// The time of the next record, if one is ready at `now`. `u64::MAX` says that no more will come.
    #[inline]
    pub fn peek(&mut self, now: u64) -> io::Result<Option<u64>> {
        loop {
            let waiting_since = match self.queue.front() {
                Some(entry) if entry.stack.is_some() => return Ok(Some(entry.time)),
                entry => entry.map(|entry| entry.time),
            };
            if self.queue.len() < STACK_PATIENCE_RECORDS && self.load()? {
                continue;
            }
            let overdue = |since: u64| {
                now.saturating_sub(since) > STACK_PATIENCE_NS
                    || self.queue.len() >= STACK_PATIENCE_RECORDS
            };
            if !waiting_since.is_some_and(overdue) {
                return Ok(None);
            }
            self.queue.pop_front();
            // A hit that was cut in two by the end of recording came too late, and is no loss.
            self.halves += if now == u64::MAX { 0 } else { 2 };
        }
    }

    /// Takes the record that `peek` found.
    #[inline]
    pub fn take(&mut self) -> Option<Record<'_>> {
        let entry = self.queue.pop_front()?;
        Some(Record {
            time: entry.time,
            count: 1,
            common: entry.common,
            bytes: &self.bytes[entry.bytes],
            stack: &self.bytes[entry.stack?],
        })
    }

    /// Reads one page, if there is one.
    fn load(&mut self) -> io::Result<bool> {
        let start = self.compact();
        self.bytes.resize(start + self.page_size, 0);
        let read = self.source.read(&mut self.bytes[start..]);
        self.is_absent = matches!(&read, Err(error) if error.raw_os_error() == Some(libc::ENODEV));
        let length = match read {
            Err(error) if self.is_absent || error.kind() == io::ErrorKind::WouldBlock => 0,
            other => other?,
        };
        if length == 0 {
            return Ok(false);
        }
        let page = RingPage::parse(&self.bytes[start..start + length])
            .ok_or_else(|| io::Error::other("a page of the ring buffer is malformed"))?;
        if page.follows_gap {
            self.gap_until = page.time;
            let before = self.queue.len();
            self.queue.retain(|entry| entry.stack.is_some());
            self.halves += (before - self.queue.len()) as u64;
        }
        for (time, range) in page {
            let bytes = start + range.start..start + range.end;
            let Some(common) = CommonFields::of(&self.bytes[bytes.clone()]) else {
                continue;
            };
            let stack = match self.stacks {
                Some(stacks) if common.event == stacks.stack_event => {
                    // Whatever comes between an event and its stack interrupted it, and is complete.
                    match self.queue.iter_mut().rfind(|entry| entry.stack.is_none()) {
                        Some(entry) if entry.common.tid == common.tid => entry.stack = Some(bytes),
                        _ => self.halves += u64::from(self.gap_until != 0),
                    }
                    continue;
                }
                Some(stacks)
                    if time >= stacks.since && Some(common.event) != stacks.function_event =>
                {
                    None
                }
                _ => Some(bytes.end..bytes.end),
            };
            self.queue.push_back(ParsedRecord {
                time,
                common,
                bytes,
                stack,
            });
        }
        Ok(true)
    }

    /// Moves the bytes that are still needed to the front, and returns where they end.
    fn compact(&mut self) -> usize {
        let Some(first) = self.queue.front().map(|entry| entry.bytes.start) else {
            return 0;
        };
        let mut end = 0;
        for entry in &mut self.queue {
            for range in [Some(&mut entry.bytes), entry.stack.as_mut()]
                .into_iter()
                .flatten()
            {
                *range = range.start - first..range.end - first;
                end = end.max(range.end);
            }
        }
        self.bytes.copy_within(first..first + end, 0);
        end
    }
}
