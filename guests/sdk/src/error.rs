use std::fmt;

use crate::{ErrorKind, wit};

/// The result of anything that can fail. An error that a recipe returns ends the run.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A failure, with a message for the operator.
#[derive(Clone, Debug)]
pub struct Error {
    /// What sort of failure it is.
    pub kind: ErrorKind,
    /// What failed and on what.
    pub message: String,
}

impl Error {
    /// A request that makes no sense, such as a wrong parameter.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Invalid,
            message: message.into(),
        }
    }

    /// Any other failure.
    pub fn other(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Other,
            message: message.into(),
        }
    }

    /// Adds the next step to take.
    #[must_use]
    pub fn help(mut self, step: &str) -> Self {
        self.message.push_str("\nhelp: ");
        self.message.push_str(step);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<wit::types::Error> for Error {
    fn from(wit::types::Error { kind, message }: wit::types::Error) -> Self {
        Self { kind, message }
    }
}

impl From<Error> for wit::types::Error {
    fn from(Error { kind, message }: Error) -> Self {
        Self { kind, message }
    }
}
