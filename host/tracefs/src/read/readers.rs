//! The threads that empty the kernel's buffers, whatever the recipe and the output are doing.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use probebox_system::proc;
use procfs_core::ProcessCGroups;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::fs::instance::available_memory;
use crate::read::buffer::RingBuffer;
use crate::read::clock::Clock;
use crate::read::queue::{SharedQueue, Tallied};

const CPUS_PER_READER: usize = 4;
const MAX_READERS: usize = 16;
const MAX_QUEUED_BYTES: u64 = 512 << 20;
/// How soon a reader notices a CPU that has come online.
const LONGEST_WAIT: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};
/// Older kernels end a wait at every record.
const PAUSE_WHEN_QUIET: Duration = Duration::from_millis(1);
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(10);

pub(crate) type FileQueue = Arc<SharedQueue<Arc<File>>>;

/// Dropping it ends the threads, which closes their buffers.
pub(crate) struct Readers {
    /// A byte in a reader's pipe says that it has been sent another queue.
    inboxes: Vec<(Sender<FileQueue>, PipeWriter)>,
    threads: Vec<JoinHandle<()>>,
    backlog: Arc<Backlog>,
}

struct Backlog {
    memory: Arc<AtomicUsize>,
    /// Past it records stay in the kernel, which counts those that it overwrites.
    limit: usize,
    /// Readable when a batch is waiting.
    ready: OwnedFd,
}

impl Readers {
    pub fn start(cpus: usize) -> io::Result<Self> {
        let mut readers = Self {
            inboxes: Vec::new(),
            threads: Vec::new(),
            backlog: Arc::new(Backlog {
                memory: Arc::default(),
                limit: (usable_memory() / 8).min(MAX_QUEUED_BYTES) as usize,
                ready: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            }),
        };
        for _ in 0..cpus.div_ceil(CPUS_PER_READER).clamp(1, MAX_READERS) {
            let ((sender, added), (bell, ringer)) = (mpsc::channel(), io::pipe()?);
            let backlog = readers.backlog.clone();
            let thread = thread::Builder::new().name("probebox-read".into());
            (readers.threads).push(thread.spawn(move || read(&added, bell, &backlog))?);
            readers.inboxes.push((sender, ringer));
        }
        Ok(readers)
    }

    /// Has one of the threads read a CPU's buffer.
    pub fn add(
        &self,
        cpu: u32,
        buffer: RingBuffer<Arc<File>>,
        tallied: Tallied,
    ) -> io::Result<FileQueue> {
        let queue = SharedQueue::new(buffer, &self.backlog.memory);
        queue.lock().tallied = tallied;
        let (sender, ringer) = &self.inboxes[cpu as usize % self.inboxes.len()];
        sender.send(queue.clone()).map_err(io::Error::other)?;
        (&*ringer).write_all(&[0])?;
        Ok(queue)
    }

    /// Readable when many records have been queued since `clear_alarm`.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.backlog.ready.as_fd()
    }

    pub fn clear_alarm(&self) {
        let _ = rustix::io::read(&self.backlog.ready, &mut [0; 8]);
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.inboxes.clear();
        self.threads.drain(..).for_each(|it| drop(it.join()));
    }
}

fn read(added: &Receiver<FileQueue>, mut bell: PipeReader, backlog: &Backlog) {
    let (clock, mut queues) = (Clock::default(), Vec::<FileQueue>::new());
    let is_full = || backlog.memory.load(Ordering::Relaxed) >= backlog.limit;
    loop {
        let file = |queue: &FileQueue| {
            let buffer = &queue.lock().buffer;
            (!buffer.is_absent).then(|| buffer.source.clone())
        };
        let files = Vec::from_iter(queues.iter().filter_map(file));
        let all = [bell.as_fd()]
            .into_iter()
            .chain(files.iter().map(AsFd::as_fd));
        let mut fds = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        // After a failure, reading does no harm.
        let _ = poll(&mut fds, Some(&LONGEST_WAIT));
        if !fds[0].revents().is_empty() && matches!(bell.read(&mut [0; 256]), Ok(0)) {
            return;
        }
        queues.extend(added.try_iter());

        // The buffers take turns, so that a busy one cannot make the others overflow.
        let (now, mut busy, mut turns) = (clock.now(), Vec::from_iter(&queues), 0);
        while !busy.is_empty() && !is_full() {
            busy.retain(|queue| {
                let mut queue = queue.lock();
                // Only the session's thread knows whether a stack can still come.
                let filled = queue.fill(now, 0);
                filled.map_err(|error| queue.failure = Some(error)) == Ok(true)
            });
            turns += 1;
        }
        if queues.iter().any(|queue| queue.lock().has_full_chunk()) {
            let _ = rustix::io::write(&backlog.ready, &1u64.to_ne_bytes());
        }
        match turns {
            _ if is_full() => thread::sleep(PAUSE_WHEN_FULL),
            ..=1 => thread::sleep(PAUSE_WHEN_QUIET),
            _ => {}
        }
    }
}

/// What the machine can spare, or our cgroups allow if that is less.
fn usable_memory() -> u64 {
    let mut least = available_memory();
    for cgroup in proc::parse::<ProcessCGroups>("/proc/self/cgroup")
        .into_iter()
        .flatten()
    {
        for folder in Path::new(&cgroup.pathname).ancestors().map(Path::display) {
            for file in [
                format!("{folder}/memory.max"),
                format!("memory{folder}/memory.limit_in_bytes"),
            ] {
                let limit = fs::read_to_string(format!("/sys/fs/cgroup/{file}"));
                least = least.min(limit.unwrap_or_default().trim().parse().unwrap_or(u64::MAX));
            }
        }
    }
    least
}
