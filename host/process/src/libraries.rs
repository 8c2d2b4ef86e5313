//! Short names, such as `libc`: the file that a process uses, or that a command is going to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::env;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, bail};
use probebox_diagnostic::{Diagnostic, failed, not_found};

use crate::files::{OpenFile, RootDir};
use crate::maps::{self, Mapping};
use crate::parser::{ParsedProgram, TIMEOUT};

const BY_PATH: &str = "name the file by its path";
/// Of one program, so that a hostile one cannot keep us busy.
const MAX_LIBRARIES: usize = 256;

/// `libssl` stands for libssl.so.3, and not for libssl3.so.
fn is_called(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let is_version = |rest: &str| {
        let mut rest = rest.chars();
        match rest.next() {
            None | Some('.') => true,
            Some('-') => rest.next().is_some_and(|next| next.is_ascii_digit()),
            Some(_) => false,
        }
    };
    file.strip_prefix(name).is_some_and(is_version)
        || (name == "libc" && file.starts_with("ld-musl-"))
}

fn only<T>(mut found: BTreeMap<PathBuf, T>, name: &str, user: &str) -> Result<T> {
    let paths: Vec<_> = found.keys().map(|path| path.to_string_lossy()).collect();
    if paths.len() > 1 {
        let paths = paths.join(", ");
        bail!(failed(format!("{user} has several files called `{name}`: {paths}")).help(BY_PATH));
    }
    let none = format!("`{name}` is neither a kernel module nor a file that {user} uses");
    Ok(found.pop_first().ok_or(not_found(none).help(BY_PATH))?.1)
}

pub(crate) fn of_process(root: &Arc<RootDir>, pid: u32, name: &str) -> Result<OpenFile> {
    let called = maps::of_process(pid)?
        .into_iter()
        .filter(|it| is_called(&it.path, name));
    let found = called.map(|it| (root.inside(&it.path), it)).collect();
    root.open_mapped(pid, &only(found, name, &format!("process {pid}"))?)
}

/// The command starts only once its probes are armed, so this foresees what the dynamic linker will do
/// for each program that the command names. Asking the linker would have root parse them.
pub(crate) fn of_command(
    root: &Arc<RootDir>,
    command: Option<&str>,
    name: &str,
) -> Result<OpenFile> {
    let words = command.and_then(shlex::split).unwrap_or_default();
    let words: Vec<&str> = words
        .iter()
        .flat_map(|word| word.split([';', '|', '&', '(', ')']))
        .collect();
    let variable = |name: &str| {
        let prefix = format!("{name}=");
        let assigned = words.iter().rev().find_map(|it| it.strip_prefix(&prefix));
        let value = assigned.map(str::to_owned).or_else(|| env::var(name).ok());
        let value = value.unwrap_or_default();
        let parts = value.split(':').filter(|part| !part.is_empty());
        parts.map(PathBuf::from).collect::<Vec<_>>()
    };
    let linker = DynamicLinker {
        root,
        folders: variable("LD_LIBRARY_PATH"),
        preloaded: variable("LD_PRELOAD"),
        installed: installed(),
    };
    let search_path = variable("PATH");
    let program = |word: &&str| {
        let paths = match word.contains('/') {
            true => vec![PathBuf::from(word)],
            false => search_path.iter().map(|folder| folder.join(word)).collect(),
        };
        let runs = |(_, file): &(_, OpenFile)| file.metadata.mode() & 0o111 != 0;
        let open = |path: PathBuf| root.open(&path).ok().map(|file| (path, file));
        paths.into_iter().filter_map(open).find(runs)
    };
    let by_path = |file: OpenFile| (PathBuf::from(&*file.file.path), file);
    let mut found: BTreeMap<_, _> = (words.iter().filter_map(program))
        .filter_map(|(path, file)| linker.used_by(path, file, name))
        .map(by_path)
        .collect();
    if found.is_empty() {
        // A script's interpreter, a child or dlopen may load it.
        let in_folders = linker.folders.iter().flat_map(|folder| folder.read_dir());
        let in_folders = in_folders.flatten().flatten().map(|entry| entry.path());
        let mut paths = in_folders.chain(linker.installed.iter().cloned());
        let first = paths.find_map(|path| is_called(&path, name).then(|| root.open(&path).ok())?);
        found.extend(first.map(by_path));
    }
    only(found, name, "the command")
}

/// The 64-bit libraries in the linker's cache, best first.
fn installed() -> Vec<PathBuf> {
    let listing = Command::new("/sbin/ldconfig")
        .arg("-p")
        .env_clear()
        .output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let path = |line: &str| {
        let (kind, path) = line.split_once('(')?.1.split_once(") => ")?;
        kind.contains("64").then(|| path.into())
    };
    String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(path)
        .collect()
}

struct DynamicLinker<'a> {
    root: &'a Arc<RootDir>,
    folders: Vec<PathBuf>,
    preloaded: Vec<PathBuf>,
    installed: Vec<PathBuf>,
}

impl DynamicLinker<'_> {
    /// The first file of that name among a program and what it loads, breadth first.
    fn used_by(&self, path: PathBuf, program: OpenFile, name: &str) -> Option<OpenFile> {
        let mut seen = BTreeSet::new();
        let mut queue = VecDeque::from([(path, program, Vec::new())]);
        loop {
            let is_it = |(path, file, _): &(PathBuf, OpenFile, _)| {
                is_called(path, name) || is_called(Path::new(&*file.file.path), name)
            };
            if let Some(at) = queue.iter().position(is_it) {
                return queue.remove(at).map(|(_, file, _)| file);
            }
            let (_, file, inherited) = queue.pop_front()?;
            let origin = Path::new(&*file.file.path).parent()?.to_str()?.to_owned();
            let Ok(linking) = ParsedProgram::parse(file, TIMEOUT).and_then(|it| it.linking())
            else {
                continue;
            };
            let expand = |folders: Vec<String>| {
                let expand =
                    |it: String| it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
                Vec::from_iter(folders.into_iter().map(expand).map(PathBuf::from))
            };
            // An RPATH holds for all that is loaded below it, unless there is a RUNPATH.
            let runpath = expand(linking.runpath);
            let rpath = [expand(linking.rpath), inherited].concat();
            let first = if runpath.is_empty() { &rpath[..] } else { &[] };
            let folders = [first, &self.folders, &runpath].concat();
            let needed = linking.needed.into_iter().map(PathBuf::from);
            for library in self.preloaded.iter().cloned().chain(needed) {
                if seen.len() < MAX_LIBRARIES && seen.insert(library.clone()) {
                    let found = self.find(&library, &folders);
                    queue.extend(found.map(|file| (library, file, rpath.clone())));
                }
            }
        }
    }

    fn find(&self, library: &Path, folders: &[PathBuf]) -> Option<OpenFile> {
        if library.components().count() > 1 {
            return self.root.open(library).ok();
        }
        let installed = self.installed.iter().filter(|path| path.ends_with(library));
        let folders = folders.iter().take(MAX_LIBRARIES);
        let paths = folders.map(|folder| folder.join(library));
        (paths.chain(installed.cloned())).find_map(|path| self.root.open(&path).ok())
    }
}

/// The file that a short name was taken to mean, before the command started.
pub(crate) struct ExpectedLibrary {
    pub name: String,
    path: Arc<str>,
    metadata: Metadata,
}

impl ExpectedLibrary {
    pub fn new(name: &str, file: &OpenFile) -> Self {
        Self {
            name: name.to_owned(),
            path: file.file.path.clone(),
            metadata: file.metadata.clone(),
        }
    }

    /// What to tell the operator, if the command has mapped another file of that name.
    pub fn check(&self, mapping: &Mapping) -> Option<Diagnostic> {
        (is_called(&mapping.path, &self.name) && !mapping.is_of(&self.metadata)).then(|| {
            failed(format!(
                "the command loaded a {} that is not probed: `{}` was taken to mean {}",
                mapping.path.display(),
                self.name,
                self.path
            ))
            .help(format!("{BY_PATH}, or start the program first and give -p"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_ends_where_a_version_begins() {
        for file in ["libc.so.6", "libc-2.31.so", "ld-musl-x86_64.so.1"] {
            assert!(is_called(&Path::new("/lib").join(file), "libc"), "{file}");
        }
        for file in ["libcap.so.2", "libc-client.so", "libc++.so.1"] {
            assert!(!is_called(&Path::new("/lib").join(file), "libc"), "{file}");
        }
    }
}
