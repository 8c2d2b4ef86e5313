//! What the running kernel says about itself in /proc and /sys.

mod symbolizer;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, anyhow};
use object::LittleEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use crate::address::RuntimeAddress;
use crate::file::{names_in, read_text};
use crate::kallsyms::Kallsyms;
use crate::options::Remember;
use crate::symbols::{KERNEL, is_noise};
use crate::{SymbolOffset, TargetOptions};
use symbolizer::Symbolizer;

const KALLSYMS: &str = "/proc/kallsyms";

#[derive(Default)]
pub(crate) struct LiveKernel {
    tracefs: Option<PathBuf>,
    remember: Option<Remember>,
    kallsyms: OnceLock<Result<Kallsyms>>,
    module_symbols: OnceLock<Result<Kallsyms>>,
    symbolizer: Mutex<Symbolizer>,
    text_start: OnceLock<Option<RuntimeAddress>>,
    traceable: OnceLock<Option<String>>,
    blacklist: OnceLock<Option<String>>,
    offset_returns: OnceLock<bool>,
    patches: OnceLock<Vec<Patched>>,
}

/// A function that an enabled live patch replaces.
pub(crate) struct Patched {
    /// The module that holds the replacement.
    pub patch: String,
    pub module: String,
    pub function: String,
    /// Which of the functions of that name, from 1; or 0 for the only one.
    pub position: usize,
}

impl LiveKernel {
    pub fn new(options: &TargetOptions) -> Self {
        Self {
            tracefs: options.tracefs.clone(),
            remember: options.remember,
            ..Self::default()
        }
    }

    fn remembered(&self, name: &str, read: &dyn Fn() -> Result<String>) -> Result<String> {
        (self.remember).map_or_else(read, |remember| remember(name, read))
    }

    /// The symbols of the kernel and its modules.
    pub fn kallsyms(&self) -> Result<&Kallsyms> {
        let name = match self.text_start() {
            Some(_) => "symbols",
            None => "hidden_symbols",
        };
        self.listed(&self.kallsyms, name, |_| true)
    }

    /// Those of the modules alone, for their names: the addresses may be missing.
    pub fn module_symbols(&self) -> Result<&Kallsyms> {
        let is_modular = |line: &str| line.ends_with(']');
        self.listed(&self.module_symbols, "module_symbols", is_modular)
    }

    fn listed<'a>(
        &self,
        cell: &'a OnceLock<Result<Kallsyms>>,
        name: &str,
        wanted: fn(&str) -> bool,
    ) -> Result<&'a Kallsyms> {
        let read = || {
            let text = read_text(Path::new(KALLSYMS))?;
            let matters = |line: &str| !is_noise(line.rsplit(' ').next().unwrap_or_default());
            let lines = text.lines().filter(|line| wanted(line) && matters(line));
            Ok(lines.flat_map(|line| [line, "\n"]).collect())
        };
        let listed = cell.get_or_init(|| self.remembered(name, &read).map(Kallsyms::parse));
        listed.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    pub fn function_at(&self, address: RuntimeAddress) -> Option<SymbolOffset> {
        self.symbolizer.lock().ok()?.function_at(address)
    }

    /// The run-time address of `_stext`. It is near the top of kallsyms, which is slow to read whole.
    pub fn text_start(&self) -> Option<RuntimeAddress> {
        *self.text_start.get_or_init(|| {
            let lines = BufReader::new(fs::File::open(KALLSYMS).ok()?).lines();
            let line = (lines.map_while(Result::ok)).find(|line| line.ends_with(" _stext"))?;
            parse_address(line.split(' ').next()?)
        })
    }

    pub fn is_loaded(&self, module: &str) -> bool {
        module == KERNEL || module_folder(module).join("initstate").exists()
    }

    pub fn build_id(&self, module: &str) -> Option<String> {
        let path = match module {
            KERNEL => PathBuf::from("/sys/kernel/notes"),
            _ => module_folder(module).join("notes/.note.gnu.build-id"),
        };
        build_id_in(&fs::read(path).ok()?)
    }

    /// Where a module's section was loaded, unless addresses are hidden.
    pub fn section_address(&self, module: &str, section: &str) -> Option<RuntimeAddress> {
        let path = module_folder(module)
            .join("sections")
            .join(Path::new(section).file_name()?);
        parse_address(fs::read_to_string(path).ok()?.trim().strip_prefix("0x")?)
    }

    pub fn section_addresses(&self, module: &str) -> Vec<(&'static str, u64)> {
        let names = names_in(&module_folder(module).join("sections")).into_iter();
        // The memory of the freed sections may since have gone to something else.
        let kept = names.filter(|name| !name.starts_with(".init"));
        kept.filter_map(|name| {
            self.section_address(module, &name)
                .map(|address| (&*name.leak(), address.0))
        })
        .collect()
    }

    /// The names of an image's functions that have an ftrace site, in the kernel's order.
    pub fn traceable(&self, module: &str) -> Option<Vec<&str>> {
        const LIST: &str = "available_filter_functions";
        let path = self.tracefs.as_ref()?.join(LIST);
        let read = || self.remembered(LIST, &|| read_text(&path)).ok();
        let lines = self.traceable.get_or_init(read).as_ref()?.lines();
        Some(names_of(module, lines))
    }

    pub fn blacklist(&self, module: &str) -> Option<Vec<&str>> {
        let read = || read_text(Path::new("/sys/kernel/debug/kprobes/blacklist")).ok();
        let lines = self.blacklist.get_or_init(read).as_ref()?.lines();
        let names = lines.filter_map(|line| Some(line.split_once('\t')?.1));
        Some(names_of(module, names))
    }

    /// Whether a return probe may be written as a symbol plus an offset.
    pub fn takes_offset_returns(&self) -> bool {
        *self.offset_returns.get_or_init(|| {
            let readme = self
                .tracefs
                .as_ref()
                .and_then(|folder| read_text(&folder.join("README")).ok());
            readme.is_none_or(|text| {
                text.lines()
                    .any(|line| line.contains("place (kretprobe)") && line.contains("+<offset>"))
            })
        })
    }

    pub fn patches(&self) -> &[Patched] {
        self.patches.get_or_init(|| {
            let top = Path::new("/sys/kernel/livepatch");
            let mut found = Vec::new();
            for patch in names_in(top) {
                let folder = top.join(&patch);
                if !fs::read(folder.join("enabled")).is_ok_and(|text| text.starts_with(b"1")) {
                    continue;
                }
                for module in names_in(&folder) {
                    for entry in names_in(&folder.join(&module)) {
                        if let Some((function, position)) = entry.split_once(',')
                            && let Ok(position) = position.parse()
                        {
                            found.push(Patched {
                                patch: patch.clone(),
                                module: module.clone(),
                                function: function.to_owned(),
                                position,
                            });
                        }
                    }
                }
            }
            found
        })
    }
}

/// The running kernel's release and machine.
pub(crate) fn uname() -> Result<(String, String)> {
    let names = rustix::system::uname();
    let text = |name: &std::ffi::CStr| {
        name.to_str()
            .map(str::to_owned)
            .context("cannot read the kernel's release")
    };
    Ok((text(names.release())?, text(names.machine())?))
}

fn module_folder(module: &str) -> PathBuf {
    Path::new("/sys/module").join(module)
}

fn parse_address(digits: &str) -> Option<RuntimeAddress> {
    let address = u64::from_str_radix(digits, 16).ok()?;
    (address != 0).then_some(RuntimeAddress(address))
}

/// Picks one image's names from lines of `NAME` or `NAME [MODULE]`.
fn names_of<'a>(module: &str, lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let split = |line: &'a str| {
        line.strip_suffix(']')
            .and_then(|line| line.split_once(" ["))
            .unwrap_or((line, KERNEL))
    };
    lines
        .map(split)
        .filter(|(_, owner)| *owner == module)
        .map(|(name, _)| name)
        .collect()
}

fn build_id_in(notes: &[u8]) -> Option<String> {
    // A note has the same layout in a 32-bit kernel.
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, notes).ok()?;
    notes
        .map_while(Result::ok)
        .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(LittleEndian) == NT_GNU_BUILD_ID)
        .map(|note| hex::encode(note.desc()))
}
