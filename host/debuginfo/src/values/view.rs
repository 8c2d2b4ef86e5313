//! The `:TYPE` after a value.

use probebox_diagnostic::{Diagnostic, invalid};

use std::str::FromStr;

/// The most items in an array, as in the kernel.
pub(super) const MAX_ITEMS: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct View {
    pub kind: ViewKind,
    /// The `[N]` that makes it an array.
    pub count: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ViewKind {
    /// `u32`, `s32` or `x32`; a bare letter keeps the value's own width.
    Integer {
        bytes: Option<u8>,
        radix: Radix,
    },
    /// `bWIDTH@SHIFT/SIZE`.
    Bits {
        bytes: u8,
        shift: u8,
        width: u8,
    },
    String {
        user: bool,
    },
    Char,
    Symbol,
    Errno,
    BigEndian,
    Ipv4,
    Ipv6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Radix {
    Unsigned,
    Signed,
    Hex,
}

impl View {
    pub const STRING: View = View {
        kind: ViewKind::String { user: false },
        count: None,
    };

    /// Whether it says how many bytes to read, so that it needs no type beneath it.
    pub fn has_own_width(self) -> bool {
        !matches!(
            self.kind,
            ViewKind::Integer { bytes: None, .. } | ViewKind::Errno | ViewKind::BigEndian
        )
    }
}

impl FromStr for View {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let (name, count) = match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
            Some((name, count)) => {
                let count = count
                    .parse()
                    .ok()
                    .filter(|count| (1..=MAX_ITEMS).contains(count));
                (
                    name,
                    Some(count.ok_or(invalid(format!("an array has 1 to {MAX_ITEMS} items")))?),
                )
            }
            None => (text, None),
        };
        let kind = match name {
            "string" => ViewKind::String { user: false },
            "ustring" => ViewKind::String { user: true },
            "char" => ViewKind::Char,
            "symbol" | "symstr" => ViewKind::Symbol,
            "errno" => ViewKind::Errno,
            "be" => ViewKind::BigEndian,
            "ipv4" => ViewKind::Ipv4,
            "ipv6" => ViewKind::Ipv6,
            _ => integer(name).or_else(|| bits(name)).ok_or_else(|| {
                invalid(format!("`{name}` is not a type")).help(
                    "the types are u8 to u64, s8 to s64, x8 to x64, string, \
                     ustring, char, symbol, errno, be, ipv4, ipv6 and bWIDTH@SHIFT/SIZE",
                )
            })?,
        };
        if count.is_some() && !matches!(kind, ViewKind::Integer { .. } | ViewKind::Symbol) {
            return Err(invalid(format!("there are no arrays of `{name}`")));
        }
        Ok(View { kind, count })
    }
}

fn bytes(bits: &str) -> Option<u8> {
    Some(
        1 << ["8", "16", "32", "64"]
            .iter()
            .position(|&size| size == bits)?,
    )
}

fn integer(name: &str) -> Option<ViewKind> {
    let (letter, size) = name.split_at_checked(1)?;
    let radix = match letter {
        "u" => Radix::Unsigned,
        "s" => Radix::Signed,
        "x" => Radix::Hex,
        _ => return None,
    };
    let bytes = if size.is_empty() {
        None
    } else {
        Some(bytes(size)?)
    };
    Some(ViewKind::Integer { bytes, radix })
}

fn bits(name: &str) -> Option<ViewKind> {
    let (width, rest) = name.strip_prefix('b')?.split_once('@')?;
    let (shift, size) = rest.split_once('/')?;
    let (width, shift, bytes) = (width.parse::<u8>().ok()?, shift.parse().ok()?, bytes(size)?);
    (width > 0 && width.checked_add(shift)? <= bytes * 8).then_some(ViewKind::Bits {
        bytes,
        shift,
        width,
    })
}
