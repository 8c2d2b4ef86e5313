//! What a uprobe records: plain copies of the program's memory, whose size is fixed in advance.
//!
//! The kernel gathers a uprobe's values in one page. Its own strings can outgrow that, at the traced
//! program's will, and then it warns or, before the fix for CVE-2024-50067, writes past the page. So
//! no string is fetched, not even as a witness.
//!
//! In a uprobe the last read of a fetch gives zeros when it fails. A pointer that is not zero was
//! therefore read, and a byte that is not zero vouches for its page. A value is null unless each
//! pointer on its way, and each page that it lies on, is vouched for.

use std::ops::Range;

use probebox_probe::{Base, Deref, FetchType, Probe, Read, UserStack};

use crate::WORD;
use crate::define::syntax::{FetchArg, NamedFetch};
use crate::fs::format::integer;
use crate::fs::names::WhyNot;
use crate::read::layout::{RecordValue, fetched};

/// What the kernel allows a probe's arguments, less the probe's id.
const ROOM: usize = 3064;
const PAGE: u64 = 4096;
/// The most that one fetch copies.
const BLOCK: usize = 64 * WORD;
/// How much of each string is copied: the first of these that leaves room for all.
const TEXT_SIZES: [usize; 3] = [BLOCK, BLOCK / 2, BLOCK / 4];
/// The bytes around a value are copied in steps of this size, so that neighbours share them.
const WINDOW_STEP: i64 = 128;

/// The arguments of one uprobe, and how to get its values back out of a record.
#[derive(Clone, Debug, Default)]
pub(crate) struct UserFetches {
    /// Each with its place in the record, from the first one's start.
    fetches: Vec<(FetchArg, Range<usize>)>,
    values: Vec<CopiedValue>,
    stack: Option<StackSlots>,
}

#[derive(Clone, Debug)]
struct CopiedValue {
    /// Into `fetches`. The task's name needs none.
    fetch: Option<usize>,
    shape: FetchType,
    /// The pointers on the way that may be bad.
    pointers: Vec<usize>,
    /// Set if the last read may fail.
    around: Option<Around>,
}

#[derive(Clone, Copy, Debug)]
struct Around {
    pointer: usize,
    /// Where the value and the window start, from that pointer.
    offset: i64,
    window_offset: i64,
    window: usize,
}

#[derive(Clone, Debug)]
struct StackSlots {
    registers: [usize; 3],
    bytes: Range<usize>,
}

fn words(bytes: usize) -> FetchType {
    FetchType::Array {
        bytes: WORD as u8,
        signed: false,
        count: bytes.div_ceil(WORD) as u8,
    }
}

impl UserFetches {
    pub fn new(probe: &Probe) -> Result<Self, WhyNot> {
        let room = if probe.user_stack { ROOM / 2 } else { ROOM };
        for text_size in TEXT_SIZES {
            let mut copies = Self::default();
            for read in &probe.reads {
                let slot = copies.slot(read, text_size)?;
                copies.values.push(slot);
            }
            if copies.size() <= room {
                if probe.user_stack {
                    copies.stack = Some(copies.copy_stack()?);
                }
                return Ok(copies);
            }
        }
        Err(format!(
            "its values and their checks take more than the {room} bytes that a record has for them"
        ))
    }

    fn size(&self) -> usize {
        self.fetches.last().map_or(0, |(_, place)| place.end)
    }

    fn fetch(&mut self, base: &Base, derefs: &[Deref], shape: FetchType) -> Result<usize, WhyNot> {
        let fetch = FetchArg::new(base, derefs, shape)?;
        let known = self.fetches.iter().position(|(known, _)| *known == fetch);
        Ok(known.unwrap_or_else(|| self.append(fetch, shape.size())))
    }

    fn append(&mut self, fetch: FetchArg, bytes: usize) -> usize {
        self.fetches.push((fetch, self.size()..self.size() + bytes));
        self.fetches.len() - 1
    }

    fn slot(&mut self, read: &Read, text_size: usize) -> Result<CopiedValue, WhyNot> {
        let Read {
            base,
            derefs,
            shape,
            ..
        } = read;
        let mut slot = CopiedValue {
            fetch: None,
            shape: *shape,
            pointers: Vec::new(),
            around: None,
        };
        if *base == Base::Comm {
            return Ok(slot);
        }
        let copied = match *shape {
            FetchType::String { limit } => {
                words(limit.map_or(text_size, |limit| text_size.min(limit.max(1) as usize)))
            }
            shape => shape,
        };
        slot.fetch = Some(self.fetch(base, derefs, copied)?);
        for (depth, step) in derefs.iter().enumerate() {
            let pointer = match (base, &derefs[..depth]) {
                _ if step.certain => continue,
                // No fetch gives a global's address, so only its own bytes can vouch for it.
                (Base::File(_), []) => {
                    slot.pointers
                        .push(self.fetch(base, &[*step], FetchType::POINTER)?);
                    continue;
                }
                (&Base::Address(at), []) => {
                    self.fetch(&Base::Constant(at), &[], FetchType::POINTER)?
                }
                (_, before) => self.fetch(base, before, FetchType::POINTER)?,
            };
            slot.pointers.push(pointer);
            if depth + 1 == derefs.len() {
                let window_offset = (step.offset & -WINDOW_STEP).saturating_sub(WINDOW_STEP / 2);
                let way = [&derefs[..depth], &[Deref::new(window_offset, false)]].concat();
                slot.around = Some(Around {
                    pointer,
                    offset: step.offset,
                    window_offset,
                    window: self.fetch(base, &way, words(2 * WINDOW_STEP as usize))?,
                });
            }
        }
        Ok(slot)
    }

    /// Fills the rest of the record.
    fn copy_stack(&mut self) -> Result<StackSlots, WhyNot> {
        let mut registers = [0; 3];
        for (slot, name) in registers.iter_mut().zip(["ip", "sp", "bp"]) {
            *slot = self.fetch(&Base::Register(name), &[], FetchType::POINTER)?;
        }
        let start = self.size();
        let total = (ROOM - start) / WORD * WORD;
        for offset in (0..total).step_by(BLOCK) {
            let bytes = BLOCK.min(total - offset);
            let fetch = FetchArg::new(
                &Base::Stack,
                &[Deref::new(offset as i64, false)],
                words(bytes),
            )?;
            self.append(fetch, bytes);
        }
        Ok(StackSlots {
            registers,
            bytes: start..start + total,
        })
    }

    /// In the order of the record.
    pub fn arguments(&self) -> impl Iterator<Item = NamedFetch> {
        let argument = |(n, (fetch, _)): (usize, &(FetchArg, _))| NamedFetch::numbered(n, fetch);
        self.fetches.iter().enumerate().map(argument)
    }

    /// The field that holds a read, if a filter can test it.
    pub fn field(&self, read: usize) -> Option<String> {
        let slot = self.values.get(read)?;
        let is_text = matches!(slot.shape, FetchType::String { .. });
        slot.fetch.filter(|_| !is_text).map(NamedFetch::number_name)
    }

    fn bytes<'r>(&self, arguments: &'r [u8], fetch: usize) -> Option<&'r [u8]> {
        arguments.get(self.fetches[fetch].1.clone())
    }

    fn word(&self, arguments: &[u8], fetch: usize) -> Option<u64> {
        integer(self.bytes(arguments, fetch)?)
    }

    /// `arguments` is a record from its first argument on.
    pub fn value<'r>(
        &self,
        arguments: &'r [u8],
        read: usize,
        comm: &'r str,
    ) -> Option<RecordValue<'r>> {
        let slot = self.values.get(read)?;
        let Some(fetch) = slot.fetch else {
            return Some(RecordValue::Bytes(comm.as_bytes()));
        };
        let was_read = |&pointer: &usize| self.word(arguments, pointer).is_some_and(|to| to != 0);
        if !slot.pointers.iter().all(was_read) {
            return None;
        }
        let bytes = self.bytes(arguments, fetch)?;
        let (value, relied_on) = match slot.shape {
            FetchType::String { limit } => text(bytes, limit),
            shape => (fetched(bytes, shape)?, bytes.len()),
        };
        let Some(around) = slot.around else {
            return Some(value);
        };
        let pointer = self.word(arguments, around.pointer)?;
        let [start, window_start] =
            [around.offset, around.window_offset].map(|by| pointer.wrapping_add_signed(by));
        let window = self.bytes(arguments, around.window)?;
        // The kernel has moved a bitfield's bits, so its bytes are not the memory's.
        let is_copy = !matches!(slot.shape, FetchType::Bits { .. });
        let is_good = |page| {
            has_data_on(page, window_start, window) || (is_copy && has_data_on(page, start, bytes))
        };
        let last = start.wrapping_add(relied_on.max(1) as u64 - 1);
        (is_good(start / PAGE) && is_good(last / PAGE)).then_some(value)
    }

    pub fn stack<'r>(&self, arguments: &'r [u8]) -> Option<UserStack<'r>> {
        let slots = self.stack.as_ref()?;
        let [instruction, stack_pointer, frame_pointer] =
            slots.registers.map(|fetch| self.word(arguments, fetch));
        Some(UserStack {
            instruction: instruction?,
            stack_pointer: stack_pointer?,
            frame_pointer: frame_pointer?,
            bytes: arguments.get(slots.bytes.clone())?,
        })
    }
}

/// The string at the start of `copy`, and how many bytes must have been read for it to be right.
fn text(copy: &[u8], limit: Option<u32>) -> (RecordValue<'_>, usize) {
    let limit = limit.map_or(usize::MAX, |limit| limit as usize);
    let inside = &copy[..copy.len().min(limit)];
    let Some(end) = inside.iter().position(|&byte| byte == 0) else {
        let is_whole = inside.len() == limit;
        let value = if is_whole {
            RecordValue::Bytes
        } else {
            RecordValue::Cut
        };
        return (value(inside), inside.len());
    };
    // Some kernels zero a whole word when they fail at its last byte.
    let word = copy[end / WORD * WORD..].iter().take(WORD);
    let relied_on = match word.copied().max() {
        Some(0) => end + WORD,
        _ => end + 1,
    };
    (RecordValue::Bytes(&inside[..end]), relied_on)
}

fn has_data_on(page: u64, start: u64, bytes: &[u8]) -> bool {
    let address = |offset: usize| start.wrapping_add(offset as u64);
    (bytes.iter().enumerate()).any(|(offset, &byte)| byte != 0 && address(offset) / PAGE == page)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use probebox_probe::Place;

    const MAPPED: Range<u64> = 0x7000..0x8000;

    fn reading(shapes: &[FetchType]) -> Probe {
        let read = |(n, &shape): (usize, &FetchType)| Read {
            name: String::new(),
            base: Base::Register("di"),
            derefs: vec![Deref::new(n as i64 * 1024, false)],
            shape,
            user_too: false,
        };
        Probe {
            reads: shapes.iter().enumerate().map(read).collect(),
            ..Probe::new("f", Place::Address(0))
        }
    }

    /// A record of one read through `pointer`, with one page mapped. A word that runs off the page
    /// is copied in part, or not at all.
    fn record(copies: &UserFetches, pointer: u64, page: &[u8], in_part: bool) -> Vec<u8> {
        let (slot, mut record) = (&copies.values[0], vec![0; copies.size()]);
        let around = slot.around.unwrap();
        record[copies.fetches[around.pointer].1.clone()].copy_from_slice(&pointer.to_ne_bytes());
        for (fetch, offset) in [
            (slot.fetch.unwrap(), around.offset),
            (around.window, around.window_offset),
        ] {
            let words = record[copies.fetches[fetch].1.clone()].chunks_mut(WORD);
            for (word, start) in words.zip((pointer.wrapping_add_signed(offset)..).step_by(WORD)) {
                let end = start + word.len() as u64;
                if MAPPED.contains(&start) && (in_part || end <= MAPPED.end) {
                    let from = &page[(start - MAPPED.start) as usize..];
                    word.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
                }
            }
        }
        record
    }

    #[test]
    fn strings_shrink_to_fit_a_record_and_a_stack_fills_it() {
        let size = |probe: &Probe| UserFetches::new(probe).map(|copies| copies.size());
        assert!(size(&reading(&[FetchType::TEXT; 7])).unwrap() <= ROOM);
        assert!(
            size(&reading(&[FetchType::TEXT; 8]))
                .unwrap_err()
                .contains("3064")
        );
        let mut probe = reading(&[FetchType::TEXT]);
        probe.user_stack = true;
        assert_eq!(size(&probe), Ok(ROOM));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_near_the_end_of_memory_is_right_or_null(
            pointer in MAPPED.end - 24..MAPPED.end + 4,
            tail in prop::collection::vec(prop::sample::select(&[0, b'a'][..]), 24),
            in_part: bool,
        ) {
            let page = [vec![1; 4096 - 24], tail].concat();
            let rest = page.get((pointer - MAPPED.start) as usize..).unwrap_or_default();
            let value = |shape| {
                let copies = UserFetches::new(&reading(&[shape])).unwrap();
                let record = record(&copies, pointer, &page, in_part);
                copies.value(&record, 0, "").map(|value| format!("{value:?}"))
            };
            let number = rest.get(..WORD).and_then(integer).map(RecordValue::Int);
            prop_assert_eq!(value(FetchType::POINTER), number.map(|value| format!("{value:?}")));

            let end = rest.iter().position(|&byte| byte == 0);
            let string = end.map(|end| format!("{:?}", RecordValue::Bytes(&rest[..end])));
            let may_be_null = end.is_some_and(|end| end + WORD > rest.len());
            prop_assert!(value(FetchType::TEXT) == string || (may_be_null && value(FetchType::TEXT).is_none()));
        }
    }
}
