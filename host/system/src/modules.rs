//! The kernel's loaded modules.

use std::fs;
use std::os::unix::fs::MetadataExt;

use procfs_core::{FromBufRead, KernelModules};

/// The modules at one moment. Two are equal only if none came, went or was loaded again in between.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoadedModules(Vec<(String, String, u64)>);

impl LoadedModules {
    /// A kernel built without modules has none.
    pub fn now() -> Self {
        let list = fs::read("/proc/modules").unwrap_or_default();
        // Line by line, to keep the kernel's order.
        let lines = list.split_inclusive(|&byte| byte == b'\n');
        let modules = lines
            .flat_map(KernelModules::from_buf_read)
            .flat_map(|it| it.0);
        Self(Vec::from_iter(modules.map(|(name, module)| {
            // Its folder's inode tells a module from the same one loaded again, even with addresses hidden.
            let folder = fs::metadata(format!("/sys/module/{name}"));
            (name, module.state, folder.map_or(0, |it| it.ino()))
        })))
    }

    /// Their names, the last to be loaded first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, ..)| name.as_str())
    }

    /// What tells this load of a module from another, if it is loaded.
    pub fn load(&self, module: &str) -> Option<u64> {
        Some(self.0.iter().find(|(name, ..)| name == module)?.2)
    }
}
