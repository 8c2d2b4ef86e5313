//! A cgroup and those below it, in either version of the hierarchy.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashSet;

use crate::fs::mount;
use crate::tasks::scope::numbers;

const TOP_INODE: u64 = 1;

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
    pub fn note_made(&mut self, hierarchy: u32, id: u32, path: &Path) {
        match &self.path {
            _ if hierarchy != self.hierarchy => {}
            Some(own) => self.ids.extend(path.starts_with(own).then_some(id)),
            None => drop(self.threads()),
        }
    }

    /// Whether a cgroup is this one or below it; `None` if it is in another hierarchy.
    pub fn holds(&self, hierarchy: u32, id: u32) -> Option<bool> {
        (hierarchy == self.hierarchy).then(|| self.ids.contains(&id))
    }

    pub fn is_unified(&self) -> bool {
        self.hierarchy == 0
    }
}

/// One mount of a cgroup file system.
struct Mounted {
    device: String,
    folder: PathBuf,
    /// Those of a version 1 hierarchy, among them its controllers or its name.
    options: Option<String>,
}

fn mounts() -> Vec<Mounted> {
    let parse = |line: &str| {
        let (mount, source) = line.split_once(" - ")?;
        let mut columns = mount.split(' ');
        let options = match *Vec::from_iter(source.split(' ')) {
            ["cgroup2", ..] => None,
            ["cgroup", _, options] => Some(options.into()),
            _ => return None,
        };
        Some(Mounted {
            device: columns.nth(2)?.into(),
            folder: columns.nth(1)?.into(),
            options,
        })
    };
    let text = mount::read("/proc/self/mountinfo".as_ref()).unwrap_or_default();
    text.lines().filter_map(parse).collect()
}

fn hierarchy(device: u64) -> Option<u32> {
    let device = format!(
        "{}:{}",
        rustix::fs::major(device),
        rustix::fs::minor(device)
    );
    let Some(options) = mounts().into_iter().find(|it| it.device == device)?.options else {
        return Some(0);
    };
    let numbered = |line: &str| {
        let mut columns = line.split([':', ',']);
        let (number, controller) = (columns.next()?, columns.next()?);
        options.split(',').find(|option| *option == controller)?;
        number.parse().ok()
    };
    mount::read("/proc/self/cgroup".as_ref())
        .ok()?
        .lines()
        .find_map(numbered)
}

/// Takes a process out of our cgroups, as far as this namespace allows.
pub(crate) fn move_to_top(pid: u32) {
    for mounted in mounts() {
        let _ = fs::write(mounted.folder.join("cgroup.procs"), pid.to_string());
    }
}
