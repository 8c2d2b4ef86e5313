//! Where a kernel's files are, and which of them may be read.

use std::path::PathBuf;

use anyhow::Result;

/// What [`Target::open`](crate::Target::open) opens. The default is the running kernel.
#[derive(Clone, Debug, Default)]
pub struct TargetOptions {
    /// Another machine's files, in place of the running kernel.
    pub root: Option<PathBuf>,
    /// Without `root` and `tracefs`, a file of another build is examined in place of the running kernel.
    pub vmlinux: Option<PathBuf>,
    /// Module files, used in place of any installed ones of their names.
    pub modules: Vec<PathBuf>,
    /// Where indexes are kept between runs, if anywhere. No other user may be able to swap it.
    pub cache_dir: Option<PathBuf>,
    /// The top folder of the source, if it is not in one of the usual places.
    pub source: Option<PathBuf>,
    /// Whether missing debug files may be downloaded.
    pub debuginfod: bool,
    /// Refuse any file that a user other than root can write.
    pub root_owned_only: bool,
    /// The user and group that ran sudo. Root parses no file that any other user can write, and reads source as them.
    pub operator: Option<(u32, u32)>,
    /// The mount point, when the target is live and it can be read.
    pub tracefs: Option<PathBuf>,
    /// Without it, the running kernel's lists are read anew in each run.
    pub remember: Option<Remember>,
}

/// Keeps what is slow to read from the running kernel under a file name, until its modules change.
pub type Remember = fn(&str, &dyn Fn() -> Result<String>) -> Result<String>;
