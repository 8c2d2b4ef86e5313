//! The supervisor's handle on a process that reads untrusted files for it.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use probebox_diagnostic::{Diagnostic, failed};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::Channel;
use super::decode::metered;
use super::failure::Stop;
use crate::PARSER_ARGUMENT;
use crate::limits::Limit;
use crate::wire::ParserMessage;

const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_STRUCTURE_BYTES: usize = 16 << 20;
/// For one question.
const MAX_FILES: usize = 1024;

/// A confined process that answers questions about files. It is killed and reaped on drop.
pub struct ParserProcess {
    process: Child,
    /// The same socket as the channel's, for sending files.
    socket: UnixStream,
    /// Or why the process was ended.
    channel: Result<Channel, Diagnostic>,
}

impl ParserProcess {
    /// The kernel kills it when the calling thread ends.
    pub fn spawn() -> Result<Self> {
        let (socket, theirs) = UnixStream::pair().context("cannot make a parser's socket")?;
        let process = super::start(PARSER_ARGUMENT, theirs).context("cannot start a parser")?;
        let mut channel = Channel::new(socket.try_clone()?, process.id())?;
        channel.allow(Duration::from_secs(5), Limit::CallTime);
        // If this fails, so does the first question.
        let _ = channel.send(&std::process::id());
        Ok(Self {
            process,
            socket,
            channel: Ok(channel),
        })
    }

    /// As this process's namespace numbers it.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The parser may compute for `time`, and has the files that `open` gives it. An error ends it.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
        time: Duration,
        open: &dyn Fn(&Path) -> io::Result<File>,
    ) -> Result<T> {
        let channel = self.channel.as_mut().map_err(|why| why.clone())?;
        channel.allow(time, Limit::CallTime);
        let mut converse = || {
            channel.send(question)?;
            for _ in 0..MAX_FILES {
                let frame = channel.receive_bytes(MAX_ANSWER_BYTES, Limit::MessageSize)?;
                match metered(frame, MAX_STRUCTURE_BYTES) {
                    Ok(ParserMessage::Answer(answer)) => return Ok(answer),
                    Ok(ParserMessage::Open(path)) => send_file(&self.socket, open(path.as_ref()))?,
                    Ok(ParserMessage::Unconfined(why)) => {
                        return Err(Stop::Host(anyhow!("its parser cannot be confined: {why}")));
                    }
                    Err(error) => return Err(error.downcast().map_or(Stop::Nonsense, Stop::Limit)),
                }
            }
            Err(Stop::Nonsense)
        };
        converse().map_err(|stop| {
            let why = self.end(stop, time);
            self.channel = Err(why.clone());
            why.into()
        })
    }

    fn end(&mut self, stop: Stop, time: Duration) -> Diagnostic {
        let _ = self.process.kill();
        let signal = self.process.wait().ok().and_then(|status| status.signal());
        match stop {
            Stop::Host(error) => failed(error.to_string()),
            Stop::Limit(Limit::CallTime) => failed(format!("reading it took over {time:?}")),
            Stop::Limit(_) => failed("the answer is too large").help("narrow the pattern"),
            _ if signal == Some(libc::SIGBUS) => failed("it was cut short while it was being read"),
            _ => failed("it is damaged: the process that was reading it failed"),
        }
    }
}

impl Drop for ParserProcess {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// An error number, or zero and the file.
fn send_file(socket: &UnixStream, file: io::Result<File>) -> io::Result<()> {
    let files = Vec::from_iter(file.as_ref().map(File::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let number = match &file {
        Ok(_) => {
            control.push(SendAncillaryMessage::ScmRights(&files));
            0
        }
        Err(error) => error.raw_os_error().unwrap_or(libc::EINVAL),
    };
    let number = number.to_ne_bytes();
    let message = [IoSlice::new(&number)];
    sendmsg(socket, &message, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
