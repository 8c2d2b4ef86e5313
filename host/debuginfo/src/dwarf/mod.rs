//! SKELETON: signatures are final, bodies follow.
mod die;
use anyhow::Result;
pub(crate) use die::{Die, DieId};

pub(crate) type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// The kinds of name in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Named {
    Function,
    Variable,
    Struct,
    Union,
    Enum,
    Typedef,
}

pub(crate) struct Debug;
struct Unit {
    id: DieId,
    dwarf: std::sync::Arc<gimli::Dwarf<Reader>>,
    inner: gimli::Unit<Reader>,
}

impl Debug {
    /// Runs `read`, and names this file in any error other than `NotFound` and `Invalid`.
    pub fn reading<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        read()
    }
    pub fn die(&self, _id: DieId) -> Result<Die<'_>> {
        todo!()
    }
    fn referent(&self, _unit: &Unit, _value: gimli::AttributeValue<Reader>) -> Option<DieId> {
        todo!()
    }
    /// The top-level definitions of a name, never declarations. Variables: each one that has a location.
    /// Types: one for each distinct size, so more than one means that the name is ambiguous.
    pub fn named(&self, _kind: Named, _name: &str) -> Result<Vec<Die<'_>>> {
        todo!()
    }
    /// Every name of a kind, for suggestions.
    pub fn names(&self, _kind: Named) -> Result<Vec<&'static str>> {
        todo!()
    }
    /// The scopes of a site, outermost first: the concrete subprogram, then lexical blocks and inlined copies.
    /// At a function's entry or return: the subprogram alone. For an inlined copy: ends with that copy.
    /// For a line: ends with the innermost block of the function that the line is in. Empty for code without DWARF.
    pub fn scopes(&self, _code: &crate::site::Code) -> Result<Vec<Die<'_>>> {
        todo!()
    }
}
