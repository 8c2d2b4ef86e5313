//! A target that is one user program or library.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use gimli::{RegisterRule, X86_64};
use probebox_diagnostic::failed;
use serde::{Deserialize, Serialize};

use crate::address::FileOffset;
use crate::elf::Elf;
use crate::file::FileBytes;
use crate::image::Image;
use crate::locate::{Locator, Opener};
use crate::program::{Program, not_x86_64};
use crate::{Arch, Linking, SymbolOffset, Target, TargetOptions};

/// How to get from one frame of a program's stack to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unwind {
    /// No rule that can be followed covers this code.
    Unknown,
    /// The thread's first frame, which has no caller.
    Outermost,
    /// Offsets in bytes that lead to the caller's frame.
    Caller {
        /// Whether `cfa` counts from the frame pointer, or else from the stack pointer.
        from_bp: bool,
        /// The caller's stack pointer, from which the other two count.
        cfa: i64,
        /// Where the return address is saved.
        return_address: i64,
        /// Where the caller's frame pointer is saved, unless it is unchanged.
        bp: Option<i64>,
    },
}

impl Target {
    /// The program or library in `file`, whose resolved `path` is every site's module.
    ///
    /// Debug files and source text come only from `open`, which is given absolute paths. The files
    /// are mapped, so one that is cut short meanwhile ends the process.
    pub fn program(path: &str, file: File, open: Opener) -> Result<Self> {
        let locator = Arc::new(Locator::through(open));
        let read = || {
            let contents = FileBytes::map(&file)?;
            let bytes = contents.bytes;
            ensure!(
                !bytes.starts_with(b"#!"),
                failed("it is a script").help("give the interpreter that its first line names")
            );
            ensure!(
                bytes.starts_with(&object::elf::ELFMAG),
                failed("it is not an ELF file").help("give a program or a shared library")
            );
            ensure!(
                bytes.get(18..20).is_none_or(|it| it == [62, 0]),
                not_x86_64()
            );
            let binary = Elf::parse(Path::new(path), contents)?;
            Program::new(path, binary.into(), &locator)
        };
        let program = read().with_context(|| format!("cannot probe {path}"))?;
        Ok(Self {
            options: TargetOptions::default(),
            locator,
            live: None,
            arch: Arch::X86_64,
            kernel_file: None,
            refused: Vec::new(),
            given: BTreeMap::new(),
            indexes: Mutex::default(),
            images: Mutex::new([(path.to_owned(), program.image.clone())].into()),
            program: Some(program),
            btf: Default::default(),
            tracepoints: Default::default(),
            config: OnceLock::new(),
        })
    }

    /// What a program tells the dynamic linker. Empty for a kernel.
    pub fn libraries(&self) -> Linking {
        let program = self.program.as_ref();
        program.map(|it| it.linking.clone()).unwrap_or_default()
    }

    fn code_at(&self, file_offset: u64) -> Option<(&Image, u64)> {
        let program = self.program.as_ref()?;
        Some((&program.image, program.address_at(FileOffset(file_offset))?))
    }

    /// The function of a program that holds an offset in its file.
    pub fn symbolize_offset(&self, file_offset: u64) -> Option<SymbolOffset> {
        let (image, address) = self.code_at(file_offset)?;
        let symbol = image.symbols.containing(address)?;
        Some(SymbolOffset {
            symbol: symbol.function().into_owned(),
            offset: address - symbol.address,
            module: image.name.clone(),
        })
    }

    /// How to find the caller of the code at an offset in a program's file.
    pub fn unwind_offset(&self, file_offset: u64) -> Unwind {
        let unwind = || {
            let (image, address) = self.code_at(file_offset)?;
            let rules = image.frame_rules(address).ok()??;
            let return_address = match rules.return_address? {
                RegisterRule::Undefined => return Some(Unwind::Outermost),
                RegisterRule::Offset(offset) => offset,
                _ => return None,
            };
            let (register, cfa) = rules.frame?;
            let bp = match rules.frame_pointer {
                None | Some(RegisterRule::SameValue) => None,
                Some(RegisterRule::Offset(offset)) => Some(offset),
                Some(_) => return None,
            };
            matches!(register, X86_64::RSP | X86_64::RBP).then_some(Unwind::Caller {
                from_bp: register == X86_64::RBP,
                cfa,
                return_address,
                bp,
            })
        };
        unwind().unwrap_or(Unwind::Unknown)
    }
}
