//! Calls `tee`, which nothing else on a machine does, from tasks that come and go in many ways.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Barrier;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Result, ensure};

const KINDS: usize = 9;
const THREADS: u64 = 8;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Each call fails at once, with the number of calls as its length.
pub fn tees(calls: u64) {
    for _ in 0..calls {
        // SAFETY: the call takes no pointer.
        unsafe { libc::tee(-1, -1, calls as usize, 0) };
    }
}

/// Starts outside the cgroup `inside`, joins it, and prints how many calls it and its children made in
/// all, and how many of them inside. `outside` is another cgroup.
pub fn mix(seed: u64, inside: &Path, outside: &Path) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut steps = Vec::from_iter((0..2 * KINDS).map(|step| step % KINDS));
    random.shuffle(&mut steps);
    join(inside)?;
    let (mut within, mut without) = (0, 0);
    for step in steps {
        let calls = random.u64(1..20);
        let mut child = Command::new(env::current_exe()?);
        within += calls;
        match step {
            0 => {
                thread::sleep(Duration::from_millis(random.u64(1..30)));
                tees(calls);
            }
            1 => {
                at_once(calls);
                within += (THREADS - 1) * calls;
            }
            2 => fork(None, || tees(calls))?,
            3 => ensure!(child.args(["tees", &calls.to_string()]).status()?.success()),
            4 => ensure!(
                child
                    .args(["thread-exec", "tees", &calls.to_string()])
                    .status()?
                    .success()
            ),
            5 => {
                join(outside)?;
                tees(calls);
                join(inside)?;
                tees(calls);
                without += calls;
            }
            6 => {
                fork(Some(outside), || tees(calls))?;
                (within, without) = (within - calls, without + calls);
            }
            // From outside, into a cgroup that lasts no longer than the child.
            _ => {
                let below = inside.join("brief");
                fs::create_dir(&below)?;
                join(outside)?;
                match step {
                    7 => fork(Some(&below), || tees(calls))?,
                    _ => fork(None, || join(&below).map_or((), |()| tees(calls)))?,
                }
                join(inside)?;
                fs::remove_dir(below)?;
            }
        }
    }
    println!("made {} {within}", within + without);
    Ok(())
}

fn join(cgroup: &Path) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0")
}

fn at_once(calls: u64) {
    let all_started = Barrier::new(THREADS as usize);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                all_started.wait();
                tees(calls);
            });
        }
    });
}

/// Runs `child` in a new process, which starts in `cgroup` if one is given, and waits for it.
pub fn fork(cgroup: Option<&Path>, child: impl FnOnce()) -> Result<()> {
    let cgroup = cgroup.map(File::open).transpose()?;
    // The words of a `struct clone_args`.
    let mut arguments = [0u64; 11];
    arguments[4] = libc::SIGCHLD as u64;
    if let Some(cgroup) = &cgroup {
        (arguments[0], arguments[10]) = (CLONE_INTO_CGROUP, cgroup.as_raw_fd() as u64);
    }
    // SAFETY: no other thread is at work, so the child's copy of memory is whole. It never returns.
    let pid = unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) };
    ensure!(pid >= 0, io::Error::last_os_error());
    if pid == 0 {
        child();
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(0) };
    }
    rustix::process::wait(rustix::process::WaitOptions::empty())?;
    Ok(())
}

/// Becomes another workload, by an exec from a second thread.
pub fn thread_exec(args: &[&str]) -> Result<()> {
    let mut next = Command::new(env::current_exe()?);
    next.args(args);
    let failure = thread::spawn(move || next.exec()).join();
    Err(failure.expect("exec does not panic").into())
}
