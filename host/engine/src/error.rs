//! Which failures end a run, and which go back to the recipe.

use std::{fmt, io};

use anyhow::Result;
use probebox_diagnostic::{DiagnosticKind, output_closed};
use probebox_sandbox::protocol::{Error, ErrorKind};

/// The outer error ends the run; the inner one is the recipe's to handle.
pub(crate) type Reply<T> = Result<Result<T, Error>>;

/// Hands every failure to the recipe, except a refusal.
pub(crate) fn reply<T>(result: Result<T>) -> Reply<T> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) if DiagnosticKind::Refused.is(&error) => Err(error),
        Err(error) => Ok(Err(for_recipe(&error))),
    }
}

pub(crate) fn for_recipe(error: &anyhow::Error) -> Error {
    let kind = if DiagnosticKind::NotFound.is(error) {
        ErrorKind::NotFound
    } else if DiagnosticKind::Invalid.is(error) {
        ErrorKind::Invalid
    } else if DiagnosticKind::Unavailable.is(error) {
        ErrorKind::Unavailable
    } else {
        ErrorKind::Other
    };
    Error {
        kind,
        message: format!("{error:#}"),
    }
}

pub(crate) fn invalid_call(message: impl fmt::Display) -> Error {
    Error {
        kind: ErrorKind::Invalid,
        message: format!("{message:#}"),
    }
}

/// Tells a closed output from any other broken pipe, such as the worker's.
pub(crate) fn written(result: io::Result<()>) -> Result<()> {
    result.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => output_closed("the output was closed").into(),
        _ => anyhow::Error::new(error).context("cannot write the results"),
    })
}
