//! The files of a Debian kernel.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{Cmd, probebox, read, repository, text};

/// Paths are strings, since they mostly become arguments.
pub struct Kernel {
    /// The folder to give to `--root`.
    pub root: String,
    pub release: String,
    /// The harness's name for it; `None` inside the VM.
    name: Option<String>,
}

impl Kernel {
    /// On the host: `5.10`, `6.1`, `6.12` or `newest`; in slow tests also `rt`, `arm64`, `armhf` or `ppc64el`.
    #[track_caller]
    pub fn get(name: &str) -> Self {
        let root = harness("kernel", &[name]);
        let mut releases = fs::read_dir(format!("{root}/lib/modules")).expect("it has modules");
        let release = releases
            .next()
            .expect("it has a release")
            .unwrap()
            .file_name();
        Self {
            root,
            release: text(Path::new(&release)).to_owned(),
            name: Some(name.to_owned()),
        }
    }

    /// On the host: the two kernels that run every VM test.
    pub fn both() -> [Self; 2] {
        ["6.1", "6.12"].map(Self::get)
    }

    /// In the VM: the kernel that it runs.
    pub fn running() -> Self {
        Self {
            root: "/".to_owned(),
            release: read("/proc/sys/kernel/osrelease").trim().to_owned(),
            name: None,
        }
    }

    /// Whether it is of a series, such as `6.1`.
    pub fn is(&self, series: &str) -> bool {
        self.release.starts_with(&format!("{series}."))
    }

    /// `probebox plan` on this kernel's files.
    #[track_caller]
    pub fn plan(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
        probebox(["plan", "--root", &self.root]).args(args)
    }

    pub fn vmlinux(&self) -> String {
        self.path(&format!("usr/lib/debug/boot/vmlinux-{}", self.release))
    }

    /// A module's installed file, which has no DWARF and may be compressed.
    #[track_caller]
    pub fn module(&self, name: &str) -> String {
        self.path(&self.module_below_root(name))
    }

    /// A module's file in the debug package.
    #[track_caller]
    pub fn debug_module(&self, name: &str) -> String {
        let module = self.module_below_root(name);
        self.path(&format!("usr/lib/debug/{}", module.trim_end_matches(".xz")))
    }

    /// `pbtest` or `pbpatch` from `tests/modules`, with DWARF and BTF.
    #[track_caller]
    pub fn test_module(&self, module: &str) -> String {
        match &self.name {
            Some(name) => format!("{}/{module}.ko", harness("modules", &[name])),
            None => self.module(module),
        }
    }

    #[track_caller]
    fn module_below_root(&self, name: &str) -> String {
        let folder = format!("lib/modules/{}", self.release);
        let list = read(self.path(&format!("{folder}/modules.dep")));
        let mut files = list.lines().filter_map(|line| line.split(':').next());
        let wanted = format!("/{name}.ko");
        let file = files
            .find(|file| file.contains(&wanted))
            .expect("there is such a module");
        format!("{folder}/{file}")
    }

    fn path(&self, below_root: &str) -> String {
        text(&Path::new(&self.root).join(below_root)).to_owned()
    }
}

/// Asks a script for a folder. It may have to download, so there is no time limit.
#[track_caller]
pub(crate) fn harness(script: &str, args: &[&str]) -> String {
    let mut command = Command::new(repository(&format!("tests/harness/{script}")));
    let output = command
        .args(args)
        .stderr(Stdio::inherit())
        .output()
        .expect("the script starts");
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
