//! Who can change a file. Every decision to trust one is made from these answers.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use rustix::fs::Mode;

/// Root's user id.
pub const ROOT: u32 = 0;

/// The user that this process acts as.
pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Who can change a file or a folder. Root always can.
pub trait Ownership {
    /// `user` owns it, and neither its group nor others can write it.
    fn writable_only_by(&self, user: u32) -> bool;

    /// [`writable_only_by`](Self::writable_only_by) root, or by `user`.
    fn writable_only_by_root_or(&self, user: u32) -> bool {
        self.writable_only_by(ROOT) || self.writable_only_by(user)
    }

    /// The same, but a user's group is taken to hold that user alone, as with a umask of 002.
    fn writable_only_by_root_or_group_of(&self, user: u32) -> bool;

    /// Only root and `user` can redirect a path through it. A link or a sticky folder may have any mode.
    fn redirectable_only_by_root_or(&self, user: u32) -> bool;
}

impl Ownership for Metadata {
    fn writable_only_by(&self, user: u32) -> bool {
        self.uid() == user && !has(self, Mode::WGRP | Mode::WOTH)
    }

    fn writable_only_by_root_or_group_of(&self, user: u32) -> bool {
        let is_shared = self.uid() == ROOT && self.gid() != ROOT && has(self, Mode::WGRP);
        [ROOT, user].contains(&self.uid()) && !is_shared && !has(self, Mode::WOTH)
    }

    fn redirectable_only_by_root_or(&self, user: u32) -> bool {
        let mode_is_harmless = self.is_symlink() || has(self, Mode::SVTX);
        self.writable_only_by_root_or(user)
            || [ROOT, user].contains(&self.uid()) && mode_is_harmless
    }
}

fn has(file: &Metadata, any_of: Mode) -> bool {
    Mode::from_raw_mode(file.mode()).intersects(any_of)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn each_rule_allows_only_its_own_exception() {
        let folder = tempfile::tempdir().unwrap();
        for (mode, expected) in [
            (0o755, [true, true, true]),
            (0o775, [false, true, false]),
            (0o757, [false, false, false]),
            (0o1777, [false, false, true]),
        ] {
            fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
            let (found, us) = (folder.path().metadata().unwrap(), own_uid());
            let answers = [
                found.writable_only_by_root_or(us),
                found.writable_only_by_root_or_group_of(us),
                found.redirectable_only_by_root_or(us),
            ];
            assert_eq!(answers, expected, "{mode:o}");
            assert!(!found.writable_only_by(us + 1));
        }
    }
}
