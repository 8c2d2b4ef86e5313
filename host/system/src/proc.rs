//! Processes and threads, as /proc shows them.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use probebox_diagnostic::failed;
use procfs_core::FromRead;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Parses a file into one of procfs-core's types. A name in it that is not UTF-8 does no harm.
pub fn parse<T: FromRead>(path: impl AsRef<Path>) -> Option<T> {
    T::from_read(String::from_utf8_lossy(&fs::read(path).ok()?).as_bytes()).ok()
}

/// Every process, by its number in /proc.
pub fn processes() -> impl Iterator<Item = u32> {
    numbers_in("/proc")
}

/// A process's threads in order of creation, so the leader comes first. One that is gone has none.
pub fn threads(process: u32) -> impl Iterator<Item = u32> {
    numbers_in(format!("/proc/{process}/task"))
}

/// A process and its descendants, each just after its children are noted, so that it may be killed.
pub fn family(pid: u32) -> impl Iterator<Item = u32> {
    let mut waiting = vec![pid];
    // In the /proc of an outer pid namespace, these numbers are other processes'.
    let is_our_proc = number_in_proc(std::process::id()) == Some(std::process::id());
    std::iter::from_fn(move || {
        let pid = waiting.pop()?;
        let list = |tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children"));
        let lists: String = threads(pid)
            .filter(|_| is_our_proc)
            .flat_map(list)
            .collect();
        waiting.extend(lists.split_whitespace().flat_map(str::parse::<u32>));
        Some(pid)
    })
}

/// The entries of a folder that are named by a number.
pub fn numbers_in(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Whether this process numbers others differently from the kernel's records.
pub fn in_pid_namespace() -> Result<bool> {
    let namespace = fs::metadata("/proc/self/ns/pid").map_err(|error| {
        failed(format!("cannot find this process in /proc: {error}"))
            .command("mount -t proc proc /proc")
    })?;
    Ok(namespace.ino() != INITIAL_PID_NAMESPACE)
}

/// What /proc calls a process, if it exists. /proc may belong to an outer namespace.
pub fn number_in_proc(pid: u32) -> Option<u32> {
    let pidfd = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd())).ok()?;
    let number = info.lines().find_map(|line| line.strip_prefix("Pid:"))?;
    number.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use procfs_core::process::{Stat, Status};

    use super::*;

    #[test]
    fn a_thread_with_an_odd_name_is_listed_and_parsed() {
        let check = || {
            rustix::thread::set_name(c"a) \xff:\nb").unwrap();
            let status: Status = parse("/proc/thread-self/status").unwrap();
            let stat: Stat = parse("/proc/thread-self/stat").unwrap();
            assert_eq!((stat.pid, stat.state), (status.pid, 'R'));
            let process = number_in_proc(std::process::id()).unwrap();
            assert!(processes().any(|it| it == process));
            assert_eq!(threads(process).next(), Some(status.tgid as u32));
            assert!(threads(process).any(|it| it == status.pid as u32));
        };
        std::thread::spawn(check).join().unwrap();
    }
}
