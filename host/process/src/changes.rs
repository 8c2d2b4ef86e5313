//! Notices when a probed file is replaced or overwritten.
//!
//! A new file at the path has no probes, so its calls go unseen. New contents in the same file are worse:
//! the kernel would put the old breakpoints into them, and corrupt the program. A lease makes the writer
//! wait until the probes are gone.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use probebox_probe::ProgramFile;

use crate::files::for_reading;
use crate::identity::FileIdentity;
use crate::parser::ParsedProgram;

/// Why the probes in a file no longer see all of its calls.
pub struct FileChange {
    /// The file that holds the probes.
    pub file: ProgramFile,
    /// A sentence for the operator.
    pub detail: String,
    /// Set if the file itself is being written, rather than replaced by another.
    pub rewritten: Option<RewrittenFile>,
}

/// A file whose probes must go at once. Whoever is about to write to it waits until this is dropped.
pub struct RewrittenFile {
    /// The file that holds the probes.
    pub file: ProgramFile,
    _lease: Option<Lease>,
}

struct Lease(File);

impl Lease {
    /// Some file systems have no leases, and a file that is open for writing cannot have one.
    fn take(file: &File) -> Option<Self> {
        /// The signal that tells of a writer. The default one would end this process.
        const F_SETSIG: libc::c_int = 10;
        let lease = Self(for_reading(file).ok()?);
        (lease.control(F_SETSIG, libc::SIGURG) == 0
            && lease.control(libc::F_SETLEASE, libc::F_RDLCK) == 0)
            .then_some(lease)
    }

    fn control(&self, command: libc::c_int, argument: libc::c_int) -> libc::c_int {
        // SAFETY: the descriptor is open, and each command that is used takes an integer or nothing.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) }
    }

    fn is_wanted(&self) -> bool {
        self.control(libc::F_GETLEASE, 0) == libc::F_UNLCK
    }
}

impl Drop for Lease {
    /// A child that has been forked meanwhile may share the descriptor.
    fn drop(&mut self) {
        self.control(libc::F_SETLEASE, libc::F_UNLCK);
    }
}

/// One program, under all the paths that it was named by.
pub(crate) struct WatchedFile {
    pub program: Arc<ParsedProgram>,
    pub identity: FileIdentity,
    /// Each with what it led to at the last look.
    paths: Vec<(PathBuf, FileVersion)>,
    lease: Option<Lease>,
    is_rewritten: bool,
}

/// Changes whenever a path comes to lead to other contents.
type FileVersion = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> FileVersion {
    (file.dev(), file.ino(), file.ctime(), file.ctime_nsec())
}

impl WatchedFile {
    pub fn new(program: Arc<ParsedProgram>, identity: FileIdentity) -> Self {
        Self {
            program,
            identity,
            paths: Vec::new(),
            lease: None,
            is_rewritten: false,
        }
    }

    /// With `-p`, a path may have been replaced before the run, and the old file is the one that is meant.
    pub fn add_path(&mut self, path: &Path) {
        let found = self.program.opened.root.find(path).ok();
        if let Some(found) = found.filter(|found| self.is(found) == Some(true))
            && let Ok(metadata) = found.metadata()
        {
            self.paths.push((path.into(), stamp(&metadata)));
        }
    }

    fn is(&self, found: &File) -> Option<bool> {
        let identity = FileIdentity::of(&for_reading(found).ok()?).ok()?;
        Some(self.identity.is(&identity))
    }

    /// Holds writers back from here on.
    pub fn guard(&mut self) {
        if self.lease.is_none() && !self.is_rewritten {
            self.lease = Lease::take(&self.program.file().file);
        }
    }

    /// Tells of each change once.
    pub fn check(&mut self) -> Option<FileChange> {
        let file = self.program.file().clone();
        if self.is_rewritten {
            return None;
        }
        if self.lease.as_ref().is_some_and(Lease::is_wanted) || self.has_new_contents() {
            self.is_rewritten = true;
            return Some(FileChange {
                detail: format!(
                    "{} was opened for writing during the run, so its probes were removed and later calls are not counted",
                    file.path
                ),
                rewritten: Some(RewrittenFile {
                    file: file.clone(),
                    _lease: self.lease.take(),
                }),
                file,
            });
        }
        let replaced = (0..self.paths.len()).find(|&at| self.is_replaced(at))?;
        let (path, _) = self.paths.remove(replaced);
        Some(FileChange {
            file,
            detail: format!(
                "{} was replaced during the run, and the calls of processes that load the new file are not counted",
                path.display()
            ),
            rewritten: None,
        })
    }

    fn has_new_contents(&self) -> bool {
        let opened = &self.program.opened;
        let contents = |it: &Metadata| (it.size(), it.mtime(), it.mtime_nsec());
        (opened.file.file.metadata()).is_ok_and(|now| contents(&now) != contents(&opened.metadata))
    }

    /// A path that leads nowhere for now starts no program.
    fn is_replaced(&mut self, at: usize) -> bool {
        let (path, last) = &self.paths[at];
        let found = self.program.opened.root.find(path).ok();
        let now = found.and_then(|found| Some((stamp(&found.metadata().ok()?), found)));
        let Some((now, found)) = now.filter(|(now, _)| now != last) else {
            return false;
        };
        self.paths[at].1 = now;
        self.is(&found) != Some(true)
    }
}
