//! The worker's end of the socket. What it sends is gathered until it has to wait.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;

use crate::wire::{self, BUFFER_BYTES, Failure, WorkerMessage};

pub struct Link {
    socket: BufReader<UnixStream>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

impl Link {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket: BufReader::with_capacity(BUFFER_BYTES, socket),
            incoming: Vec::new(),
            outgoing: Vec::new(),
        }
    }

    pub fn send(&mut self, reply: &WorkerMessage) -> io::Result<()> {
        wire::encode(reply, &mut self.outgoing)?;
        if self.outgoing.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.outgoing.extend(wire::header(bytes.len())?);
        self.flush()?;
        self.socket.get_mut().write_all(bytes)
    }

    pub fn fail(&mut self, failure: Failure) -> io::Result<()> {
        self.send(&WorkerMessage::Failed(failure))?;
        self.flush()
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.read_frame()?;
        postcard::from_bytes(&self.incoming).map_err(io::Error::other)
    }

    pub fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        self.read_frame()?;
        Ok(std::mem::take(&mut self.incoming))
    }

    fn read_frame(&mut self) -> io::Result<()> {
        self.flush()?;
        let length = wire::read_length(&mut self.socket)?;
        wire::read_body(&mut self.socket, length, &mut self.incoming)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.get_mut().write_all(&self.outgoing)?;
        self.outgoing.clear();
        Ok(())
    }
}
