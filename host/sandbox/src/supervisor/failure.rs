//! Why a worker was ended, in words for the operator.

use std::io;
use std::process::ExitStatus;

use probebox_diagnostic::{Diagnostic, failed};

use crate::limits::{Limit, Limits};
use crate::wire::Failure;

const MAX_FRAMES: usize = 20;
const MAX_QUOTED_CHARS: usize = 400;

#[derive(Debug)]
pub enum Stop {
    Limit(Limit),
    Failed(Failure),
    Host(anyhow::Error),
    /// The worker broke the protocol.
    Nonsense,
    /// The worker's end of the socket closed.
    Gone,
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        error.downcast().map_or(Self::Gone, Self::Limit)
    }
}

impl Stop {
    /// `complaint` is the start of what the worker wrote to its standard error.
    pub fn explain(
        self,
        limits: Limits,
        status: Option<ExitStatus>,
        complaint: &str,
    ) -> anyhow::Error {
        let diagnostic = match self {
            Self::Host(error) => return error,
            Self::Limit(limit) => limit.exceeded(limits),
            Self::Failed(failure) => explain_failure(failure, limits),
            Self::Nonsense => {
                failed("the worker sent a message that makes no sense, and was killed")
                    .help("the recipe may have broken out of WebAssembly; do not run it again")
            }
            // This is all that Rust's allocator leaves behind.
            Self::Gone if complaint.contains("memory allocation of") => {
                Limit::ProcessMemory.exceeded(limits)
            }
            Self::Gone => {
                let status = status.map_or_else(String::new, |status| format!(" ({status})"));
                let words = quote(complaint);
                failed(format!("the recipe's worker process died{status} {words}").trim_end())
            }
        };
        diagnostic.into()
    }
}

fn explain_failure(failure: Failure, limits: Limits) -> Diagnostic {
    let because = |what: &str, why: String| failed(format!("{what}: {}", quote(&why)));
    match failure {
        Failure::Limit(limit) => limit.exceeded(limits),
        Failure::Unconfined(why) => because("cannot confine the worker, so no recipe is run", why),
        Failure::Malformed(why) => {
            because("the recipe is not valid WebAssembly", why).help("copy or build it again")
        }
        Failure::OtherWorld(why) => because("the recipe is a component for another world", why)
            .help("a recipe is built for the world `probebox:tracing/recipe`"),
        Failure::OtherVersion(why) => because("the recipe was built for a newer probebox", why)
            .help("upgrade probebox, or build the recipe against this version's WIT"),
        Failure::Trap { reason, frames } => {
            let mut crash = because("the recipe crashed", reason);
            for frame in frames.iter().take(MAX_FRAMES) {
                crash.message += &format!("\n    in {}", quote(frame));
            }
            crash
        }
    }
}

/// The worker's words as part of one line, where they cannot pass for the host's.
fn quote(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let spaced = words
        .filter(|word| !word.is_empty())
        .flat_map(|word| word.chars().chain([' ']));
    let line: String = spaced.take(MAX_QUOTED_CHARS).collect();
    line.trim_end().to_owned()
}
