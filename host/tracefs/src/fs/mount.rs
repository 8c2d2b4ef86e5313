//! The tracefs mount: finding it, what its kernel can do, and its global list of definitions.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use probebox_diagnostic::{Diagnostic, failed};
use probebox_system::proc;
use procfs_core::process::MountInfos;

use crate::define::syntax::DynamicEvent;
use crate::fs::obstacle::Obstacle;

const TRACEFS_MAGIC: u32 = 0x7472_6163;

/// A tracefs that this process may write to, on a kernel with kprobes.
#[derive(Clone, Debug)]
pub struct Tracefs {
    path: PathBuf,
    features: Features,
}

/// What a kernel offers besides kprobes and tracepoints.
#[derive(Clone, Debug)]
pub struct Features {
    /// The function tracer.
    pub function_tracer: bool,
    /// fprobe events.
    pub fprobes: bool,
    /// Probes in programs.
    pub uprobes: bool,
    /// Probes on tracepoints, which can follow the pointers in their fields.
    pub event_probes: bool,
    /// Counting in the kernel.
    pub hist_triggers: bool,
    /// Before Linux 5.17 a probe's triggers run for every task, whatever the list of threads says.
    pub(crate) triggers_obey_pid_lists: bool,
    /// Before Linux 5.14 a read that faults counts as a missed hit, though the hit is recorded.
    pub(crate) counts_faults_as_misses: bool,
    /// Before Linux 5.16 a stack does not get past a function that has a return probe.
    pub unwinds_through_returns: bool,
    /// Where a string that fails on the way has the length 0, a scalar that fails is zeroed. Kernels
    /// from before mid-2023 did the first without the second.
    pub(crate) may_zero_failed_reads: bool,
    /// Where to read the list of traceable functions; unset for a kernel that is not running.
    pub(crate) mount: Option<PathBuf>,
}

impl Features {
    /// For planning without the kernel at hand.
    pub fn assumed() -> Self {
        Self {
            function_tracer: true,
            fprobes: true,
            uprobes: true,
            event_probes: true,
            hist_triggers: true,
            triggers_obey_pid_lists: true,
            counts_faults_as_misses: false,
            unwinds_through_returns: true,
            may_zero_failed_reads: true,
            mount: None,
        }
    }
}

impl Tracefs {
    /// Finds the mount and checks that probes can be defined. Changes nothing.
    pub fn open() -> Result<Self> {
        match find_mount() {
            Some(path) => Self::at(path),
            None if !rustix::process::geteuid().is_root() => bail!(Obstacle::NotRoot),
            None => bail!(Obstacle::NotMounted),
        }
    }

    pub(crate) fn at(path: PathBuf) -> Result<Self> {
        append(&path.join("kprobe_events")).map_err(|error| explain(&error, &path))?;
        let readme = read(&path.join("README"))?;
        ensure!(readme.contains("imm-value"), Obstacle::OldKernel);
        let release = rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned();
        let features = Features {
            function_tracer: path.join("set_ftrace_filter").exists(),
            fprobes: readme.contains(" f[:"),
            uprobes: path.join("uprobe_events").exists(),
            event_probes: readme.contains(" e[:"),
            hist_triggers: readme.contains("hist trigger"),
            // Nothing tells of these fixes. Going without them is slower, and never wrong.
            triggers_obey_pid_lists: is_at_least(&release, [5, 17]),
            counts_faults_as_misses: !is_at_least(&release, [5, 14]),
            unwinds_through_returns: is_at_least(&release, [5, 16]),
            // Stable kernels got `symstr` with that change; these three had it earlier.
            may_zero_failed_reads: readme.contains("symstr")
                && !["6.2.", "6.3.", "6.4."]
                    .iter()
                    .any(|old| release.starts_with(old)),
            mount: Some(path.clone()),
        };
        Ok(Self { path, features })
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What its kernel offers.
    pub fn features(&self) -> &Features {
        &self.features
    }

    /// The list of every tool's definitions. Truncating it would delete them all.
    fn definitions_file(&self) -> PathBuf {
        self.path.join("dynamic_events")
    }

    /// Opens the file on which runs keep their locks. Nothing is written to it.
    pub(crate) fn lock_file(&self) -> io::Result<File> {
        append(&self.definitions_file())
    }

    /// Adds or deletes one definition.
    pub(crate) fn submit(&self, line: &DynamicEvent) -> io::Result<()> {
        append(&self.definitions_file())?.write_all(format!("{line}\n").as_bytes())
    }

    /// Adds one definition, or says why the kernel refused it.
    pub(crate) fn define(&self, line: &DynamicEvent) -> Result<(), String> {
        self.submit(line).map_err(|error| {
            let log = read(&self.path.join("error_log")).unwrap_or_default();
            let reason =
                logged_reason(&log, line.as_str()).map_or_else(|| error.to_string(), From::from);
            format!("the kernel refused it: {reason}")
        })
    }

    /// Every tool's definitions, a line for each site.
    pub(crate) fn definitions(&self) -> Result<Vec<ListedEvent>> {
        let text = read(&self.definitions_file())?;
        let parse = |line: &str| {
            let (group, rest) = line.split_once(':')?.1.split_once('/')?;
            Some(ListedEvent {
                group: group.into(),
                event: rest.split_whitespace().next()?.into(),
                line: line.into(),
            })
        };
        Ok(text.lines().filter_map(parse).collect())
    }
}

/// A definition as the kernel lists it back, which is not quite as it was written.
pub(crate) struct ListedEvent {
    pub group: String,
    pub event: String,
    pub line: String,
}

fn is_at_least(release: &str, version: [u32; 2]) -> bool {
    let numbers = release
        .split(['.', '-'])
        .map_while(|it| it.parse::<u32>().ok());
    numbers.take(2).ge(version)
}

fn find_mount() -> Option<PathBuf> {
    let is_tracefs =
        |path: &PathBuf| rustix::fs::statfs(path).is_ok_and(|fs| fs.f_type as u32 == TRACEFS_MAGIC);
    let usual = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
    usual
        .map(PathBuf::from)
        .into_iter()
        .find(is_tracefs)
        .or_else(|| {
            let mounts = proc::parse::<MountInfos>("/proc/self/mountinfo")?.into_iter();
            mounts
                .filter(|it| it.fs_type == "tracefs")
                .map(|it| it.mount_point)
                .find(is_tracefs)
        })
}

fn explain(error: &io::Error, mount: &Path) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EACCES) => Obstacle::NotRoot.into(),
        Some(libc::EPERM) => Obstacle::LockedDown.into(),
        Some(libc::EROFS) => Obstacle::ReadOnly(mount.into()).into(),
        Some(libc::ENOENT) => Obstacle::NoKprobes(mount.into()).into(),
        _ => anyhow!("cannot open {}/kprobe_events: {error}", mount.display()),
    }
}

/// Finds the newest entry of `error_log` about `command`. The log is shared with every other tool.
fn logged_reason<'a>(log: &'a str, command: &str) -> Option<&'a str> {
    let lines: Vec<&str> = log.lines().collect();
    lines.windows(2).rev().find_map(|entry| {
        let logged = entry[1].trim().strip_prefix("Command: ")?;
        let (_, reason) = entry[0].split_once("error: ")?;
        // Older kernels keep only the start of a long command.
        command.starts_with(logged).then_some(reason)
    })
}

/// Opens a control file. Truncation means "clear everything" to many of them, so it is never asked for.
pub(super) fn append(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

pub(crate) fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn still_in_use(what: &dyn Display) -> Diagnostic {
    failed(format!("cannot remove {what}"))
        .help("stop whatever else is using it, then run `probebox clean`")
}

/// For removals: what is already gone counts as removed.
pub(crate) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_as_numbers() {
        for release in ["5.17.0", "5.17-rc1", "6.1.0-61-cloud-amd64", "10.0.1+deb"] {
            assert!(is_at_least(release, [5, 17]), "{release}");
        }
        for release in ["5.4.0-200-generic", "5.15.0", "4.18.0-553.el8", "odd"] {
            assert!(!is_at_least(release, [5, 17]), "{release}");
        }
    }

    #[test]
    fn another_tools_error_is_not_taken_for_ours() {
        let log = "[ 9.1] trace_kprobe: error: Invalid probed address or symbol\n  Command: p:g/e nope\n        ^\n\
                   [ 9.2] trace_kprobe: error: Invalid register name\n  Command: p:other/e f %zz\n     ^\n";
        assert_eq!(
            logged_reason(log, "p:g/e nope"),
            Some("Invalid probed address or symbol")
        );
        assert_eq!(logged_reason(log, "p:g/e vfs_read"), None);
    }
}
