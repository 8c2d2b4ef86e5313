//! A kernel and its modules, running or on disk; or one user program.

mod images;
mod open;
mod program;

pub use program::Unwind;

use std::collections::BTreeMap;
use std::iter::once;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use probebox_system::LoadedModules;

use crate::address::RuntimeAddress;
use crate::dwarf::Cached;
use crate::elf::Elf;
use crate::image::Image;
use crate::live::LiveKernel;
use crate::locate::{Locator, canonical_name};
use crate::program::Program;
use crate::symbols::KERNEL;
use crate::types::Btf;
use crate::{Arch, SymbolOffset, TargetOptions, lock};

/// A kernel with its modules, or one program. Its files are opened as questions need them.
pub struct Target {
    pub(crate) options: TargetOptions,
    pub(crate) locator: Arc<Locator>,
    pub(crate) live: Option<LiveKernel>,
    arch: Arch,
    /// The kernel's file, if it was given or had to be opened to learn the architecture.
    kernel_file: Option<Arc<Elf>>,
    refused: Vec<String>,
    /// The modules given as files, by name.
    given: BTreeMap<String, Arc<Elf>>,
    /// By name, or by the path in a place.
    images: Mutex<BTreeMap<String, Arc<Image>>>,
    /// Of the modules that have not been opened.
    indexes: Mutex<BTreeMap<String, Option<Cached>>>,
    pub(crate) program: Option<Program>,
    /// By the image's name. Like the files' bytes, it stays for the life of the process.
    pub(crate) btf: Mutex<HashMap<String, Option<&'static Btf>>>,
    /// Those in the ELF files, for when tracefs cannot be asked.
    pub(crate) tracepoints: OnceLock<Vec<TraceEventCall>>,
    /// The options that are set to `y`.
    config: OnceLock<HashSet<String>>,
}

/// A tracepoint, as an image's tables register it.
pub(crate) struct TraceEventCall {
    pub group: String,
    pub name: String,
    pub image: Arc<Image>,
    /// The image address of its `struct trace_event_call`.
    pub call: u64,
}

impl Target {
    /// As `uname -r` prints it. Empty for a program.
    pub fn release(&self) -> &str {
        &self.locator.release
    }

    /// With another machine's files, that machine's processor.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Whether this is the running kernel.
    pub(crate) fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// The loaded modules of a running kernel, or the installed ones of another; and those given as files.
    pub fn modules(&self) -> Result<Vec<String>> {
        let mut names = self.searched_modules();
        if !self.is_live() {
            names.extend(self.locator.modules().keys().cloned());
            names.sort();
            names.dedup();
        }
        Ok(names)
    }

    /// Whether the kernel has a module of that name: loaded, installed, built in or given as a file.
    pub fn has_module(&self, name: &str) -> bool {
        let name = canonical_name(name);
        self.is_given(&name)
            || self.live.as_ref().is_some_and(|live| live.is_loaded(&name))
            || self.locator.built_in(&name).is_some()
            || self.locator.module(&name).is_some()
    }

    /// The modules that a place without a prefix covers.
    pub(crate) fn searched_modules(&self) -> Vec<String> {
        let loaded = self.is_live().then(LoadedModules::now).unwrap_or_default();
        let mut names: Vec<_> = loaded.names().map(str::to_owned).collect();
        names.extend(self.given.keys().cloned());
        names.sort();
        names.dedup();
        names
    }

    pub(crate) fn is_given(&self, module: &str) -> bool {
        self.given.contains_key(module)
    }

    /// The file with the kernel's DWARF, or else why each one that was met is not used.
    pub fn debug_file(&self) -> Result<Result<PathBuf, Vec<String>>> {
        let image = self.image(None)?;
        let path = image.debug().map(|debug| debug.file().path.clone());
        Ok(path.ok_or_else(|| image.refused.clone()))
    }

    /// The names and build IDs of the kernel and of each module used so far.
    pub fn build_ids(&self) -> Vec<(String, String)> {
        let images = lock(&self.images);
        let files = images.values().map(|it| (it.name.as_str(), it.binary()));
        let mut known = BTreeMap::new();
        for (name, file) in once((KERNEL, self.kernel_file.as_deref())).chain(files) {
            let own = file.and_then(|file| file.build_id.clone());
            let id = own.or_else(|| self.live.as_ref()?.build_id(name));
            known.extend(id.map(|id| (name.to_owned(), id)));
        }
        known.into_iter().collect()
    }

    /// The function of the running kernel that holds an address. `None` while addresses are hidden.
    pub fn symbolize(&self, runtime_address: u64) -> Option<SymbolOffset> {
        self.live
            .as_ref()?
            .function_at(RuntimeAddress(runtime_address))
    }

    /// Whether the kernel was built with an option. False if its configuration is not installed.
    pub(crate) fn has_config(&self, option: &str) -> bool {
        let options = self.config.get_or_init(|| {
            let text = self.locator.boot_files("config").next().unwrap_or_default();
            let set = text.lines().filter_map(|line| line.strip_suffix("=y"));
            let names = set.filter_map(|line| line.strip_prefix("CONFIG_"));
            names.map(str::to_owned).collect()
        });
        options.contains(option)
    }
}
