//! Finds probe sites and typed value locations in ELF, DWARF, BTF and kallsyms.
