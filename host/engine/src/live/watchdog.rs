//! Ends recording on time, from a thread that neither the recipe nor the output can hold up.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use probebox_probe::{Control, ProbeId};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::live::load::LoadSample;
use crate::live::operator::Interrupts;
use crate::report::Stopped;

const SAMPLE: Duration = Duration::from_millis(200);
/// A rate is sustained when it holds over this many samples.
const WINDOW: usize = 3;
/// How long a stopped run may take to report before its probes are disarmed under it.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Watch {
    pub control: Arc<dyn Control>,
    pub interrupts: Box<dyn Interrupts>,
    /// Descriptors that end the run, each with its reason.
    pub stops: Vec<(OwnedFd, Stopped)>,
    pub time_limit: Option<(Duration, Stopped)>,
    pub max_rate: u64,
}

#[derive(Default)]
pub(crate) struct WatchState {
    pub started: OnceLock<Instant>,
    /// Set once recording is off, with when that was.
    pub stopped: OnceLock<(Stopped, Instant)>,
    pub hottest: OnceLock<Vec<(ProbeId, u64)>>,
    /// The results are out, and the probes are being removed.
    pub closing: OnceLock<()>,
    pub failure: OnceLock<&'static str>,
}

pub(crate) struct Watchdog {
    pub state: Arc<WatchState>,
    stopped: PipeReader,
    quit: Option<PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    pub fn start(mut watch: Watch) -> Result<Self> {
        let state = Arc::new(WatchState::default());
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

/// `quitting` comes first.
fn poll_fds<'a>(
    quitting: &'a PipeReader,
    stops: impl Iterator<Item = &'a (OwnedFd, Stopped)>,
) -> Vec<PollFd<'a>> {
    let mut fds = vec![PollFd::new(quitting, PollFlags::IN)];
    fds.extend(stops.map(|(fd, reason)| match reason {
        // With no events asked for, only a reader's going away is reported.
        Stopped::OutputClosed => PollFd::new(fd, PollFlags::empty()),
        _ => PollFd::new(fd, PollFlags::IN),
    }));
    fds
}

/// Which of the descriptors is first to have something to say, within the time.
fn first_ready(fds: &mut [PollFd<'_>], timeout: Duration) -> Option<usize> {
    poll(fds, Timespec::try_from(timeout).ok().as_ref()).ok()?;
    fds.iter().position(|fd| !fd.revents().is_empty())
}

impl Watch {
    fn until_stop(&self, state: &WatchState, quitting: &PipeReader) -> Option<Stopped> {
        let mut fds = poll_fds(quitting, self.stops.iter());
        let mut samples = VecDeque::new();
        loop {
            let elapsed = state.started.get().map_or(Duration::ZERO, Instant::elapsed);
            let left = self
                .time_limit
                .map_or(SAMPLE, |(limit, _)| limit.saturating_sub(elapsed));
            match first_ready(&mut fds, left.clamp(Duration::from_millis(1), SAMPLE)) {
                Some(0) => return None,
                Some(stop) => return Some(self.stops[stop - 1].1),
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

    fn overloaded(&self, samples: &mut VecDeque<LoadSample>) -> bool {
        // A sample that cannot be read only makes the window longer.
        samples.extend(self.control.load().ok().and_then(LoadSample::now));
        let earlier = (samples.len() > WINDOW).then(|| samples.pop_front());
        (earlier.flatten().zip(samples.back()))
            .is_some_and(|(earlier, latest)| latest.rate_since(&earlier) > self.max_rate as f64)
    }

    /// Armed probes cost time even with recording off, and a stuck output must not keep them.
    fn until_quit(&mut self, state: &WatchState, reason: Stopped, quitting: &PipeReader) {
        let stopped = Instant::now();
        let mut disarm_after = Some(if reason == Stopped::MaxRate {
            Duration::ZERO
        } else {
            GRACE
        });
        let signals = self.stops.iter().filter(|it| it.1 == Stopped::Signal);
        let mut fds = poll_fds(quitting, signals);
        loop {
            if disarm_after
                .take_if(|after| stopped.elapsed() >= *after)
                .is_some()
                && state.closing.get().is_none()
            {
                let _ = self.control.disarm();
            }
            if first_ready(&mut fds, SAMPLE) == Some(0) {
                return;
            }
            self.interrupts.attend(&state.failure);
        }
    }
}
