//! The supported processors.

use std::fmt;

use object::elf;

/// The processor that a target runs on. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the variants are the kernel's own names")]
pub enum Arch {
    X86_64,
    Arm64,
    Arm,
    Ppc64le,
}

impl Arch {
    /// The name that recipes see.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "arm64",
            Self::Arm => "arm",
            Self::Ppc64le => "ppc64le",
        }
    }

    /// The size of a pointer in bytes.
    pub(crate) fn word_size(self) -> u8 {
        if self == Self::Arm { 4 } else { 8 }
    }

    /// From the machine's name in `uname`.
    pub(crate) fn from_machine(machine: &str) -> Option<Self> {
        match machine {
            "x86_64" => Some(Self::X86_64),
            "aarch64" => Some(Self::Arm64),
            "ppc64le" => Some(Self::Ppc64le),
            _ => (machine.starts_with("arm") && machine.ends_with('l')).then_some(Self::Arm),
        }
    }

    pub(crate) fn from_elf(machine: u16) -> Option<Self> {
        match machine {
            elf::EM_X86_64 => Some(Self::X86_64),
            elf::EM_AARCH64 => Some(Self::Arm64),
            elf::EM_ARM => Some(Self::Arm),
            elf::EM_PPC64 => Some(Self::Ppc64le),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
