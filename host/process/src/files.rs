//! Opens programs, and settles the path that each goes by.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use probebox_diagnostic::failed;
use probebox_probe::ProgramFile;
use probebox_system::Ownership;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat, openat2};

use crate::maps::{self, Mapping};

/// Finds a file without opening it, which a device or a pipe would notice.
const FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// What `/` means to some processes.
pub(crate) struct RootDir {
    folder: File,
    pub is_ours: bool,
    /// How the kernel spells the folder for us.
    spelling: PathBuf,
    /// The process whose mapped files come before those that are at their paths now.
    pid: Option<u32>,
    pub source: Option<PathBuf>,
    pub operator: Option<(u32, u32)>,
}

/// A program's file, under the one path that leads to it without links.
pub(crate) struct OpenFile {
    pub file: ProgramFile,
    pub metadata: Metadata,
    pub root: Arc<RootDir>,
}

fn is_same(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

fn by_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(crate) fn find(path: &Path) -> io::Result<File> {
    Ok(open(path, FIND, Mode::empty())?.into())
}

/// Opens what was found, without waiting for whoever holds a lease on it.
pub(crate) fn for_reading(found: &File) -> io::Result<File> {
    if !found.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(open(by_descriptor(found), flags, Mode::empty())?.into())
}

impl RootDir {
    pub fn at(path: &Path) -> Result<Self> {
        let folder = find(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self {
            is_ours: path == Path::new("/"),
            spelling: fs::read_link(by_descriptor(&folder))?,
            folder,
            pid: None,
            source: None,
            operator: None,
        })
    }

    pub fn of_process(pid: u32) -> Result<Self> {
        let folder =
            (maps::folder(pid).ok()).with_context(|| format!("there is no process {pid}"))?;
        let shares = |what| -> io::Result<bool> {
            let ours = Path::new("/proc/self").join(what).metadata()?;
            Ok(is_same(&folder.join(what).metadata()?, &ours))
        };
        let root = Self::at(&folder.join("root"))?;
        Ok(Self {
            is_ours: shares("root")? && shares("ns/mnt")?,
            pid: Some(pid),
            ..root
        })
    }

    /// A relative path starts from our own working folder.
    pub fn find(&self, path: &Path) -> io::Result<File> {
        if self.is_ours {
            return find(path);
        }
        let (path, inside) = (std::path::absolute(path)?, ResolveFlags::IN_ROOT);
        Ok(openat2(&self.folder, path, FIND, Mode::empty(), inside)?.into())
    }

    /// A path as the kernel spells it for us, as seen from this root.
    pub fn inside(&self, path: &Path) -> PathBuf {
        Path::new("/").join(path.strip_prefix(&self.spelling).unwrap_or(path))
    }

    pub fn open(self: &Arc<Self>, path: &Path) -> Result<OpenFile> {
        let found = self.find(path).and_then(|found| {
            let name = self.inside(&fs::read_link(by_descriptor(&found))?);
            Ok((found, name))
        });
        // After an upgrade, a process goes on using the file that was at that path.
        let name = found.as_ref().map_or(path, |(_, name)| name);
        if let Some(pid) = self.pid
            && let Some(mapping) =
                (maps::of_process(pid)?.iter()).find(|it| self.inside(&it.path) == name)
        {
            return self.open_mapped(pid, mapping);
        }
        let (found, name) = found?;
        self.confirm(&name, &found.metadata()?)?;
        self.opened(&found, &name)
    }

    /// The very file that a process has mapped, though the process may be gone.
    pub fn open_mapped(self: &Arc<Self>, pid: u32, mapping: &Mapping) -> Result<OpenFile> {
        let (name, range) = (self.inside(&mapping.path), &mapping.range);
        let exact = format!("map_files/{:x}-{:x}", range.start, range.end);
        let exact = maps::folder(pid).and_then(|folder| find(&folder.join(exact)));
        let is_it = |found: &File| found.metadata().is_ok_and(|it| mapping.is_of(&it));
        let found = exact.ok().filter(is_it);
        let found = found.or_else(|| self.find(&name).ok().filter(is_it));
        let gone = || format!("{} has been replaced since it was mapped", name.display());
        self.opened(&found.with_context(gone)?, &name)
    }

    /// A link into /proc leads to a file that the kernel spells as another mount namespace does, and
    /// there anyone can put any file at any path. So the name must lead back to it, through no link.
    fn confirm(&self, name: &Path, found: &Metadata) -> Result<()> {
        let (mut folder, mut file) = (None, self.folder.try_clone());
        for part in name.iter().skip(1) {
            folder = file.ok();
            let next = |folder| openat(folder, part, FIND | OFlags::NOFOLLOW, Mode::empty());
            let next = folder.as_ref().and_then(|folder| next(folder).ok());
            file = next.map(File::from).ok_or(io::ErrorKind::NotFound.into());
        }
        ensure!(
            file.and_then(|file| file.metadata())
                .is_ok_and(|it| is_same(&it, found)),
            failed("it leads into another mount namespace, or was swapped")
                .help("for a container's file, give -p and the path that the process sees")
        );
        // Nothing tells which of a file's hard links is the real name.
        let folder = folder.context("it is a folder")?.metadata()?;
        ensure!(
            found.nlink() == 1 || folder.writable_only_by_root_or_group_of(found.uid()),
            failed("it has other names, and someone who does not own it could have made this one")
                .help("give its usual path")
        );
        Ok(())
    }

    fn opened(self: &Arc<Self>, found: &File, name: &Path) -> Result<OpenFile> {
        let path = name
            .to_str()
            .filter(|path| !path.contains(char::is_control));
        let file = for_reading(found)?;
        Ok(OpenFile {
            metadata: file.metadata()?,
            file: ProgramFile {
                path: path.context("its path is not printable text")?.into(),
                file: Arc::new(file),
            },
            root: self.clone(),
        })
    }
}
