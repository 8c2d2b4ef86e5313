//! The addresses and indexes that must not be taken for image addresses.

/// An address in the running kernel. It gives the kernel's layout away.
#[derive(Clone, Copy)]
pub(crate) struct RuntimeAddress(pub u64);

/// A position in a program's file, which is how a uprobe is placed.
#[derive(Clone, Copy)]
pub(crate) struct FileOffset(pub u64);

/// An index into an image's sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SectionId(pub u32);

impl SectionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
