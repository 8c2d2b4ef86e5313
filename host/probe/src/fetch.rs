//! The parts of a fetch: take a [`Base`], follow some [`Deref`]s, and read a [`FetchType`] at the last one.

use serde::{Deserialize, Serialize};

/// The kernel's names for x86-64's registers, by DWARF number.
#[rustfmt::skip]
pub const X86_64_REGISTERS: &[&str] = &[
    "ax", "dx", "cx", "bx", "si", "di", "bp", "sp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "ip",
];

/// The word that a fetch starts from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant names its fields")]
pub enum Base {
    /// By the kernel's name for it, without the `%`.
    Register(#[serde(deserialize_with = "register")] RegisterName),
    /// The stack pointer.
    Stack,
    /// The kernel's `$argN`, counted from 1.
    Argument(u8),
    /// The return value.
    Retval,
    /// A number.
    Constant(u64),
    /// The *address* of a uniquely named symbol, plus an offset. There is always a deref after it:
    /// `@name+N` stands for this base and the first deref together.
    Symbol { name: String, offset: i64 },
    /// A run-time address. As with `Symbol`, there is always a deref after it.
    Address(u64),
    /// An address in a program, counted from the probe's own less the probe's offset in the file,
    /// as the kernel's `@+OFFSET` is. There is always a deref after it.
    File(i64),
    /// What lies `offset` bytes into a field of a tracepoint's record.
    Field { name: String, offset: u16 },
    /// The running task's name. It has no derefs, and is a string.
    Comm,
}

/// An alias, since serde would borrow a plain `&str` from its input.
type RegisterName = &'static str;

/// Only a program's values pass between processes, and programs are all x86-64.
fn register<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<RegisterName, D::Error> {
    let name = String::deserialize(deserializer)?;
    let found = X86_64_REGISTERS
        .iter()
        .copied()
        .find(|known| *known == name);
    found.ok_or_else(|| serde::de::Error::custom("a program has no such register"))
}

/// One read of memory, at the word so far plus `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Deref {
    /// In bytes.
    pub offset: i64,
    /// The memory is the running process's. In a kernel probe, any other deref fails at a user address.
    pub user: bool,
    /// The memory is the function's own stack frame or a global, so the read cannot fault.
    pub certain: bool,
}

impl Deref {
    /// A read that may fail, of the process's memory if `user`.
    pub const fn new(offset: i64, user: bool) -> Self {
        Self {
            offset,
            user,
            certain: false,
        }
    }

    /// A read at the word itself, which cannot fail.
    pub const CERTAIN: Self = Self {
        certain: true,
        ..Self::new(0, false)
    };
}

/// The bytes that are read. `bytes` is 1, 2, 4 or 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant names its fields")]
pub enum FetchType {
    /// An integer.
    Scalar { bytes: u8, signed: bool },
    /// `width` bits, `shift` bits above the lowest bit of a `bytes`-sized integer.
    Bits {
        bytes: u8,
        shift: u8,
        width: u8,
        signed: bool,
    },
    /// `count` integers.
    Array { bytes: u8, signed: bool, count: u8 },
    /// Text up to a NUL. What lies past `limit` bytes is outside its array, and must be cut off.
    String { limit: Option<u32> },
}

impl FetchType {
    /// How many bytes are read. A string's are not known, and count as none.
    pub fn size(self) -> usize {
        match self {
            Self::Scalar { bytes, .. } | Self::Bits { bytes, .. } => bytes.into(),
            Self::Array { bytes, count, .. } => usize::from(bytes) * usize::from(count),
            Self::String { .. } => 0,
        }
    }

    /// A string of any length.
    pub const TEXT: Self = Self::String { limit: None };

    /// One of this machine's pointers.
    pub const POINTER: Self = Self::Scalar {
        bytes: size_of::<usize>() as u8,
        signed: false,
    };
}

/// A fetch: take `base`, follow `derefs`, and read `shape` at the last one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    /// Names the argument in a stand-alone definition, and may be any text.
    pub name: String,
    /// Where it starts.
    pub base: Base,
    /// Innermost first. Every deref but the last reads a pointer.
    pub derefs: Vec<Deref>,
    /// What is read.
    pub shape: FetchType,
    /// The last deref, though it is not `user`, may lead to a string at a user address.
    pub user_too: bool,
}
