//! Copies of the kernel's long lists of names, which take it longer to write out than anything else in
//! a run's set-up. A copy is disposable, so failing to keep one is no error.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Result;
use probebox_system::{LoadedModules, Ownership, ROOT};
use tempfile::NamedTempFile;

const FOLDER: &str = "/run/probebox";

/// What `read` gives, or gave under this name since the last boot or change of modules.
pub fn remembered(name: &str, read: &dyn Fn() -> Result<String>) -> Result<String> {
    let (file, modules) = (Path::new(FOLDER).join(name), LoadedModules::now());
    if let Some(text) = get(&file, &modules) {
        return Ok(text);
    }
    let text = read()?;
    if modules == LoadedModules::now() {
        let _ = put(&file, &modules, &text);
    }
    Ok(text)
}

fn get(file: &Path, modules: &LoadedModules) -> Option<String> {
    let footer = footer(modules).ok()?;
    let mut text = fs::read_to_string(file).ok()?;
    text.truncate(text.strip_suffix(&footer)?.len());
    Some(text)
}

fn put(file: &Path, modules: &LoadedModules, text: &str) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(FOLDER)?;
    let footer = footer(modules)?;
    // Only its owner can read this file, which may hold the kernel's addresses.
    let mut copy = NamedTempFile::new_in(FOLDER)?;
    copy.write_all(text.as_bytes())?;
    copy.write_all(footer.as_bytes())?;
    copy.persist(file)?;
    Ok(())
}

/// Says when a copy holds. Fails unless the folder is one that only root can write to.
fn footer(modules: &LoadedModules) -> io::Result<String> {
    let folder = fs::symlink_metadata(FOLDER)?;
    if !folder.writable_only_by(ROOT) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{boot}{modules:?}\n"))
}
