//! A copy of the kernel's list of functions, which takes the kernel longer to write out than anything
//! else in a run's set-up. The copy is disposable, so failing to keep it is no error.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};

use tempfile::NamedTempFile;

const FOLDER: &str = "/run/probebox";
const FILE: &str = "/run/probebox/functions";

/// What was put under the same key, a line of text, since this machine booted.
pub(crate) fn get(key: &str) -> Option<String> {
    let header = header(key).ok()?;
    let mut text = fs::read_to_string(FILE)
        .ok()
        .filter(|text| text.starts_with(&header))?;
    text.drain(..header.len());
    Some(text)
}

pub(crate) fn put(key: &str, text: &str) {
    let write = || -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(FOLDER)?;
        let header = header(key)?;
        // Only its owner can read this file, which may hold the kernel's addresses.
        let mut file = NamedTempFile::new_in(FOLDER)?;
        file.write_all((header + text).as_bytes())?;
        file.persist(FILE)?;
        Ok(())
    };
    let _ = write();
}

/// Fails unless the folder is one that only root can write to.
fn header(key: &str) -> io::Result<String> {
    let folder = fs::symlink_metadata(FOLDER)?;
    if folder.uid() != 0 || folder.mode() & 0o022 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(format!(
        "{}{key}\n",
        fs::read_to_string("/proc/sys/kernel/random/boot_id")?
    ))
}
