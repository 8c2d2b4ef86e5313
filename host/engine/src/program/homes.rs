//! Keeps a container's files within reach for as long as its processes' hits are still to be read.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};

use super::files::Root;
use super::maps;

/// Each takes two descriptors.
const MAX_HOMES: usize = 128;

/// The root of some processes in another mount namespace, or under chroot.
pub(super) struct Home {
    pub root: Arc<Root>,
    /// The kernel takes the mounts apart when nothing refers to their namespace.
    _namespace: File,
}

/// The inode of a mount namespace, and the device and inode of a root in it.
type Key = (u64, u64, u64);

fn key(pid: u32) -> Option<Key> {
    let folder = maps::folder(pid).ok()?;
    let (namespace, root) = (
        folder.join("ns/mnt").metadata().ok()?,
        folder.join("root").metadata().ok()?,
    );
    Some((namespace.ino(), root.dev(), root.ino()))
}

#[derive(Default)]
pub(super) struct Homes(HashMap<Key, Weak<Home>>);

impl Homes {
    /// `None` if the process is gone, or shares our root.
    pub fn of(&mut self, pid: u32) -> Option<Arc<Home>> {
        let key = key(pid).filter(|theirs| Some(*theirs) != key(std::process::id()))?;
        if let Some(home) = self.0.get(&key).and_then(Weak::upgrade) {
            return Some(home);
        }
        self.0.retain(|_, home| home.strong_count() > 0);
        let folder = maps::folder(pid)
            .ok()
            .filter(|_| self.0.len() < MAX_HOMES)?;
        let home = Arc::new(Home {
            _namespace: File::open(folder.join("ns/mnt")).ok()?,
            root: Arc::new(Root::of_process(pid).ok()?),
        });
        self.0.insert(key, Arc::downgrade(&home));
        Some(home)
    }
}

/// Each root that some process has now.
pub(super) fn roots_in_use() -> impl Iterator<Item = Arc<Root>> {
    let mut seen = HashSet::default();
    let distinct =
        maps::processes().filter(move |&pid| key(pid).is_some_and(|key| seen.insert(key)));
    distinct.filter_map(|pid| Root::of_process(pid).ok().map(Arc::new))
}
