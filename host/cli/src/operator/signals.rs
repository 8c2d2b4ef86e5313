//! Ends a run on a signal, or when the reader of its output goes away.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use probebox_engine::{Interrupts, Stopped};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::blocked_output::BlockedOutput;

/// Some programs send a signal twice at once; a later one is someone who will not wait.
const IMPATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Signals {
    /// Has a byte for each signal.
    caught: Option<UnixStream>,
    first: Option<Instant>,
    output: BlockedOutput,
}

impl Interrupts for Signals {
    /// From here on, signals no longer end the process.
    fn listen(&mut self) -> Result<Vec<(OwnedFd, Stopped)>> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        self.output.watch()?;
        self.caught = Some(reader.try_clone()?);
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        Ok(vec![
            (reader.into(), Stopped::Signal),
            (output, Stopped::OutputClosed),
        ])
    }

    fn attend(&mut self, failure: &OnceLock<&'static str>) {
        let is_signalled = (self.caught.as_mut()).is_some_and(|it| it.read(&mut [0; 64]).is_ok());
        if is_signalled && self.first.get_or_insert_with(Instant::now).elapsed() >= IMPATIENCE {
            // The janitor removes the probes.
            signal_hook::low_level::exit(1);
        }
        if self.output.is_stuck() {
            let _ = failure.set(
                "nothing was reading the output when the signal came, so the rest of it was not written",
            );
            let _ = self.output.give_up();
        }
    }
}
