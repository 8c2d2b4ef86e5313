//! The supervisor's end of the socket, where every wait is on the worker's clock.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::allowance::Allowance;
use super::decode::decode;
use super::failure::Stop;
use crate::limits::{Limit, MAX_MESSAGE_BYTES};
use crate::wire::{self, BUFFER_BYTES, WorkerMessage};

/// The longest that one read or write blocks.
const SLICE: Duration = Duration::from_millis(50);

/// A socket that waits for a limited time in all.
struct Timed {
    socket: UnixStream,
    allowance: Allowance,
}

impl Timed {
    fn wait(&mut self, mut io: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            self.allowance.check().map_err(io::Error::other)?;
            let started = Instant::now();
            let result = io(&self.socket);
            // Much longer than a slice means that this process was stopped, as by Ctrl-Z.
            self.allowance.spend(started.elapsed().min(4 * SLICE));
            match result {
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
        }
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(|mut socket| socket.read(buffer))
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The kernel's timeout starts afresh whenever a slow reader makes room.
        let piece = &bytes[..bytes.len().min(BUFFER_BYTES)];
        self.wait(|mut socket| socket.write(piece))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Channel {
    socket: BufReader<Timed>,
    frame: Vec<u8>,
    /// Fields that the recipe has read as numbers.
    pub usual_fields: Vec<String>,
}

impl Channel {
    pub fn new(socket: UnixStream, worker: u32) -> io::Result<Self> {
        socket.set_read_timeout(Some(SLICE))?;
        socket.set_write_timeout(Some(SLICE))?;
        let allowance = Allowance::new(worker)?;
        let timed = Timed { socket, allowance };
        Ok(Self {
            socket: BufReader::with_capacity(BUFFER_BYTES, timed),
            frame: Vec::new(),
            usual_fields: Vec::new(),
        })
    }

    /// From now on, a worker that takes longer than `time` in all exceeds `limit`.
    pub fn allow(&mut self, time: Duration, limit: Limit) {
        self.socket.get_mut().allowance.renew(time, limit);
        self.frame.clear();
        self.frame.shrink_to(4 * BUFFER_BYTES);
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), Stop> {
        self.frame.clear();
        wire::encode(message, &mut self.frame)?;
        Ok(self.socket.get_mut().write_all(&self.frame)?)
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        let socket = self.socket.get_mut();
        socket.write_all(&wire::header(bytes.len())?)?;
        Ok(socket.write_all(bytes)?)
    }

    /// The next message and its size.
    pub fn receive(&mut self) -> Result<(WorkerMessage, usize), Stop> {
        let frame = self.receive_bytes(MAX_MESSAGE_BYTES, Limit::MessageSize)?;
        match decode(frame) {
            Ok(WorkerMessage::Failed(failure)) => Err(Stop::Failed(failure)),
            Ok(reply) => Ok((reply, frame.len())),
            Err(error) => Err(error.downcast().map_or(Stop::Nonsense, Stop::Limit)),
        }
    }

    pub fn receive_bytes(&mut self, most: usize, limit: Limit) -> Result<&[u8], Stop> {
        let length = wire::read_length(&mut self.socket)?;
        if length > most {
            return Err(Stop::Limit(limit));
        }
        wire::read_body(&mut self.socket, length, &mut self.frame)?;
        Ok(&self.frame)
    }
}
