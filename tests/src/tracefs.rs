//! The VM's tracefs, read and written directly.

use std::fs::{self, OpenOptions};
use std::io::Write;

use crate::{read, vm, wait_until, write};

pub const ROOT: &str = "/sys/kernel/tracing";

/// The top-level settings that a tracer might change.
pub const SETTINGS: [&str; 6] = [
    "current_tracer",
    "set_event",
    "set_event_pid",
    "set_ftrace_filter",
    "trace_clock",
    "tracing_on",
];

/// All that a tracer could leave behind.
#[derive(Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The lines of `dynamic_events`.
    pub definitions: Vec<String>,
    pub instances: Vec<String>,
    /// The functions that are patched to call a tracer.
    pub patched: Vec<String>,
    /// The content of each of [`SETTINGS`].
    pub settings: [String; SETTINGS.len()],
}

impl Snapshot {
    pub fn take() -> Self {
        Self {
            definitions: definitions(),
            instances: instances(),
            patched: lines("enabled_functions"),
            settings: SETTINGS.map(|file| read(path(file))),
        }
    }

    #[track_caller]
    pub fn assert_unchanged(&self) {
        assert_eq!(
            &Self::take(),
            self,
            "tracefs (left) is not as it was (right)"
        );
    }

    /// For a clean-up that goes on after the process has gone.
    #[track_caller]
    pub fn wait_until_restored(&self) {
        // These two take none of the locks that the clean-up needs for long.
        wait_until("the probes and instances are gone", || {
            instances() == self.instances && definitions() == self.definitions
        });
        self.assert_unchanged();
    }
}

pub fn path(file: &str) -> String {
    format!("{ROOT}/{file}")
}

pub fn definitions() -> Vec<String> {
    lines("dynamic_events")
}

pub fn instances() -> Vec<String> {
    let entries = fs::read_dir(path("instances")).expect("tracefs is mounted");
    let mut names: Vec<_> = entries
        .flatten()
        .map(|entry| entry.file_name().display().to_string())
        .collect();
    names.sort();
    names
}

/// Appends a line to `dynamic_events`.
pub fn define(line: &str) -> std::io::Result<()> {
    assert!(vm::inside(), "probes are for the VM only");
    let mut file = OpenOptions::new()
        .append(true)
        .open(path("dynamic_events"))?;
    file.write_all(format!("{line}\n").as_bytes())
}

fn lines(file: &str) -> Vec<String> {
    read(path(file)).lines().map(str::to_owned).collect()
}

/// Another tool's kprobe, enabled at the top level, on the function that `workload getsids` calls.
/// Dropping it removes it.
pub struct ForeignProbe(());

impl ForeignProbe {
    const ENABLE: &str = "events/other/foreign/enable";

    pub fn arm() -> Self {
        define("p:other/foreign __x64_sys_getsid").expect("the kernel takes the probe");
        write(path(Self::ENABLE), "1");
        Self(())
    }

    /// Checks that it still fires and records.
    #[track_caller]
    pub fn assert_working(&self) {
        let recorded = || read(path("trace")).matches(" foreign: ").count();
        let before = recorded();
        crate::workload("getsids 3");
        assert_eq!(
            recorded(),
            before + 3,
            "the other tool's probe has stopped recording"
        );
    }
}

impl Drop for ForeignProbe {
    fn drop(&mut self) {
        // If these fail, vm-runner reports what is left.
        let _ = fs::write(path(Self::ENABLE), "0");
        let _ = define("-:other/foreign");
    }
}
