//! Opens the kernel and its modules, each on first use.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use probebox_diagnostic::{failed, invalid, not_found};
use rayon::prelude::*;

use crate::dwarf::Cached;
use crate::elf::Elf;
use crate::error::{clauses, did_you_mean};
use crate::image::Image;
use crate::kallsyms::Kallsyms;
use crate::live::LiveKernel;
use crate::locate::{Locator, canonical_name, module_name, other_build};
use crate::symbols::KERNEL;
use crate::{Target, lock};

impl Target {
    /// The kernel, then the loaded modules and those given as files.
    pub(crate) fn images(&self) -> Result<Vec<Arc<Image>>> {
        let mut names = self.searched_modules();
        names.insert(0, KERNEL.to_owned());
        names
            .par_iter()
            .map(|name| self.image(Some(name)))
            .collect()
    }

    /// The kernel (`None` or `vmlinux`), or a module by name or path.
    pub(crate) fn image(&self, module: Option<&str>) -> Result<Arc<Image>> {
        if let Some(program) = &self.program {
            return Ok(program.image.clone());
        }
        let module = module.unwrap_or(KERNEL);
        let is_path =
            module.contains('/') || (module_name(module).is_some() && Path::new(module).exists());
        let key = if is_path {
            module.to_owned()
        } else {
            canonical_name(module)
        };
        if let Some(image) = lock(&self.images).get(&key) {
            return Ok(image.clone());
        }
        let image = if is_path {
            let file = Arc::new(self.locator.open(Path::new(module))?);
            let image = self.given_module(&name_of_module(&file)?, file)?;
            // Later look-ups by name, as for a site's types, must find this file too.
            lock(&self.images)
                .entry(image.name.clone())
                .or_insert_with(|| image.clone());
            image
        } else if key == KERNEL {
            Arc::new(self.open_kernel()?)
        } else {
            self.open_module(&key)?
        };
        Ok(lock(&self.images).entry(key).or_insert(image).clone())
    }

    /// Whether a loaded module is sure to have no copy of a function. It is not opened to find out.
    pub(crate) fn has_no_copy(&self, module: &str, function: &str) -> bool {
        let load = || {
            let cache = self.options.cache_dir.as_ref()?;
            let id = self.live.as_ref()?.build_id(module)?;
            let file = self.locator.debug_file_at_hand(module, &id)?;
            Cached::load(&file, cache)
        };
        if self.is_open(module) {
            return false;
        }
        let mut indexes = lock(&self.indexes);
        let index = indexes.entry(module.to_owned()).or_insert_with(load);
        index.is_some_and(|index| index.lacks(function))
    }

    pub(crate) fn is_open(&self, module: &str) -> bool {
        lock(&self.images).contains_key(module)
    }

    fn file_image(&self, name: &str, file: Arc<Elf>, refused: Vec<String>) -> Result<Image> {
        let (path, arch, own) = (file.path.display(), file.arch, self.arch);
        ensure!(
            arch == own,
            failed(format!("{path} is for {arch}, and the kernel for {own}"))
                .help("pass its machine's files with --root")
        );
        let cache = self.options.cache_dir.clone();
        Image::from_file(name, file, &self.locator, cache, refused)
    }

    /// From the running kernel's kallsyms, for want of a file.
    fn live_image(&self, name: &str, live: &LiveKernel, refused: Vec<String>) -> Result<Image> {
        let list = live.kallsyms()?;
        Ok(Image::from_list(name, self.arch, list, Some(live), refused))
    }

    fn open_kernel(&self) -> Result<Image> {
        if let Some(file) = &self.kernel_file {
            let image = self.file_image(KERNEL, file.clone(), self.refused.clone())?;
            let path = file.path.display();
            ensure!(
                image.symbols.label("_stext").is_some(),
                failed(format!(
                    "{path} is not a kernel with symbols: it has no `_stext`"
                ))
                .help("pass the vmlinux of the debug package")
            );
            return Ok(image);
        }
        let Some(live) = &self.live else {
            let mut maps = self.locator.boot_files("System.map").map(Kallsyms::parse);
            // Debian's boot/System.map is a placeholder of one line.
            let map = maps
                .find(|map| map.lines.len() > 1)
                .ok_or_else(|| no_kernel(&self.locator, &self.refused))?;
            let refused = self.refused.clone();
            return Ok(Image::from_list(KERNEL, self.arch, &map, None, refused));
        };
        let id = live.build_id(KERNEL);
        let search = self.locator.kernel(id.as_deref(), |file| match id {
            None => Some("the running kernel has no build ID to check it by".to_owned()),
            Some(_) => (!file.has_symbols()).then(|| "it has no symbols".to_owned()),
        })?;
        match search.found {
            Some(file) => self.file_image(KERNEL, Arc::new(file), search.refused),
            None => self.live_image(KERNEL, live, search.refused),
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
            (None, Some(live)) => self.live_image(name, live, search.refused)?,
            (None, None) if self.locator.built_in(name).is_some() => return self.image(None),
            (None, None) => {
                let searched = self.searched_modules();
                let modules = self.locator.modules().keys().chain(&searched);
                let names = modules.map(String::as_str).chain([KERNEL]);
                let help = did_you_mean(name, names).unwrap_or_else(|| {
                    format!("if it is not installed, give the path of its file; a tracepoint is tracepoint:{name}:NAME")
                });
                bail!(
                    not_found(format!("kernel {} has no module `{name}`", self.release()))
                        .help(help)
                );
            }
        };
        Ok(Arc::new(image))
    }

    fn given_module(&self, name: &str, file: Arc<Elf>) -> Result<Arc<Image>> {
        let path = file.path.display();
        let is_arming = self.options.tracefs.is_some() && self.is_live();
        if let Some(other) =
            release_of_module(&file).filter(|it| is_arming && *it != self.release())
        {
            let other = other.escape_debug();
            let what = format!("{path} is built for kernel {other}, not the running one");
            bail!(failed(what).help("pass that kernel's files with --root"));
        }
        let loaded = self.live.as_ref().and_then(|live| live.build_id(name));
        if let Some(why) = loaded.and_then(|id| other_build(&file, &id)) {
            let what = format!("{path} is not the loaded {name}: {why}");
            bail!(failed(what).help("pass the file that was loaded"));
        }
        self.file_image(name, file, Vec::new()).map(Arc::new)
    }
}

pub(super) fn name_of_module(file: &Elf) -> Result<String> {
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
        None => bail!(
            invalid(format!("{} is not a kernel module", file.path.display()))
                .help("give a .ko file; a kernel is passed with --vmlinux")
        ),
    }
}

pub(super) fn release_of_module(file: &Elf) -> Option<&'static str> {
    file.modinfo("vermagic")?.split(' ').next()
}

pub(super) fn no_kernel(locator: &Locator, refused: &[String]) -> anyhow::Error {
    let refused = clauses(refused);
    not_found(format!(
        "there is no vmlinux or System.map for {} under {}{refused}",
        locator.release,
        locator.root.display()
    ))
    .help("unpack the kernel's debug package there, or pass --vmlinux FILE")
    .into()
}
