//! What comes back from a probe.

use std::ops::{Deref, Range};

use crate::ProbeId;

/// The top of a thread's stack, with the registers that unwinding it starts from.
#[derive(Clone, Copy, Debug)]
pub struct UserStack<'a> {
    /// Where the thread was.
    pub instruction: u64,
    /// Where `bytes` start.
    pub stack_pointer: u64,
    /// Code without frame pointers keeps anything here.
    pub frame_pointer: u64,
    /// From the stack pointer up. What could not be read is zero.
    pub bytes: &'a [u8],
}

/// What a read gave, before the engine formats and masks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RawValue<Bytes> {
    /// A scalar or a bitfield; a signed one is extended to 64 bits.
    Int(u64),
    /// A string without its NUL, or an array's items in the machine's byte order.
    Bytes(Bytes),
    /// The start of a string that goes on.
    Cut(Bytes),
}

impl<B> RawValue<B> {
    fn map<T>(self, change: impl FnOnce(B) -> T) -> RawValue<T> {
        match self {
            Self::Int(number) => RawValue::Int(number),
            Self::Bytes(bytes) => RawValue::Bytes(change(bytes)),
            Self::Cut(bytes) => RawValue::Cut(change(bytes)),
        }
    }
}

/// When the latest run of lost hits ended, on any CPU. It is before every hit if none were lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    /// Of plain hits and entries.
    pub hits: u64,
    /// Of paired returns.
    pub returns: u64,
}

/// Which probe fired, when and where.
#[derive(Clone, Copy, Debug)]
pub struct Firing {
    /// The probe.
    pub probe: ProbeId,
    /// How many hits it stands for. Only a tally's can be more than one, and the rest is of the first.
    pub count: u32,
    /// On `CLOCK_MONOTONIC`, and never before that of an earlier hit.
    pub time_ns: u64,
    /// The kernel's own time stamp. It is the earlier if the record was slow to be finished.
    pub stamp_ns: u64,
    /// Those that began before this hit.
    pub gaps: Gaps,
    /// The processor.
    pub cpu: u32,
    /// As the initial pid namespace numbers it.
    pub pid: u32,
    /// The same for the thread. In an interrupt it is whichever one was interrupted.
    pub tid: u32,
}

/// One hit of a batch.
pub struct Hit<'a> {
    firing: &'a Firing,
    /// The task's name at the time.
    pub comm: &'a str,
    /// Run-time addresses, innermost first. Empty unless the probe asked for it.
    pub stack: &'a [u64],
    /// If the probe asked for it.
    pub user_stack: Option<UserStack<'a>>,
    values: &'a [Option<RawValue<Range<usize>>>],
    bytes: &'a [u8],
}

impl Deref for Hit<'_> {
    type Target = Firing;

    fn deref(&self) -> &Firing {
        self.firing
    }
}

impl<'a> Hit<'a> {
    /// The value of the probe's read at `index`, or `None` if the kernel could not read it.
    #[inline]
    pub fn value(&self, index: usize) -> Option<RawValue<&'a [u8]>> {
        Some(self.values.get(index)?.clone()?.map(|at| &self.bytes[at]))
    }
}

struct StoredHit {
    firing: Firing,
    comm: Range<usize>,
    stack: Range<usize>,
    user_stack: Option<([u64; 3], Range<usize>)>,
    values: Range<usize>,
}

/// Hits in time order. It owns all their parts, and is made to be filled again without allocating.
#[derive(Default)]
pub struct HitBatch {
    hits: Vec<StoredHit>,
    names: String,
    frames: Vec<u64>,
    values: Vec<Option<RawValue<Range<usize>>>>,
    bytes: Vec<u8>,
}

/// Returns where the items went.
fn append<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Range<usize> {
    let start = list.len();
    list.extend(items);
    start..list.len()
}

impl HitBatch {
    /// Empties it.
    pub fn clear(&mut self) {
        self.hits.clear();
        self.names.clear();
        self.frames.clear();
        self.values.clear();
        self.bytes.clear();
    }

    /// Adds a hit, with a value for each of its probe's reads.
    #[inline]
    pub fn push<'v>(
        &mut self,
        firing: Firing,
        comm: &str,
        stack: impl Iterator<Item = u64>,
        user_stack: Option<UserStack<'_>>,
        values: impl Iterator<Item = Option<RawValue<&'v [u8]>>>,
    ) {
        let mut keep = |bytes: &[u8]| append(&mut self.bytes, bytes.iter().copied());
        self.names.push_str(comm);
        self.hits.push(StoredHit {
            firing,
            comm: self.names.len() - comm.len()..self.names.len(),
            stack: append(&mut self.frames, stack),
            user_stack: user_stack.map(|it| {
                (
                    [it.instruction, it.stack_pointer, it.frame_pointer],
                    keep(it.bytes),
                )
            }),
            values: append(&mut self.values, values.map(|it| Some(it?.map(&mut keep)))),
        });
    }

    /// The earliest first.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Hit<'_>> {
        let user_stack =
            |([instruction, stack_pointer, frame_pointer], at): ([u64; 3], Range<usize>)| {
                UserStack {
                    instruction,
                    stack_pointer,
                    frame_pointer,
                    bytes: &self.bytes[at],
                }
            };
        self.hits.iter().map(move |hit| Hit {
            firing: &hit.firing,
            comm: &self.names[hit.comm.clone()],
            stack: &self.frames[hit.stack.clone()],
            user_stack: hit.user_stack.clone().map(user_stack),
            values: &self.values[hit.values.clone()],
            bytes: &self.bytes,
        })
    }
}
