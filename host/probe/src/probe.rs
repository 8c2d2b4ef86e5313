//! What the engine asks for. None of it names a mechanism.

use std::fs::File;
use std::sync::Arc;

use crate::{Filter, Operand, Read};

/// A probe's number in its run. The engine gives them out, so that several back ends can share a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProbeId(pub u32);
cranelift_entity::entity_impl!(ProbeId);

/// One site to watch, and what to record there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// Its hits carry this.
    pub id: ProbeId,
    /// What people call the site. Usually its function's name, though it may be any text.
    pub name: String,
    /// Where it fires.
    pub place: Place,
    /// Fire when the function entered at `place` returns.
    pub returns: bool,
    /// Set when `place` is the entry of a loaded function that has an ftrace site.
    pub function: Option<Function>,
    /// The values of each hit.
    pub reads: Vec<Read>,
    /// Hits that fail it are not wanted.
    pub filter: Option<Filter>,
    /// Record the kernel's stack.
    pub stack: bool,
    /// In a program, copy the top of the thread's stack.
    pub user_stack: bool,
    /// Set when an entry and a return make one call, which losses then count once.
    pub pairing: Option<Pairing>,
    /// What becomes of its hits. A paired call's is with the return.
    pub sink: Sink,
}

/// A probe's part in a paired call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// The call begins.
    Entry,
    /// The call that began at this probe ends.
    ReturnOf(ProbeId),
}

/// What the engine makes of a probe's hits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sink {
    /// It needs each one, in time order.
    Stream,
    /// The same, but they only add values to another probe's hits, and so are no calls to count.
    Aside,
    /// It only counts them, so hits that agree in the keys and the measure may come as one.
    Tally {
        /// Those of the tally, and whatever the engine's own filter tests.
        keys: Vec<Operand>,
        /// The value whose distribution is kept.
        measure: Option<Operand>,
    },
}

impl Sink {
    /// A plain count.
    pub const COUNT: Self = Self::Tally {
        keys: Vec::new(),
        measure: None,
    };
}

impl Probe {
    /// A probe that streams plain hits.
    pub fn new(name: impl Into<String>, place: Place) -> Self {
        Self {
            id: ProbeId::default(),
            name: name.into(),
            place,
            returns: false,
            function: None,
            reads: Vec::new(),
            filter: None,
            stack: false,
            user_stack: false,
            pairing: None,
            sink: Sink::Stream,
        }
    }

    /// Whether its total is all that is wanted. [`Session::counts`](crate::Session::counts) gives that.
    pub fn only_counts(&self) -> bool {
        let records = self.stack || self.user_stack || !self.reads.is_empty();
        self.sink == Sink::COUNT && !records && self.filter.is_none()
    }

    /// Whether it is the second half of a paired call.
    pub fn ends_call(&self) -> bool {
        matches!(self.pairing, Some(Pairing::ReturnOf(_)))
    }

    /// Whether each of its hits stands for a call.
    pub fn counts_as_call(&self) -> bool {
        !self.ends_call() && self.sink != Sink::Aside
    }
}

/// Where a probe fires.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant names its fields")]
pub enum Place {
    /// `offset` bytes past a symbol whose name is unique in the kernel, or in `module`.
    Code {
        module: Option<String>,
        anchor: String,
        offset: u64,
    },
    /// A run-time address.
    Address(u64),
    /// By its group and name.
    Tracepoint { group: String, name: String },
    /// Instructions in a program or a library. Running any of them is a hit.
    File {
        file: ProgramFile,
        offsets: Vec<u64>,
        /// The offset of a counter that the kernel raises while the probe is armed.
        semaphore: Option<u64>,
    },
}

impl Place {
    /// Whether it is an instruction of the kernel or of a module.
    pub fn is_in_kernel_code(&self) -> bool {
        matches!(self, Self::Code { .. } | Self::Address(_))
    }
}

/// The kernel is handed the open file, so what its path has come to mean since does not matter.
#[derive(Clone, Debug)]
pub struct ProgramFile {
    /// For people.
    pub path: Arc<str>,
    /// Open for reading.
    pub file: Arc<File>,
}

impl PartialEq for ProgramFile {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
    }
}

impl Eq for ProgramFile {}

/// A function that ftrace can hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Every symbol at the function's address: ftrace knows it by just one of them.
    pub names: Vec<String>,
    /// Unset for the kernel itself.
    pub module: Option<String>,
    /// The run-time address, if known.
    pub address: Option<u64>,
}
