//! What a run needs from whoever started it. The engine itself touches no signal or standard stream.

use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::sync::OnceLock;

use anyhow::Result;
use rustix::process::Pid;

use crate::report::Stopped;

/// The `-c` command: a process that waits until the probes are armed. Dropping it ends the process.
pub trait TracedCommand {
    /// Known before the command runs, so that a scope can name it.
    fn pid(&self) -> Pid;
    /// Lets it run, if it is still waiting.
    fn release(&mut self) -> Result<()>;
    /// How it ended, if it has.
    fn status(&mut self) -> Option<ExitStatus>;
}

/// The operator's ways to end a run.
pub trait Interrupts: Send {
    /// Called before anything is armed. The first of these descriptors to be readable ends the run for
    /// its reason; one for [`Stopped::OutputClosed`] ends it by hanging up.
    fn listen(&mut self) -> Result<Vec<(OwnedFd, Stopped)>>;

    /// Called from the watchdog's thread while the run winds down: several times a second, and whenever
    /// a descriptor for [`Stopped::Signal`] is readable, which it must drain. It may fail the run.
    fn attend(&mut self, failure: &OnceLock<&'static str>);
}
