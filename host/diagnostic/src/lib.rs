//! An error with a kind, a message and help.
//!
//! A [`Diagnostic`] travels inside an [`anyhow::Error`], and keeps its kind under added context.
#![deny(missing_docs)]

use std::fmt;

/// What sort of failure an error is. It decides the exit status, and whether a recipe may handle it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosticKind {
    /// Any other failure.
    Failed,
    /// A function, module, file, type or variable does not exist.
    NotFound,
    /// A place, a value or a filter is badly written, or does not fit its type.
    Invalid,
    /// The command line makes no sense.
    Usage,
    /// What was asked for exists, but cannot be had here.
    Unavailable,
    /// A grant or a budget said no.
    Refused,
    /// Whoever read the output has gone.
    OutputClosed,
}

impl DiagnosticKind {
    /// An error that holds no [`Diagnostic`] has simply [`Failed`](Self::Failed).
    pub fn of(error: &anyhow::Error) -> Self {
        (error.downcast_ref::<Diagnostic>()).map_or(Self::Failed, |it| it.kind)
    }

    /// Whether the error is of this kind.
    pub fn is(self, error: &anyhow::Error) -> bool {
        Self::of(error) == self
    }
}

/// One thing that the user can do about an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Help {
    /// Words to read.
    Advice(String),
    /// A shell command that mends the fault as it stands.
    Command(String),
}

/// It prints as the message, and then a `help:` line for each help.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// What sort of failure it is.
    pub kind: DiagnosticKind,
    /// What failed, and on what.
    pub message: String,
    /// What to do next.
    pub help: Vec<Help>,
}

macro_rules! constructors {
    ($($name:ident: $kind:ident),*) => {$(
        #[doc = concat!("A diagnostic of the kind [`DiagnosticKind::", stringify!($kind), "`].")]
        pub fn $name(message: impl Into<String>) -> Diagnostic {
            Diagnostic {
                kind: DiagnosticKind::$kind,
                message: message.into(),
                help: Vec::new(),
            }
        }
    )*};
}
constructors!(failed: Failed, not_found: NotFound, invalid: Invalid, usage: Usage);
constructors!(unavailable: Unavailable, refused: Refused, output_closed: OutputClosed);

impl Diagnostic {
    /// Adds advice.
    pub fn help(self, advice: impl Into<String>) -> Self {
        self.helps([advice.into()])
    }

    /// Adds any number of pieces of advice, such as an `Option` holds.
    pub fn helps(mut self, advice: impl IntoIterator<Item = String>) -> Self {
        self.help.extend(advice.into_iter().map(Help::Advice));
        self
    }

    /// Adds a command that mends the fault.
    pub fn command(mut self, command: impl Into<String>) -> Self {
        self.help.push(Help::Command(command.into()));
        self
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        (self.help.iter())
            .try_for_each(|(Help::Advice(text) | Help::Command(text))| write!(f, "\nhelp: {text}"))
    }
}

impl std::error::Error for Diagnostic {}

/// Advice that offers the first of a few known names that is a slip away from `wanted`.
pub fn did_you_mean(wanted: &str, known: &[&str]) -> Option<String> {
    let is_close = |name: &&&str| strsim::osa_distance(name, wanted) <= 2;
    Some(format!("did you mean `{}`?", known.iter().find(is_close)?))
}
