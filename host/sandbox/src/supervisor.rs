//! The supervisor's handle on the worker process.

mod allowance;
pub mod cache;
mod channel;
pub mod decode;
mod dialogue;
#[cfg(test)]
mod dialogue_tests;
mod failure;
pub mod parser;

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};

use crate::WORKER_ARGUMENT;
use crate::limits::Limits;
use crate::protocol::{self, Export, Host};
use cache::CacheEntry;
use channel::Channel;
use failure::Stop;

/// The running binary, even if its file has been replaced or its folder is closed to others.
const OWN_BINARY: &str = "/proc/self/exe";

/// A recipe in a process of its own, which is killed and reaped on drop.
pub struct Worker {
    process: Child,
    limits: Limits,
    loading: Option<JoinHandle<Result<Channel, Stop>>>,
    /// There between calls, until one fails.
    channel: Option<Channel>,
}

impl Worker {
    /// Starts the worker and returns while it compiles. The kernel kills it when the calling
    /// thread ends. `sha256` must be that of `wasm`, whose code it names in the cache.
    pub fn spawn(
        wasm: Arc<[u8]>,
        sha256: [u8; 32],
        limits: Limits,
        cache_dir: Option<&Path>,
    ) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().context("cannot make the worker's socket")?;
        let process = start(WORKER_ARGUMENT, theirs).context("cannot start the worker process")?;
        let pid = process.id();
        let cache_dir = cache_dir.map(Path::to_owned);
        let loading = thread::spawn(move || {
            let entry = cache_dir.and_then(|folder| CacheEntry::locate(&folder, &sha256));
            dialogue::load(Channel::new(ours, pid)?, &wasm, limits, entry.as_ref())
        });
        Ok(Self {
            process,
            limits,
            loading: Some(loading),
            channel: None,
        })
    }

    /// Waits until the recipe is compiled and known to fit. None of its code has run by then.
    pub fn ready(&mut self) -> Result<()> {
        if let Some(loading) = self.loading.take() {
            let loaded = loading
                .join()
                .map_err(|_| anyhow!("cannot load the recipe"))?;
            self.channel = Some(loaded.map_err(|stop| self.end(stop))?);
        }
        Ok(())
    }

    /// Runs one export, and gives what it returned. The outer error ends the worker: it is a trap,
    /// a crash, a refusal at a limit, or the host's own error unchanged.
    pub fn call(
        &mut self,
        call: Export,
        host: &mut dyn Host,
    ) -> Result<Result<(), protocol::Error>> {
        self.ready()?;
        let mut channel = self.channel.take().context("the recipe has been stopped")?;
        let returned =
            dialogue::call(&mut channel, call, host, self.limits).map_err(|stop| self.end(stop))?;
        self.channel = Some(channel);
        Ok(returned)
    }

    /// As this process's namespace numbers it.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    fn end(&mut self, stop: Stop) -> anyhow::Error {
        let _ = self.process.kill();
        let status = self.process.wait().ok();
        let mut complaint = Vec::new();
        if let Some(stderr) = self.process.stderr.take() {
            let _ = stderr.take(4096).read_to_end(&mut complaint);
        }
        stop.explain(self.limits, status, &String::from_utf8_lossy(&complaint))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        // The thread may be half-way through writing to the cache.
        let _ = self.loading.take().map(JoinHandle::join);
    }
}

/// The worker drops its privileges itself, so that it needs no right to execute the binary.
fn start(role: &str, socket: UnixStream) -> io::Result<Child> {
    let mut command = Command::new(OWN_BINARY);
    command
        .arg0("probebox")
        .arg(role)
        .env_clear()
        .current_dir("/")
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command.spawn()
}
