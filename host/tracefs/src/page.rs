//! One sub-buffer of the kernel's ring buffer, as `trace_pipe_raw` hands it over.

use std::ops::Range;

use crate::WORD;
use crate::format::integer;

const HEADER: usize = 8 + WORD;
const LENGTH_MASK: u64 = (1 << 27) - 1;
const FOLLOWS_GAP: u64 = 1 << 31;

const TYPE_BITS: u32 = 5;
const DELTA_BITS: u32 = 27;
const LONG: u32 = 0;
const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const TIME_STAMP: u32 = 31;
/// An absolute time stamp has no room for these bits.
const TIME_TOP: u64 = !0 << 59;

/// Yields each record's time, and where its payload is in the bytes given. Stops at anything malformed.
pub(crate) struct Page<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Until the first record is taken, the time at which the page starts.
    pub time: u64,
    /// Records were overwritten between the previous page and this one.
    pub follows_gap: bool,
}

impl<'a> Page<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let commit = integer(bytes.get(8..HEADER)?)?;
        Some(Self {
            time: integer(&bytes[..8])?,
            bytes: bytes.get(..HEADER + (commit & LENGTH_MASK) as usize)?,
            at: HEADER,
            follows_gap: commit & FOLLOWS_GAP != 0,
        })
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}

impl Iterator for Page<'_> {
    type Item = (u64, Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let header = self.word(self.at)?;
            let (kind, delta) = (header % (1 << TYPE_BITS), u64::from(header >> TYPE_BITS));
            let body = self.at + 4;
            let (start, length) = match kind {
                TIME_EXTEND | TIME_STAMP => {
                    let wide = u64::from(self.word(body)?) << DELTA_BITS | delta;
                    self.time = match kind {
                        TIME_EXTEND => self.time.wrapping_add(wide),
                        _ => self.time & TIME_TOP | wide,
                    };
                    self.at = body + 4;
                    continue;
                }
                PADDING if delta == 0 => return None,
                LONG | PADDING => (body + 4, self.word(body)?.checked_sub(4)? as usize),
                words => (body, words as usize * 4),
            };
            self.at = start
                .checked_add(length)
                .filter(|&end| end <= self.bytes.len())?;
            // The writer counts the next delta from a discarded record too.
            self.time = self.time.wrapping_add(delta);
            if kind != PADDING {
                return Some((self.time, start..self.at));
            }
        }
    }
}

/// The fields that every record starts with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Common {
    pub event: u16,
    pub flags: u8,
    pub tid: u32,
}

impl Common {
    pub fn of(record: &[u8]) -> Option<Self> {
        let [a, b, flags, _, tid @ ..] = *record.first_chunk::<8>()?;
        Some(Self {
            event: u16::from_ne_bytes([a, b]),
            flags,
            tid: u32::from_ne_bytes(tid),
        })
    }
}
