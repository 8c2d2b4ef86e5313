//! Which failures end a run, and which go back to the recipe.

use std::{fmt, io};

use anyhow::Result;
use probebox_debuginfo::{Invalid, NotFound};
use probebox_policy::Refusal;
use probebox_sandbox::protocol::{Error, ErrorKind};

/// The operator asked for something that makes no sense, such as a malformed place.
#[derive(Debug)]
pub struct Usage(pub String);

/// What was asked for exists, but cannot be had here.
#[derive(Debug)]
pub(crate) struct Unavailable(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}
impl std::error::Error for Unavailable {}

/// The outer error ends the run; the inner one is the recipe's to handle.
pub(crate) type Reply<T> = Result<Result<T, Error>>;

/// Hands every failure to the recipe, except a refusal.
pub(crate) fn reply<T>(result: Result<T>) -> Reply<T> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.is::<Refusal>() => Err(error),
        Err(error) => Ok(Err(for_recipe(&error))),
    }
}

pub(crate) fn for_recipe(error: &anyhow::Error) -> Error {
    let kind = if error.is::<NotFound>() {
        ErrorKind::NotFound
    } else if error.is::<Invalid>() {
        ErrorKind::Invalid
    } else if error.is::<Unavailable>() {
        ErrorKind::Unavailable
    } else {
        ErrorKind::Other
    };
    Error {
        kind,
        message: format!("{error:#}"),
    }
}

pub(crate) fn invalid(message: impl fmt::Display) -> Error {
    Error {
        kind: ErrorKind::Invalid,
        message: format!("{message:#}"),
    }
}

/// Whoever read the output has gone.
#[derive(Debug)]
pub struct OutputClosed;

impl fmt::Display for OutputClosed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for OutputClosed {}

/// Tells a closed output from any other broken pipe, such as the worker's.
pub(crate) fn written(result: io::Result<()>) -> Result<()> {
    result.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write the results"),
    })
}
