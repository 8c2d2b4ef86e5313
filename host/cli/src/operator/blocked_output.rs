//! Frees a run that has been told to end while it waits to write, and nothing reads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use procfs_core::process::Status;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpid, kill_process};
use rustix::stdio::{dup2_stderr, dup2_stdout, stderr, stdout};
use signal_hook::consts::{SIGHUP, SIGQUIT, SIGTERM, SIGURG};

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct BlockedOutput {
    must_end: Arc<AtomicBool>,
    /// Since when the main thread has slept, and the count of its sleeps then.
    asleep: Option<(Instant, Option<u64>)>,
}

impl BlockedOutput {
    /// Ctrl-C is left out: a pager gets it too, and its user goes on reading.
    pub fn watch(&self) -> io::Result<()> {
        for signal in [SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, self.must_end.clone())?;
        }
        Ok(())
    }

    /// Whether the run must end and cannot. A reader that is merely slow wakes the writer now and then.
    pub fn is_stuck(&mut self) -> bool {
        if !self.must_end.load(Ordering::Relaxed) || full_streams() == [false; 2] {
            self.asleep = None;
            return false;
        }
        let status = probebox_system::proc::parse::<Status>("/proc/self/status");
        let sleeps = status.and_then(|it| it.voluntary_ctxt_switches);
        self.asleep.take_if(|(_, before)| *before != sleeps);
        let (since, _) = self.asleep.get_or_insert((Instant::now(), sleeps));
        since.elapsed() >= PATIENCE
    }

    /// Makes the waiting write fail as if its reader had gone, so that the run ends in the usual way.
    pub fn give_up(&self) -> io::Result<()> {
        let (_, broken) = io::pipe()?;
        let [out, error] = full_streams();
        if out {
            dup2_stdout(&broken)?;
        }
        if error {
            dup2_stderr(&broken)?;
        }
        // A handled signal restarts the write, which then finds the new file.
        signal_hook::flag::register(SIGURG, Arc::default())?;
        Ok(kill_process(getpid(), Signal::URG)?)
    }
}

/// For standard output and standard error.
fn full_streams() -> [bool; 2] {
    [stdout(), stderr()].map(|stream| {
        let mut asked = [PollFd::from_borrowed_fd(stream, PollFlags::OUT)];
        poll(&mut asked, Some(&Timespec::default())) == Ok(0)
    })
}
