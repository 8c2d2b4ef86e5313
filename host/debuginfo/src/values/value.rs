//! What a caller learns about a value: how to fetch it, how to show it, and what reading it entails.

use std::sync::Arc;

use probebox_probe::{Base, Deref, FetchType};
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
pub struct TypedValue {
    pub name: String,
    pub type_name: String,
    /// How to fetch it, or why it is unavailable at this site.
    pub access: Result<Access, String>,
    pub format: ValueFormat,
    pub address: AddressRisk,
    /// Everything that the read relies on, for a policy to judge. No item appears twice.
    pub uses: Vec<Use>,
}

impl TypedValue {
    pub(super) fn new(
        access: Result<Access, String>,
        format: ValueFormat,
        address: AddressRisk,
    ) -> Self {
        Self {
            name: String::new(),
            type_name: String::new(),
            access,
            format,
            address,
            uses: Vec::new(),
        }
    }

    pub(super) fn unavailable(why: impl Into<String>) -> Self {
        Self::new(Err(why.into()), ValueFormat::Decimal, AddressRisk::None)
    }

    pub(super) fn named(mut self, name: &str, type_name: String, uses: Vec<Use>) -> Self {
        (self.name, self.type_name, self.uses) = (name.into(), type_name, uses);
        self
    }
}

/// A fetch: take `base`, follow `derefs`, and read `shape` at the last one.
///
/// With no derefs the value is the base itself, cut to `shape`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub base: Base,
    /// Innermost first. Every deref but the last reads a pointer.
    pub derefs: Vec<Deref>,
    pub shape: FetchType,
    /// Added after the fetch, wrapping at the width of `shape`. Only ever set for a scalar.
    pub addend: i64,
}

/// How the fetched bytes are shown. For an array, how each item is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ValueFormat {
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
    /// Text, or bytes of an array, into which an address may have been copied. It may begin up to
    /// `before` bytes ahead of those that are read, and end up to `after` bytes past them.
    AmongBytes {
        before: u8,
        after: u8,
    },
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
    /// A local's slot on the stack, which holds what earlier calls left there until it is set.
    StackSlot,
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
