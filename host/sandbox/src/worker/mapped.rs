//! Running cached code where it lies. Copying an interpreter's 35 MB would double its start-up time.

use std::fs::File;
use std::io;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::mm::{self, MprotectFlags};
use wasmtime::component::Component;
use wasmtime::{CustomCodeMemory, Engine, Result};

use crate::config;
use crate::wire::CHECKSUM_BYTES;

/// Maps a cache entry's code, for the life of the process. This is the only step that needs a
/// file, so it comes before the worker is confined, and it looks at none of the bytes.
pub fn map(entry: &Path) -> io::Result<&'static [u8]> {
    let file = File::open(entry)?;
    // SAFETY: entries are replaced whole and never changed, in a folder that no one else can write.
    let entry = unsafe { memmap2::MmapOptions::new().map_copy_read_only(&file) }?;
    let entry: &[u8] = Box::leak(Box::new(entry));
    Ok(&entry[..entry.len().saturating_sub(CHECKSUM_BYTES)])
}

pub fn load(code: &'static [u8]) -> Result<Component> {
    let mut in_place = config::config()?;
    in_place.with_custom_code_memory(Some(Arc::new(InPlace)));
    // SAFETY: the supervisor names only files of its private cache, where it put what
    // `Component::serialize` gave in this same build. The mapping is never changed or removed.
    unsafe {
        Component::deserialize_raw(&Engine::new(&in_place)?, NonNull::from(code))
            // A file system that is mounted `noexec` takes a copy.
            .or_else(|_| Component::deserialize(&config::engine()?, code))
    }
}

struct InPlace;

impl CustomCodeMemory for InPlace {
    fn required_alignment(&self) -> usize {
        // It matters only for copies, and the mapping starts at a page.
        1
    }

    fn publish_executable(&self, text: *const u8, length: usize) -> Result<()> {
        let flags = MprotectFlags::READ | MprotectFlags::EXEC;
        // SAFETY: these pages are compiled code, and stay readable.
        Ok(unsafe { mm::mprotect(text.cast_mut().cast(), length, flags) }?)
    }

    fn unpublish_executable(&self, _: *const u8, _: usize) -> Result<()> {
        Ok(())
    }
}
