//! The part of a run's set-up that needs no probes. It mostly waits for the kernel, so it goes on
//! while the recipe loads and looks for its sites.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Result, bail, ensure};
use probebox_tracefs::{Scope, Session, SessionOptions};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::live::capture::{Subject, Tracing};
use crate::live::operator::{Command, Interrupts};
use crate::report::Stopped;

/// The fields drop in this order: the session goes before the command that it traces.
pub(crate) struct Opening {
    pub creating: Creating,
    pub command: Option<Box<dyn Command>>,
    pub interrupts: Box<dyn Interrupts>,
    /// Descriptors that tell of a process's end, each with what that means.
    pub processes: Vec<(OwnedFd, Stopped)>,
}

/// The thread that makes the session.
pub(crate) struct Creating(Option<JoinHandle<Result<Session>>>);

impl Opening {
    pub fn begin(
        tracing: &Tracing<'_>,
        command: Option<Box<dyn Command>>,
        interrupts: Box<dyn Interrupts>,
    ) -> Result<Self> {
        let (mut scope, process) = tracing.subject.find()?;
        let mut processes = Vec::from_iter(process.map(|pidfd| (pidfd, Stopped::Process)));
        if let Some(pid) = command.as_ref().map(|it| it.pid()) {
            processes.push((pidfd_open(pid, PidfdFlags::empty())?, Stopped::Command));
            if let Subject::Command = tracing.subject {
                scope = Scope::Process(pid.as_raw_pid().unsigned_abs());
            }
        }
        let mut janitor = std::process::Command::new("/proc/self/exe");
        janitor
            .arg0("probebox")
            .arg(probebox_tracefs::JANITOR_ARGUMENT);
        let options = SessionOptions { scope, janitor };
        let tracefs = tracing.tracefs.clone();
        Ok(Self {
            creating: Creating(Some(thread::spawn(move || {
                Session::create(&tracefs, options)
            }))),
            command,
            interrupts,
            processes,
        })
    }
}

impl Creating {
    /// Waits for the session, which has no probes yet.
    pub fn wait(mut self) -> Result<Session> {
        let creating = self.0.take().expect("there is one session");
        creating.join().expect("creating it does not panic")
    }
}

impl Drop for Creating {
    /// A run that fails early leaves nothing in tracefs either.
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Subject {
    /// Its scope, with a pidfd if it is a process. Fails if it does not exist.
    fn find(&self) -> Result<(Scope, Option<OwnedFd>)> {
        match *self {
            Self::Everything | Self::Command => Ok((Scope::Everything, None)),
            Self::Cgroup(ref path) => {
                ensure!(
                    path.join("cgroup.procs").exists(),
                    "{} is not a cgroup\nhelp: give its folder under /sys/fs/cgroup",
                    path.display()
                );
                Ok((Scope::Cgroup(path.clone()), None))
            }
            Self::Process(pid) => {
                let number = i32::try_from(pid).ok().and_then(Pid::from_raw);
                let pidfd = number.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
                let is_thread = || Path::new(&format!("/proc/{pid}")).exists();
                match pidfd {
                    None if is_thread() => bail!(
                        "{pid} is a thread, and not a process\nhelp: give the Tgid in /proc/{pid}/status"
                    ),
                    None => bail!("there is no process {pid}"),
                    Some(_) => {}
                }
                Ok((Scope::Process(pid), pidfd))
            }
        }
    }
}
