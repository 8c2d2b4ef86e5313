//! What a caller asks for: places, reads and filters. None of it names a mechanism.

use std::fs::File;
use std::sync::Arc;

use crate::{Base, Deref, FetchType};

/// One site to watch, and what to record there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// What people call the site. Usually its function's name, though it may be any text.
    pub name: String,
    pub place: Place,
    /// Fire when the function entered at `place` returns.
    pub returns: bool,
    /// Set when `place` is the entry of a loaded function that has an ftrace site.
    pub function: Option<Function>,
    pub reads: Vec<Read>,
    pub filter: Option<Filter>,
    /// Record the kernel's stack.
    pub stack: bool,
    /// In a program, copy the top of the thread's stack.
    pub user_stack: bool,
    /// Only a total is wanted. Such a probe has no reads, filter or stack.
    pub count_only: bool,
    /// Set when the caller joins an entry and a return into one call, which losses then count once.
    /// The return's probe comes directly after the entry's.
    pub half: Option<Half>,
    /// Its hits only add values to another probe's, so they are no calls to count. It has no stack.
    pub is_aside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Half {
    Entry,
    Return,
}

impl Probe {
    /// A probe that records plain hits.
    pub fn new(name: impl Into<String>, place: Place) -> Self {
        Self {
            name: name.into(),
            place,
            returns: false,
            function: None,
            reads: Vec::new(),
            filter: None,
            stack: false,
            user_stack: false,
            count_only: false,
            half: None,
            is_aside: false,
        }
    }

    /// Whether each of its hits stands for a call.
    pub fn counts_as_call(&self) -> bool {
        self.half != Some(Half::Return) && !self.is_aside
    }
}

/// A probe's number in its session. Every probe given to `arm` takes the next one, refused or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProbeId(pub u32);

impl ProbeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// `offset` bytes past a symbol whose name is unique in the kernel, or in `module`.
    Code {
        module: Option<String>,
        anchor: String,
        offset: u64,
    },
    /// A run-time address.
    Address(u64),
    Tracepoint {
        group: String,
        name: String,
    },
    /// Instructions in a program or a library. Running any of them is a hit.
    File {
        file: ProgramFile,
        offsets: Vec<u64>,
        /// The offset of a counter that the kernel raises while the probe is armed.
        semaphore: Option<u64>,
    },
}

impl Place {
    pub fn is_in_kernel_code(&self) -> bool {
        matches!(self, Self::Code { .. } | Self::Address(_))
    }
}

/// The kernel is handed the open file, so what its path has come to mean since does not matter.
#[derive(Clone, Debug)]
pub struct ProgramFile {
    /// For people.
    pub path: Arc<str>,
    pub file: Arc<File>,
}

impl PartialEq for ProgramFile {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
    }
}

impl Eq for ProgramFile {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Every symbol at the function's address: ftrace knows it by just one of them.
    pub names: Vec<String>,
    pub module: Option<String>,
    /// The run-time address, if known.
    pub address: Option<u64>,
}

/// A fetch: take `base`, follow `derefs`, and read `shape` at the last one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    /// Names the argument in a stand-alone definition, and may be any text.
    pub name: String,
    pub base: Base,
    /// Innermost first. Every deref but the last reads a pointer.
    pub derefs: Vec<Deref>,
    pub shape: FetchType,
    /// The last deref, though it is not `user`, may lead to a string at a user address.
    pub user_too: bool,
}

/// Spares the kernel from recording hits that the caller would discard.
///
/// Whatever the kernel cannot test is left out, so more hits may arrive than match, and the caller
/// tests each again. A comparison with a failed read counts as false, whatever its operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Compare {
        operand: Operand,
        op: Op,
        value: Literal,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// By its index in the probe's reads.
    Read(usize),
    Tid,
    Cpu,
    Comm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// Some bit is set in both.
    BitAnd,
    Glob,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    /// Compared as a number with the operand, which is signed or not as its shape says.
    Int(i128),
    Text(String),
}
