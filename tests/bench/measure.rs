//! The time and the memory that a command takes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use probebox_tests::read;
use serde_json::Value;

/// A command that has ended.
pub struct Timed {
    /// From start to exit.
    pub seconds: f64,
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Timed {
    /// The JSON Lines that it printed.
    pub fn objects(&self) -> Vec<Value> {
        let object = |line| serde_json::from_str(line).expect("each line is JSON");
        self.stdout.lines().map(object).collect()
    }
}

/// Output goes to files, so that no reader competes with the command.
pub fn attempt(command: &mut Command) -> Timed {
    let files = [(); 2].map(|()| tempfile::tempfile().expect("there is a temporary file"));
    let sink = |file: &File| file.try_clone().expect("a descriptor is free");
    command.stdin(Stdio::null());
    command.stdout(sink(&files[0])).stderr(sink(&files[1]));
    let start = Instant::now();
    let status = command.status();
    let seconds = start.elapsed().as_secs_f64();
    let [stdout, stderr] = files.map(|mut file| {
        file.rewind().expect("it is a plain file");
        io::read_to_string(file).expect("the output is UTF-8")
    });
    let status = status.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    Timed {
        seconds,
        succeeded: status.success(),
        stdout,
        stderr,
    }
}

/// Times a command that must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> Timed {
    let timed = attempt(command);
    assert!(timed.succeeded, "{command:?} failed:\n{}", timed.stderr);
    timed
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

/// The sum of the peak resident bytes of a command that must succeed, and of all its descendants.
///
/// Shared pages count once for each process. `wait4` would give only the largest, so each is held
/// by ptrace as it exits. That takes time, so this is a run of its own. No other child may be running.
pub fn peak_memory(mut command: Command) -> f64 {
    fn ptrace(request: libc::c_uint, task: libc::pid_t, data: libc::c_int) {
        // SAFETY: none of the requests made here takes a pointer.
        unsafe { libc::ptrace(request, task, 0_usize, data as usize) };
    }
    command.stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(|| {
            ptrace(libc::PTRACE_TRACEME, 0, 0);
            Ok(())
        })
    };
    let first = command.spawn().expect("the command starts").id() as libc::pid_t;
    let follow = libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEEXIT;

    let mut peaks = HashMap::new();
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    while let task @ 1.. = unsafe { libc::waitpid(-1, &mut status, libc::__WALL) } {
        if !libc::WIFSTOPPED(status) {
            assert!(task != first || status == 0, "{command:?} failed");
            continue;
        }
        if status >> 16 == libc::PTRACE_EVENT_EXIT {
            let facts = read(format!("/proc/{task}/status"));
            let fact = |name| {
                let rest = facts.lines().find_map(|line| line.strip_prefix(name))?;
                rest.split_whitespace().next()?.parse::<u64>().ok()
            };
            peaks.extend(fact("Tgid:").zip(fact("VmHWM:")));
        }
        ptrace(libc::PTRACE_SETOPTIONS, task, follow);
        let signal = match libc::WSTOPSIG(status) {
            // These two are ptrace's own doing.
            libc::SIGTRAP | libc::SIGSTOP => 0,
            signal => signal,
        };
        ptrace(libc::PTRACE_CONT, task, signal);
    }
    peaks.values().sum::<u64>() as f64 * 1024.0
}
