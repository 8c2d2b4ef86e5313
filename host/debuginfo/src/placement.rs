//! Where a probe goes, in the kernel's terms, or why there can be none.

use serde::{Deserialize, Serialize};

/// How a site relates to its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SiteKind {
    /// The start of the function's own body.
    Entry,
    /// The entry of a specialised copy, such as `f.isra.0`, whose parameters may differ.
    Clone,
    /// The entry of a tail that the compiler split off.
    Part,
    /// The start of the unlikely blocks, which are jumped to and never called.
    Cold,
    /// The start of an inlined copy.
    Inline,
    /// The start of a statement.
    Line,
    /// An instruction that was named as `FUNC+N`.
    Offset,
    /// One of the kernel's static events.
    Tracepoint,
    /// A USDT marker in a program.
    Marker,
}

impl SiteKind {
    /// The name in JSON and in the WIT.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Entry => "entry",
            Self::Clone => "clone",
            Self::Part => "part",
            Self::Cold => "cold",
            Self::Inline => "inline",
            Self::Line => "line",
            Self::Offset => "offset",
            Self::Tracepoint => "tracepoint",
            Self::Marker => "marker",
        }
    }
}

/// A site in terms that the kernel resolves to exactly one address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Placement {
    /// `offset` bytes past a symbol whose name is unique.
    Code {
        /// `None` for the kernel itself.
        module: Option<String>,
        /// The symbol, which need not be the site's function.
        anchor: String,
        /// In bytes.
        offset: u64,
        /// Present at the entry of a loaded function that has an ftrace site.
        entry: Option<FtraceEntry>,
    },
    /// A run-time address, for code that no unique symbol precedes.
    Address(u64),
    /// The event `events/GROUP/NAME` in tracefs.
    Tracepoint {
        /// Such as `sched`.
        group: String,
        /// Such as `sched_switch`.
        name: String,
    },
    /// Instructions in a program, by their offsets in its file. Only a return has more than one.
    File {
        /// In ascending order of address.
        offsets: Vec<u64>,
        /// The file offset of a marker's counter of listeners.
        semaphore: Option<u64>,
        /// Of a return whose instructions also end calls of other functions: the offset of this
        /// function's entry. A hit counts only if a call entered there at the same stack pointer.
        entry: Option<u64>,
    },
}

impl Placement {
    /// How many instructions one site in a program may have.
    pub const MAX_OFFSETS: usize = 1024;
}

/// What the mechanisms that attach to whole functions need to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FtraceEntry {
    /// The run-time address of the symbol, unless it is hidden or the target is not running.
    pub address: Option<u64>,
}

/// Why a site cannot be probed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    /// For programs to match on.
    pub reason: SkipReason,
    /// For people to read.
    pub detail: String,
}

impl Skip {
    pub(crate) fn new(reason: SkipReason, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { reason, detail }
    }
}

/// The kinds of [`Skip`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SkipReason {
    /// It is on the kernel's kprobe blacklist.
    Blacklisted,
    /// The function has no ftrace site.
    Notrace,
    /// The code is freed after start-up.
    Init,
    /// The code runs only as its module is unloaded.
    Exit,
    /// The function has no code that is known.
    NoInstance,
    /// Its return cannot be probed.
    NoReturn,
    /// A live patch replaces the function.
    Livepatched,
    /// The kernel patches this instruction itself, or cannot step over it.
    Instruction,
    /// Nothing that the kernel understands tells this function from another of its name, or nothing
    /// tells which instructions count a line.
    Ambiguous,
}

impl SkipReason {
    /// The name in JSON and in the WIT.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Blacklisted => "blacklisted",
            Self::Notrace => "notrace",
            Self::Init => "init",
            Self::Exit => "exit",
            Self::NoInstance => "no-instance",
            Self::NoReturn => "no-return",
            Self::Livepatched => "livepatched",
            Self::Instruction => "instruction",
            Self::Ambiguous => "ambiguous",
        }
    }
}
