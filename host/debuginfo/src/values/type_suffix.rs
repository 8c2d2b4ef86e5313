//! The `:TYPE` after a value.

use probebox_diagnostic::{Diagnostic, invalid};

use std::str::FromStr;

/// The most items in an array, as in the kernel.
pub(super) const MAX_ITEMS: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TypeSuffix {
    pub kind: SuffixKind,
    /// The `[N]` that makes it an array.
    pub count: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SuffixKind {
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

impl TypeSuffix {
    pub const STRING: TypeSuffix = TypeSuffix {
        kind: SuffixKind::String { user: false },
        count: None,
    };

    /// Whether it says how many bytes to read, so that it needs no type beneath it.
    pub fn has_own_width(self) -> bool {
        !matches!(
            self.kind,
            SuffixKind::Integer { bytes: None, .. } | SuffixKind::Errno | SuffixKind::BigEndian
        )
    }
}

impl FromStr for TypeSuffix {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let (name, count) = match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
            Some((name, count)) => {
                let count = count.parse().ok().filter(|it| (1..=MAX_ITEMS).contains(it));
                let count = count.ok_or(invalid(format!("an array has 1 to {MAX_ITEMS} items")))?;
                (name, Some(count))
            }
            None => (text, None),
        };
        let kind = match name {
            "string" => SuffixKind::String { user: false },
            "ustring" => SuffixKind::String { user: true },
            "char" => SuffixKind::Char,
            "symbol" | "symstr" => SuffixKind::Symbol,
            "errno" => SuffixKind::Errno,
            "be" => SuffixKind::BigEndian,
            "ipv4" => SuffixKind::Ipv4,
            "ipv6" => SuffixKind::Ipv6,
            _ => integer(name).or_else(|| bits(name)).ok_or_else(|| {
                invalid(format!("`{name}` is not a type")).help(
                    "the types are u8 to u64, s8 to s64, x8 to x64, string, \
                     ustring, char, symbol, errno, be, ipv4, ipv6 and bWIDTH@SHIFT/SIZE",
                )
            })?,
        };
        if count.is_some() && !matches!(kind, SuffixKind::Integer { .. } | SuffixKind::Symbol) {
            return Err(invalid(format!("there are no arrays of `{name}`")));
        }
        Ok(TypeSuffix { kind, count })
    }
}

fn bytes(bits: &str) -> Option<u8> {
    let power = ["8", "16", "32", "64"].iter().position(|&it| it == bits)?;
    Some(1 << power)
}

fn integer(name: &str) -> Option<SuffixKind> {
    let (letter, size) = name.split_at_checked(1)?;
    let radix = match letter {
        "u" => Radix::Unsigned,
        "s" => Radix::Signed,
        "x" => Radix::Hex,
        _ => return None,
    };
    let bytes = match size {
        "" => None,
        size => Some(bytes(size)?),
    };
    Some(SuffixKind::Integer { bytes, radix })
}

fn bits(name: &str) -> Option<SuffixKind> {
    let (width, rest) = name.strip_prefix('b')?.split_once('@')?;
    let (shift, size) = rest.split_once('/')?;
    let (width, shift, bytes) = (width.parse::<u8>().ok()?, shift.parse().ok()?, bytes(size)?);
    (width > 0 && width.checked_add(shift)? <= bytes * 8).then_some(SuffixKind::Bits {
        bytes,
        shift,
        width,
    })
}
