//! What a caller learns about a value: how to fetch it, how to show it, and what reading it entails.

use std::sync::Arc;

use probebox_probe::{Base, Deref, FetchType};
use serde::{Deserialize, Serialize};

/// A parameter, local or tracepoint field that is in scope at a site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    /// As a value would name it.
    pub name: String,
    /// As C spells it.
    pub type_name: String,
    /// A tracepoint's fields count as parameters.
    pub is_parameter: bool,
    /// Whether it, or some field of it, can be read at this very site.
    pub available: bool,
}

/// A field of a struct or union, or a case of an enum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Without its type's name.
    pub name: String,
    /// The field's type, or the enum's.
    pub type_name: String,
    /// The field's byte offset, or the case's value.
    pub value: i64,
}

/// An expression, checked against its types and located at one site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypedValue {
    /// The spec's name, or for `$params` and `$vars` the variable's.
    pub name: String,
    /// The expression's type, before any `:TYPE`.
    pub type_name: String,
    /// How to fetch it, or why it is unavailable at this site.
    pub access: Result<Access, String>,
    /// As its type or its `:TYPE` has it.
    pub format: ValueFormat,
    /// What must be masked from a recipe that may not see addresses.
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
    /// The word that the fetch starts from.
    pub base: Base,
    /// Innermost first. Every deref but the last reads a pointer.
    pub derefs: Vec<Deref>,
    /// The bytes that are read.
    pub shape: FetchType,
    /// Added after the fetch, wrapping at the width of `shape`. Only ever set for a scalar.
    pub addend: i64,
}

/// How the fetched bytes are shown. For an array, how each item is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ValueFormat {
    /// Signed or not, as it is fetched.
    Decimal,
    /// As `:x64` asks for, and for a word of unknown type.
    Hex,
    /// An address.
    Pointer,
    /// C's `_Bool`.
    Bool,
    /// One plain `char`.
    Char,
    /// The cases, with values as the fetch yields them once extended to 64 bits.
    Enum(Arc<[(i64, String)]>),
    /// A string.
    Text,
    /// A kernel address, by the name of its function.
    Symbol,
    /// A negative error number, by its name.
    Errno,
    /// An integer in network order.
    BigEndian,
    /// Four bytes in network order: a scalar or an array.
    Ipv4,
    /// Sixteen bytes in network order: an array.
    Ipv6,
}

/// Whether the fetched bytes may give away a kernel address. For an array, whether each item may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AddressRisk {
    /// They cannot.
    None,
    /// Text, or bytes of an array, into which an address may have been copied. It may begin up to
    /// `before` bytes ahead of those that are read, and end up to `after` bytes past them.
    AmongBytes {
        /// Less than a word.
        before: u8,
        /// Less than a word.
        after: u8,
    },
    /// A plain `s64`. The atomic operations pass pointers in these, but most are numbers that may be negative.
    IfFarBelowZero,
    /// A word-sized integer, which is an address if it lies in the kernel's range.
    IfInKernelRange,
    /// A whole pointer.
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
    /// A global or a static variable, by name.
    Global(String),
    /// A member reached through a pointer. `owner` has no `struct` before it.
    Field {
        /// The struct or union.
        owner: String,
        /// The member's name.
        field: String,
    },
    /// A member whose bytes are read without being followed to: one of a variable, or one that
    /// shares them in a union or beneath a cast. It needs no grant, but must not be denied.
    Touches {
        /// The struct or union.
        owner: String,
        /// The member's name.
        field: String,
    },
    /// What a pointer to this scalar type points at.
    Pointee(String),
    /// Text in the kernel's memory.
    KernelString,
    /// A process's memory, or a copy of it.
    UserMemory,
    /// A pointer that is taken for one to another type.
    Cast {
        /// What it pointed at, or `STRUCT.MEMBER` for a member that points at no struct.
        from: String,
        /// What it is taken to point at.
        to: String,
    },
    /// A read that types do not confine, with the reason.
    Raw(String),
}
