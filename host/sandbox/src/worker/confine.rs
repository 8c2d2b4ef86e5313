//! Takes from a process everything but its socket, before it reads a byte of a recipe or a program.

use std::ffi::CStr;
use std::fs;
use std::os::fd::RawFd;

use anyhow::{Context, Result, ensure};
use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, Scope};
use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::seccomp;
use crate::wire::{CodeSource, Setup};

/// Above the ids that distributions give to people and containers. The pid is added to it.
const SPARE_IDS: u32 = 0x7000_0000;
const MAX_THREADS: usize = 8;
const PARSER_MEMORY: u64 = 4 << 30;

struct Terms {
    name: &'static CStr,
    supervisor: u32,
    memory: u64,
    needs_threads: bool,
    /// It may read those that it is handed.
    reads_files: bool,
}

/// Confines the process, which must have one thread. It can start none afterwards, so this gives
/// the threads to compile on, if there is anything to compile.
pub fn confine(setup: &Setup) -> Result<Option<ThreadPool>> {
    impose(&Terms {
        name: c"probebox-worker",
        supervisor: setup.supervisor,
        memory: setup.process_memory,
        needs_threads: matches!(setup.code, CodeSource::Wasm { .. }),
        reads_files: false,
    })
}

pub fn confine_parser(supervisor: u32) -> Result<ThreadPool> {
    let threads = impose(&Terms {
        name: c"probebox-parser",
        supervisor,
        memory: PARSER_MEMORY,
        needs_threads: true,
        reads_files: true,
    })?;
    threads.context("it has no threads")
}

fn impose(terms: &Terms) -> Result<Option<ThreadPool>> {
    let cores =
        (terms.needs_threads).then(|| std::thread::available_parallelism().map_or(1, usize::from));
    let _ = thread::set_name(terms.name);
    // If the machine runs out of memory, this process goes first.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    close_inherited_files().context("closing files")?;
    drop_privileges().context("dropping privileges")?;
    limit_resources(terms).context("setting resource limits")?;

    // A change of user resets both of these.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(
        std::os::unix::process::parent_id() == terms.supervisor,
        "the supervisor is gone"
    );

    landlock().context("applying Landlock")?;
    let threads = cores
        .map(start_threads)
        .transpose()
        .context("starting threads")?;
    seccomp::apply(terms.reads_files).context("applying the seccomp filter")?;
    Ok(threads)
}

fn close_inherited_files() -> Result<()> {
    let open: Vec<RawFd> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor above the standard three.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

fn drop_privileges() -> Result<()> {
    thread::set_no_new_privs(true)?;
    if let Some((uid, gid)) = process::geteuid().is_root().then(identity).flatten() {
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    Ok(thread::set_capabilities(None, sets)?)
}

/// Who root becomes. `None` in a user namespace that has no other id.
fn identity() -> Option<(Uid, Gid)> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (uid, gid) = system_user(&read("/etc/passwd")).or_else(|| {
        let id = spare_id(&read("/proc/self/uid_map"), std::process::id());
        (id != 0).then_some((id, id))
    })?;
    Some((Uid::from_raw(uid), Gid::from_raw(gid)))
}

fn system_user(passwd: &str) -> Option<(u32, u32)> {
    let entry = passwd
        .lines()
        .find_map(|line| line.strip_prefix("probebox:"))?;
    let mut ids = entry
        .split(':')
        .skip(1)
        .map(|id| id.parse().ok().filter(|&id| id != 0));
    Some((ids.next()??, ids.next()??))
}

/// An id of this worker's own or, in a container that has too few for that, the last one.
fn spare_id(uid_map: &str, pid: u32) -> u32 {
    let last_of_range = |line: &str| {
        let mut numbers = line
            .split_whitespace()
            .map(|number| number.parse::<u32>().ok());
        Some(numbers.next()?? + (numbers.nth(1)?? - 1))
    };
    let last = uid_map.lines().filter_map(last_of_range).max();
    last.unwrap_or(u32::MAX).min(SPARE_IDS + pid)
}

fn limit_resources(terms: &Terms) -> Result<()> {
    // Not the address space: each WebAssembly memory reserves gigabytes of it as a guard.
    let limits = [
        (Resource::Data, terms.memory),
        (Resource::Core, 0),
        (Resource::Fsize, 0),
        (Resource::Memlock, 0),
        // The standard three, and Landlock's rule set.
        (Resource::Nofile, if terms.reads_files { 32 } else { 4 }),
    ];
    for (resource, most) in limits {
        let current = Some(most.min(process::getrlimit(resource).current.unwrap_or(u64::MAX)));
        let maximum = current;
        process::setrlimit(resource, Rlimit { current, maximum })?;
    }
    Ok(())
}

/// Denies as much as this kernel's Landlock can, which may be nothing.
fn landlock() -> Result<()> {
    let abi = ABI::V6;
    Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .handle_access(AccessNet::from_all(abi))?
        .scope(Scope::from_all(abi))?
        .create()?
        .restrict_self()?;
    Ok(())
}

fn start_threads(cores: usize) -> Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new()
        .num_threads(cores.min(MAX_THREADS))
        .build()?;
    // A thread that is still starting needs system calls that the filter denies.
    pool.broadcast(|_| ());
    Ok(pool)
}

#[cfg(test)]
mod tests {
    use std::ffi::c_int;
    use std::io;
    use std::process::Command;
    use std::ptr::null_mut;
    use std::time::Duration;

    use super::*;
    use crate::Limits;

    const MEMORY: u64 = 256 << 20;
    const IN_CHILD: &str = "PROBEBOX_TEST_CONFINED";
    const PASSED: i32 = 42;

    #[track_caller]
    fn assert_denied(result: c_int) {
        assert_eq!(
            (result, io::Error::last_os_error().raw_os_error()),
            (-1, Some(libc::EPERM))
        );
    }

    fn confine_and_try() -> ! {
        let parent = std::os::unix::process::parent_id();
        let setup = Setup {
            limits: Limits {
                max_memory: 0,
                call_time: Duration::ZERO,
                compile_time: Duration::ZERO,
            },
            process_memory: MEMORY,
            supervisor: parent,
            code: CodeSource::Wasm { send_back: false },
        };
        let compilers = confine(&setup).unwrap().unwrap();
        // Each attempt is harmless if it succeeds: signal 0 only asks for permission.
        let attempts = || {
            let program = [c"/bin/true".as_ptr(), std::ptr::null()];
            let shared = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            // SAFETY: the strings and lists are terminated, and no call writes through a pointer.
            unsafe {
                assert_denied(libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY));
                assert_denied(libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0));
                assert_denied(libc::socket(libc::AF_INET, libc::SOCK_DGRAM, 0));
                assert_denied(libc::execv(program[0], program.as_ptr()));
                assert_denied(libc::kill(parent.cast_signed(), 0));
                assert_denied(libc::syscall(libc::SYS_tgkill, parent, parent, 0) as c_int);
                assert_denied(libc::prctl(libc::PR_SET_PDEATHSIG, 0));
                assert_denied(libc::mmap(null_mut(), 4096, 0, shared, -1, 0) as isize as c_int);
            }
            assert!(std::thread::Builder::new().spawn(|| ()).is_err());
            assert!(Vec::<u8>::new().try_reserve(1 << 20).is_ok());
            assert!(
                std::hint::black_box(&mut Vec::<u8>::new())
                    .try_reserve(MEMORY as usize)
                    .is_err()
            );
        };
        attempts();
        compilers.broadcast(|_| attempts());
        std::process::exit(PASSED)
    }

    #[test]
    fn a_confined_process_cannot_open_connect_execute_or_signal() {
        if std::env::var_os(IN_CHILD).is_some() {
            confine_and_try();
        }
        let name = "a_confined_process_cannot_open_connect_execute_or_signal";
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child
            .args([name, "--nocapture"])
            .env_clear()
            .env(IN_CHILD, "1")
            .output()
            .unwrap();
        assert_eq!(
            output.status.code(),
            Some(PASSED),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    #[test]
    fn the_system_user_is_taken_unless_it_is_root() {
        let passwd =
            "root:x:0:0::/:/bin/sh\nnotprobebox:x:1:1::/:\nprobebox:x:998:997::/:/bin/false\n";
        assert_eq!(system_user(passwd), Some((998, 997)));
        assert_eq!(system_user("probebox:x:998:0::/:"), None);
        assert_eq!(system_user("root:x:0:0::/:/bin/sh"), None);
    }

    #[test]
    fn a_spare_id_exists_in_the_user_namespace() {
        assert_eq!(
            spare_id("         0          0 4294967295\n", 7),
            SPARE_IDS + 7
        );
        assert_eq!(spare_id("", 7), SPARE_IDS + 7);
        assert_eq!(spare_id("0 1000 1\n1 100000 65536\n", 7), 65536);
        assert_eq!(spare_id("0 1000 1\n", 7), 0);
    }
}
