//! A process that is confined like the worker, and reads the files that the supervisor hands it.

use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::confine::confine_parser;
use crate::wire::{self, ParserMessage};

/// The other end of a [`ParserProcess`](crate::ParserProcess).
#[derive(Clone)]
pub struct ParserSocket(Arc<Mutex<UnixStream>>);

/// The whole life of a parser. `serve` runs confined, and may use rayon.
pub fn parser_main(serve: fn(ParserSocket) -> io::Result<()>) -> ExitCode {
    let asker = ParserSocket(Arc::new(Mutex::new(super::take_socket())));
    // The supervisor ends a healthy parser by killing it.
    let _ = asker
        .question()
        .and_then(|supervisor| match confine_parser(supervisor) {
            Ok(threads) => threads.install(|| serve(asker)),
            Err(error) => send(
                &asker.socket(),
                &ParserMessage::<()>::Unconfined(format!("{error:#}")),
            ),
        });
    ExitCode::FAILURE
}

impl ParserSocket {
    fn socket(&self) -> MutexGuard<'_, UnixStream> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the next one.
    pub fn question<T: DeserializeOwned>(&self) -> io::Result<T> {
        let (socket, mut body) = (&mut *self.socket(), Vec::new());
        let length = wire::read_length(socket)?;
        wire::read_body(socket, length, &mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }

    /// Each question gets exactly one.
    pub fn answer(&self, answer: &impl Serialize) -> io::Result<()> {
        send(&self.socket(), &ParserMessage::Answer(answer))
    }

    /// Only between a question and its answer.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let socket = self.socket();
        send(&socket, &ParserMessage::<()>::Open(path.into()))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut number = [0; 4];
        let mut message = [IoSliceMut::new(&mut number)];
        recvmsg(&*socket, &mut message, &mut control, RecvFlags::empty())?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        file.map(File::from)
            .ok_or_else(|| io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut frame = Vec::new();
    wire::encode(message, &mut frame)?;
    socket.write_all(&frame)
}
