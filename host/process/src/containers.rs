//! Keeps a container's files within reach for as long as its processes' hits are still to be read.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use probebox_system::proc;

use crate::files::RootDir;
use crate::maps;

/// Each takes two descriptors.
const MAX_CONTAINERS: usize = 128;

/// The root of some processes in another mount namespace, or under chroot.
pub(crate) struct ContainerRoot {
    pub root: Arc<RootDir>,
    /// The kernel takes the mounts apart when nothing refers to their namespace.
    _namespace: File,
}

/// The inode of a mount namespace, and the device and inode of a root in it.
type RootId = (u64, u64, u64);

fn key(pid: u32) -> Option<RootId> {
    let folder = maps::folder(pid).ok()?;
    let namespace = folder.join("ns/mnt").metadata().ok()?;
    let root = folder.join("root").metadata().ok()?;
    Some((namespace.ino(), root.dev(), root.ino()))
}

#[derive(Default)]
pub(crate) struct ContainerRoots(HashMap<RootId, Weak<ContainerRoot>>);

impl ContainerRoots {
    /// `None` if the process is gone, or shares our root.
    pub fn of(&mut self, pid: u32) -> Option<Arc<ContainerRoot>> {
        let key = key(pid).filter(|theirs| Some(*theirs) != key(std::process::id()))?;
        if let Some(container) = self.0.get(&key).and_then(Weak::upgrade) {
            return Some(container);
        }
        self.0.retain(|_, container| container.strong_count() > 0);
        let folder = maps::folder(pid)
            .ok()
            .filter(|_| self.0.len() < MAX_CONTAINERS)?;
        let container = Arc::new(ContainerRoot {
            _namespace: File::open(folder.join("ns/mnt")).ok()?,
            root: Arc::new(RootDir::of_process(pid).ok()?),
        });
        self.0.insert(key, Arc::downgrade(&container));
        Some(container)
    }
}

/// Each root that some process has now.
pub(crate) fn roots_in_use() -> impl Iterator<Item = Arc<RootDir>> {
    let mut seen = HashSet::default();
    let distinct =
        proc::processes().filter(move |&pid| key(pid).is_some_and(|key| seen.insert(key)));
    distinct.filter_map(|pid| RootDir::of_process(pid).ok().map(Arc::new))
}
