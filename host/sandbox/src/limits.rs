//! What a recipe may use, and what the operator is told when it wants more.

use std::fmt;
use std::time::Duration;

use probebox_diagnostic::{Diagnostic, refused};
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
    /// How long the worker may compute while it loads the recipe.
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
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Limit {}

impl Limit {
    /// The refusal of a recipe that was stopped here, with how to raise the limit.
    pub(crate) fn exceeded(self, limits: Limits) -> Diagnostic {
        if let (Self::ProcessMemory, Some(bytes)) = (self, address_space_limit()) {
            let kib = bytes / 1024;
            let what = format!("the recipe's worker ran out of memory under `ulimit -v {kib}`");
            return refused(what).help("raise that limit; if it is ample, raise --max-memory");
        }
        let mib = |bytes: usize| format!("{} MiB", bytes / MIB);
        let memory = format!("{} MiB", limits.max_memory as f64 / MIB as f64);
        let (name, extent) = match self {
            Self::Memory => ("memory", memory),
            Self::ProcessMemory => ("worker's memory", memory + " plus the compiler's share"),
            Self::Stack => ("stack", mib(STACK_BYTES)),
            Self::Instances => {
                let rest = format!("{MAX_MEMORIES} memories and {MAX_TABLES} tables");
                ("instance", format!("{MAX_INSTANCES} instances, {rest}"))
            }
            Self::Handles => ("handle", format!("{MAX_HANDLES} live resources")),
            Self::MessageSize => {
                let (all, part) = (mib(MAX_MESSAGE_BYTES), mib(MAX_STRUCTURE_BYTES));
                let extent = format!("{all} handed over at once, {part} of it outside strings");
                ("message size", extent)
            }
            Self::NameLength => (
                "name length",
                format!("{MAX_NAME_BYTES} bytes for a place, an expression or a name"),
            ),
            Self::Parts => (
                "list length",
                format!("{MAX_PARTS} values, filters, keys, patterns or columns"),
            ),
            Self::CallOutput => {
                let rest = format!("or {}, in one call", mib(MAX_CALL_BYTES));
                (
                    "output",
                    format!("{MAX_CALL_ITEMS} lines and requests, {rest}"),
                )
            }
            Self::CallTime => ("call time", format!("{:?}", limits.call_time)),
            Self::AnswerTime => {
                let rest =
                    format!("in one call, which is {ANSWER_TIME_FACTOR} times the call time");
                ("look-up time", format!("{:?} {rest}", limits.answer_time()))
            }
            Self::CompileTime => ("compile time", format!("{:?}", limits.compile_time)),
            Self::CodeSize => ("code size", mib(MAX_CODE_BYTES) + " once compiled"),
        };
        let help = match self {
            Self::Memory | Self::ProcessMemory => "--max-memory raises it",
            Self::CallTime | Self::AnswerTime => "`max-call-time` in the policy raises it",
            Self::CompileTime => "`max-compile-time` in the policy raises it",
            _ => "this limit is fixed, so the recipe has to change",
        };
        refused(format!("the recipe exceeded the {name} limit of {extent}")).help(help)
    }
}
