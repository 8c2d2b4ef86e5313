//! Tests that a back end may make of a hit.

/// Spares the kernel from recording hits that the engine would discard.
///
/// Whatever a back end cannot test it leaves out, so more hits may arrive than match, and the engine
/// tests each again. A comparison with a failed read counts as false, whatever its operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    /// Every part holds.
    And(Vec<Filter>),
    /// Some part holds.
    Or(Vec<Filter>),
    /// As in `count > 4096`.
    Compare(Operand, Op, Literal),
}

/// Something in which the hits of one probe differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// By its index in the probe's reads.
    Read(usize),
    /// At a paired return, one of the entry's reads.
    EntryRead(usize),
    /// When it happened.
    Time,
    /// The processor.
    Cpu,
    /// The process.
    Pid,
    /// The thread.
    Tid,
    /// The task's name.
    Comm,
    /// The stack that the probe or its entry records.
    Stack,
    /// How long a paired call took.
    Duration,
    /// How many paired calls enclose one.
    Depth,
}

/// A comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the usual six")]
pub enum Op {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// Some bit is set in both.
    BitAnd,
    /// The text matches a pattern.
    Glob,
}

/// What an operand is compared with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    /// Compared as a number with the operand, which is signed or not as its type says.
    Int(i128),
    /// A string or a pattern.
    Text(String),
}
