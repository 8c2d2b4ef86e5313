//! The kernel, one module or one program: its files, symbols and DWARF.
//!
//! An *image address* is a link-time address. A module's sections all start at 0, so they are laid
//! out one after another, and its DWARF and tables are relocated to match.

mod frames;
mod tables;

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use probebox_diagnostic::not_found;

use crate::Arch;
use crate::address::{RuntimeAddress, SectionId};
use crate::dwarf::DebugInfo;
use crate::elf::{Elf, Section};
use crate::error::clauses;
use crate::kallsyms::Kallsyms;
use crate::live::LiveKernel;
use crate::locate::Locator;
use crate::symbols::{KERNEL, Symbol, Symbols};
pub(crate) use tables::KernelTables;

pub(crate) struct Image {
    /// `vmlinux`, the module's name, or the program's path.
    pub name: String,
    pub origin: Origin,
    pub sections: Vec<Section>,
    pub symbols: Symbols,
    /// Why files that were met on the way are not used.
    pub refused: Vec<String>,
    pub tables: OnceLock<KernelTables>,
    /// The indexes of `.debug_frame` and `.eh_frame`.
    frames: [OnceLock<frames::FdeIndex>; 2],
    pub loaded: OnceLock<bool>,
    /// By section: where image address 0 would be.
    pub slides: Vec<OnceLock<Option<RuntimeAddress>>>,
    pub debug: Option<DebugInfo>,
    /// What a kernel frees, whatever the sections are called.
    init: Range<u64>,
    /// The symbols that the kernel sees, where the binary has fewer than its debug file.
    installed: Option<Symbols>,
}

/// Where the symbols came from, which decides what their addresses mean.
pub(crate) enum Origin {
    File(Arc<Elf>),
    /// Link-time addresses.
    SystemMap,
    /// Run-time addresses.
    Kallsyms,
    /// Made-up addresses, which keep only the order.
    HiddenKallsyms,
}

pub(crate) struct SectionData {
    pub address: u64,
    pub data: &'static [u8],
    pub path: PathBuf,
}

impl Image {
    pub fn from_file(
        name: &str,
        binary: Arc<Elf>,
        locator: &Arc<Locator>,
        cache: Option<PathBuf>,
        mut refused: Vec<String>,
    ) -> Result<Self> {
        let (debug_file, others) = locator.dwarf_of(&binary, (name != KERNEL).then_some(name))?;
        refused.extend(others);
        let mut symbols = Symbols::from_elf(&binary)?;
        let mut sections = binary.sections.clone();
        let mut installed = None;
        if let Some(file) = debug_file
            .as_ref()
            .filter(|file| !Arc::ptr_eq(file, &binary))
        {
            let full = Symbols::from_elf(file)?;
            if full.functions.len() > symbols.functions.len() {
                installed = Some(std::mem::replace(&mut symbols, full));
                sections = file.sections.clone();
            }
        }
        let debug = debug_file.map(|file| DebugInfo::new(file, locator.clone(), cache));
        Ok(Self {
            debug,
            installed,
            ..Self::new(name, Origin::File(binary), sections, symbols, refused)
        })
    }

    /// From the running kernel's kallsyms or, without `live`, from a System.map.
    pub fn from_list(
        name: &str,
        arch: Arch,
        list: &Kallsyms,
        live: Option<&LiveKernel>,
        refused: Vec<String>,
    ) -> Self {
        let (origin, starts, traceable) = match live {
            None => (Origin::SystemMap, Vec::new(), None),
            Some(live) if list.hidden => (Origin::HiddenKallsyms, Vec::new(), live.traceable(name)),
            Some(live) => (Origin::Kallsyms, live.section_addresses(name), None),
        };
        let (sections, symbols) = list.symbols(name, arch, starts, &traceable.unwrap_or_default());
        Self::new(name, origin, sections, symbols, refused)
    }

    pub fn new(
        name: &str,
        origin: Origin,
        sections: Vec<Section>,
        symbols: Symbols,
        refused: Vec<String>,
    ) -> Self {
        let name = name.to_owned();
        let init = symbols
            .between("__init_begin", "__init_end")
            .unwrap_or_default();
        Self {
            name,
            origin,
            slides: vec![OnceLock::new(); sections.len()],
            sections,
            symbols,
            refused,
            tables: OnceLock::new(),
            frames: Default::default(),
            debug: None,
            init,
            installed: None,
            loaded: OnceLock::new(),
        }
    }

    pub fn is_kernel(&self) -> bool {
        self.name == KERNEL
    }

    pub fn is_program(&self) -> bool {
        self.name.starts_with('/')
    }

    pub fn binary(&self) -> Option<&Elf> {
        match &self.origin {
            Origin::File(binary) => Some(binary),
            _ => None,
        }
    }

    /// A section of the binary or else of its debug file, unpacked and relocated.
    pub fn section(&self, name: &str) -> Result<Option<SectionData>> {
        let debug_file = self.debug().map(DebugInfo::file);
        for file in self.binary().into_iter().chain(debug_file) {
            if let (Some(index), Some(data)) = (file.index_of(name), file.section(name)?) {
                let address = file.sections[index].range.start;
                return Ok(Some(SectionData {
                    address,
                    data,
                    path: file.path.clone(),
                }));
            }
        }
        Ok(None)
    }

    pub fn debug(&self) -> Option<&DebugInfo> {
        self.debug.as_ref()
    }

    /// The DWARF, without which `what` cannot be had.
    pub fn need_debug(&self, what: &str) -> Result<&DebugInfo> {
        self.debug.as_ref().ok_or_else(|| {
            let refused = clauses(&self.refused);
            not_found(format!(
                "{what} needs the debug info of {}, and there is none{refused}",
                self.name
            ))
            .help(self.debug_help())
            .into()
        })
    }

    /// How to get the DWARF.
    pub fn debug_help(&self) -> &'static str {
        match self.is_program() {
            true => "install its debug package, or build it with -g",
            false => "install the kernel's debug package, or pass --debuginfod",
        }
    }

    pub fn section_of(&self, symbol: &Symbol) -> &Section {
        &self.sections[symbol.section.index()]
    }

    /// The file's bytes from an image address to the end of its section, not relocated.
    pub fn bytes_at(&self, address: u64) -> Option<&'static [u8]> {
        self.binary()?.bytes_at(address)
    }

    /// How many of this image's symbols the kernel would find under a name.
    pub fn count(&self, name: &str) -> usize {
        let symbols = self.installed.as_ref().unwrap_or(&self.symbols);
        symbols.named(name).count()
    }

    /// Whether an address in a section is freed once the kernel or the module has started.
    pub fn is_freed(&self, section: SectionId, address: u64) -> bool {
        self.sections[section.index()].name.starts_with(".init") || self.init.contains(&address)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
