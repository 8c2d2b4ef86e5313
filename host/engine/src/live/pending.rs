//! The part of a run's set-up that needs no probes. It mostly waits for the kernel, so it goes on
//! while the recipe loads and looks for its sites.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;
use probebox_probe::{Backend, Scope, Session};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::live::Tracing;
use crate::live::operator::{Interrupts, TracedCommand};
use crate::report::Stopped;

/// The fields drop in this order: the session goes before the command that it traces.
pub(crate) struct PendingSession<S> {
    pub creating: Creating<S>,
    pub scope: Scope,
    pub command: Option<Box<dyn TracedCommand>>,
    pub interrupts: Box<dyn Interrupts>,
    /// Descriptors that tell of a process's end, each with what that means.
    pub processes: Vec<(OwnedFd, Stopped)>,
}

/// The thread that makes the session.
pub(crate) struct Creating<S>(Option<JoinHandle<Result<S>>>);

impl<S: Session> PendingSession<S> {
    pub fn begin(
        backend: &impl Backend<Session = S>,
        tracing: &Tracing,
        command: Option<Box<dyn TracedCommand>>,
        interrupts: Box<dyn Interrupts>,
    ) -> Result<Self> {
        let process = tracing.scope.as_ref().map_or(Ok(None), find)?;
        let mut processes = Vec::from_iter(process.map(|pidfd| (pidfd, Stopped::Process)));
        let mut scope = tracing.scope.clone();
        if let Some(pid) = command.as_ref().map(|it| it.pid()) {
            processes.push((pidfd_open(pid, PidfdFlags::empty())?, Stopped::Command));
            scope.get_or_insert(Scope::Process(pid.as_raw_pid().unsigned_abs()));
        }
        let (backend, scope) = (backend.clone(), scope.context("there is nothing to trace")?);
        Ok(Self {
            scope: scope.clone(),
            creating: Creating(Some(thread::spawn(move || backend.open(scope)))),
            command,
            interrupts,
            processes,
        })
    }
}

impl<S> Creating<S> {
    /// Waits for the session, which has no probes yet.
    pub fn wait(mut self) -> Result<S> {
        let creating = self.0.take().expect("there is one session");
        creating.join().expect("creating it does not panic")
    }
}

impl<S> Drop for Creating<S> {
    /// A run that fails early leaves nothing in the kernel either.
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// Fails if the scope does not exist, and gives a pidfd if it is a process.
fn find(scope: &Scope) -> Result<Option<OwnedFd>> {
    match scope {
        Scope::Everything => Ok(None),
        Scope::Cgroup(path) => {
            let not_one = failed(format!("{} is not a cgroup", path.display()));
            ensure!(
                path.join("cgroup.procs").exists(),
                not_one.help("give its folder under /sys/fs/cgroup")
            );
            Ok(None)
        }
        &Scope::Process(pid) => {
            let number = i32::try_from(pid).ok().and_then(Pid::from_raw);
            match number.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) {
                None if Path::new(&format!("/proc/{pid}")).exists() => {
                    let error = failed(format!("{pid} is a thread, and not a process"));
                    bail!(error.help(format!("give the Tgid in /proc/{pid}/status")))
                }
                None => bail!("there is no process {pid}"),
                pidfd => Ok(pidfd),
            }
        }
    }
}
