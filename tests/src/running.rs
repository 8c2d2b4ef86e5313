//! A program in the background.

use std::io::{self, Read};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{Output, read, wait_until};

/// Its output is collected as it comes. Dropping it kills it.
pub struct Running {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    #[track_caller]
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command:?}: {error}"),
        };
        Self {
            command: format!("{command:?}"),
            stdout: Capture::start(child.stdout.take()),
            stderr: Capture::start(child.stderr.take()),
            child,
        }
    }

    /// Waits until a `probebox run` says that it is recording.
    #[track_caller]
    pub fn armed(mut self) -> Self {
        self.wait_for("probebox is armed", |run| {
            run.stderr()
                .lines()
                .any(|line| line.starts_with("tracing "))
        });
        self
    }

    /// Waits for a condition, and fails at once if the program ends first.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let mut met = false;
        wait_until(what, || {
            let ended = self.ended();
            met = condition(self);
            met || ended
        });
        assert!(met, "the program ended while waiting until {what}");
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Whether it is inside `clock_nanosleep`.
    pub fn is_asleep(&self) -> bool {
        let call = crate::read(format!("/proc/{}/syscall", self.pid()));
        call.starts_with(&format!("{} ", libc::SYS_clock_nanosleep))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The pid of the child process whose command line holds `word`, such as `__worker`.
    #[track_caller]
    pub fn child(&self, word: &str) -> u32 {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.pid())).expect("it is running");
        let children: String = tasks
            .flatten()
            .map(|task| read(task.path().join("children")))
            .collect();
        let found = children
            .split_whitespace()
            .find(|pid| read(format!("/proc/{pid}/cmdline")).contains(word));
        found
            .expect("there is such a child")
            .parse()
            .expect("a pid is a number")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("it is running");
    }

    /// Signals its whole process group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).expect("it is running");
    }

    /// Presses Ctrl-C, and expects a normal end.
    #[track_caller]
    pub fn stop(self) -> Output {
        self.signal_group(Signal::INT);
        self.wait().exited(0)
    }

    /// Waits until it has ended, and everything that shares its output has too.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        wait_until("the program ends", || self.ended());
        Output {
            command: std::mem::take(&mut self.command),
            status: self.child.wait().expect("it has ended"),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    pub(crate) fn ended(&mut self) -> bool {
        let status = self.child.try_wait().expect("it is our child");
        status.is_some() && self.stdout.ended() && self.stderr.ended()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!(
                "in the background: {}\n--- stderr\n{}",
                self.command,
                self.stderr()
            );
        }
    }
}

/// Reads a pipe to its end on a thread, so that the writer never blocks.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<io::Result<()>>>,
}

impl Capture {
    fn start(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = pipe.map(|mut pipe| {
            thread::spawn(move || {
                let mut chunk = vec![0; 1 << 16];
                while let length @ 1.. = pipe.read(&mut chunk)? {
                    sink.lock().unwrap().extend(&chunk[..length]);
                }
                Ok(())
            })
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }
}
