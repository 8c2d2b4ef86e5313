//! Compiled recipes on disk. Loading one is running native code, so the folder must be private.

use std::fs::{self, DirBuilder, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use probebox_system::{Ownership, own_uid};

use super::OWN_BINARY;
use crate::wire::CHECKSUM_BYTES;

const MAX_FOLDER_BYTES: u64 = 512 << 20;
const MAX_FILES: usize = 1000;

/// Where one recipe's code belongs. The file holds the code and then its CRC-32.
pub struct CacheEntry {
    folder: PathBuf,
    name: String,
}

impl CacheEntry {
    /// `None` if there is no folder here that can be trusted.
    pub fn locate(cache_dir: &Path, digest: &[u8]) -> Option<Self> {
        let folder = private_folder(&cache_dir.join("compiled"))?;
        let mut build = DefaultHasher::new();
        // The compiler's settings and the processor's features.
        crate::config::engine()
            .ok()?
            .precompile_compatibility_hash()
            .hash(&mut build);
        // An upgrade may have fixed the compiler.
        let binary = fs::metadata(OWN_BINARY).ok()?;
        (binary.len(), binary.modified().ok()?).hash(&mut build);
        let name = format!("{}-{:016x}", hex::encode(digest), build.finish());
        Some(Self { folder, name })
    }

    /// The file, if it holds whole code.
    pub fn find(&self) -> Option<PathBuf> {
        let path = self.folder.join(&self.name);
        let file = File::open(&path).ok()?;
        file.metadata().ok().filter(is_private)?;
        // SAFETY: entries are replaced whole and never changed, in a folder that no one else can write.
        let entry = unsafe { memmap2::Mmap::map(&file) }.ok()?;
        let (code, checksum) = entry.split_last_chunk::<CHECKSUM_BYTES>()?;
        // The time of last use decides what is evicted.
        let _ = file.set_modified(SystemTime::now());
        (*checksum == crc32fast::hash(code).to_le_bytes()).then_some(path)
    }

    pub fn write(&self, code: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(code)?;
        file.write_all(&crc32fast::hash(code).to_le_bytes())?;
        file.persist(self.folder.join(&self.name))?;
        evict(&self.folder)
    }
}

/// Removes the files that were used longest ago, until the rest fit.
fn evict(folder: &Path) -> io::Result<()> {
    let mut files: Vec<_> = fs::read_dir(folder)?
        .filter_map(|entry| {
            let entry = entry.ok()?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        })
        .collect();
    files.sort();
    let mut total = 0;
    for (index, (_, size, path)) in files.iter().rev().enumerate() {
        total += size;
        if total > MAX_FOLDER_BYTES || index >= MAX_FILES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Makes the folder, unless another user could write to it or swap it. Under sudo with a kept
/// `HOME`, root therefore neither trusts the user's cache nor leaves files there.
pub fn private_folder(path: &Path) -> Option<PathBuf> {
    let mut folder = PathBuf::new();
    for part in std::path::absolute(path).ok()?.components() {
        folder.push(part);
        let _ = DirBuilder::new().mode(0o700).create(&folder);
        if !is_steady(&folder) {
            return None;
        }
        if folder.is_symlink() {
            folder = folder
                .canonicalize()
                .ok()
                .filter(|real| real.ancestors().all(is_steady))?;
        }
    }
    fs::metadata(&folder)
        .ok()
        .filter(is_private)
        .map(|_| folder)
}

/// Whether only root and this user can change where a path through here leads.
fn is_steady(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.redirectable_only_by_root_or(own_uid()))
}

fn is_private(found: &Metadata) -> bool {
    found.writable_only_by(own_uid())
}

#[cfg(test)]
pub mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn chmod(path: &Path, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    /// A folder that is private under any umask.
    pub fn scratch() -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        chmod(top.path(), 0o700);
        top
    }

    fn stored(folder: &Path) -> (CacheEntry, PathBuf) {
        let entry = CacheEntry::locate(folder, b"wasm").unwrap();
        entry.write(b"code").unwrap();
        assert!(
            fs::read(entry.find().unwrap())
                .unwrap()
                .starts_with(b"code")
        );
        let file = entry.folder.join(&entry.name);
        (entry, file)
    }

    #[test]
    fn code_is_found_only_for_the_same_bytes() {
        let top = scratch();
        let folder = top.path().join("not/there/yet");
        stored(&folder);
        assert!(
            CacheEntry::locate(&folder, b"wasm")
                .unwrap()
                .find()
                .is_some()
        );
        assert!(
            CacheEntry::locate(&folder, b"other")
                .unwrap()
                .find()
                .is_none()
        );
    }

    #[test]
    fn a_damaged_file_or_one_that_others_can_write_is_not_loaded() {
        let top = scratch();
        let (entry, file) = stored(top.path());
        chmod(&file, 0o666);
        assert!(entry.find().is_none());

        let (entry, file) = stored(top.path());
        let whole = fs::read(&file).unwrap();
        for damaged in [&whole[..0], &whole[..7], &[b"mode", &whole[4..]].concat()] {
            fs::write(&file, damaged).unwrap();
            assert!(entry.find().is_none());
        }
    }

    #[test]
    fn nothing_is_made_or_trusted_beneath_a_folder_that_others_can_write() {
        let top = scratch();
        let open = top.path().join("open");
        stored(&open.join("old"));
        symlink(open.join("old"), top.path().join("link")).unwrap();
        stored(&top.path().join("link"));

        chmod(&open, 0o777);
        for path in ["open/old", "open/new", "link"] {
            assert!(CacheEntry::locate(&top.path().join(path), b"wasm").is_none());
        }
        assert!(!open.join("new").exists());
    }

    #[test]
    fn a_sticky_folder_may_hold_the_cache_but_not_be_it() {
        let top = scratch();
        chmod(top.path(), 0o1777);
        let (entry, _) = stored(top.path());
        chmod(&entry.folder, 0o1777);
        assert!(CacheEntry::locate(top.path(), b"wasm").is_none());
    }

    #[test]
    fn the_files_used_longest_ago_make_room() {
        let top = scratch();
        let (entry, file) = stored(top.path());
        for age in [1, 2] {
            let old = File::create(entry.folder.join(format!("age-{age}"))).unwrap();
            old.set_len(MAX_FOLDER_BYTES / 2).unwrap();
            old.set_modified(SystemTime::now() - std::time::Duration::from_hours(age))
                .unwrap();
        }
        entry.write(b"code").unwrap();
        assert!(file.exists() && entry.folder.join("age-1").exists());
        assert!(!entry.folder.join("age-2").exists());
    }
}
