//! C types, from DWARF or BTF.

mod name;

pub(crate) use name::TypeName;
