//! Gets a file's bytes into memory, by the safest way that its ownership allows.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, UncheckedAdvice};
use probebox_diagnostic::failed;
use probebox_system::{Ownership, ROOT, own_uid};
use rustix::fs::{Mode, OFlags};

use crate::TargetOptions;

/// A file's contents. They stay for the life of the process, so that names and parsed units can
/// point into them freely.
#[derive(Clone, Copy)]
pub(crate) struct FileBytes {
    pub bytes: &'static [u8],
    map: Option<&'static Mmap>,
    /// Changes when the file is rewritten.
    pub stamp: i64,
}

/// Whose files may be read.
#[derive(Clone, Copy, Default)]
pub(crate) struct TrustedOwners {
    root_only: bool,
    operator: Option<u32>,
}

impl TrustedOwners {
    pub fn new(options: &TargetOptions) -> Self {
        Self {
            root_only: options.root_owned_only,
            operator: options.operator.map(|(user, _)| user),
        }
    }

    fn check(self, metadata: &Metadata) -> Result<()> {
        if metadata.writable_only_by(ROOT) {
            return Ok(());
        }
        ensure!(!self.root_only, failed("a user other than root can write it, and the system policy allows only root's files").help("make root its owner, and remove the write permission of its group and of others"));
        ensure!(own_uid() != ROOT
                || self
                    .operator
                    .is_some_and(|user| metadata.writable_only_by(user)), failed("another user can write it, so it is not parsed as root").help("if you trust it, chown it to root and chmod go-w; or run plan or funcs without root"));
        Ok(())
    }
}

impl FileBytes {
    /// Reads a regular file, unpacking it if its name ends in `.xz`, `.zst` or `.gz`.
    pub fn read(path: &Path, owners: TrustedOwners) -> Result<Self> {
        let (file, metadata) = open_regular(path)?;
        owners.check(&metadata)?;
        let size = metadata.len();
        let buffered = std::io::BufReader::new(&file);
        let bytes = match path.extension().and_then(|extension| extension.to_str()) {
            Some("xz") => unpack_xz(buffered, size)?,
            Some("gz") => unpack(flate2::read::GzDecoder::new(buffered), size)?,
            Some("zst") => unpack(ruzstd::decoding::StreamingDecoder::new(buffered)?, size)?,
            _ if metadata.writable_only_by_root_or(own_uid()) => return Self::map(&file),
            _ => {
                ensure!(
                    size <= MAX_COPY,
                    "another user can write it, and it is too large to copy"
                );
                let mut bytes = Vec::with_capacity(size as usize);
                file.take(size).read_to_end(&mut bytes)?;
                bytes
            }
        };
        Ok(Self {
            bytes: bytes.leak(),
            map: None,
            stamp: stamp(&metadata),
        })
    }

    /// For a file that only root and this user can write, or a process that exists to read it.
    pub fn map(file: &File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        // SAFETY: packages replace files by renaming. A file that others may change is mapped only by
        // a confined process whose answers are not trusted, and which its truncation merely ends.
        let map: &'static Mmap = Box::leak(Box::new(unsafe { Mmap::map(file)? }));
        Ok(Self {
            bytes: map,
            map: Some(map),
            stamp: stamp(&metadata),
        })
    }

    /// Stops counting `part` against this process's memory. It stays readable.
    pub fn release(&self, part: &[u8]) {
        let Some(map) = self.map else { return };
        if map.as_ptr_range().contains(&part.as_ptr()) {
            let offset = part.as_ptr().addr() - map.as_ptr().addr();
            // SAFETY: the mapping is a read-only view of a file, so dropped pages come back unchanged.
            let _ = unsafe {
                map.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, part.len())
            };
        }
    }
}

fn stamp(metadata: &Metadata) -> i64 {
    let seconds = metadata.mtime().wrapping_mul(1_000_000_000);
    seconds.wrapping_add(metadata.mtime_nsec())
}

const MAX_COPY: u64 = 4 << 30;

/// Opens without waiting, as opening a pipe would.
pub(crate) fn open_regular(path: &Path) -> Result<(File, Metadata)> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    Ok((file, metadata))
}

/// Reads one of the kernel's lists, or a source file.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text = open_regular(path).and_then(|(file, _)| text_of(file));
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// The names in a folder, in order; none if it cannot be read.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

pub(crate) fn text_of(file: File) -> Result<String> {
    const MAX_TEXT: u64 = 256 << 20;
    let mut bytes = Vec::new();
    file.take(MAX_TEXT + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_TEXT,
        "it is larger than {} MiB",
        MAX_TEXT >> 20
    );
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The most that `packed` bytes may unpack to. Real code and DWARF shrink by less than twenty times.
pub(crate) fn unpacked_limit(packed: u64) -> u64 {
    packed.saturating_mul(100).clamp(64 << 20, MAX_COPY)
}

pub(crate) fn unpack_xz(packed: impl Read, size: u64) -> Result<Vec<u8>> {
    const MAX_DICTIONARY_KB: u32 = 128 << 10;
    unpack(
        lzma_rust2::XzReader::new_mem_limit(packed, true, MAX_DICTIONARY_KB),
        size,
    )
}

fn unpack(decoder: impl Read, size: u64) -> Result<Vec<u8>> {
    let limit = unpacked_limit(size);
    let mut bytes = Vec::new();
    decoder
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .context("it does not unpack")?;
    ensure!(
        bytes.len() as u64 <= limit,
        "it unpacks to more than {} MiB",
        limit >> 20
    );
    Ok(bytes)
}
