//! Builds `fixtures/places` into a folder that is laid out like an installed kernel.

use std::fs;

use probebox_tests::listing::{self, Listed};
use probebox_tests::{Cmd, command, probebox, read, repository, text};
use tempfile::TempDir;

pub const X86: &str = "clang-19 --target=x86_64-linux-gnu -fcf-protection=branch";
pub const GCC: &str = "gcc-12";
/// Position-independent like the real one, so its tables are filled by relocations.
pub const ARM64: &str = "clang-19 --target=aarch64-linux-gnu -fpatchable-function-entry=2 -fpie";
pub const ARM: &str = "clang-19 --target=armv7-linux-gnueabihf -marm";
pub const THUMB: &str = "clang-19 --target=armv7-linux-gnueabihf -mthumb";
pub const PPC64: &str = "clang-19 --target=powerpc64le-linux-gnu";

pub const VMLINUX: &str = "boot/vmlinux-1.0-tiny";
pub const MODULE: &str = "lib/modules/1.0-tiny/kernel/tiny-module.ko";

pub struct Fixture {
    folder: TempDir,
}

impl Fixture {
    /// `compiler` is a command with its options.
    pub fn build(compiler: &str) -> Self {
        let fixture = Self {
            folder: TempDir::new().unwrap(),
        };
        fs::create_dir_all(fixture.path("boot")).unwrap();
        fs::create_dir_all(fixture.path(MODULE).rsplit_once('/').unwrap().0).unwrap();
        let sources = repository("tests/fixtures/places");
        let (program, options) = compiler.split_once(' ').unwrap_or((compiler, ""));
        let compile = format!(
            "{program} -g -O2 -ffreestanding -fno-pic -fno-asynchronous-unwind-tables {options} -c"
        );
        let pie = if options.contains("-fpie") {
            "-pie"
        } else {
            ""
        };
        fixture.sh(&format!(
            "for name in first second; do
               (cd '{sources}' && {compile} $name.c -o \"$OLDPWD/$name.o\")
               (cd '{sources}' && {compile} -DMODULE -ffunction-sections $name.c -o \"$OLDPWD/$name.module.o\")
             done
             ld.lld-19 --build-id=sha1 {pie} -e ordinary -T '{sources}/kernel.lds' first.o second.o -o {VMLINUX}
             ld.lld-19 --build-id=sha1 -r first.module.o second.module.o -o {MODULE}"
        ));
        fixture
    }

    pub fn root(&self) -> &str {
        text(self.folder.path())
    }

    pub fn path(&self, below_root: &str) -> String {
        format!("{}/{below_root}", self.root())
    }

    /// Runs a script in the root.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        command("bash", ["-euc", script])
            .current_dir(self.root())
            .succeeds()
            .stdout
    }

    pub fn probebox(&self, verb: &str, args: &[&str]) -> Cmd {
        probebox(
            [
                &[
                    verb,
                    "--root",
                    self.root(),
                    "--cache-dir",
                    &self.path("cache"),
                ],
                args,
            ]
            .concat(),
        )
    }

    #[track_caller]
    pub fn funcs(&self, args: &[&str]) -> Vec<Listed> {
        listing::funcs(
            &[
                &["--root", self.root(), "--cache-dir", &self.path("cache")],
                args,
            ]
            .concat(),
        )
    }
}

/// The number of the first line of a fixture's source that holds some text.
pub fn line_of(file: &str, wanted: &str) -> u64 {
    let source = read(repository(&format!("tests/fixtures/places/{file}")));
    source
        .lines()
        .position(|line| line.contains(wanted))
        .unwrap() as u64
        + 1
}
