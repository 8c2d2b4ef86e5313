//! One firing of a probe, and its values.

use crate::define::kernel_fetches::{FetchedRecord, KernelFetches};
use crate::define::user_fetches::UserFetches;
use crate::fs::format::{EventField, integer, until_nul};
use crate::read::merge::Gaps;
use probebox_probe::{FetchType, ProbeId, UserStack};

pub struct Hit<'a> {
    pub probe: ProbeId,
    /// On `CLOCK_MONOTONIC`, and never before that of an earlier hit.
    pub time_ns: u64,
    /// The kernel's own time stamp. It is the earlier if the record was slow to be finished.
    pub stamp_ns: u64,
    /// Those that began before this hit.
    pub gaps: Gaps,
    pub cpu: u32,
    /// As the initial pid namespace numbers it, like `tid`.
    pub pid: u32,
    pub tid: u32,
    pub comm: &'a str,
    pub context: Context,
    /// Run-time addresses, innermost first. Empty unless the probe asked for it.
    pub stack: &'a [u64],
    pub(crate) record: &'a [u8],
    pub(crate) start: usize,
    pub(crate) layout: &'a RecordLayout,
}

/// What the CPU was doing. In an interrupt, the task is whichever one was interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Context {
    Task,
    SoftIrq,
    HardIrq,
    Nmi,
}

impl Context {
    pub(crate) const HARD_IRQ: u8 = 0x08;
    pub(crate) const SOFT_IRQ: u8 = 0x10;
    pub(crate) const NMI: u8 = 0x40;

    /// From a record's flags. A probe that `may_trap` is a breakpoint until the kernel optimises it,
    /// and x86 handles a breakpoint as if it were an NMI.
    pub(crate) fn of(mut flags: u8, may_trap: bool) -> Self {
        if may_trap && flags & Self::NMI != 0 {
            flags &= !(Self::NMI | Self::HARD_IRQ);
        }
        match flags {
            _ if flags & Self::NMI != 0 => Self::Nmi,
            _ if flags & Self::HARD_IRQ != 0 => Self::HardIrq,
            _ if flags & Self::SOFT_IRQ != 0 => Self::SoftIrq,
            _ => Self::Task,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A scalar or a bitfield; a signed one is extended to 64 bits.
    Int(u64),
    /// A string without its NUL, or an array's items in the machine's byte order.
    Bytes(&'a [u8]),
    /// The start of a string that goes on.
    Cut(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Of a probe's argument, in which the kernel has already moved a bitfield's bits down.
    pub(crate) fn fetched(bytes: &'a [u8], mut shape: FetchType) -> Option<Self> {
        if let FetchType::Bits { shift, .. } = &mut shape {
            *shift = 0;
        }
        Self::of(bytes, shape)
    }

    pub(crate) fn of(bytes: &'a [u8], shape: FetchType) -> Option<Self> {
        let at_most = |limit: usize| &bytes[..limit.min(bytes.len())];
        let (shift, width, signed) = match shape {
            FetchType::String { limit } => {
                let text = limit.map_or(bytes, |limit| at_most(limit as usize));
                return Some(Self::Bytes(until_nul(text)));
            }
            FetchType::Array { .. } => return Some(Self::Bytes(at_most(shape.size()))),
            FetchType::Scalar { bytes, signed } => (0, bytes * 8, signed),
            FetchType::Bits {
                shift,
                width,
                signed,
                ..
            } => (shift, width, signed),
        };
        let at_top = integer(at_most(shape.size()))? << (64 - width - shift);
        Some(Self::Int(match signed {
            true => (at_top as i64 >> (64 - width)) as u64,
            false => at_top >> (64 - width),
        }))
    }
}

/// Where a probe's values are in its records.
#[derive(Clone, Debug)]
pub(crate) enum RecordLayout {
    Fetched(KernelFetches),
    Copied(UserFetches),
    /// A tracepoint's own fields. The task's name is not one.
    Fields(Vec<(Option<EventField>, FetchType)>),
}

impl<'a> Hit<'a> {
    /// The same hit, on a clock that is `offset` ahead.
    pub(crate) fn shifted(&self, offset: i64) -> Self {
        Self {
            time_ns: self.time_ns.saturating_add_signed(offset),
            stamp_ns: self.stamp_ns.saturating_add_signed(offset),
            gaps: self.gaps.shifted(offset),
            ..*self
        }
    }

    /// If the probe asked for it.
    pub fn user_stack(&self) -> Option<UserStack<'a>> {
        match self.layout {
            RecordLayout::Copied(copies) => copies.stack(self.record.get(self.start..)?),
            _ => None,
        }
    }

    /// The value of the probe's read at `index`, or `None` if the kernel could not read it.
    pub fn value(&self, index: usize) -> Option<Value<'a>> {
        match self.layout {
            RecordLayout::Fetched(fetches) => FetchedRecord {
                fetches,
                record: self.record,
                start: self.start,
            }
            .value(index, self.comm),
            RecordLayout::Copied(copies) => {
                copies.value(self.record.get(self.start..)?, index, self.comm)
            }
            RecordLayout::Fields(fields) => match *fields.get(index)? {
                (None, _) => Some(Value::Bytes(self.comm.as_bytes())),
                (Some(field), shape) => Value::of(field.bytes(self.record)?, shape),
            },
        }
    }
}
