//! What a query finds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::dwarf::DieId;
use crate::image::Image;

/// One point in the code that a place stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The name in the source. A wildcard lists a fragment under its own symbol.
    pub function: String,
    /// Every other name of this code.
    pub aliases: Vec<String>,
    /// The function that an inlined copy is in.
    pub container: Option<String>,
    /// Every other name of the container.
    pub container_aliases: Vec<String>,
    /// The symbol that the probe lands in.
    pub symbol: String,
    /// How far into `symbol` it lands.
    pub offset: u64,
    /// `vmlinux`, a module's name, or a program's path.
    pub module: String,
    pub section: String,
    /// The link-time address; in a module, the distance from the section's start. Zero if unknown.
    pub address: u64,
    pub kind: SiteKind,
    pub is_return: bool,
    pub placement: Result<Placement, Skip>,
    /// For the caller to know the site again by, after it has been through serde. It starts as 0.
    pub handle: u32,
    /// Absent for a tracepoint, and for a function without code.
    #[serde(skip)]
    pub(crate) code: Option<Code>,
}

impl Site {
    pub fn is_in_program(&self) -> bool {
        self.module.starts_with('/')
    }

    pub(crate) fn without_code(
        function: String,
        module: String,
        kind: SiteKind,
        placement: Result<Placement, Skip>,
    ) -> Self {
        Self {
            symbol: function.clone(),
            function,
            aliases: Vec::new(),
            container_aliases: Vec::new(),
            container: None,
            offset: 0,
            module,
            section: String::new(),
            address: 0,
            kind,
            is_return: false,
            placement,
            handle: 0,
            code: None,
        }
    }
}

/// How to find a site again in its image.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub image: Arc<Image>,
    /// The image address of the probed instruction.
    pub pc: u64,
    /// The image address of the symbol around it.
    pub start: u64,
    /// Whether calls arrive here, with registers and stack as the caller left them.
    pub at_entry: bool,
    /// The inlined copy that the site stands for or is in, if it is not the body itself.
    pub die: Option<DieId>,
    /// The line, if the site was found by one.
    pub line: Option<u32>,
}

/// How a site relates to its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SiteKind {
    Entry,
    /// The entry of a specialised copy, such as `f.isra.0`, whose parameters may differ.
    Clone,
    /// The entry of a tail that the compiler split off.
    Part,
    /// The start of the unlikely blocks, which are jumped to and never called.
    Cold,
    Inline,
    Line,
    Offset,
    Tracepoint,
    /// A USDT marker in a program.
    Marker,
}

impl SiteKind {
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
        module: Option<String>,
        anchor: String,
        offset: u64,
        /// Present at the entry of a loaded function that has an ftrace site.
        entry: Option<FtraceEntry>,
    },
    /// A run-time address, for code that no unique symbol precedes.
    Address(u64),
    Tracepoint {
        group: String,
        name: String,
    },
    /// Instructions in a program, by their offsets in its file. Only a return has more than one.
    File {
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
    pub reason: SkipReason,
    pub detail: String,
}

impl Skip {
    pub(crate) fn new(reason: SkipReason, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { reason, detail }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SkipReason {
    Blacklisted,
    Notrace,
    Init,
    Exit,
    NoInstance,
    NoReturn,
    Livepatched,
    /// The kernel patches this instruction itself, or cannot step over it.
    Instruction,
    /// Nothing that the kernel understands tells this function from another of its name, or nothing
    /// tells which instructions count a line.
    Ambiguous,
}

impl SkipReason {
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

/// The answer to a query.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Found {
    pub sites: Vec<Site>,
    /// What the user should know about the answer, such as that inlined copies cannot be seen.
    pub notes: Vec<String>,
}

/// A position in the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// Relative to the build's top folder, where the debug info allows.
    pub file: String,
    pub line: u32,
}

/// The lines of one function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionLines {
    pub function: String,
    pub module: String,
    pub file: String,
    /// The line of the declaration, from which `FUNC:N` counts.
    pub first: u32,
    pub last: u32,
    /// The lines that have code, in order.
    pub probeable: Vec<u32>,
}

/// A run-time address in terms of symbols.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SymbolOffset {
    pub symbol: String,
    pub offset: u64,
    /// `vmlinux`, a module's name, or a program's path.
    pub module: String,
}

/// How to get from one frame of a program's stack to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unwind {
    Unknown,
    Outermost,
    Caller {
        /// Whether `cfa` counts from the frame pointer, or else from the stack pointer.
        from_bp: bool,
        /// The caller's stack pointer, from which the other two count.
        cfa: i64,
        return_address: i64,
        /// Where the caller's frame pointer is saved, unless it is unchanged.
        bp: Option<i64>,
    },
}
