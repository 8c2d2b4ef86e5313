//! Why a worker was ended, in words for the operator.

use std::io;
use std::process::ExitStatus;

use anyhow::anyhow;

use crate::limits::{Limit, LimitExceeded, Limits};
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
        let exceeded = |limit| LimitExceeded { limit, limits }.into();
        let failure = match self {
            Self::Host(error) => return error,
            Self::Limit(limit) => return exceeded(limit),
            Self::Nonsense => {
                return anyhow!(
                    "the worker sent a message that makes no sense, and was killed\n\
                     help: the recipe may have broken out of WebAssembly; do not run it again"
                );
            }
            // This is all that Rust's allocator leaves behind.
            Self::Gone if complaint.contains("memory allocation of") => {
                return exceeded(Limit::ProcessMemory);
            }
            Self::Gone => {
                let status = status
                    .map(|status| format!(" ({status})"))
                    .unwrap_or_default();
                let message = format!(
                    "the recipe's worker process died{status} {}",
                    quote(complaint)
                );
                return anyhow!("{}", message.trim_end());
            }
            Self::Failed(failure) => failure,
        };
        match failure {
            Failure::Limit(limit) => exceeded(limit),
            Failure::Unconfined(why) => {
                anyhow!(
                    "cannot confine the worker, so no recipe is run: {}",
                    quote(&why)
                )
            }
            Failure::Malformed(why) => anyhow!(
                "the recipe is not valid WebAssembly: {}\nhelp: copy or build it again",
                quote(&why)
            ),
            Failure::OtherWorld(why) => anyhow!(
                "the recipe is a component for another world: {}\n\
                 help: a recipe is built for the world `probebox:tracing/recipe`",
                quote(&why)
            ),
            Failure::OtherVersion(why) => anyhow!(
                "the recipe was built for a newer probebox: {}\n\
                 help: upgrade probebox, or build the recipe against this version's WIT",
                quote(&why)
            ),
            Failure::Trap { reason, frames } => {
                let mut message = format!("the recipe crashed: {}", quote(&reason));
                for frame in frames.iter().take(MAX_FRAMES) {
                    message += &format!("\n    in {}", quote(frame));
                }
                anyhow!(message)
            }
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
