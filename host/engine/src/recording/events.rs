//! Decodes a run of [`Piece::Event`](super::format::Piece::Event)s.
//!
//! serde reads the same bytes, but several times slower, and a replay does little else.

use anyhow::{Context, Result};

use super::format::KINDS;
use crate::event::batch::{Datum, Head};

/// The position of `Event` among the kinds of piece.
const EVENT: u8 = 0;

/// The current event, and what follows it in the frame.
pub(super) struct Events<'a> {
    pub rest: &'a [u8],
    pub head: Head,
    pub comm: &'a str,
    pub data: Vec<Datum<'a>>,
    /// The bytes of the CPU, process, thread and command name, which the next event mostly repeats.
    origin: &'a [u8],
}

impl<'a> Events<'a> {
    /// `time_ns` is that of the event before.
    pub fn new(rest: &'a [u8], time_ns: u64) -> Self {
        Self {
            rest,
            head: Head {
                time_ns,
                ..Head::default()
            },
            comm: "",
            data: Vec::new(),
            origin: &[],
        }
    }

    /// Moves to the next piece, if that is an event. `widths` has each tap's number of fields.
    #[inline]
    pub fn advance(&mut self, widths: &[usize]) -> Result<bool> {
        let [EVENT, event @ ..] = self.rest else {
            return Ok(false);
        };
        let mut input = Input(event);
        self.head.tap = input.word().context("an event is malformed")?;
        let width = widths.get(self.head.tap as usize);
        let width = *width.context("an event is of an unknown probe")?;
        self.decode(input, width).context("an event is malformed")?;
        Ok(true)
    }

    #[inline]
    fn decode(&mut self, mut input: Input<'a>, width: usize) -> Option<()> {
        self.head.time_ns = self.head.time_ns.wrapping_add(input.number()?);
        let before = input.0;
        match before.strip_prefix(self.origin) {
            Some(after) if !self.origin.is_empty() => input.0 = after,
            _ => {
                (self.head.cpu, self.head.pid) = (input.word()?, input.word()?);
                (self.head.tid, self.comm) = (input.word()?, input.text()?);
                self.origin = &before[..before.len() - input.0.len()];
            }
        }
        self.data.clear();
        for _ in 0..width {
            self.data.push(Datum {
                kind: *KINDS.get(usize::from(input.byte()?))?,
                number: input.number()?,
                text: input.text()?,
            });
        }
        self.rest = input.0;
        Some(())
    }
}

/// Bytes in postcard's encoding.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// Seven bits to a byte, the lowest first; the top bit says that more follow.
    #[inline]
    fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            if shift == 63 && byte > 1 {
                return None;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    #[inline]
    fn word(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    #[inline]
    fn text(&mut self) -> Option<&'a str> {
        match self.word()? as usize {
            0 => Some(""),
            length => str::from_utf8(self.0.split_off(..length)?).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::format::{Piece, store_datum};
    use super::*;

    /// Of any length in bytes.
    fn number() -> impl Strategy<Value = u64> {
        (any::<u64>(), 0..64_u32).prop_map(|(bits, shift)| bits >> shift)
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn what_serde_writes_is_read_back_and_a_part_of_it_is_refused(
            origins in vec((any::<[u32; 3]>(), ".{0,5}"), 2),
            stored in vec((0..2_usize, number(), vec((select(&KINDS[..]), number(), ".{0,3}"), 0..3)), 0..20),
        ) {
            // Each tap has as many fields as its number.
            let widths = [0, 1, 2];
            let (mut frame, mut expected, mut time_ns) = (Vec::new(), Vec::new(), 0_u64);
            for &(origin, after_ns, ref data) in &stored {
                let ([cpu, pid, tid], ref comm) = origins[origin];
                let (tap, start) = (data.len() as u32, frame.len());
                let data: Vec<_> = (data.iter())
                    .map(|&(kind, number, ref text)| Datum { kind, number, text })
                    .collect();
                postcard::to_io(&Piece::Event { tap, after_ns, cpu, pid, tid, comm }, &mut frame)?;
                for &datum in &data {
                    postcard::to_io(&store_datum(datum), &mut frame)?;
                }
                for end in start + 1..frame.len() {
                    prop_assert!(Events::new(&frame[start..end], 0).advance(&widths).is_err());
                }
                time_ns = time_ns.wrapping_add(after_ns);
                expected.push((Head { tap, time_ns, cpu, pid, tid }, comm.as_str(), data));
            }
            postcard::to_io(&Piece::Step { now: 0 }, &mut frame)?;

            let (mut events, mut read) = (Events::new(&frame, 0), Vec::new());
            while events.advance(&widths).unwrap() {
                read.push((events.head, events.comm, events.data.clone()));
            }
            prop_assert_eq!(read, expected);
            prop_assert_eq!(events.rest.len(), 2);
        }

        #[test]
        fn any_bytes_are_read_or_refused(bytes in vec(select(&[0, 0, 1, 2, 0x7f, 0x80, 0xff][..]), 0..60)) {
            let mut events = Events::new(&bytes, u64::MAX);
            while let Ok(true) = events.advance(&[0, 1, 2]) {}
        }
    }
}
