//! The `-c` command: forked early so that its pid can be traced, and stopped until the probes are armed.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result};
use probebox_engine::TracedCommand;
use probebox_system::proc;
use rustix::process::{Gid, Pid, Signal, Uid, WaitId, WaitIdOptions};
use uzers::os::unix::UserExt;

use super::sudo::invoking_ids;

pub struct StoppedChild {
    pid: Pid,
    /// `spawn` returns only once the child has executed the shell.
    spawning: Option<Receiver<io::Result<Child>>>,
    running: Option<Child>,
}

impl StoppedChild {
    pub fn fork(line: &str, stdout_to_stderr: bool) -> Result<Self> {
        let mut shell = process::Command::new("/bin/sh");
        shell.args(["-c", line]);
        if stdout_to_stderr {
            shell.stdout(io::stderr());
        }
        let identity = sudo_identity(&mut shell)?;
        let (mut pid_reader, pid_writer) = io::pipe()?;
        let hold = move || -> io::Result<()> {
            if let Some((uid, gid, groups)) = &identity {
                rustix::thread::set_thread_groups(groups)?;
                rustix::thread::set_thread_res_gid(*gid, *gid, *gid)?;
                rustix::thread::set_thread_res_uid(*uid, *uid, *uid)?;
            }
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            let pid = rustix::process::getpid();
            rustix::io::write(&pid_writer, &pid.as_raw_pid().to_ne_bytes())?;
            rustix::process::kill_process(pid, Signal::STOP)?;
            Ok(rustix::process::set_parent_process_death_signal(None)?)
        };
        // SAFETY: the closure only makes system calls; it takes no lock and allocates nothing.
        unsafe { shell.pre_exec(hold) };
        let (spawned, spawning) = mpsc::channel();
        thread::spawn(move || {
            let child = shell.spawn();
            drop(shell);
            let _ = spawned.send(child);
            // The run leaves out this thread's hits by its id, which must therefore never go to another.
            loop {
                thread::park();
            }
        });
        let mut pid = [0; 4];
        if let Err(error) = pid_reader.read_exact(&mut pid) {
            let cause = spawning.recv().ok().and_then(Result::err);
            return Err(cause.unwrap_or(error)).context("cannot start the command");
        }
        let pid = Pid::from_raw(i32::from_ne_bytes(pid)).context("the command has no pid")?;
        let child = Self {
            pid,
            spawning: Some(spawning),
            running: None,
        };
        // Only once it has stopped is it sure to do nothing that a probe would count.
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), stopped))?;
        Ok(child)
    }
}

impl TracedCommand for StoppedChild {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn release(&mut self) -> Result<()> {
        if let Some(spawning) = self.spawning.take() {
            rustix::process::kill_process(self.pid, Signal::CONT)?;
            let spawned = spawning.recv().expect("spawning does not panic");
            self.running = Some(spawned.context("cannot run /bin/sh")?);
        }
        Ok(())
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.running.as_mut()?.try_wait().ok()?
    }
}

impl Drop for StoppedChild {
    /// A command does not outlive the run that it was started for.
    fn drop(&mut self) {
        let signal = if self.spawning.is_some() {
            Signal::KILL
        } else {
            Signal::TERM
        };
        if self.status().is_none() {
            // The shell does not pass a signal on to what it has started.
            let family = proc::family(self.pid.as_raw_pid().unsigned_abs());
            for pid in family.filter_map(|pid| Pid::from_raw(pid as i32)) {
                let _ = rustix::process::kill_process(pid, signal);
            }
        }
    }
}

/// Under sudo: the invoking user's ids, with their names put in the command's environment.
fn sudo_identity(shell: &mut process::Command) -> Result<Option<(Uid, Gid, Vec<Gid>)>> {
    let Some((uid, gid)) = invoking_ids()? else {
        return Ok(None);
    };
    let mut groups = vec![Gid::from_raw(gid)];
    if let Some(user) = uzers::get_user_by_uid(uid) {
        shell
            .env("HOME", user.home_dir())
            .env("USER", user.name())
            .env("LOGNAME", user.name());
        let named = uzers::get_user_groups(user.name(), gid).unwrap_or_default();
        groups.extend(named.iter().map(|group| Gid::from_raw(group.gid())));
    }
    Ok(Some((Uid::from_raw(uid), Gid::from_raw(gid), groups)))
}
