//! One sub-buffer of the kernel's ring buffer, as `trace_pipe_raw` hands it over.

use std::ops::Range;

use crate::WORD;
use crate::fs::format::integer;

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
pub(crate) struct RingPage<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Until the first record is taken, the time at which the page starts.
    pub time: u64,
    /// Records were overwritten between the previous page and this one.
    pub follows_gap: bool,
}

impl<'a> RingPage<'a> {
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

impl Iterator for RingPage<'_> {
    type Item = (u64, Range<usize>);

    #[inline]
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
pub(crate) struct CommonFields {
    pub event: u16,
    pub flags: u8,
    pub tid: u32,
}

impl CommonFields {
    pub fn of(record: &[u8]) -> Option<Self> {
        let [a, b, flags, _, tid @ ..] = *record.first_chunk::<8>()?;
        Some(Self {
            event: u16::from_ne_bytes([a, b]),
            flags,
            tid: u32::from_ne_bytes(tid),
        })
    }
}

/// What the CPU was doing. In an interrupt, the task is whichever one was interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CpuContext {
    Task,
    SoftIrq,
    HardIrq,
    Nmi,
}

impl CpuContext {
    pub const HARD_IRQ: u8 = 0x08;
    pub const SOFT_IRQ: u8 = 0x10;
    pub const NMI: u8 = 0x40;

    /// From a record's flags. A probe that `may_trap` is a breakpoint until the kernel optimises it,
    /// and x86 handles a breakpoint as if it were an NMI.
    pub fn of(mut flags: u8, may_trap: bool) -> Self {
        if may_trap && flags & Self::NMI != 0 {
            flags &= !(Self::NMI | Self::HARD_IRQ);
        }
        match flags {
            _ if flags & Self::NMI != 0 => Self::Nmi,
            _ if flags & Self::HARD_IRQ != 0 => Self::HardIrq,
            _ if flags & Self::SOFT_IRQ != 0 => Self::SoftIrq,
            _ => Self::Task,
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Lays records out by the description in the kernel's `events/header_event`.
    pub fn encode(start: u64, follows_gap: bool, items: &[Item]) -> Vec<u8> {
        let mut data = Vec::new();
        let mut before = start;
        for item in items {
            let mut words = Vec::new();
            let mut delta = item.time - before;
            before = item.time;
            if item.is_absolute || delta >= 1 << 27 {
                let (kind, wide) = if item.is_absolute {
                    (31, item.time)
                } else {
                    (30, delta)
                };
                words.extend([kind | (wide as u32) << 5, (wide >> 27) as u32]);
                delta = 0;
            }
            let (delta, length) = ((delta as u32) << 5, item.payload.len() as u32);
            match length {
                _ if item.is_discarded && delta != 0 => words.extend([29 | delta, length + 4]),
                _ if item.is_discarded => {
                    data.extend(words.iter().flat_map(|word| word.to_le_bytes()));
                    continue;
                }
                4..=112 => words.push((length / 4) | delta),
                _ => words.extend([delta, length + 4]),
            }
            data.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            data.extend(&item.payload);
        }
        // The kernel sets the flag through a signed int, so the bits above it are set too.
        let commit = data.len() | if follows_gap { !0 << 31 } else { 0 };
        [
            &start.to_ne_bytes()[..],
            &commit.to_ne_bytes(),
            &data,
            b"stale bytes",
        ]
        .concat()
    }

    #[derive(Clone, Debug, Default)]
    pub struct Item {
        pub time: u64,
        pub payload: Vec<u8>,
        pub is_absolute: bool,
        pub is_discarded: bool,
    }

    fn items(start: u64) -> impl Strategy<Value = Vec<Item>> {
        let step = prop_oneof![0..4u64, (1u64 << 27) - 2..(1 << 27) + 2, 0..1u64 << 40];
        let words = prop::collection::vec(any::<[u8; 4]>(), 0..40);
        prop::collection::vec((step, words, any::<[bool; 2]>()), 0..20).prop_map(move |steps| {
            let mut time = start;
            let item =
                |(step, words, [is_absolute, is_discarded]): (u64, Vec<[u8; 4]>, [bool; 2])| {
                    time += step;
                    Item {
                        time,
                        payload: words.concat(),
                        is_absolute,
                        is_discarded,
                    }
                };
            steps.into_iter().map(item).collect()
        })
    }

    /// Late enough that an absolute time stamp cannot hold all of it.
    const START: u64 = 3 << 59;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_record_comes_back_with_its_time(items in items(START), follows_gap: bool) {
            let bytes = encode(START, follows_gap, &items);
            let page = RingPage::parse(&bytes).unwrap();
            prop_assert_eq!(page.follows_gap, follows_gap);
            let decoded: Vec<_> = page.map(|(time, range)| (time, &bytes[range])).collect();
            let kept = items.iter().filter(|item| !item.is_discarded);
            prop_assert_eq!(decoded, kept.map(|item| (item.time, &item.payload[..])).collect::<Vec<_>>());
        }

        #[test]
        fn a_damaged_page_yields_only_separate_parts_of_itself(
            items in items(START),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8),
        ) {
            let mut bytes = encode(START, false, &items);
            for (at, byte) in damage {
                *at.get_mut(&mut bytes) = byte;
            }
            let mut end = HEADER;
            for (_, range) in RingPage::parse(&bytes).into_iter().flatten() {
                prop_assert!(end < range.start && range.end <= bytes.len());
                end = range.end;
            }
        }
    }
}
