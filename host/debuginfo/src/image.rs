//! SKELETON: signatures are final, bodies follow.
use crate::dwarf::Debug;
use anyhow::Result;

/// The kernel or one module. An "image address" is a link-time address; a module's sections are
/// laid out one after another, and its DWARF and frame tables are relocated to match.
#[derive(Debug)]
pub(crate) struct Image {
    /** `vmlinux`, or the module's name. */
    pub name: String,
}

pub(crate) struct SectionData {
    pub address: u64,
    pub data: &'static [u8],
    pub path: std::path::PathBuf,
}

/// A global in terms that the kernel resolves to one address.
pub(crate) enum DataAnchor {
    Symbol { name: String, offset: u64 },
    Address(u64),
}

impl Image {
    pub fn is_kernel(&self) -> bool {
        self.name == "vmlinux"
    }
    /// A section of the binary or its debug file (.BTF, .debug_frame, .eh_frame), decompressed and relocated. None if known from kallsyms alone.
    pub fn section(&self, _name: &str) -> Result<Option<SectionData>> {
        todo!()
    }
    pub fn debug(&self) -> Result<Option<&Debug>> {
        todo!()
    }
    /// The image addresses of the symbols, code or data, that have this name.
    pub fn addresses_of(&self, _name: &str) -> Vec<u64> {
        todo!()
    }
    /// The name of the symbol that starts at or covers an image address, and the offset into it.
    pub fn symbol_at(&self, _address: u64) -> Option<(&'static str, u64)> {
        todo!()
    }
    /// The file's bytes from an image address to the end of its section (not relocated).
    pub fn bytes_at(&self, _address: u64) -> Option<&'static [u8]> {
        todo!()
    }
}
