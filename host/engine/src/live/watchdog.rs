//! Ends recording on time, from a thread that neither the recipe nor the output can hold up.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use probebox_probe::ProbeId;
use probebox_tracefs::Control;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::live::blocked_output::BlockedOutput;
use crate::report::Stopped;

const SAMPLE: Duration = Duration::from_millis(200);
/// A rate is sustained when it holds over this many samples.
const WINDOW: usize = 3;
/// Some programs send a signal twice at once; a later one is someone who will not wait.
const IMPATIENCE: Duration = Duration::from_secs(1);
/// How long a stopped run may take to report before its probes are disarmed under it.
const GRACE: Duration = Duration::from_secs(2);

/// Ending signals, as bytes on a socket. From here on they no longer end the process.
pub(crate) fn catch_signals() -> Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(reader)
}

pub(crate) struct Watch {
    pub control: Control,
    pub signals: UnixStream,
    pub output: BlockedOutput,
    /// Descriptors that tell of a process's end, each with what that means.
    pub processes: Vec<(OwnedFd, Stopped)>,
    pub time_limit: Option<(Duration, Stopped)>,
    pub max_rate: u64,
}

#[derive(Default)]
pub(crate) struct State {
    pub started: OnceLock<Instant>,
    /// Set once recording is off, with when that was.
    pub stopped: OnceLock<(Stopped, Instant)>,
    pub hottest: OnceLock<Vec<(ProbeId, u64)>>,
    /// The results are out, and the probes are being removed.
    pub closing: OnceLock<()>,
    pub output_given_up: OnceLock<()>,
}

pub(crate) struct Watchdog {
    pub state: Arc<State>,
    stopped: PipeReader,
    quit: Option<PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    pub fn start(mut watch: Watch) -> Result<Self> {
        let state = Arc::new(State::default());
        let (stopped, announce) = io::pipe()?;
        let (quitting, quit) = io::pipe()?;
        let shared = state.clone();
        let thread = thread::Builder::new()
            .name("probebox-watch".into())
            .spawn(move || {
                if let Some(reason) = watch.until_stop(&shared, &quitting) {
                    watch.control.stop();
                    if reason == Stopped::MaxRate {
                        let _ = shared
                            .hottest
                            .set(watch.control.hottest().unwrap_or_default());
                    }
                    let _ = shared.stopped.set((reason, Instant::now()));
                    drop(announce);
                    watch.until_quit(&shared, reason, &quitting);
                }
            })?;
        Ok(Self {
            state,
            stopped,
            quit: Some(quit),
            thread: Some(thread),
        })
    }

    /// Becomes readable once recording has been stopped.
    pub fn stopped_fd(&self) -> BorrowedFd<'_> {
        self.stopped.as_fd()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.quit = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Which of the descriptors is first to have something to say, within the time.
fn first_ready(fds: &mut [PollFd<'_>], timeout: Duration) -> Option<usize> {
    poll(fds, Timespec::try_from(timeout).ok().as_ref()).ok()?;
    fds.iter().position(|fd| !fd.revents().is_empty())
}

impl Watch {
    fn until_stop(&self, state: &State, quitting: &PipeReader) -> Option<Stopped> {
        let stdout = io::stdout();
        let mut fds = vec![
            PollFd::new(quitting, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        // With no events asked for, only a reader's going away is reported.
        fds.push(PollFd::new(&stdout, PollFlags::empty()));
        fds.extend(
            self.processes
                .iter()
                .map(|(pidfd, _)| PollFd::new(pidfd, PollFlags::IN)),
        );
        let mut samples = VecDeque::new();
        loop {
            let elapsed = state.started.get().map_or(Duration::ZERO, Instant::elapsed);
            let left = self
                .time_limit
                .map_or(SAMPLE, |(limit, _)| limit.saturating_sub(elapsed));
            match first_ready(&mut fds, left.clamp(Duration::from_millis(1), SAMPLE)) {
                Some(0) => return None,
                Some(1) => return Some(Stopped::Signal),
                Some(2) => return Some(Stopped::OutputClosed),
                Some(process) => return Some(self.processes[process - 3].1),
                None => {}
            }
            let Some(started) = state
                .started
                .get()
                .filter(|_| state.closing.get().is_none())
            else {
                continue;
            };
            if let Some((_, reason)) = self
                .time_limit
                .filter(|(limit, _)| started.elapsed() >= *limit)
            {
                return Some(reason);
            }
            if self.overloaded(&mut samples) {
                return Some(Stopped::MaxRate);
            }
        }
    }

    fn overloaded(&self, samples: &mut VecDeque<(Instant, probebox_tracefs::Load)>) -> bool {
        // A sample that cannot be read only makes the window longer.
        samples.extend(self.control.load().ok().map(|load| (Instant::now(), load)));
        let Some((now, latest)) = samples.back().cloned().filter(|_| samples.len() > WINDOW) else {
            return false;
        };
        samples.pop_front().is_some_and(|(then, earlier)| {
            latest.busiest_cpu_since(&earlier) as f64
                > self.max_rate as f64 * (now - then).as_secs_f64()
        })
    }

    /// Armed probes cost time even with recording off, and a stuck output must not keep them.
    fn until_quit(&mut self, state: &State, reason: Stopped, quitting: &PipeReader) {
        let stopped = Instant::now();
        let mut signalled = None;
        let mut disarm_after = Some(if reason == Stopped::MaxRate {
            Duration::ZERO
        } else {
            GRACE
        });
        let mut fds = [
            PollFd::new(quitting, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        loop {
            if disarm_after
                .take_if(|after| stopped.elapsed() >= *after)
                .is_some()
                && state.closing.get().is_none()
            {
                let _ = self.control.disarm();
            }
            if self.output.is_stuck() {
                let _ = state.output_given_up.set(());
                let _ = self.output.give_up();
            }
            match first_ready(&mut fds, SAMPLE) {
                Some(0) => return,
                Some(_) => {
                    let _ = (&self.signals).read(&mut [0; 64]);
                    if signalled.get_or_insert_with(Instant::now).elapsed() >= IMPATIENCE {
                        // The janitor removes the probes.
                        signal_hook::low_level::exit(1);
                    }
                }
                None => {}
            }
        }
    }
}
