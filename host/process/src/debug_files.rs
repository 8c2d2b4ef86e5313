//! The other files that a program's parser asks for. The program says which, so they are opened with
//! the rights of its owner.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use probebox_debuginfo::as_user;
use probebox_system::{Ownership, ROOT, own_uid};

use crate::files::{OpenFile, find, for_reading};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
const NOBODY: u32 = 65534;

/// The absolute path without its `..`.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}

fn open_as(
    ids: Option<(u32, u32)>,
    open: impl FnOnce() -> io::Result<File> + Send,
) -> io::Result<File> {
    as_user(ids, open).map_err(io::Error::other)?
}

impl OpenFile {
    /// Whom root stands in for, unless only root can have written the program.
    fn owner(&self) -> Option<(u32, u32)> {
        let user = match self.metadata.uid() {
            ROOT if self.metadata.writable_only_by_root_or_group_of(ROOT) => return None,
            ROOT => NOBODY,
            user => user,
        };
        // The owner need not be in the file's group.
        (own_uid() == ROOT).then_some((user, NOBODY))
    }

    /// The program itself, or a debug file. That says where instructions begin, so nobody but the
    /// owner and root may have written it.
    pub fn open_code(&self, path: &Path) -> io::Result<File> {
        if path == Path::new(&*self.file.path) {
            return self.file.file.try_clone();
        }
        let plain = plain(path);
        open_as(self.owner(), || {
            let found = match self.root.find(path) {
                // Containers seldom hold their debug files.
                Err(_) if plain.starts_with(DEBUG_FOLDER) && !self.root.is_ours => find(&plain),
                found => found,
            }?;
            let owner = self.metadata.uid();
            match found.metadata()?.writable_only_by_root_or_group_of(owner) {
                true => for_reading(&found),
                false => Err(rustix::io::Errno::PERM.into()),
            }
        })
    }

    pub fn open_source(&self, path: &Path) -> io::Result<File> {
        let operator = self.root.operator;
        let given = open_as(operator, || {
            let folder = self.root.source.as_ref().ok_or(io::ErrorKind::NotFound)?;
            // The given tree may be a copy of any folder above the file.
            let plain = plain(path);
            let parts: Vec<_> = plain.iter().skip(1).collect();
            let mut tails = (0..parts.len()).map(|start| PathBuf::from_iter(&parts[start..]));
            let found = tails.find_map(|tail| find(&folder.join(tail)).ok());
            for_reading(&found.ok_or(io::ErrorKind::NotFound)?)
        });
        given.or_else(|_| {
            open_as(self.owner().or(operator), || {
                for_reading(&self.root.find(path)?)
            })
        })
    }
}
