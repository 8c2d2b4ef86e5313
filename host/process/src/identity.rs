//! Whether two open files are one to a uprobe.
//!
//! The kernel probes the inode that holds a file's contents. An overlay reports a device of its own
//! for that, and goes on reporting the same inode after it has copied the file up. But one inode has
//! one page cache, so two files are one if their first pages are.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use memmap2::{MmapOptions, MmapRaw};

pub(crate) struct FileIdentity {
    device_and_inode: (u64, u64),
    /// It keeps to the inode that held the contents when it was made. It is never read, so a
    /// file that is cut short does no harm.
    first_page: Option<MmapRaw>,
}

impl FileIdentity {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            device_and_inode: (metadata.dev(), metadata.ino()),
            // It is shared, as a private mapping would get copies of its own for breakpoints.
            first_page: MmapOptions::new().len(1).map_raw_read_only(file).ok(),
        })
    }

    pub fn is(&self, other: &Self) -> bool {
        let frame = |it: &Self| page_frame(it.first_page.as_ref()?);
        // The kernel may move a page between two looks.
        let compare = |_| {
            let (before, theirs, after) = (frame(self)?, frame(other)?, frame(self)?);
            (before == after).then_some(before == theirs)
        };
        (0..3)
            .find_map(compare)
            .unwrap_or(self.device_and_inode == other.device_and_inode)
    }
}

/// A page's number in physical memory, which only root is told.
fn page_frame(page: &MmapRaw) -> Option<u64> {
    const PRESENT: u64 = 1 << 63;
    const FRAME: u64 = (1 << 55) - 1;
    // Locking brings it in, and fails where a read would raise a signal.
    page.lock().ok()?;
    let (mut entry, index) = ([0; 8], page.as_ptr().addr() / rustix::param::page_size());
    let map = File::open("/proc/self/pagemap").ok()?;
    map.read_exact_at(&mut entry, index as u64 * 8).ok()?;
    let entry = u64::from_ne_bytes(entry);
    Some(entry & FRAME).filter(|frame| entry & PRESENT != 0 && *frame != 0)
}
