//! Where a probe's values are in its records.

use probebox_probe::{FetchType, UserStack};

use crate::define::kernel_fetches::{FetchedRecord, KernelFetches};
use crate::define::user_fetches::UserFetches;
use crate::fs::format::{RecordField, integer, until_nul};

pub(crate) type RecordValue<'a> = probebox_probe::RawValue<&'a [u8]>;

#[derive(Clone, Debug)]
pub(crate) enum RecordLayout {
    Fetched(KernelFetches),
    Copied(UserFetches),
    /// A tracepoint's own fields. The task's name is not one.
    Fields(Vec<(Option<RecordField>, FetchType)>),
}

impl RecordLayout {
    /// The value of a read, or `None` if the kernel could not read it. The fetches begin at `start`.
    #[inline]
    pub fn value<'r>(
        &self,
        record: &'r [u8],
        start: usize,
        read: usize,
        comm: &'r str,
    ) -> Option<RecordValue<'r>> {
        match self {
            Self::Fetched(fetches) => FetchedRecord {
                fetches,
                record,
                start,
            }
            .value(read, comm),
            Self::Copied(copies) => copies.value(record.get(start..)?, read, comm),
            Self::Fields(fields) => match *fields.get(read)? {
                (None, _) => Some(RecordValue::Bytes(comm.as_bytes())),
                (Some(field), shape) => value_of(field.bytes(record)?, shape),
            },
        }
    }

    pub fn user_stack<'r>(&self, record: &'r [u8], start: usize) -> Option<UserStack<'r>> {
        match self {
            Self::Copied(copies) => copies.stack(record.get(start..)?),
            _ => None,
        }
    }
}

/// Of a probe's argument, in which the kernel has already moved a bitfield's bits down.
pub(crate) fn fetched(bytes: &[u8], mut shape: FetchType) -> Option<RecordValue<'_>> {
    if let FetchType::Bits { shift, .. } = &mut shape {
        *shift = 0;
    }
    value_of(bytes, shape)
}

#[inline]
fn value_of(bytes: &[u8], shape: FetchType) -> Option<RecordValue<'_>> {
    let at_most = |limit: usize| &bytes[..limit.min(bytes.len())];
    let (shift, width, signed) = match shape {
        FetchType::String { limit } => {
            let text = limit.map_or(bytes, |limit| at_most(limit as usize));
            return Some(RecordValue::Bytes(until_nul(text)));
        }
        FetchType::Array { .. } => return Some(RecordValue::Bytes(at_most(shape.size()))),
        FetchType::Scalar { bytes, signed } => (0, bytes * 8, signed),
        FetchType::Bits {
            shift,
            width,
            signed,
            ..
        } => (shift, width, signed),
    };
    let at_top = integer(at_most(shape.size()))? << (64 - width - shift);
    Some(RecordValue::Int(match signed {
        true => (at_top as i64 >> (64 - width)) as u64,
        false => at_top >> (64 - width),
    }))
}
