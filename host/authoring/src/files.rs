//! The files that are built in, and writing them out.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The files whose paths in the repository begin so, with the rest of each path.
pub fn under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES
        .iter()
        .filter_map(move |(name, content)| Some((name.strip_prefix(prefix)?, *content)))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Leaves a file that is up to date alone, so that no toolchain takes it for changed.
pub fn renew(path: &Path, content: &[u8]) -> Result<()> {
    match fs::read(path) {
        Ok(present) if present == content => Ok(()),
        _ => write(path, content),
    }
}
