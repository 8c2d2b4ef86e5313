//! Fetches that show whether they worked.
//!
//! When the kernel fails to read a scalar, it leaves an earlier record's bytes in its place or, in the
//! newest kernels, zeros. Only a string shows its fate, in its locator, so each read that can fail gets
//! a string beside it as witness:
//!
//! | A string that | has the length | and the next string starts |
//! |---|---|---|
//! | was read | of its bytes | after it |
//! | failed at its own address, or is empty and in user memory | 0 | where it does |
//! | failed at a pointer on the way | of the room left in the record; 0 in kernels that zero | where it does |
//!
//! Kernels from before mid-2023 give every failed string the length 0, and zero nothing. There it is an
//! array of strings that shows how far it got: it has the length 0 only if it failed on the way.

use probebox_probe::{Base, Deref, FetchType, Read};

use crate::WORD;
use crate::define::syntax::{FetchArg, NamedFetch};
use crate::fs::format::{DataLoc, integer};
use crate::fs::mount::Features;
use crate::fs::names::WhyNot;
use crate::read::layout::{RecordValue, fetched};

/// The words around a value in user memory, from `AROUND_START`.
const AROUND: FetchType = FetchType::Array {
    bytes: WORD as u8,
    signed: false,
    count: 8,
};
const AROUND_START: i64 = -3 * WORD as i64;
const LOCATOR: usize = 4;
const SMALLEST_PAGE: usize = 4096;

/// The arguments of one probe, and how to get its values back out of a record.
#[derive(Clone, Debug, Default)]
pub(crate) struct KernelFetches {
    /// These come first in a record, so that a witness is fetched before what it vouches for.
    strings: Vec<FetchArg>,
    scalars: Vec<FetchArg>,
    /// Where each scalar starts, from the first one.
    offsets: Vec<usize>,
    scalar_bytes: usize,
    values: Vec<CheckedValue>,
    /// The string that always fails at a pointer on the way, if any check needs one.
    canary: Option<usize>,
    /// The kernel is new enough to be one of those that zero failed reads.
    may_zero: bool,
}

#[derive(Clone, Debug)]
struct CheckedValue {
    /// Into `strings` or `scalars`, as `shape` says. The task's name needs no fetch.
    index: Option<usize>,
    shape: FetchType,
    checks: Vec<Proof>,
}

#[derive(Clone, Copy, Debug)]
enum Proof {
    /// The kernel reads user memory at a low address, though it was asked for its own.
    KernelAddress { pointer: usize, offset: i64 },
    /// A witness of one byte speaks for one page.
    OnePage {
        pointer: usize,
        offset: i64,
        bytes: usize,
    },
    /// This string, which starts inside the value, was read.
    Read(usize),
    /// A word of user memory was read. A string starting there would not do, since a zero byte looks like
    /// a failure and a buffer of text would overflow the record. `witness` takes the word for a pointer
    /// instead, and must not fail on the way.
    Reached {
        witness: usize,
        pointer: usize,
        offset: i64,
        around: usize,
    },
}

impl KernelFetches {
    pub fn new(reads: &[Read], features: &Features) -> Result<Self, WhyNot> {
        let mut fetches = Self {
            may_zero: features.may_zero_failed_reads,
            ..Self::default()
        };
        // Wanted strings go before witnesses, which then cannot use up their room by growing meanwhile.
        for read in reads {
            let index = match read.shape {
                _ if read.base == Base::Comm => None,
                FetchType::String { .. } => Some(fetches.string(FetchArg::of(read)?)),
                FetchType::Array { .. } if read.derefs.is_empty() => {
                    return Err(format!(
                        "the kernel cannot fetch the array `{}` together with values behind pointers",
                        read.name
                    ));
                }
                shape => Some(fetches.scalar(&read.base, &read.derefs, shape)?),
            };
            fetches.values.push(CheckedValue {
                index,
                shape: read.shape,
                checks: Vec::new(),
            });
        }
        for (index, read) in reads.iter().enumerate() {
            fetches.values[index].checks = fetches.checks(read)?;
        }
        let mut checks = fetches.values.iter().flat_map(|slot| &slot.checks);
        if checks.any(|check| matches!(check, Proof::Reached { .. })) {
            let deref = Deref::new(0, true);
            let kernel_address = Base::Constant(usize::MAX as u64);
            fetches.canary = Some(fetches.string(FetchArg::new(
                &kernel_address,
                &[deref, deref],
                FetchType::TEXT,
            )?));
        }
        // Only the next string shows a failure on the way.
        if fetches.strings.last().is_some_and(FetchArg::is_chain) {
            fetches.strings.push(FetchArg::filler());
        }
        Ok(fetches)
    }

    fn string(&mut self, fetch: FetchArg) -> usize {
        intern(&mut self.strings, fetch)
    }

    fn scalar(&mut self, base: &Base, derefs: &[Deref], shape: FetchType) -> Result<usize, WhyNot> {
        let index = intern(&mut self.scalars, FetchArg::new(base, derefs, shape)?);
        if index == self.offsets.len() {
            self.offsets.push(self.scalar_bytes);
            self.scalar_bytes += shape.size();
        }
        Ok(index)
    }

    /// Fetches the pointer that `derefs` lead to. A symbol's address is the kernel's, and cannot be fetched.
    fn pointer(&mut self, base: &Base, derefs: &[Deref]) -> Result<Option<usize>, WhyNot> {
        match (base, derefs) {
            (Base::Symbol { .. }, []) => Ok(None),
            (Base::Address(at), []) => self
                .scalar(&Base::Constant(*at), derefs, FetchType::POINTER)
                .map(Some),
            _ => self.scalar(base, derefs, FetchType::POINTER).map(Some),
        }
    }

    fn checks(&mut self, read: &Read) -> Result<Vec<Proof>, WhyNot> {
        let mut checks = Vec::new();
        let Some((last, before)) = read.derefs.split_last() else {
            return Ok(checks);
        };

        for (depth, deref) in read.derefs.iter().enumerate() {
            let anywhere = deref.user || deref.certain || (read.user_too && depth == before.len());
            if !anywhere && let Some(pointer) = self.pointer(&read.base, &read.derefs[..depth])? {
                checks.push(Proof::KernelAddress {
                    pointer,
                    offset: deref.offset,
                });
            }
        }
        if matches!(read.shape, FetchType::String { .. })
            || read.derefs.iter().all(|deref| deref.certain)
        {
            return Ok(checks);
        }

        let bytes = read.shape.size();
        let end = last.offset.saturating_add(bytes as i64);
        let way = |offset: i64| [before, &[Deref { offset, ..*last }]].concat();
        let witness = |offset: i64, then: &[Deref]| {
            FetchArg::new(&read.base, &[&way(offset), then].concat(), FetchType::TEXT)
        };
        if last.user {
            // The offset turns small numbers into addresses that are refused without a page fault.
            let nowhere = [Deref::new(-999_999_999, true)];
            let word = WORD as i64;
            let aligned = last.offset & -word;
            let words = match bytes {
                _ if end <= aligned.saturating_add(word) => vec![aligned],
                ..=WORD => vec![last.offset],
                _ => vec![last.offset, end - word],
            };
            for offset in words {
                let around = way(offset.saturating_add(AROUND_START));
                let witness = match self.may_zero {
                    true => witness(offset, &nowhere)?,
                    false => FetchArg::pointed_to(&read.base, &way(offset))?,
                };
                checks.push(Proof::Reached {
                    witness: self.string(witness),
                    pointer: self
                        .pointer(&read.base, before)?
                        .ok_or("a kernel symbol is not in user memory")?,
                    offset,
                    around: self.scalar(&read.base, &around, AROUND)?,
                });
            }
        } else {
            // The last byte of an integer is the likeliest to be zero, and so to end the witness at once.
            checks.push(Proof::Read(self.string(witness(end - 1, &[])?)));
            if let FetchType::Array { .. } = read.shape {
                checks.push(Proof::Read(self.string(witness(last.offset, &[])?)));
            } else if let Some(pointer) = self.pointer(&read.base, before)? {
                checks.push(Proof::OnePage {
                    pointer,
                    offset: last.offset,
                    bytes,
                });
            }
        }
        Ok(checks)
    }

    /// In the order of the record.
    pub fn arguments(&self) -> impl Iterator<Item = NamedFetch> {
        let fetches = self.strings.iter().chain(&self.scalars);
        (fetches.enumerate()).map(|(n, fetch)| NamedFetch::numbered(n, fetch))
    }

    /// The field that holds a read, for a filter to test.
    pub fn field(&self, read: usize) -> Option<String> {
        let slot = self.values.get(read)?;
        Some(NamedFetch::number_name(match slot.shape {
            FetchType::String { .. } => slot.index?,
            _ => self.strings.len() + slot.index?,
        }))
    }
}

/// One record, seen through its probe's fetches.
pub(crate) struct FetchedRecord<'f, 'r> {
    pub fetches: &'f KernelFetches,
    pub record: &'r [u8],
    /// Where the arguments begin.
    pub start: usize,
}

impl<'r> FetchedRecord<'_, 'r> {
    pub fn value(&self, read: usize, comm: &'r str) -> Option<RecordValue<'r>> {
        let slot = self.fetches.values.get(read)?;
        let Some(index) = slot.index else {
            return Some(RecordValue::Bytes(comm.as_bytes()));
        };
        if !slot
            .checks
            .iter()
            .all(|&check| self.passes(check) == Some(true))
        {
            return None;
        }
        let bytes = match slot.shape {
            FetchType::String { .. } => self.text(index)?,
            shape => self.scalar(index, shape.size())?,
        };
        fetched(bytes, slot.shape)
    }

    fn scalar(&self, index: usize, bytes: usize) -> Option<&'r [u8]> {
        let at = self.start + self.fetches.strings.len() * LOCATOR + self.fetches.offsets[index];
        self.record.get(at..at + bytes)
    }

    fn address(&self, pointer: usize, offset: i64) -> Option<usize> {
        Some(integer(self.scalar(pointer, WORD)?)?.wrapping_add_signed(offset) as usize)
    }

    /// A string's locator, and whether the next string, if any, starts where it claims to end.
    fn locator(&self, index: usize) -> Option<(DataLoc, bool)> {
        let at = self.start + index * LOCATOR;
        let this = DataLoc::at(self.record, at)?;
        let is_last = index + 1 == self.fetches.strings.len();
        let followed =
            is_last || this.offset + this.length == DataLoc::at(self.record, at + LOCATOR)?.offset;
        Some((this, followed))
    }

    fn text(&self, index: usize) -> Option<&'r [u8]> {
        let (locator, followed) = self.locator(index)?;
        locator
            .bytes(self.record)
            .filter(|bytes| followed && !bytes.is_empty())
    }

    fn passes(&self, check: Proof) -> Option<bool> {
        Some(match check {
            Proof::KernelAddress { pointer, offset } => {
                (self.address(pointer, offset)? as isize) < 0
            }
            Proof::OnePage {
                pointer,
                offset,
                bytes,
            } => self.address(pointer, offset)? % SMALLEST_PAGE + bytes <= SMALLEST_PAGE,
            Proof::Read(witness) => self.text(witness).is_some(),
            Proof::Reached {
                witness,
                pointer,
                offset,
                around,
            } => {
                // With the record's room used up, every string has the length 0.
                let filler = self.start + (self.fetches.strings.len() - 1) * LOCATOR;
                let had_room = DataLoc::at(self.record, filler)?.length > 0;
                let failures_show = !self.locator(self.fetches.canary?)?.1;
                had_room
                    && match (self.fetches.may_zero, failures_show) {
                        (true, true) => self.locator(witness)?.1,
                        (true, false) => {
                            self.has_data_nearby(self.address(pointer, offset)?, around)?
                        }
                        (false, true) => false,
                        (false, false) => self.locator(witness)?.0.length > 0,
                    }
            }
        })
    }

    /// Where failed reads are zeroed, any word that is not zero vouches for the pages that it is on.
    fn has_data_nearby(&self, address: usize, around: usize) -> Option<bool> {
        let pages =
            |word: usize| [word, word.wrapping_add(WORD - 1)].map(|byte| byte / SMALLEST_PAGE);
        let words = self.scalar(around, AROUND.size())?.chunks(WORD).enumerate();
        let read = words.filter(|(_, word)| integer(word) != Some(0));
        let first = address.wrapping_add_signed(AROUND_START as isize);
        let good = read.flat_map(|(n, _)| pages(first.wrapping_add(n * WORD)));
        let is_good = |page: &usize| good.clone().any(|good| good == *page);
        Some(address as isize >= 0 && pages(address).iter().all(is_good))
    }
}

/// The item's place in the list, to which it is added if it is new.
pub(crate) fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            list.push(item);
            list.len() - 1
        })
}
