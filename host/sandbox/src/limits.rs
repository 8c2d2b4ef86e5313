//! What a recipe may use, and what the operator is told when it wants more.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const MIB: usize = 1 << 20;

pub const STACK_BYTES: usize = MIB;
pub const MAX_INSTANCES: usize = 100;
pub const MAX_MEMORIES: usize = 8;
pub const MAX_TABLES: usize = 100;
pub const MAX_HANDLES: usize = 10_000;
/// Of one import's arguments, both as lifted from the guest and as sent.
pub const MAX_MESSAGE_BYTES: usize = 32 * MIB;
/// Of one message, apart from its strings. A byte of these can decode to a few dozen.
pub const MAX_STRUCTURE_BYTES: usize = 4 * MIB;
/// Of a place, an expression, a name or a unit.
pub const MAX_NAME_BYTES: usize = 4096;
/// Of the values, filters, keys, patterns or columns of one resource.
pub const MAX_PARTS: usize = 256;
/// Of the requests, lines, rows and printed events of one call.
pub const MAX_CALL_ITEMS: usize = 2_000_000;
pub const MAX_CALL_BYTES: usize = 256 * MIB;
pub const MAX_CODE_BYTES: usize = 256 * MIB;
/// The host works this many times `call_time` on one call's questions.
const ANSWER_TIME_FACTOR: u32 = 12;

/// What `ulimit -v` has set, in bytes. The worker inherits it.
pub(crate) fn address_space_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::As).current
}

/// The limits that an operator can set.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes of all memories and tables, and of what the recipe's resources hold.
    pub max_memory: u64,
    /// How long the recipe may compute during one call.
    pub call_time: Duration,
    pub compile_time: Duration,
}

impl Limits {
    pub(crate) fn answer_time(&self) -> Duration {
        self.call_time.saturating_mul(ANSWER_TIME_FACTOR)
    }

    /// What the whole worker may allocate: the recipe's share, and the compiler's.
    pub(crate) fn process_memory(&self, wasm_bytes: usize) -> u64 {
        let compiler = (256 * MIB + wasm_bytes.saturating_mul(96)).min(2048 * MIB);
        self.max_memory.saturating_add(compiler as u64)
    }
}

/// Names a limit. The worker reports only this, and the supervisor supplies the words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    ProcessMemory,
    Stack,
    Instances,
    Handles,
    MessageSize,
    NameLength,
    Parts,
    CallOutput,
    CallTime,
    AnswerTime,
    CompileTime,
    CodeSize,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory limit",
            Self::ProcessMemory => "worker's memory limit",
            Self::Stack => "stack limit",
            Self::Instances => "instance limit",
            Self::Handles => "handle limit",
            Self::MessageSize => "message size limit",
            Self::NameLength => "name length limit",
            Self::Parts => "list length limit",
            Self::CallOutput => "output limit",
            Self::CallTime => "call time limit",
            Self::AnswerTime => "look-up time limit",
            Self::CompileTime => "compile time limit",
            Self::CodeSize => "code size limit",
        })
    }
}

impl std::error::Error for Limit {}

/// A recipe was stopped at a limit. The message names it, and how to raise it.
#[derive(Debug)]
pub struct LimitExceeded {
    pub(crate) limit: Limit,
    pub(crate) limits: Limits,
}

impl fmt::Display for LimitExceeded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { limit, limits } = self;
        if let (Limit::ProcessMemory, Some(bytes)) = (limit, address_space_limit()) {
            return write!(
                f,
                "the recipe's worker ran out of memory under `ulimit -v {}`\n\
                 help: raise that limit; if it is ample, raise --max-memory",
                bytes / 1024
            );
        }
        let mib = |bytes: usize| format!("{} MiB", bytes / MIB);
        let memory = format!("{} MiB", limits.max_memory as f64 / MIB as f64);
        let extent = match limit {
            Limit::Memory => format!("of {memory}"),
            Limit::ProcessMemory => format!("of {memory} plus the compiler's share"),
            Limit::Stack => format!("of {}", mib(STACK_BYTES)),
            Limit::Instances => format!(
                "of {MAX_INSTANCES} instances, {MAX_MEMORIES} memories and {MAX_TABLES} tables"
            ),
            Limit::Handles => format!("of {MAX_HANDLES} live resources"),
            Limit::MessageSize => format!(
                "of {} handed over at once, {} of it outside strings",
                mib(MAX_MESSAGE_BYTES),
                mib(MAX_STRUCTURE_BYTES)
            ),
            Limit::NameLength => {
                format!("of {MAX_NAME_BYTES} bytes for a place, an expression or a name")
            }
            Limit::Parts => format!("of {MAX_PARTS} values, filters, keys, patterns or columns"),
            Limit::CallOutput => format!(
                "of {MAX_CALL_ITEMS} lines and requests, or {}, in one call",
                mib(MAX_CALL_BYTES)
            ),
            Limit::CallTime => format!("of {:?}", limits.call_time),
            Limit::AnswerTime => format!(
                "of {:?} in one call, which is {ANSWER_TIME_FACTOR} times the call time",
                limits.answer_time()
            ),
            Limit::CompileTime => format!("of {:?}", limits.compile_time),
            Limit::CodeSize => format!("of {} once compiled", mib(MAX_CODE_BYTES)),
        };
        let help = match limit {
            Limit::Memory | Limit::ProcessMemory => "--max-memory raises it",
            Limit::CallTime | Limit::AnswerTime => "`max-call-time` in the policy raises it",
            Limit::CompileTime => "`max-compile-time` in the policy raises it",
            _ => "this limit is fixed, so the recipe has to change",
        };
        write!(f, "the recipe exceeded the {limit} {extent}\nhelp: {help}")
    }
}

impl std::error::Error for LimitExceeded {}
