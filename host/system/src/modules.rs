//! The kernel's loaded modules.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// The modules at one moment. Two are equal only if none came, went or was loaded again in between.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoadedModules(Vec<(String, String, u64)>);

impl LoadedModules {
    /// A kernel built without modules has none.
    pub fn now() -> Self {
        Self::parse(&String::from_utf8_lossy(
            &fs::read("/proc/modules").unwrap_or_default(),
        ))
    }

    /// procfs-core rejects the `-` that stands for the count of users where modules cannot be unloaded.
    fn parse(list: &str) -> Self {
        let module = |line: &str| {
            let mut columns = line.split(' ');
            let (name, state) = (columns.next()?, columns.nth(3)?);
            // Its folder's inode tells a module from the same one loaded again, even with addresses hidden.
            let folder = fs::metadata(format!("/sys/module/{name}"));
            Some((name.into(), state.into(), folder.map_or(0, |it| it.ino())))
        };
        Self(list.lines().filter_map(module).collect())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_are_listed_whether_or_not_the_kernel_can_unload_them() {
        let list = "ext4 987136 - - Live 0x0000000000000000\n\
                    crc16 12288 1 ext4, Live 0xffffffffc0400000 (E)\n";
        assert!(LoadedModules::parse(list).names().eq(["ext4", "crc16"]));
    }
}
