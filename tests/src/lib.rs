//! What the host tests and the VM tests share. See `tests/README.md`.
//!
//! Everything here panics on failure, with a message that explains it.

mod command;
pub mod guest;
mod kernel;
pub mod listing;
pub mod manual;
mod output;
mod running;
pub mod symbols;
mod terminal;
pub mod tracefs;
pub mod vm;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

pub use command::{Cmd, command, probebox, sh, workload};
pub use kernel::Kernel;
pub use output::Output;
pub use running::Running;
pub use rustix::process::Signal;
pub use terminal::Terminal;

/// How long to wait for anything. It is only ever reached by a failing test, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// System calls that change nothing when given zeros, and that nothing else in the VM makes.
pub const IDLE_CALLS: [(&str, libc::c_long); 6] = [
    ("getpgid", libc::SYS_getpgid),
    ("getpriority", libc::SYS_getpriority),
    ("getsid", libc::SYS_getsid),
    ("sched_get_priority_max", libc::SYS_sched_get_priority_max),
    ("sched_get_priority_min", libc::SYS_sched_get_priority_min),
    ("sched_getscheduler", libc::SYS_sched_getscheduler),
];

/// The absolute form of a path in the repository. It is the same inside the VM.
pub fn repository(path: &str) -> String {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    text(&tests.with_file_name(path)).to_owned()
}

/// The path of one of the programs that `tests/harness/programs` builds.
pub fn program(name: &str) -> String {
    static FOLDER: OnceLock<String> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| match vm::inside() {
        true => "/opt/programs".to_owned(),
        false => kernel::harness("programs", &[]),
    });
    format!("{folder}/{name}")
}

/// A path as an argument.
pub fn text(path: &Path) -> &str {
    path.to_str().expect("the tests' paths are UTF-8")
}

#[track_caller]
pub fn read(path: impl Into<PathBuf>) -> String {
    let path = path.into();
    match fs::read_to_string(&path) {
        Ok(content) => content,
        Err(error) => panic!("cannot read {}: {error}", path.display()),
    }
}

#[track_caller]
pub fn write(path: impl Into<PathBuf>, content: impl AsRef<[u8]>) {
    let path = path.into();
    if let Err(error) = fs::write(&path, content) {
        panic!("cannot write {}: {error}", path.display());
    }
}

/// Polls until `condition` holds. `what` completes the sentence "gave up waiting until ...".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Polling competes with what it waits for, so it slows down.
        let pause = start.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}
