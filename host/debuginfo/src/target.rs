//! A kernel and its modules, running or on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use rayon::prelude::*;

use crate::elf::Elf;
use crate::error::did_you_mean;
use crate::image::{Image, KERNEL};
use crate::kallsyms::Kallsyms;
use crate::live::{Live, uname};
use crate::locate::{Locator, canonical_name, module_name, only_release, other_build};
use crate::{Arch, Frame, Invalid, NotFound};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Another machine's files, in place of the running kernel.
    pub root: Option<PathBuf>,
    /// Without `root` and `tracefs`, a file of another build is examined in place of the running kernel.
    pub vmlinux: Option<PathBuf>,
    pub modules: Vec<PathBuf>,
    /// Where indexes are kept between runs, if anywhere. No other user may be able to swap it.
    pub cache_dir: Option<PathBuf>,
    /// The top folder of the source, if it is not in one of the usual places.
    pub source: Option<PathBuf>,
    pub debuginfod: bool,
    pub root_owned_only: bool,
    /// The mount point, when the target is live and it can be read.
    pub tracefs: Option<PathBuf>,
}

pub struct Target {
    pub(crate) options: Options,
    pub(crate) locator: Arc<Locator>,
    pub(crate) live: Option<Live>,
    arch: Arch,
    /// The kernel's file, if it was given or had to be opened to learn the architecture.
    kernel_file: Option<Arc<Elf>>,
    refused: Vec<String>,
    /// The modules given as files, by name.
    given: BTreeMap<String, Arc<Elf>>,
    /// By name, or by the path in a place.
    images: Mutex<BTreeMap<String, Arc<Image>>>,
    pub(crate) btf: crate::types::LoadedBtf,
    pub(crate) tracepoints: crate::values::Tracepoints,
    /// The options that are set to `y`.
    config: OnceLock<HashSet<String>>,
}

impl Target {
    /// Reads no more than the headers of the files that say which kernel this is.
    pub fn open(options: Options) -> Result<Self> {
        let open = |path: &Path| Elf::open(path, options.root_owned_only).map(Arc::new);
        let mut kernel_file = options.vmlinux.as_deref().map(open).transpose()?;
        let mut given = BTreeMap::new();
        for path in &options.modules {
            let file = open(path)?;
            given.insert(name_of_module(&file)?, file);
        }

        let mut live = options
            .root
            .is_none()
            .then(|| Live::new(options.tracefs.clone()));
        // A kernel of another build is examined offline.
        if let Some(file) = &kernel_file {
            let path = file.path.display();
            ensure!(
                !file.is_module(),
                "{path} is a module, not a kernel\nhelp: pass it with --module"
            );
            let running = live.as_ref().and_then(|live| live.build_id(KERNEL));
            match other_build(file, running.as_deref().unwrap_or("unknown")) {
                Some(why) if live.is_some() && options.tracefs.is_some() => {
                    bail!(
                        "{} is not the running kernel: {why}\nhelp: pass the vmlinux of this very build",
                        file.path.display()
                    )
                }
                Some(_) => live = None,
                None => {}
            }
        }
        // So is a module of another kernel, when nothing is going to be armed.
        let running = uname()?.0;
        let other_release = given
            .values()
            .filter_map(|file| release_of_module(file))
            .find(|release| *release != running);
        if other_release.is_some() && kernel_file.is_none() && options.tracefs.is_none() {
            live = None;
        }
        let release = match (&live, &kernel_file, &options.root) {
            (None, Some(file), _) => release_in(file).unwrap_or_else(|| "unknown".to_owned()),
            (None, None, Some(root)) => only_release(root)?,
            (None, None, None) => other_release.map_or(running, str::to_owned),
            (Some(_), ..) => running,
        };
        let locator = Arc::new(Locator::new(&options, release));

        let mut refused = Vec::new();
        if live.is_none() && kernel_file.is_none() {
            let search = locator.kernel(None, |file| {
                let other = release_in(file).filter(|release| *release != locator.release)?;
                Some(format!("it is from another build ({other})"))
            })?;
            (kernel_file, refused) = (search.found.map(Arc::new), search.refused);
        }
        let arch = match (&live, kernel_file.as_ref().or(given.values().next())) {
            (Some(_), _) => {
                let machine = uname()?.1;
                Arch::from_machine(&machine)
                    .with_context(|| format!("{machine} kernels are not supported"))?
            }
            (None, Some(file)) => file.arch,
            (None, None) => match locator.modules().values().next() {
                Some(path) => locator.open(path)?.arch,
                None => return Err(no_kernel(&locator, &refused)),
            },
        };
        Ok(Self {
            options,
            locator,
            live,
            arch,
            kernel_file,
            refused,
            given,
            images: Mutex::default(),
            config: OnceLock::new(),
            btf: Default::default(),
            tracepoints: Default::default(),
        })
    }

    pub fn release(&self) -> &str {
        &self.locator.release
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Whether this is the running kernel.
    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// The loaded modules of a running kernel, or the installed ones of another; and those given as files.
    pub fn modules(&self) -> Result<Vec<String>> {
        let mut names = self.searched_modules()?;
        if !self.is_live() {
            names.extend(
                self.locator
                    .modules()
                    .keys()
                    .filter(|name| !self.given.contains_key(*name))
                    .cloned(),
            );
            names.sort();
        }
        Ok(names)
    }

    /// The modules that a place without a prefix covers.
    pub(crate) fn searched_modules(&self) -> Result<Vec<String>> {
        let mut names = self
            .live
            .as_ref()
            .map_or(Ok(Vec::new()), Live::loaded_modules)?;
        names.extend(self.given.keys().cloned());
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub(crate) fn is_given(&self, module: &str) -> bool {
        self.given.contains_key(module)
    }

    /// The names and build IDs of the kernel and of each module used so far.
    pub fn build_ids(&self) -> Vec<(String, String)> {
        let images = self.opened();
        let files = images
            .values()
            .map(|image| (image.name.as_str(), image.binary()));
        let known = [(KERNEL, self.kernel_file.as_deref())]
            .into_iter()
            .chain(files)
            .filter_map(|(name, file)| {
                let id = file
                    .and_then(|file| file.build_id.clone())
                    .or_else(|| self.live.as_ref()?.build_id(name))?;
                Some((name.to_owned(), id))
            });
        known.collect::<BTreeMap<_, _>>().into_iter().collect()
    }

    /// The function of the running kernel that holds an address. `None` while addresses are hidden.
    pub fn symbolize(&self, runtime_address: u64) -> Option<Frame> {
        let line = self
            .live
            .as_ref()?
            .kallsyms()
            .ok()?
            .function_at(runtime_address)?;
        Some(Frame {
            symbol: line.name.to_owned(),
            offset: runtime_address - line.address,
            module: line.module.to_owned(),
        })
    }

    /// Whether the kernel was built with an option. False if its configuration is not installed.
    pub(crate) fn has_config(&self, option: &str) -> bool {
        let options = self.config.get_or_init(|| {
            let text = self.locator.boot_files("config").next().unwrap_or_default();
            text.lines()
                .filter_map(|line| {
                    Some(line.strip_prefix("CONFIG_")?.strip_suffix("=y")?.to_owned())
                })
                .collect()
        });
        options.contains(option)
    }

    /// The kernel, then the loaded modules and those given as files.
    pub(crate) fn images(&self) -> Result<Vec<Arc<Image>>> {
        let mut names = self.searched_modules()?;
        names.insert(0, KERNEL.to_owned());
        names
            .par_iter()
            .map(|name| self.image(Some(name)))
            .collect()
    }

    /// The kernel (`None` or `vmlinux`), or a module by name or path.
    pub(crate) fn image(&self, module: Option<&str>) -> Result<Arc<Image>> {
        let module = module.unwrap_or(KERNEL);
        let is_path =
            module.contains('/') || (module_name(module).is_some() && Path::new(module).exists());
        let key = if is_path {
            module.to_owned()
        } else {
            canonical_name(module)
        };
        if let Some(image) = self.opened().get(&key) {
            return Ok(image.clone());
        }
        let image = if is_path {
            let file = Arc::new(self.locator.open(Path::new(module))?);
            let image = self.given_module(&name_of_module(&file)?, file)?;
            // Later look-ups by name, as for a site's types, must find this file too.
            self.opened()
                .entry(image.name.clone())
                .or_insert_with(|| image.clone());
            image
        } else if key == KERNEL {
            Arc::new(self.open_kernel()?)
        } else {
            self.open_module(&key)?
        };
        Ok(self.opened().entry(key).or_insert(image).clone())
    }

    fn opened(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Image>>> {
        self.images.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn file_image(&self, name: &str, file: Arc<Elf>, refused: Vec<String>) -> Result<Image> {
        let (path, arch) = (file.path.display(), file.arch);
        ensure!(
            arch == self.arch,
            "{path} is for {arch}, and the kernel for {}\nhelp: pass its machine's files with --root",
            self.arch
        );
        Image::from_file(
            name,
            file,
            &self.locator,
            self.options.cache_dir.clone(),
            refused,
        )
    }

    fn open_kernel(&self) -> Result<Image> {
        if let Some(file) = &self.kernel_file {
            let image = self.file_image(KERNEL, file.clone(), self.refused.clone())?;
            let path = file.path.display();
            ensure!(
                image.symbols.label("_stext").is_some(),
                "{path} is not a kernel with symbols: it has no `_stext`\nhelp: pass the vmlinux of the debug package"
            );
            return Ok(image);
        }
        let Some(live) = &self.live else {
            let mut maps = self.locator.boot_files("System.map").map(Kallsyms::parse);
            // Debian's boot/System.map is a placeholder of one line.
            let map = maps
                .find(|map| map.lines.len() > 1)
                .ok_or_else(|| no_kernel(&self.locator, &self.refused))?;
            return Ok(Image::from_list(
                KERNEL,
                self.arch,
                &map,
                None,
                self.refused.clone(),
            ));
        };
        let id = live.build_id(KERNEL);
        let search = self.locator.kernel(id.as_deref(), |file| match id {
            None => Some("the running kernel has no build ID to check it by".to_owned()),
            Some(_) => (!file.has_symbols()).then(|| "it has no symbols".to_owned()),
        })?;
        match search.found {
            Some(file) => self.file_image(KERNEL, Arc::new(file), search.refused),
            None => Ok(Image::from_list(
                KERNEL,
                self.arch,
                live.kallsyms()?,
                Some(live),
                search.refused,
            )),
        }
    }

    fn open_module(&self, name: &str) -> Result<Arc<Image>> {
        if let Some(file) = self.given.get(name) {
            return self.given_module(name, file.clone());
        }
        let loaded = self.live.as_ref().filter(|live| live.is_loaded(name));
        let id = loaded.and_then(|live| live.build_id(name));
        let search = self.locator.module_file(name, id.as_deref())?;
        let image = match (search.found, loaded) {
            (Some(file), _) => self.file_image(name, Arc::new(file), search.refused)?,
            (None, Some(live)) => Image::from_list(
                name,
                self.arch,
                live.kallsyms()?,
                Some(live),
                search.refused,
            ),
            (None, None) if self.locator.built_in(name).is_some() => return self.image(None),
            (None, None) => {
                let searched = self.searched_modules()?;
                let names = self
                    .locator
                    .modules()
                    .keys()
                    .chain(&searched)
                    .map(String::as_str)
                    .chain([KERNEL]);
                let help = did_you_mean(name, names).unwrap_or_else(|| {
                    "\nhelp: if it is not installed, give the path of its file".to_owned()
                });
                bail!(NotFound(format!(
                    "kernel {} has no module `{name}`{help}",
                    self.release()
                )));
            }
        };
        Ok(Arc::new(image))
    }

    fn given_module(&self, name: &str, file: Arc<Elf>) -> Result<Arc<Image>> {
        if let Some(other) = release_of_module(&file).filter(|release| {
            self.options.tracefs.is_some() && self.is_live() && *release != self.release()
        }) {
            bail!(
                "{} is built for kernel {}, not the running one\nhelp: pass that kernel's files with --root",
                file.path.display(),
                other.escape_debug()
            );
        }
        let loaded = self.live.as_ref().and_then(|live| live.build_id(name));
        if let Some(why) = loaded.and_then(|id| other_build(&file, &id)) {
            bail!(
                "{} is not the loaded {name}: {why}\nhelp: pass the file that was loaded",
                file.path.display()
            );
        }
        self.file_image(name, file, Vec::new()).map(Arc::new)
    }
}

fn name_of_module(file: &Elf) -> Result<String> {
    let from_path = || module_name(file.path.to_str()?);
    let name = file
        .modinfo("name")
        .map(|name| name.replace('-', "_"))
        .or_else(from_path);
    let is_plain = |name: &String| {
        name != KERNEL
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    match name.filter(|name| file.is_module() && is_plain(name)) {
        Some(name) => Ok(name),
        None => bail!(Invalid(format!(
            "{} is not a kernel module\nhelp: give a .ko file; a kernel is passed with --vmlinux",
            file.path.display()
        ))),
    }
}

fn release_of_module(file: &Elf) -> Option<&'static str> {
    file.modinfo("vermagic")?.split(' ').next()
}

/// The release in a kernel's banner, `Linux version RELEASE ...`.
fn release_in(file: &Elf) -> Option<String> {
    let banner = file
        .find_symbol("linux_banner")
        .and_then(|address| file.bytes_at(address));
    let word = banner.and_then(|text| {
        text.strip_prefix(b"Linux version ")?
            .split(|byte| !byte.is_ascii_graphic())
            .next()
    });
    word.map(|word| String::from_utf8_lossy(word).into_owned())
}

fn no_kernel(locator: &Locator, refused: &[String]) -> anyhow::Error {
    let refused: String = refused.iter().map(|why| format!("; {why}")).collect();
    NotFound(format!(
        "there is no vmlinux or System.map for {} under {}{refused}\n\
         help: unpack the kernel's debug package there, or pass --vmlinux FILE",
        locator.release,
        locator.root.display()
    ))
    .into()
}
