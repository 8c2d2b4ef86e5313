//! The process that removes a run if its supervisor dies. It does nothing but wait for the run's lock.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::{Context, Result};

use crate::cleanup::run::{RunId, RunLock};
use crate::fs::mount::Tracefs;
use crate::tasks::cgroup;

/// A run with its janitor. Dropping it removes the run, and only then ends the janitor.
pub(crate) struct RunGuard {
    pub janitor: Janitor,
    pub run: RunLock,
    is_removed: bool,
}

impl RunGuard {
    pub fn begin(tracefs: &Tracefs, janitor: Command) -> Result<Self> {
        let run = RunLock::begin(tracefs)?;
        Ok(Self {
            janitor: Janitor::spawn(janitor, &run)?,
            run,
            is_removed: false,
        })
    }

    pub fn remove(&mut self, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        self.is_removed = true;
        self.run.remove(progress)
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        if !self.is_removed {
            // What stays is removed by the next run.
            let _ = self.remove(&mut |_, _| {});
        }
    }
}

/// Dropping it ends the janitor.
pub(crate) struct Janitor {
    child: Child,
    /// Hangs up when the janitor is gone.
    lifeline: PipeReader,
}

impl Janitor {
    fn spawn(mut command: Command, run: &RunLock) -> Result<Self> {
        let (lifeline, writer) = io::pipe()?;
        command.arg(run.tracefs.path()).arg(run.id.to_string());
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(writer)
            .stderr(Stdio::null());
        // What ends the supervisor, from a terminal or a service manager, must not end the janitor too.
        let detach = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                // SAFETY: ignoring a signal installs no handler.
                unsafe { libc::signal(signal, libc::SIG_IGN) };
            }
            rustix::process::setsid()?;
            Ok(())
        };
        // SAFETY: `signal` and `setsid` are async-signal-safe, and nothing is allocated.
        unsafe { command.pre_exec(detach) };
        let child = command.spawn().context("cannot start the janitor")?;
        // A service manager ends a service by killing its whole cgroup.
        cgroup::move_to_top(child.id());
        Ok(Self { child, lifeline })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Either fails only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl AsFd for Janitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lifeline.as_fd()
    }
}

/// The whole of the janitor process. Its last two arguments are the mount and the run.
pub fn janitor_main() -> ExitCode {
    match watch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn watch() -> Result<()> {
    let usage = "the janitor is started by `probebox run`, not by hand";
    let mut arguments = std::env::args_os().rev();
    let id = arguments
        .next()
        .and_then(|id| RunId::parse(id.to_str()?))
        .context(usage)?;
    let tracefs = Tracefs::at(arguments.next().context(usage)?.into())?;
    RunLock::inherit(&tracefs, id)?.remove(&mut |_, _| {})
}
