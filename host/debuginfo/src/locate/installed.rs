//! What is installed for a kernel: its release, its modules, and the text files that come with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use probebox_diagnostic::{failed, not_found};

use super::Locator;
use crate::file::{names_in, read_text};

pub(super) const PACKED: [&str; 3] = [".xz", ".zst", ".gz"];
pub(super) const MODULE_FOLDERS: [&str; 4] = [
    "lib/modules",
    "usr/lib/modules",
    "usr/lib/debug/lib/modules",
    "usr/lib/debug/usr/lib/modules",
];

impl Locator {
    pub fn module_folders(&self) -> impl Iterator<Item = PathBuf> {
        MODULE_FOLDERS
            .iter()
            .map(|folder| self.root.join(folder).join(&self.release))
    }

    /// The installed file of a module.
    pub fn module(&self, name: &str) -> Option<&Path> {
        // depmod's list is quick to read, and knows which of two files wins.
        let listed = self.listed.get_or_init(|| {
            let Some((folder, text)) = self.module_list("modules.dep") else {
                return BTreeMap::new();
            };
            text.lines()
                .filter_map(|line| line.split(':').next())
                .filter_map(|path| Some((module_name(path)?, folder.join(path))))
                .collect()
        });
        listed
            .get(name)
            .filter(|path| path.exists())
            .or_else(|| self.modules().get(name))
            .map(PathBuf::as_path)
    }

    /// Every installed module.
    pub fn modules(&self) -> &BTreeMap<String, PathBuf> {
        self.walked.get_or_init(|| {
            let mut found = BTreeMap::new();
            // Deepest in the stack, so last, come the debug folders; `updates` comes before `kernel`.
            let mut folders: Vec<_> = self.module_folders().collect();
            folders.reverse();
            while let Some(folder) = folders.pop() {
                let entries = std::fs::read_dir(&folder).into_iter().flatten();
                let mut entries: Vec<_> = entries.flatten().collect();
                entries.sort_by_key(|entry| entry.file_name());
                for entry in entries {
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        folders.push(entry.path());
                    } else if let Some(name) = entry.file_name().to_str().and_then(module_name) {
                        found.entry(name).or_insert_with(|| entry.path());
                    }
                }
            }
            found
        })
    }

    /// For a module that is built into the kernel, its place in the source tree, such as `fs/ext4/ext4`.
    pub fn built_in(&self, name: &str) -> Option<String> {
        let (_, text) = self.module_list("modules.builtin")?;
        let path = text
            .lines()
            .find(|path| module_name(path).is_some_and(|found| found == name))?;
        let path = path.trim_start_matches("kernel/").trim_end_matches(".ko");
        Some(path.to_owned())
    }

    fn module_list(&self, name: &str) -> Option<(PathBuf, String)> {
        let read = |folder: PathBuf| read_text(&folder.join(name)).ok().map(|it| (folder, it));
        self.module_folders().find_map(read)
    }

    /// A text file that comes with the kernel: `config` or `System.map`.
    pub fn boot_files(&self, name: &str) -> impl Iterator<Item = String> {
        let boot = ["usr/lib/debug/boot", "boot"]
            .map(|folder| self.root.join(format!("{folder}/{name}-{}", self.release)));
        let paths = boot
            .into_iter()
            .chain(self.module_folders().map(move |folder| folder.join(name)));
        paths.filter_map(|path| read_text(&path).ok())
    }
}

/// The release of the one kernel that is installed under `root`.
pub(crate) fn only_release(root: &Path) -> Result<String> {
    let names = |folder: &&str| names_in(&root.join(folder));
    let mut releases: Vec<_> = MODULE_FOLDERS.iter().flat_map(names).collect();
    for name in ["boot", "usr/lib/debug/boot"].iter().flat_map(names) {
        let release = name.strip_prefix("vmlinux-").map(unpacked_name);
        releases.extend(release.map(str::to_owned));
    }
    releases.sort();
    releases.dedup();
    match releases.as_slice() {
        [release] => Ok(release.clone()),
        [] => bail!(
            not_found(format!("there is no kernel under {}", root.display()))
                .help("give a folder that holds boot/, lib/modules/ or usr/lib/debug/")
        ),
        _ => bail!(
            failed(format!(
                "there are several kernels under {}: {}",
                root.display(),
                releases.join(", ")
            ))
            .help("choose one with --vmlinux FILE")
        ),
    }
}

/// The name under which the kernel knows the module in a file.
pub(crate) fn module_name(path: &str) -> Option<String> {
    let name = unpacked_name(path.rsplit('/').next()?).strip_suffix(".ko")?;
    Some(name.replace('-', "_"))
}

/// A module's name, from any of its spellings.
pub(crate) fn canonical_name(module: &str) -> String {
    module_name(module).unwrap_or_else(|| module.replace('-', "_"))
}

pub(super) fn unpacked_name(name: &str) -> &str {
    PACKED
        .iter()
        .chain(&[".debug"])
        .find_map(|end| name.strip_suffix(end))
        .unwrap_or(name)
}
