//! Turns what the kernel fetched into what the recipe may see.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use probebox_debuginfo::{AddressRisk, Base, FetchType, Target, ValueFormat};
use probebox_probe::RawValue;

use crate::event::batch::{Datum, DatumKind, EventBatch};
use crate::event::errno;
use crate::event::kernel_symbols::KernelSymbols;
use crate::event::mask::Mask;
use crate::request::check::{ArrayItem, CheckedRead};

pub(crate) struct ValueDecoder<'a> {
    mask: Mask,
    symbols: KernelSymbols<'a>,
    text: String,
    pub made_token: bool,
}

/// The low `bits` of `word`, extended to 64.
fn extend(word: u64, bits: u8, signed: bool) -> u64 {
    let spare = 64 - u32::from(bits);
    if signed {
        ((word << spare) as i64 >> spare) as u64
    } else {
        word << spare >> spare
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl<'a> ValueDecoder<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self {
            mask: Mask::new(target.arch()),
            symbols: KernelSymbols::new(target),
            text: String::new(),
            made_token: false,
        }
    }

    pub fn value(
        &mut self,
        fetch: &CheckedRead,
        raw: Option<RawValue<&[u8]>>,
        batch: &mut EventBatch,
    ) {
        self.text.clear();
        if let (AddressRisk::AmongBytes { .. }, Some(RawValue::Bytes(bytes) | RawValue::Cut(bytes))) =
            (fetch.risk, &raw)
            && let offset = match (fetch.access.derefs.last(), &fetch.access.base) {
                (Some(deref), _) => deref.offset,
                (None, &Base::Field { offset, .. }) => offset.into(),
                _ => 0,
            }
            && let Some(token) = self.mask.token_among(bytes, offset)
        {
            self.made_token = true;
            return batch.push(Datum::number(DatumKind::Token, token));
        }
        let (kind, number) = match (raw, fetch.access.shape) {
            (Some(RawValue::Int(word)), FetchType::Scalar { bytes, signed }) => self.scalar(
                fetch,
                word.wrapping_add_signed(fetch.access.addend),
                bytes * 8,
                signed,
            ),
            (Some(RawValue::Int(word)), FetchType::Bits { width, signed, .. }) => {
                self.scalar(fetch, word, width, signed)
            }
            (Some(RawValue::Bytes(bytes)), FetchType::String { .. }) => {
                return batch.push(Datum::text(
                    DatumKind::Text,
                    &String::from_utf8_lossy(bytes),
                ));
            }
            (Some(RawValue::Cut(bytes)), _) => {
                self.text.extend([&*String::from_utf8_lossy(bytes), "…"]);
                (DatumKind::Text, 0)
            }
            (Some(RawValue::Bytes(items)), FetchType::Array { bytes, signed, .. }) => {
                match fetch.item {
                    Some(ArrayItem {
                        offset,
                        bytes,
                        signed,
                    }) => {
                        let word = little_endian(&items[offset.into()..][..bytes.into()]);
                        self.scalar(fetch, word, bytes * 8, signed)
                    }
                    None => {
                        self.array(fetch, items, bytes, signed);
                        (DatumKind::Label, 0)
                    }
                }
            }
            _ => (DatumKind::Null, 0),
        };
        batch.push(Datum {
            kind,
            number,
            text: &self.text,
        });
    }

    /// Appends the value's name to `text`, if it has one.
    fn scalar(
        &mut self,
        fetch: &CheckedRead,
        word: u64,
        bits: u8,
        signed: bool,
    ) -> (DatumKind, u64) {
        let (unsigned, extended) = (extend(word, bits, false), extend(word, bits, signed));
        let decimal = if signed {
            DatumKind::Signed
        } else {
            DatumKind::Unsigned
        };
        let token = self.mask.token(unsigned, fetch.risk);
        if fetch.format == ValueFormat::Symbol
            && !fetch.in_program
            && let Some(frame) = self.symbols.at(unsigned)
        {
            self.text.push_str(&frame.symbol);
            if frame.offset != 0 {
                let _ = write!(self.text, "+{:#x}", frame.offset);
            }
            return (DatumKind::Label, token.unwrap_or(unsigned));
        }
        if let Some(token) = token {
            self.made_token = true;
            return (DatumKind::Token, token);
        }
        let mut named = |name: Option<&str>, otherwise, number| {
            self.text.push_str(name.unwrap_or_default());
            (
                if name.is_some() {
                    DatumKind::Name
                } else {
                    otherwise
                },
                number,
            )
        };
        match &fetch.format {
            ValueFormat::Hex | ValueFormat::Pointer | ValueFormat::Symbol => {
                (DatumKind::Hex, unsigned)
            }
            ValueFormat::Bool if unsigned <= 1 => (DatumKind::Bool, unsigned),
            ValueFormat::Enum(cases) => {
                let case = cases.iter().find(|(value, _)| *value == extended as i64);
                named(case.map(|(_, name)| &**name), decimal, extended)
            }
            ValueFormat::Errno => match extend(word, bits, true) as i64 {
                // In a program, this says only that the cause is in `errno`.
                -1 if fetch.in_program => (DatumKind::Signed, u64::MAX),
                error if (-errno::MAX..0).contains(&error) => {
                    named(errno::name(-error), DatumKind::Signed, error as u64)
                }
                _ => (DatumKind::Signed, 0),
            },
            ValueFormat::Char => {
                let _ = write!(self.text, "{}", (unsigned as u8).escape_ascii());
                (DatumKind::Name, extended)
            }
            ValueFormat::BigEndian => (
                DatumKind::Unsigned,
                unsigned.swap_bytes() >> (64 - bits.next_multiple_of(8)),
            ),
            ValueFormat::Ipv4 => {
                let address = Ipv4Addr::from((unsigned as u32).to_le_bytes());
                let _ = write!(self.text, "{address}");
                (DatumKind::Name, address.to_bits().into())
            }
            ValueFormat::Decimal | ValueFormat::Bool | ValueFormat::Text | ValueFormat::Ipv6 => {
                (decimal, extended)
            }
        }
    }

    fn array(&mut self, fetch: &CheckedRead, items: &[u8], bytes: u8, signed: bool) {
        let _ = match (
            &fetch.format,
            <[u8; 4]>::try_from(items),
            <[u8; 16]>::try_from(items),
        ) {
            (ValueFormat::Ipv4, Ok(octets), _) => write!(self.text, "{}", Ipv4Addr::from(octets)),
            (ValueFormat::Ipv6, _, Ok(octets)) => write!(self.text, "{}", Ipv6Addr::from(octets)),
            _ => {
                self.text.push('[');
                for (index, item) in items.chunks(bytes.into()).enumerate() {
                    self.text.push_str(if index == 0 { "" } else { ", " });
                    let (kind, number) = self.scalar(fetch, little_endian(item), bytes * 8, signed);
                    // A name is in the text already.
                    let _ = write!(
                        self.text,
                        "{}",
                        crate::Cell::from(Datum::number(kind, number))
                    );
                }
                self.text.write_char(']')
            }
        };
    }
}
