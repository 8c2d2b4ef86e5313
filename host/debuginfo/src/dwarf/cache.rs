//! Keeps indexes between runs. Any fault here only means that the index is made again.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use probebox_system::{Ownership, own_uid};

use super::index::{DwarfIndex, TABLES};
use crate::elf::{Elf, little_endian};
use crate::file::{FileBytes, TrustedOwners};

/// Changes with the layout or the meaning of the tables.
const VERSION: u32 = 2;
const MAX_BYTES: u64 = 256 << 20;

/// The place of one debug file's index. It holds the tables' lengths, a checksum, then the tables.
pub(super) struct CacheFile {
    folder: PathBuf,
    path: PathBuf,
}

impl CacheFile {
    pub fn new(cache: &Path, file: &Elf) -> Option<Self> {
        let folder = cache.join("index");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .ok()?;
        if !is_private(cache) || !is_private(&folder) {
            return None;
        }
        // dwz and objcopy rewrite a file and keep its build ID.
        let (id, size, stamp) = (
            file.build_id.as_ref()?,
            file.contents.bytes.len(),
            file.contents.stamp,
        );
        Some(Self {
            path: folder.join(format!("{id}-{size:x}-{stamp:x}.v{VERSION}")),
            folder,
        })
    }

    pub fn load(&self) -> Option<DwarfIndex> {
        let file = FileBytes::read(&self.path, TrustedOwners::default())
            .ok()
            .filter(|_| is_private(&self.path))?;
        let (header, mut rest) = file.bytes.split_at_checked((TABLES + 1) * 8)?;
        let mut words = header.chunks(8).map(little_endian);
        let mut tables = [&[][..]; TABLES];
        for table in &mut tables {
            (*table, rest) = rest.split_at_checked(words.next()? as usize)?;
        }
        let index = DwarfIndex::from_bytes(tables)?;
        // A query needs few of these pages again.
        let sum = checksum(&tables, |part| file.release(part));
        (words.next()? == sum).then_some(index)
    }

    pub fn store(&self, index: &DwarfIndex) -> std::io::Result<()> {
        let tables = index.as_bytes();
        let words = tables
            .iter()
            .map(|table| table.len() as u64)
            .chain([checksum(&tables, |_| {})]);
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&words.flat_map(u64::to_le_bytes).collect::<Vec<_>>())?;
        for table in tables {
            file.write_all(table)?;
        }
        file.persist(&self.path)?;
        self.evict()
    }

    /// Removes the oldest files until the rest fit.
    fn evict(&self) -> std::io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            files.push((metadata.modified()?, metadata.len(), entry.path()));
        }
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            total += size;
            if total > MAX_BYTES {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn is_private(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.writable_only_by(own_uid()))
}

/// Catches a file that a crash left half written. A plain sum, as it is read on every run.
fn checksum(tables: &[&[u8]], done_with: impl Fn(&[u8])) -> u64 {
    let sum = |part: &[u8]| {
        let words = part.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let sum = words.fold(0, u64::wrapping_add);
        done_with(part);
        sum
    };
    let parts = tables.iter().flat_map(|table| table.chunks(1 << 20));
    parts.map(sum).fold(0, u64::wrapping_add)
}
