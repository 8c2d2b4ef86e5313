//! A private tracing instance: its own buffers, clock, filters and lists of tasks.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use probebox_system::proc;
use procfs_core::Meminfo;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::fs::format::EventFormat;
use crate::fs::mount;
use crate::fs::names::EventName;
use crate::read::buffer::RingBuffer;

/// A killed run's files close a moment after its lock does, and keep its instance busy until then.
const BUSY_PATIENCE: Duration = Duration::from_secs(5);
/// How full a buffer is when it wakes its reader.
const WAKE_PERCENT: &str = "10";

#[derive(Clone, Debug)]
pub(crate) struct Instance {
    path: PathBuf,
    /// Every CPU that the machine can have.
    cpus: Arc<[u32]>,
}

/// One CPU's running totals, in records.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stats {
    pub written: u64,
    pub lost: u64,
}

/// A list of numbers that an instance keeps.
#[derive(Clone, Copy)]
pub(crate) enum List {
    Threads,
    /// By their lines in the kernel's list of functions.
    TracedFunctions,
    UntracedFunctions,
}

impl List {
    pub fn file(self) -> &'static str {
        match self {
            Self::Threads => "set_event_pid",
            Self::TracedFunctions => "set_ftrace_filter",
            Self::UntracedFunctions => "set_ftrace_notrace",
        }
    }
}

impl Instance {
    /// One that a run may have made, to be stopped and removed.
    pub fn left_at(path: PathBuf) -> Self {
        Self {
            path,
            cpus: Arc::default(),
        }
    }

    /// Switches off every event of a group.
    pub fn disable_group(&self, group: &str) -> Result<()> {
        self.write(&format!("events/{group}/enable"), "0")
    }

    pub fn remove(&self) -> Result<()> {
        let deadline = Instant::now() + BUSY_PATIENCE;
        loop {
            match mount::unless_gone(fs::remove_dir(&self.path)) {
                Err(error)
                    if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline =>
                {
                    thread::sleep(Duration::from_millis(20));
                }
                result => return result.with_context(|| mount::still_in_use(&self.path.display())),
            }
        }
    }

    /// Its run removes it. It is recording, since it is slower to resize one that is not.
    pub fn create(path: PathBuf) -> Result<Self> {
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let mut cpus: Vec<u32> = fs::read_dir(path.join("per_cpu"))?
            .filter_map(|entry| {
                entry
                    .ok()?
                    .file_name()
                    .to_str()?
                    .strip_prefix("cpu")?
                    .parse()
                    .ok()
            })
            .collect();
        cpus.sort_unstable();
        let instance = Self {
            path,
            cpus: cpus.into(),
        };
        instance.write("trace_clock", "mono")?;
        instance.write("buffer_percent", WAKE_PERCENT)?;
        // Options are inherited from the top level, where anyone may have changed them. Overwriting is
        // the one way of losing records that marks the place of the loss.
        for option in [
            "overwrite",
            "markers",
            "nostacktrace",
            "nouserstacktrace",
            "norecord-cmd",
            "norecord-tgid",
            "noevent-fork",
            "disable_on_free",
        ] {
            instance.set_option(option)?;
        }
        Ok(instance)
    }

    /// Closing this file, as the death of the process does, stops recording and frees the buffers.
    pub fn hold_buffers(&self) -> Result<File> {
        mount::append(&self.path.join("free_buffer")).context("cannot open free_buffer")
    }

    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    fn write(&self, file: &str, text: &str) -> Result<()> {
        let path = self.path.join(file);
        mount::append(&path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write to {}", path.display()))
    }

    pub fn read(&self, file: &str) -> Result<String> {
        mount::read(&self.path.join(file))
    }

    pub fn set_option(&self, option: &str) -> Result<()> {
        self.write("trace_options", option)
    }

    pub fn record(&self, on: bool) -> Result<()> {
        self.write("tracing_on", if on { "1" } else { "0" })
    }

    pub fn enable(&self, event: &EventName, on: bool) -> Result<()> {
        self.write(&event.file("enable"), if on { "1" } else { "0" })
    }

    /// `None` passes everything.
    pub fn set_filter(&self, event: &EventName, filter: Option<&str>) -> Result<()> {
        self.write(&event.file("filter"), filter.unwrap_or("0"))
    }

    /// Removing a trigger takes the very text that added it.
    pub fn set_trigger(&self, event: &EventName, trigger: &str, on: bool) -> Result<()> {
        let sign = if on { "" } else { "!" };
        self.write(&event.file("trigger"), &format!("{sign}{trigger}"))
    }

    /// Adds to one of the instance's lists.
    pub fn extend(
        &self,
        list: List,
        numbers: impl IntoIterator<Item = impl Display>,
    ) -> Result<()> {
        let lines = numbers.into_iter().map(|number| format!("{number}\n"));
        self.write(list.file(), &String::from_iter(lines))
    }

    pub fn start_function_tracer(&self) -> Result<()> {
        self.write("current_tracer", "function")
    }

    /// Writes a record that names the calling thread.
    pub fn leave_marker(&self) -> Result<()> {
        self.write("trace_marker", "probebox")
    }

    pub fn format(&self, event: &EventName) -> Result<EventFormat> {
        EventFormat::parse(&self.read(&event.file("format"))?)
    }

    /// The name and the format of an event that is built into the kernel.
    pub fn builtin(&self, group: &str, name: &str) -> Result<(EventName, EventFormat)> {
        let event = EventName::new(group, name).map_err(anyhow::Error::msg)?;
        let format = self.format(&event)?;
        Ok((event, format))
    }

    /// Gives each CPU `wanted_kb`, or its share of what the machine can spare if that is less. Instances
    /// that share the room each take one of so many `parts`.
    pub fn resize(&self, wanted_kb: u64, parts: u64) -> Result<()> {
        let size = share_kb(wanted_kb, available_memory() >> 10, online_cpus() as u64) / parts;
        self.write("buffer_size_kb", &size.to_string())
    }

    /// While these are open, the instance can neither be removed nor change its tracer.
    pub fn open_buffers(&self) -> Result<Vec<(u32, RingBuffer<Arc<File>>)>> {
        let page_size = match self.read("buffer_subbuf_size_kb") {
            Ok(kb) => kb.trim().parse::<usize>()? * 1024,
            Err(_) => rustix::param::page_size(),
        };
        make_room_for_files(self.cpus.len());
        let open = |&cpu: &u32| {
            let path = self.path.join(format!("per_cpu/cpu{cpu}/trace_pipe_raw"));
            let file = File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(&path);
            let file = file.with_context(|| format!("cannot open {}", path.display()))?;
            Ok((cpu, RingBuffer::new(file.into(), page_size)))
        };
        self.cpus.iter().map(open).collect()
    }

    pub fn stats(&self) -> Result<Vec<Stats>> {
        let of_cpu = |cpu: &u32| {
            let text = self.read(&format!("per_cpu/cpu{cpu}/stats"))?;
            let sum = |keys: &[&str]| {
                keys.iter()
                    .filter_map(|key| number_after(&text, key))
                    .sum::<u64>()
            };
            let lost = sum(&["overrun:", "commit overrun:", "dropped events:"]);
            Ok(Stats {
                written: lost + sum(&["entries:", "read events:"]),
                lost,
            })
        };
        self.cpus.iter().map(of_cpu).collect()
    }

    /// The sum of all CPUs' totals.
    pub fn totals(&self) -> Result<Stats> {
        let add = |sum: Stats, cpu: &Stats| Stats {
            written: sum.written + cpu.written,
            lost: sum.lost + cpu.lost,
        };
        Ok(self.stats()?.iter().fold(Stats::default(), add))
    }
}

/// In bytes.
pub(crate) fn available_memory() -> u64 {
    let memory = proc::parse::<Meminfo>("/proc/meminfo");
    memory.and_then(|it| it.mem_available).unwrap_or(0)
}

pub(crate) fn online_cpus() -> usize {
    // SAFETY: sysconf only reads its argument.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// All CPUs together get at most 256 MiB and a sixteenth of the free memory, short of a small minimum.
fn share_kb(wanted_kb: u64, available_kb: u64, cpus: u64) -> u64 {
    wanted_kb
        .min((available_kb / 16).min(256 << 10) / cpus)
        .max(256)
}

/// The usual limit of 1,024 open files is too low for a file per CPU on the largest machines.
fn make_room_for_files(count: usize) {
    let mut limit = getrlimit(Resource::Nofile);
    if limit
        .current
        .is_some_and(|current| current < count as u64 * 4)
    {
        limit.current = limit.maximum;
        // If this fails, so does an open, which says why.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

/// The number on the line that starts with `key`.
pub(crate) fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_shrink_on_wide_or_small_machines() {
        let gib = 1 << 20;
        assert_eq!(share_kb(32 << 10, 4 * gib, 2), 32 << 10);
        assert_eq!(share_kb(32 << 10, 1024 * gib, 256), 1 << 10);
        assert_eq!(share_kb(32 << 10, gib / 4, 4), 4 << 10);
    }
}
