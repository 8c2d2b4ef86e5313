//! Runs the VM tests, one process each, and holds each to account for the state of the kernel.
//!
//! Usage: `vm-runner TEST-BINARY [LIBTEST-FILTERS] [--nocapture]`

mod kernel_state;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use probebox_tests::{command, vm, wait_until, write};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use kernel_state::{KernelLog, KernelState};

/// Holds a test and all that it starts, detached or not.
const CGROUP: &str = "/sys/fs/cgroup/test";
const LOG: &str = "/run/test.log";

const LIMIT: Duration = Duration::from_secs(330);
const SLOW_LIMIT: Duration = Duration::from_secs(3600);

fn main() -> Result<ExitCode> {
    ensure!(vm::inside(), "this runs only in the test VM; use tests/run");
    let args: Vec<String> = env::args().skip(1).collect();
    let (binary, filters) = args.split_first().context("name the test binary")?;
    let show_output = filters.iter().any(|arg| arg == "--nocapture");

    let listing = command(binary, filters).args(["--list"]).succeeds().stdout;
    let mut tests: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .collect();
    ensure!(!tests.is_empty(), "no test matches {filters:?}");
    // A test in a module named `last` changes the kernel for good.
    let is_last = |test: &str| test.contains("::last::");
    tests.sort_by_key(|test| is_last(test));

    fs::create_dir(CGROUP)?;
    let clean = KernelState::take();
    let mut kernel_log = KernelLog::open()?;
    let mut failed = Vec::new();
    for &test in &tests {
        // If the VM dies or hangs, tests/harness/vm finds the test's name here.
        write("/dev/console", format!("running {test}\n"));
        let limit = if test.contains("slow::") {
            SLOW_LIMIT
        } else {
            LIMIT
        };

        let start = Instant::now();
        let mut faults = Vec::from_iter(run(binary, test, limit)?);
        if !is_last(test) {
            faults.extend(clean.restore()?);
        }
        let messages = kernel_log.news();
        if kernel_state::tells_of_a_fault(&messages) {
            faults.push("the kernel reported a fault".to_owned());
        }

        let verdict = if faults.is_empty() { "ok" } else { "FAILED" };
        println!("{verdict} {test} ({:.1} s)", start.elapsed().as_secs_f32());
        if show_output || !faults.is_empty() {
            print!("{}", String::from_utf8_lossy(&fs::read(LOG)?));
        }
        if !faults.is_empty() {
            println!("{}\n--- kernel messages\n{messages}", faults.join("\n"));
            failed.push(test);
        }
    }

    println!(
        "{} passed, {} failed",
        tests.len() - failed.len(),
        failed.len()
    );
    for test in &failed {
        println!("FAILED {test}");
    }
    Ok(ExitCode::from(u8::from(!failed.is_empty())))
}

/// Runs one test, kills whatever it leaves running, and says how it failed, if it did.
fn run(binary: &str, test: &str, limit: Duration) -> Result<Option<String>> {
    let log = File::create(LOG)?;
    let mut command = Command::new(binary);
    command.args(["--exact", test, "--nocapture", "--quiet"]);
    command.stdout(log.try_clone()?).stderr(log);
    let members = File::create(format!("{CGROUP}/cgroup.procs"))?;
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe { command.pre_exec(move || isolate(&members)) };
    let mut child = command.spawn()?;

    let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    let hung = poll(
        &mut [PollFd::new(&exit, PollFlags::IN)],
        Some(&Timespec::try_from(limit)?),
    )? == 0;
    if hung {
        println!("{test} hangs; the kernel's messages will show what is blocked");
        write("/proc/sysrq-trigger", "w");
    }
    wait_until(&format!("the processes of {test} die"), || {
        vm::kill_cgroup(CGROUP)
    });
    let status = child.wait()?;
    // A janitor leaves the cgroup, and would race with the search for leftovers.
    wait_until("the janitors end", || !has_janitor());
    Ok(if hung {
        Some(format!("killed after {limit:?}"))
    } else {
        (!status.success()).then(|| status.to_string())
    })
}

fn has_janitor() -> bool {
    let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_janitor = |line: String| line.starts_with("probebox\0__janitor");
    processes.any(|it| fs::read_to_string(it.path().join("cmdline")).is_ok_and(is_janitor))
}

/// Gives the calling process the cgroup, mounts of its own, and no system policy.
fn isolate(members: &File) -> io::Result<()> {
    rustix::io::write(members, b"0")?;
    // SAFETY: the table of file descriptors is not among what is unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(mount(
        c"policy",
        c"/etc/probebox",
        c"tmpfs",
        MountFlags::empty(),
        c"mode=755",
    )?)
}
