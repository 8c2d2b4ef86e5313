//! A cgroup and those below it, in either version of the hierarchy.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashSet;
use probebox_system::proc;
use procfs_core::ProcessCGroups;
use procfs_core::process::{MountInfo, MountInfos};
use rustix::fs::{major, minor};

use crate::fs::mount;
use crate::tasks::scope::numbers;

const TOP_INODE: u64 = 1;

/// As the kernel's events give it.
pub(crate) struct CgroupId {
    pub hierarchy: u32,
    pub id: u32,
}

pub(crate) struct Cgroup {
    folder: PathBuf,
    /// The number of its hierarchy in the kernel's events.
    hierarchy: u32,
    /// What those events call it, unless the top of the hierarchy is hidden.
    path: Option<PathBuf>,
    /// Its own id and those below it. An id is a folder's inode number, and stays here after the folder.
    ids: HashSet<u32>,
    /// A thread can join or leave without the rest of its process.
    pub splits_processes: bool,
}

impl Cgroup {
    pub fn open(folder: &Path) -> Result<Self> {
        let not_one = || format!("{} is not a cgroup", folder.display());
        let folder = folder.canonicalize().with_context(not_one)?;
        let device = folder.metadata()?.dev();
        let is_top = |it: &&Path| {
            it.metadata()
                .is_ok_and(|it| (it.dev(), it.ino()) == (device, TOP_INODE))
        };
        let top = folder.ancestors().find(is_top);
        let path = top.and_then(|top| Some(Path::new("/").join(folder.strip_prefix(top).ok()?)));
        let hierarchy = hierarchy(device).with_context(not_one)?;
        let is_threaded = fs::read(folder.join("cgroup.type")).is_ok_and(|it| it == b"threaded\n");
        Ok(Self {
            folder,
            hierarchy,
            path,
            ids: HashSet::default(),
            splits_processes: hierarchy != 0 || is_threaded,
        })
    }

    /// The threads that are in it now. A cgroup that has been removed has none.
    pub fn threads(&mut self) -> BTreeSet<u32> {
        let list = if self.hierarchy == 0 {
            "cgroup.threads"
        } else {
            "tasks"
        };
        let (mut tids, mut folders) = (BTreeSet::new(), vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            self.ids.extend(folder.metadata().map(|it| it.ino() as u32));
            tids.extend(numbers(
                &mount::read(&folder.join(list)).unwrap_or_default(),
            ));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(below.map(|entry| entry.path()));
        }
        tids
    }

    /// Takes note of a new cgroup, which may be gone again by now.
    pub fn note_made(&mut self, CgroupId { hierarchy, id }: CgroupId, path: &Path) {
        match &self.path {
            _ if hierarchy != self.hierarchy => {}
            Some(own) => self.ids.extend(path.starts_with(own).then_some(id)),
            None => drop(self.threads()),
        }
    }

    /// Whether a cgroup is this one or below it; `None` if it is in another hierarchy.
    pub fn holds(&self, CgroupId { hierarchy, id }: CgroupId) -> Option<bool> {
        (hierarchy == self.hierarchy).then(|| self.ids.contains(&id))
    }

    pub fn is_unified(&self) -> bool {
        self.hierarchy == 0
    }
}

fn mounts() -> impl Iterator<Item = MountInfo> {
    let all = proc::parse::<MountInfos>("/proc/self/mountinfo")
        .into_iter()
        .flatten();
    all.filter(|it| matches!(&*it.fs_type, "cgroup" | "cgroup2"))
}

fn hierarchy(device: u64) -> Option<u32> {
    let device = format!("{}:{}", major(device), minor(device));
    let mounted = mounts().find(|it| it.majmin == device)?;
    if mounted.fs_type == "cgroup2" {
        return Some(0);
    }
    // A hierarchy of version 1 has its controllers, or `name=NAME`, among its options.
    let is_option = |controller: &String| {
        let (key, value) = controller
            .split_once('=')
            .map_or((&**controller, None), |(key, value)| (key, Some(value)));
        mounted.super_options.get(key).map(Option::as_deref) == Some(value)
    };
    let own = proc::parse::<ProcessCGroups>("/proc/self/cgroup")?;
    Some(
        own.0
            .iter()
            .find(|it| it.controllers.iter().any(is_option))?
            .hierarchy,
    )
}

/// Takes a process out of our cgroups, as far as this namespace allows.
pub(crate) fn move_to_top(pid: u32) {
    for mounted in mounts() {
        let _ = fs::write(mounted.mount_point.join("cgroup.procs"), pid.to_string());
    }
}
