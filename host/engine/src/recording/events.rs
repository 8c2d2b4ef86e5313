//! Decodes a run of [`Piece::Event`](super::format::Piece::Event)s.
//!
//! serde reads the same bytes, but several times slower, and a replay does little else.

use anyhow::{Context, Result};

use super::format::KINDS;
use crate::event::batch::{Datum, EventBatch, EventHead};
use crate::ids::AttachmentId;

/// The position of `Event` among the kinds of piece.
const EVENT: u8 = 0;

/// What is left of a frame.
pub(super) struct Events<'a> {
    pub rest: &'a [u8],
    /// Of the last event.
    pub time_ns: u64,
    /// The bytes of its CPU, process, thread and command name, which the next one mostly repeats.
    origin: Option<&'a [u8]>,
}

impl<'a> Events<'a> {
    pub fn new(rest: &'a [u8], time_ns: u64) -> Self {
        Self {
            rest,
            time_ns,
            origin: None,
        }
    }

    /// Adds the next piece to `batch`, if it is an event. The batch must be the same at every call.
    /// `widths` has each attachment's number of fields.
    #[inline]
    pub fn read(&mut self, widths: &[usize], batch: &mut EventBatch) -> Result<bool> {
        let [EVENT, event @ ..] = self.rest else {
            return Ok(false);
        };
        let decoded = self.decode(Input(event), widths, batch);
        self.rest = decoded.context("an event is malformed, or of an unknown probe")?;
        Ok(true)
    }

    #[inline]
    fn decode(
        &mut self,
        mut input: Input<'a>,
        widths: &[usize],
        batch: &mut EventBatch,
    ) -> Option<&'a [u8]> {
        let attachment = AttachmentId(input.word()?);
        self.time_ns = self.time_ns.wrapping_add(input.number()?);
        let before = input.0;
        if let Some(after) = self.origin.and_then(|origin| skip(before, origin)) {
            input.0 = after;
            batch.begin_like_last(attachment, self.time_ns);
        } else {
            let head = EventHead {
                attachment,
                time_ns: self.time_ns,
                cpu: input.word()?,
                pid: input.word()?,
                tid: input.word()?,
            };
            batch.begin(head, input.text()?);
            self.origin = Some(&before[..before.len() - input.0.len()]);
        }
        for _ in 0..*widths.get(attachment.0 as usize)? {
            batch.push(Datum {
                kind: *KINDS.get(usize::from(input.byte()?))?,
                number: input.number()?,
                text: input.text()?,
            });
        }
        Some(input.0)
    }
}

/// `strip_prefix`, a word at a time: for so few bytes, calling `memcmp` costs more than comparing.
#[inline]
fn skip<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(prefix.len())?;
    let same = match prefix.last_chunk::<8>() {
        None => start == prefix,
        last => {
            let mut words = start.as_chunks::<8>().0.iter().zip(prefix.as_chunks().0);
            start.last_chunk() == last && words.all(|(a, b): (_, &[u8; 8])| a == b)
        }
    };
    same.then_some(rest)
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
            // Each attachment has as many fields as its number.
            let widths = [0, 1, 2];
            let (mut frame, mut expected, mut time_ns) = (Vec::new(), Vec::new(), 0_u64);
            for &(origin, after_ns, ref data) in &stored {
                let ([cpu, pid, tid], ref comm) = origins[origin];
                let (attachment, start) = (AttachmentId(data.len() as u32), frame.len());
                let data: Vec<_> = (data.iter())
                    .map(|&(kind, number, ref text)| Datum { kind, number, text })
                    .collect();
                postcard::to_io(&Piece::Event { attachment, after_ns, cpu, pid, tid, comm }, &mut frame)?;
                for &datum in &data {
                    postcard::to_io(&store_datum(datum), &mut frame)?;
                }
                for end in start + 1..frame.len() {
                    prop_assert!(Events::new(&frame[start..end], 0).read(&widths, &mut EventBatch::default()).is_err());
                }
                time_ns = time_ns.wrapping_add(after_ns);
                expected.push((EventHead { attachment, time_ns, cpu, pid, tid }, comm.as_str(), data));
            }
            postcard::to_io(&Piece::Step { now: 0 }, &mut frame)?;

            let (mut events, mut batch) = (Events::new(&frame, 0), EventBatch::default());
            while events.read(&widths, &mut batch).unwrap() {}
            let read = batch.rows().map(|row| (row.head(), row.comm(), Vec::from_iter(row.data())));
            prop_assert_eq!(Vec::from_iter(read), expected);
            prop_assert_eq!(events.rest.len(), 2);
        }

        #[test]
        fn any_bytes_are_read_or_refused(bytes in vec(select(&[0, 0, 1, 2, 0x7f, 0x80, 0xff][..]), 0..60)) {
            let mut events = Events::new(&bytes, u64::MAX);
            while let Ok(true) = events.read(&[0, 1, 2], &mut EventBatch::default()) {}
        }
    }
}
