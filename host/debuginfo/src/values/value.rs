//! What a caller learns about a value: how to fetch it, how to show it, and what reading it entails.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A parameter, local or tracepoint field that is in scope at a site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub type_name: String,
    pub is_parameter: bool,
    /// Whether it, or some field of it, can be read at this very site.
    pub available: bool,
}

/// A field of a struct or union, or a case of an enum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub type_name: String,
    /// The field's byte offset, or the case's value.
    pub value: i64,
}

/// An expression, checked against its types and located at one site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value {
    pub name: String,
    pub type_name: String,
    /// How to fetch it, or why it is unavailable at this site.
    pub access: Result<Access, String>,
    pub format: Format,
    pub address: AddressRisk,
    /// Everything that the read relies on, for a policy to judge. No item appears twice.
    pub uses: Vec<Use>,
}

/// A fetch: take `base`, follow `hops`, and read `shape` at the last one.
///
/// With no hops the value is the base itself, cut to `shape`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub base: Base,
    /// Innermost first. Every hop but the last reads a pointer.
    pub hops: Vec<Hop>,
    pub shape: Shape,
    /// Added after the fetch, wrapping at the width of `shape`. Only ever set for a scalar.
    pub addend: i64,
}

/// The word that a fetch starts from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Base {
    /// By the kernel's name for it, without the `%`.
    Register(#[serde(deserialize_with = "register")] RegisterName),
    /// The stack pointer.
    Stack,
    /// The kernel's `$argN`, counted from 1.
    Argument(u8),
    Retval,
    Constant(u64),
    /// The *address* of a uniquely named symbol, plus an offset. There is always a hop after it:
    /// `@name+N` stands for this base and the first hop together.
    Symbol {
        name: String,
        offset: i64,
    },
    /// A run-time address. As with `Symbol`, there is always a hop after it.
    Address(u64),
    /// An address in a program, counted from the probe's own less the probe's offset in the file,
    /// as the kernel's `@+OFFSET` is. There is always a hop after it.
    File(i64),
    /// What lies `offset` bytes into a field of a tracepoint's record.
    Field {
        name: String,
        offset: u16,
    },
    /// The running task's name. It has no hops, and is a string.
    Comm,
}

/// An alias, since serde would borrow a plain `&str` from its input.
type RegisterName = &'static str;

fn register<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<RegisterName, D::Error> {
    let name = String::deserialize(deserializer)?;
    let known = super::convention::Convention::USER.registers.iter();
    let found = known.copied().find(|known| *known == name);
    found.ok_or_else(|| serde::de::Error::custom("a program has no such register"))
}

/// One read of memory, at the word so far plus `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hop {
    pub offset: i64,
    /// The memory is the running process's.
    pub user: bool,
    /// The memory is the function's own stack frame or a global, so the read cannot fault.
    pub certain: bool,
}

/// The bytes that are read. `bytes` is 1, 2, 4 or 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    Scalar {
        bytes: u8,
        signed: bool,
    },
    /// `width` bits, `shift` bits above the lowest bit of a `bytes`-sized integer.
    Bits {
        bytes: u8,
        shift: u8,
        width: u8,
        signed: bool,
    },
    Array {
        bytes: u8,
        signed: bool,
        count: u8,
    },
    /// Text up to a NUL. What lies past `limit` bytes is outside its array, and must be cut off.
    String {
        limit: Option<u32>,
    },
}

/// How the fetched bytes are shown. For an array, how each item is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    Decimal,
    Hex,
    Pointer,
    Bool,
    Char,
    /// The cases, with values as the fetch yields them once extended to 64 bits.
    Enum(Arc<[(i64, String)]>),
    Text,
    Symbol,
    Errno,
    BigEndian,
    /// Four bytes in network order: a scalar or an array.
    Ipv4,
    /// Sixteen bytes in network order: an array.
    Ipv6,
}

/// Whether the fetched bytes may give away a kernel address. For an array, whether each item may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AddressRisk {
    None,
    /// A plain `s64`. The atomic operations pass pointers in these, but most are numbers that may be negative.
    IfFarBelowZero,
    /// A word-sized integer, which is an address if it lies in the kernel's range.
    IfInKernelRange,
    Pointer,
    /// Some other view of what may be an address, so that no test of its range tells anything:
    /// a narrower overlay in a union, a narrowing type, or a pointer's bytes as text.
    Part,
}

/// Something that a read relies on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Use {
    /// A parameter, a local, a return value or a tracepoint's field.
    Variable,
    /// A variable of the function that an inlined copy lies in.
    ContainerVariable,
    Global(String),
    /// A member reached through a pointer. `owner` has no `struct` before it.
    Field {
        owner: String,
        field: String,
    },
    /// A member whose bytes are read without being followed to: one of a variable, or one that
    /// shares them in a union or beneath a cast. It needs no grant, but must not be denied.
    Touches {
        owner: String,
        field: String,
    },
    /// What a pointer to this scalar type points at.
    Pointee(String),
    KernelString,
    UserMemory,
    Cast {
        from: String,
        to: String,
    },
    /// A read that types do not confine, with the reason.
    Raw(String),
}
