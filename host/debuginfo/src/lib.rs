//! Finds probe sites and typed value locations in ELF, DWARF, BTF and kallsyms.

mod types;
mod values;

pub use values::{
    Access, AddressRisk, Base, Format, Hop, Member, Shape, Use, Value, ValueSpec, Variable,
    split_definition,
};
