//! What a test may have done to the kernel, and undoing it.

use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use probebox_tests::tracefs::{self, Snapshot};
use probebox_tests::{read, wait_until, write};

/// Settings that a test may change without putting them back.
const SYSCTLS: [&str; 5] = [
    "/proc/sys/kernel/ftrace_enabled",
    "/sys/kernel/debug/kprobes/enabled",
    "/proc/sys/kernel/pid_max",
    "/proc/sys/kernel/kptr_restrict",
    "/proc/sys/kernel/perf_event_paranoid",
];

pub struct KernelState {
    tracefs: Snapshot,
    sysctls: [String; SYSCTLS.len()],
}

impl KernelState {
    pub fn take() -> Self {
        Self {
            tracefs: Snapshot::take(),
            sysctls: SYSCTLS.map(read),
        }
    }

    /// Puts the kernel back in this state, and describes any leftovers in tracefs.
    pub fn restore(&self) -> Result<Option<String>> {
        for (file, value) in SYSCTLS.iter().zip(&self.sysctls) {
            write(file, value);
        }
        // A live patch shows in tracefs, so it goes first.
        let patch = Path::new("/sys/kernel/livepatch/pbpatch");
        if patch.exists() {
            // This fails if the test has begun reverting it.
            let _ = fs::write(patch.join("enabled"), "0");
            wait_until("the live patch is reverted", || !patch.exists());
        }
        unload("pbpatch");

        let found = Snapshot::take();
        let leftovers = (found != self.tracefs).then(|| format!("tracefs was left as {found:#?}"));
        if let Some(leftovers) = &leftovers {
            reset_tracefs().with_context(|| format!("cannot go on after {leftovers}"))?;
        }
        unload("pbtest");
        Ok(leftovers)
    }
}

fn unload(module: &str) {
    let loaded = format!("/sys/module/{module}");
    wait_until(&format!("{module} unloads"), || {
        let name = std::ffi::CString::new(module).expect("the name has no NUL");
        !Path::new(&loaded).exists()
            || rustix::system::delete_module(&name, libc::O_NONBLOCK).is_ok()
    });
}

fn reset_tracefs() -> Result<()> {
    for instance in tracefs::instances() {
        fs::remove_dir(tracefs::path(&format!("instances/{instance}")))?;
    }
    let defaults = ["nop", "", "", "", "local", "1"];
    for (file, default) in tracefs::SETTINGS.iter().zip(defaults) {
        fs::write(tracefs::path(file), default)?;
    }
    Ok(fs::write(tracefs::path("dynamic_events"), "")?)
}

pub struct KernelLog(File);

impl KernelLog {
    /// Skips what was logged while booting.
    pub fn open() -> Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")?;
        let mut log = Self(file);
        log.news();
        Ok(log)
    }

    /// The messages since the last call.
    pub fn news(&mut self) -> String {
        let mut news = String::new();
        let mut record = [0; 8192];
        loop {
            match self.0.read(&mut record) {
                Ok(length) => {
                    let record = String::from_utf8_lossy(&record[..length]);
                    news += record.split_once(';').map_or("", |(_, message)| message);
                }
                Err(error) if error.raw_os_error() == Some(libc::EPIPE) => {
                    news += "(some were overwritten)\n"
                }
                Err(_) => return news,
            }
        }
    }
}

pub fn tells_of_a_fault(messages: &str) -> bool {
    // `[#1]` numbers the first oops of any kind.
    ["WARNING: ", "BUG: ", "kernel BUG", " [#"]
        .iter()
        .any(|mark| messages.contains(mark))
}
