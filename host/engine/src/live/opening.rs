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
use crate::live::command::Held;
use crate::report::Stopped;

pub(crate) struct Opening {
    pub command: Option<Held>,
    /// Descriptors that tell of a process's end, each with what that means.
    pub processes: Vec<(OwnedFd, Stopped)>,
    creating: Option<JoinHandle<Result<Session>>>,
}

impl Opening {
    /// No other thread may be starting a process: the held command would keep its descriptors open.
    pub fn begin(tracing: &Tracing<'_>) -> Result<Self> {
        let (mut scope, process) = tracing.subject.find()?;
        let mut processes = Vec::from_iter(process.map(|pidfd| (pidfd, Stopped::Process)));
        // Forked first, so that it holds neither the run's lock nor its signal handlers.
        let command = tracing.command.as_ref().map(Held::fork).transpose()?;
        if let Some((held, command)) = command.as_ref().zip(tracing.command.as_ref()) {
            processes.push((
                pidfd_open(held.pid(), PidfdFlags::empty())?,
                Stopped::Command,
            ));
            if !command.trace_all && matches!(scope, Scope::Everything) {
                scope = Scope::Process(held.pid().as_raw_pid().unsigned_abs());
            }
        }
        let mut janitor = std::process::Command::new("/proc/self/exe");
        janitor
            .arg0("probebox")
            .arg(probebox_tracefs::JANITOR_ARGUMENT);
        let options = SessionOptions { scope, janitor };
        let tracefs = tracing.tracefs.clone();
        Ok(Self {
            command,
            processes,
            creating: Some(thread::spawn(move || Session::create(&tracefs, options))),
        })
    }

    /// Waits for the session, which has no probes yet.
    pub fn session(&mut self) -> Result<Session> {
        let creating = self.creating.take().expect("there is one session");
        creating.join().expect("creating it does not panic")
    }
}

impl Drop for Opening {
    /// A run that fails early leaves nothing in tracefs either.
    fn drop(&mut self) {
        let _ = self.creating.take().map(JoinHandle::join);
    }
}

impl Subject {
    /// Its scope, with a pidfd if it is a process. Fails if it does not exist.
    fn find(&self) -> Result<(Scope, Option<OwnedFd>)> {
        match *self {
            Self::Everything => Ok((Scope::Everything, None)),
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
