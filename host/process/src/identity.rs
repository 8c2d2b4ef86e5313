//! Whether two open files are one to a uprobe.
//!
//! The kernel probes the inode that holds a file's contents. An overlay reports a device of its own
//! for that, and goes on reporting the same inode after it has copied the file up. But one inode has
//! one page cache, so two files are one if their first pages are.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::mm::{MapFlags, ProtFlags, mlock, mmap, munmap};

pub(crate) struct FileIdentity {
    device_and_inode: (u64, u64),
    /// It keeps to the inode that held the contents when it was made.
    first_page: Option<MappedPage>,
}

impl FileIdentity {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            device_and_inode: (metadata.dev(), metadata.ino()),
            first_page: MappedPage::map(file),
        })
    }

    pub fn is(&self, other: &Self) -> bool {
        let frame = |it: &Self| it.first_page.as_ref()?.frame();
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

/// The address of a mapping that is never read, so a file that is cut short does no harm.
struct MappedPage(usize);

impl MappedPage {
    /// It is shared, as a private mapping would get copies of its own for breakpoints.
    fn map(file: &File) -> Option<Self> {
        // SAFETY: the kernel picks an address that nothing uses, and no reference is made to it.
        let address = unsafe {
            mmap(
                std::ptr::null_mut(),
                1,
                ProtFlags::READ,
                MapFlags::SHARED,
                file,
                0,
            )
        };
        Some(Self(address.ok()?.expose_provenance()))
    }

    fn pointer(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// Its number in physical memory, which only root is told.
    fn frame(&self) -> Option<u64> {
        const PRESENT: u64 = 1 << 63;
        const FRAME: u64 = (1 << 55) - 1;
        // SAFETY: the page is mapped. Locking brings it in, and fails where a read would raise a signal.
        unsafe { mlock(self.pointer(), 1) }.ok()?;
        let (mut entry, index) = ([0; 8], self.0 / rustix::param::page_size());
        let map = File::open("/proc/self/pagemap").ok()?;
        map.read_exact_at(&mut entry, index as u64 * 8).ok()?;
        let entry = u64::from_ne_bytes(entry);
        Some(entry & FRAME).filter(|frame| entry & PRESENT != 0 && *frame != 0)
    }
}

impl Drop for MappedPage {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the mapping.
        let _ = unsafe { munmap(self.pointer(), 1) };
    }
}
