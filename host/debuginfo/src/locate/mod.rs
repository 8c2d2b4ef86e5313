//! Finds the files of one build: a kernel's, a module's, and their debug files.

mod installed;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use object::Object;
use probebox_diagnostic::failed;

use crate::TargetOptions;
use crate::elf::{Elf, damaged};
use crate::file::{FileBytes, TrustedOwners, read_text, text_of};
use installed::{MODULE_FOLDERS, PACKED, unpacked_name};
pub(crate) use installed::{canonical_name, module_name, only_release};

/// Opens a file for a process that cannot do so itself.
pub type Opener = Box<dyn Fn(&Path) -> io::Result<File> + Send + Sync>;

pub(crate) struct Locator {
    pub root: PathBuf,
    pub release: String,
    debuginfod: bool,
    owners: TrustedOwners,
    opener: Option<Opener>,
    listed: OnceLock<BTreeMap<String, PathBuf>>,
    walked: OnceLock<BTreeMap<String, PathBuf>>,
}

/// The file that was looked for, and why any other that was met is not it.
#[derive(Default)]
pub(crate) struct FileSearch {
    pub found: Option<Elf>,
    pub refused: Vec<String>,
}

impl FileSearch {
    fn refuse(&mut self, path: &Path, why: &str) {
        self.refused
            .push(format!("{} is not used: {why}", path.display()));
    }
}

impl Locator {
    pub fn new(options: &TargetOptions, release: String) -> Self {
        Self {
            root: options.root.clone().unwrap_or_else(|| "/".into()),
            release,
            debuginfod: options.debuginfod,
            owners: TrustedOwners::new(options),
            opener: None,
            listed: OnceLock::new(),
            walked: OnceLock::new(),
        }
    }

    /// One that gets every file from `opener`.
    pub fn through(opener: Opener) -> Self {
        Self {
            opener: Some(opener),
            ..Self::new(&TargetOptions::default(), String::new())
        }
    }

    pub fn text(&self, path: &Path) -> Option<String> {
        match &self.opener {
            Some(open) => text_of(open(Some(path).filter(|it| it.is_absolute())?).ok()?).ok(),
            None => read_text(path).ok(),
        }
    }

    pub fn open(&self, path: &Path) -> Result<Elf> {
        Elf::open(path, self.owners)
    }

    /// The first of `paths` that exists and that `check` has no objection to.
    fn first(
        &self,
        paths: Vec<PathBuf>,
        search: &mut FileSearch,
        check: impl Fn(&Elf) -> Option<String>,
    ) -> Result<()> {
        let mut seen = Vec::new();
        for path in paths {
            let file = if let Some(open) = &self.opener {
                let file = match open(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    file => file.map_err(anyhow::Error::from),
                };
                match file.and_then(|file| Elf::parse(&path, FileBytes::map(&file)?)) {
                    Ok(file) => file,
                    // The program's own symbols still serve.
                    Err(error) => {
                        let why = error.to_string();
                        let why = why.lines().next().unwrap_or_default();
                        search.refuse(&path, why);
                        continue;
                    }
                }
            } else {
                let Some(real) = path.canonicalize().ok().filter(|real| !seen.contains(real))
                else {
                    continue;
                };
                seen.push(real);
                self.open(&path)?
            };
            match check(&file) {
                None => {
                    search.found = Some(file);
                    break;
                }
                Some(why) => search.refuse(&path, &why),
            }
        }
        Ok(())
    }

    /// Looks by build ID, then at `paths`, then asks debuginfod.
    fn search(
        &self,
        id: Option<&str>,
        mut paths: Vec<PathBuf>,
        check: impl Fn(&Elf) -> Option<String>,
    ) -> Result<FileSearch> {
        if let Some((folder, rest)) = id.and_then(|id| id.split_at_checked(2)) {
            let path = format!("usr/lib/debug/.build-id/{folder}/{rest}.debug");
            paths.insert(0, self.root.join(path));
        }
        let check = |file: &Elf| {
            id.and_then(|id| other_build(file, id))
                .or_else(|| check(file))
        };
        let mut search = FileSearch::default();
        self.first(paths, &mut search, check)?;
        if let Some(id) = id.filter(|_| self.debuginfod && search.found.is_none()) {
            match download(id)? {
                Ok(path) => self.first(vec![path], &mut search, check)?,
                Err(why) => search
                    .refused
                    .push(format!("debuginfod gave no file for build ID {id}: {why}")),
            }
        }
        Ok(search)
    }

    /// The kernel's ELF file, by preference one with DWARF.
    pub fn kernel(
        &self,
        id: Option<&str>,
        check: impl Fn(&Elf) -> Option<String>,
    ) -> Result<FileSearch> {
        let release = &self.release;
        let mut names = vec![
            format!("usr/lib/debug/boot/vmlinux-{release}"),
            format!("usr/lib/debug/boot/vmlinux-{release}.debug"),
        ];
        for folder in MODULE_FOLDERS.iter().rev() {
            let files = ["vmlinux", "vmlinux.debug", "build/vmlinux"];
            names.extend(files.map(|name| format!("{folder}/{release}/{name}")));
        }
        let ends = [""].iter().chain(&PACKED);
        names.extend(ends.map(|end| format!("boot/vmlinux-{release}{end}")));
        let paths = names.iter().map(|name| self.root.join(name));
        self.search(id, paths.collect(), check)
    }

    /// The binary itself if it has DWARF, or else its debug file; and why others are not used.
    pub fn dwarf_of(
        &self,
        binary: &Arc<Elf>,
        module: Option<&str>,
    ) -> Result<(Option<Arc<Elf>>, Vec<String>)> {
        if binary.has_dwarf() {
            return Ok((Some(binary.clone()), Vec::new()));
        }
        let search = self.debug_file(binary, module)?;
        Ok((search.found.map(Arc::new), search.refused))
    }

    /// The separate debug file of a stripped binary.
    fn debug_file(&self, binary: &Elf, module: Option<&str>) -> Result<FileSearch> {
        let own_path = binary.path.display();
        let link = binary.object.gnu_debuglink().map_err(damaged);
        let link = link.with_context(|| format!("cannot use {own_path}"))?;
        let mut paths = Vec::new();
        let folder = binary.path.parent().unwrap_or(Path::new(""));
        if let Some(name) =
            link.and_then(|(name, _)| Path::new(str::from_utf8(name).ok()?).file_name())
        {
            paths.extend([folder.join(name), folder.join(".debug").join(name)]);
            if let Ok(inner) = folder.strip_prefix(&self.root) {
                paths.push(self.root.join("usr/lib/debug").join(inner).join(name));
            }
        }
        for path in module.iter().flat_map(|name| self.mirrors(name)) {
            let packed = PACKED.map(|end| format!("{}{end}", path.display()).into());
            paths.extend([path.clone(), path.with_added_extension("debug")]);
            paths.extend(packed);
        }
        paths.retain(|path| *path != binary.path);
        self.search(binary.build_id.as_deref(), paths, |file| {
            if !(file.has_dwarf() || self.opener.is_some() && file.has_symbols()) {
                Some("it has no DWARF".to_owned())
            } else if binary.build_id.is_none()
                && link.map(|(_, sum)| sum) != Some(crc32fast::hash(file.contents.bytes))
            {
                Some(format!("no build ID or checksum ties it to {own_path}"))
            } else {
                (!binary.loaded_sections().eq(file.loaded_sections()))
                    .then(|| format!("its sections differ from those of {own_path}"))
            }
        })
    }

    /// A debug package mirrors the installed tree, wherever the binary at hand came from.
    fn mirrors(&self, module: &str) -> Vec<PathBuf> {
        let inner = self.module(module).and_then(|path| {
            self.module_folders()
                .find_map(|folder| path.strip_prefix(folder).ok()?.to_str())
        });
        let in_folder = |folder: PathBuf| Some(folder.join(unpacked_name(inner?)));
        self.module_folders()
            .skip(2)
            .filter_map(in_folder)
            .collect()
    }

    /// A module's debug file, if it can be had without unpacking or downloading anything.
    pub fn debug_file_at_hand(&self, module: &str, id: &str) -> Option<Elf> {
        let mirrors = self.mirrors(module).into_iter();
        let paths = mirrors.flat_map(|path| [path.with_added_extension("debug"), path]);
        let mut search = FileSearch::default();
        (self.first(paths.collect(), &mut search, |file| other_build(file, id))).ok()?;
        search.found
    }

    /// The file into which dwz moved what several debug files share.
    pub fn shared_file(&self, debug: &Elf) -> Result<Option<Elf>> {
        let Some((name, id)) = debug.object.gnu_debugaltlink().map_err(damaged)? else {
            return Ok(None);
        };
        let name = String::from_utf8_lossy(name);
        let real = match self.opener {
            Some(_) => debug.path.clone(),
            None => debug.path.canonicalize()?,
        };
        let mut paths = vec![real.with_file_name("").join(&*name)];
        if let Some(inner) = name.strip_prefix('/') {
            paths.insert(0, self.root.join(inner));
        }
        let search = self.search(Some(&hex::encode(id)), paths, |_| None)?;
        let name = name.escape_debug();
        match (search.found, search.refused.first()) {
            (None, Some(why)) => bail!("it needs {name}, and {why}"),
            (None, None) => bail!(
                failed(format!("it needs {name}, which is missing"))
                    .help("install the whole debug package")
            ),
            (found, _) => Ok(found),
        }
    }

    /// The file of a loaded module, if the installed one or a debug file is of that build.
    pub fn module_file(&self, name: &str, id: Option<&str>) -> Result<FileSearch> {
        let mut search = FileSearch::default();
        let installed = self.module(name).map(Path::to_owned);
        self.first(installed.into_iter().collect(), &mut search, |file| {
            other_build(file, id?)
        })?;
        if search.found.is_none() {
            search.found = self.search(id, Vec::new(), |_| None)?.found;
        }
        Ok(search)
    }
}

/// Says so if the file is not of the build `id`.
pub(crate) fn other_build(file: &Elf, id: &str) -> Option<String> {
    let own = file.build_id.as_deref().unwrap_or("none");
    (own != id)
        .then(|| format!("it is from another build (its build ID is {own}, and {id} is needed)"))
}

/// elfutils' client knows the servers, the proxies and the cache that the operator has set up.
fn download(id: &str) -> Result<Result<PathBuf, String>> {
    let output = Command::new("debuginfod-find")
        .args(["debuginfo", id])
        .stdin(Stdio::null())
        .output()
        .context(failed("cannot run debuginfod-find").help("install the debuginfod package"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    Ok(if output.status.success() {
        Ok(text(&output.stdout).into())
    } else if std::env::var_os("DEBUGINFOD_URLS").is_none_or(|urls| urls.is_empty()) {
        Err("DEBUGINFOD_URLS names no server, and sudo drops it unless it is run as `sudo --preserve-env=DEBUGINFOD_URLS`".into())
    } else {
        Err(text(&output.stderr))
    })
}
