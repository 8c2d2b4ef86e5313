//! What crosses the socket: frames of a 32-bit length and that many bytes.
//!
//! The supervisor sends [`Setup`] and any frame of code. The worker says that it is ready, and then
//! sends a frame with the compiled code if that was asked for. From there on the supervisor names an
//! `Export`, and sends an `Answer` to each question until that has returned. A call's frame also
//! holds [`Columns`].

use std::ffi::OsString;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use crate::limits::{Limit, Limits};
use crate::protocol::{Action, Answer, Error, Question};

/// How much either side reads, and the worker gathers, between system calls.
pub const BUFFER_BYTES: usize = 64 << 10;
/// Of the CRC-32 that follows the code in a file of the cache.
pub const CHECKSUM_BYTES: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub limits: Limits,
    pub process_memory: u64,
    pub supervisor: u32,
    pub code: CodeSource,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum CodeSource {
    /// It is in the frame after [`Setup`].
    Wasm { send_back: bool },
    /// It is in this file of the cache.
    Compiled(OsString),
}

/// By field, the answers to `Question::Numbers` that the recipe is expected to want.
pub type Columns = Vec<(String, Answer)>;

/// Anything that the worker says.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerMessage {
    /// The recipe is loaded, and none of it has run.
    Ready,
    /// The worker now waits for the answer.
    Question(Question),
    /// The worker does not wait.
    Action(Action),
    /// The export has returned this.
    Returned(Result<(), Error>),
    /// The worker's last words.
    Failed(Failure),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    Limit(Limit),
    Unconfined(String),
    Malformed(String),
    OtherWorld(String),
    /// It uses a part of the interface that this version lacks.
    OtherVersion(String),
    Trap {
        reason: String,
        frames: Vec<String>,
    },
}

/// Anything that a parser says. It is sent the supervisor's pid, and then questions.
#[derive(Serialize, Deserialize)]
pub enum ParserMessage<T> {
    Answer(T),
    /// The reply is no frame, but an error number with the file attached.
    Open(OsString),
    Unconfined(String),
}

pub fn header(length: usize) -> io::Result<[u8; 4]> {
    Ok(u32::try_from(length)
        .map_err(io::Error::other)?
        .to_le_bytes())
}

/// Appends a message's frame.
pub fn encode(message: &impl Serialize, frames: &mut Vec<u8>) -> io::Result<()> {
    let start = frames.len();
    frames.extend([0; 4]);
    postcard::to_io(message, &mut *frames).map_err(io::Error::other)?;
    let header = header(frames.len() - start - 4)?;
    frames[start..start + 4].copy_from_slice(&header);
    Ok(())
}

pub fn read_length(from: &mut impl Read) -> io::Result<usize> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    Ok(u32::from_le_bytes(header) as usize)
}

/// Replaces `body` with the next `length` bytes. It grows as they arrive, not as promised.
pub fn read_body(from: &mut impl Read, length: usize, body: &mut Vec<u8>) -> io::Result<()> {
    body.clear();
    if from.take(length as u64).read_to_end(body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

/// Sends a column of numbers as one block of memory, instead of number by number.
pub mod block {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(numbers: &[i64], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytemuck::cast_slice(numbers))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<i64>, D::Error> {
        <&[u8]>::deserialize(from).map(bytemuck::pod_collect_to_vec)
    }
}
