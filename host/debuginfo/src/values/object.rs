//! A typed piece of storage, and what else its bytes may be.

use std::ops::Range;

use anyhow::Result;

use super::AddressRisk;
use super::storage::Storage;
use crate::types::{Dimensions, Holds, Node, Occupants, Type};

/// What an expression stands for.
#[derive(Clone)]
pub(super) struct Object<'a> {
    pub ty: Type<'a>,
    pub storage: Storage,
    /// Where it starts in `storage`, in bits.
    pub offset: i64,
    /// The width of a bitfield.
    pub bits: Option<u8>,
    pub overlaps: Overlaps<'a>,
    /// For a pointer that `&` or a cast has made: what its target was before.
    pub target_overlaps: Overlaps<'a>,
    /// It was reached through a pointer, so reading its members needs a grant.
    pub behind_pointer: bool,
    /// The record and the member that it was last reached by.
    pub member: Option<(String, String)>,
    /// It is that very member, rather than an item of it or what it points at.
    pub is_member: bool,
    pub kind: ObjectKind,
    /// Of an array; or, of an item, those of the array that it was taken from.
    pub dimensions: Dimensions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ObjectKind {
    Typed,
    /// A pointer that is known to come from a process.
    UserPointer,
    /// A variable that may hold a process's pointer, though nothing says so.
    Unvouched,
    /// The address of one object, which says nothing of what follows it.
    Address,
    /// A word of which nothing is known, such as a register.
    Untyped,
}

/// Other types of the same bytes, any of which may put an address in them.
#[derive(Clone, Default)]
pub(super) struct Overlaps<'a> {
    pub types: Vec<Overlap<'a>>,
    /// The bytes are scratch space, in which some code keeps a struct of its own.
    pub scratch: bool,
    /// The bytes may be left over from earlier calls.
    pub stale: bool,
    /// The array of bytes that the object is in, in bits from the object's start.
    pub buffer: Option<Range<i64>>,
}

#[derive(Clone)]
pub(super) struct Overlap<'a> {
    pub ty: Type<'a>,
    /// Where the object lies in it, in bits.
    pub offset: i64,
    pub owner: String,
}

impl<'a> Overlaps<'a> {
    pub fn add(&mut self, ty: Type<'a>, offset: i64, owner: String) {
        self.types.push(Overlap { ty, offset, owner });
    }

    fn advance(&mut self, bits: i64) {
        self.types.iter_mut().for_each(|it| it.offset += bits);
        self.buffer = self.buffer.take().map(|it| it.start - bits..it.end - bits);
    }
}

impl<'a> Object<'a> {
    pub fn new(ty: Type<'a>, storage: Storage) -> Self {
        Self {
            ty,
            storage,
            offset: 0,
            bits: None,
            overlaps: Overlaps::default(),
            target_overlaps: Overlaps::default(),
            behind_pointer: false,
            member: None,
            is_member: false,
            kind: ObjectKind::Typed,
            dimensions: Dimensions::AsTyped,
        }
    }

    pub fn untyped(storage: Storage, word: u8) -> Self {
        Self {
            kind: ObjectKind::Untyped,
            ..Self::new(Type::integer(word, false), storage)
        }
    }

    /// The member or item that starts `offset` bits in.
    pub fn part(mut self, ty: Type<'a>, offset: i64) -> Self {
        self.overlaps.advance(offset);
        Self {
            ty,
            offset: self.offset + offset,
            is_member: false,
            kind: ObjectKind::Typed,
            dimensions: Dimensions::AsTyped,
            ..self
        }
    }

    pub fn is_in_user_memory(&self) -> bool {
        matches!(self.storage, Storage::Memory { user: true, .. })
    }

    /// The array of bytes that it is, or is in, if an address fits in that.
    pub fn buffer(&self, word: u8) -> Result<Option<Range<i64>>> {
        Ok(match self.ty.peel()?.node {
            _ if self.overlaps.buffer.is_some() => self.overlaps.buffer.clone(),
            Node::Array { item, count } if item.peel()?.is_character() && count >= word.into() => {
                Some(0..count.min(u32::MAX.into()) as i64 * 8)
            }
            _ => None,
        })
    }

    /// Notes that a read may leave the object, and so may fault.
    pub fn stray(&mut self) {
        if let Storage::Memory { certain, .. } = &mut self.storage {
            *certain = false;
        }
    }

    /// What reading `count` items of `bits` bits each from its start may give away: an address,
    /// and the members that share those bytes.
    pub fn exposure(
        &self,
        bits: i64,
        count: i64,
        word: u8,
    ) -> Result<(AddressRisk, Vec<(String, String)>)> {
        let (word_bits, length) = (i64::from(word) * 8, bits * count);
        let mut found = Occupants::default();
        if self.overlaps.scratch {
            found.holds = Holds::Word;
        }
        if self.bits.is_none() && self.kind != ObjectKind::Untyped {
            self.ty.survey(0..length, self.owner(), word, &mut found)?;
        }
        for Overlap { ty, offset, owner } in &self.overlaps.types {
            ty.survey(*offset..offset + length, owner, word, &mut found)?;
        }
        let whole = bits == word_bits && self.bits.is_none();
        let aligned = (self.overlaps.types.iter()).all(|it| it.offset % word_bits == 0);
        let size = self.ty.size(word)?;
        let overruns = size.is_none_or(|size| (size as i64) * 8 < length);
        // A lock's owner, for one, is kept in an `atomic_long_t`.
        let is_atomic = word == 8 && matches!(&self.member, Some((_, field)) if field == "counter");
        let is_unknown = self.kind == ObjectKind::Untyped || overruns || self.overlaps.stale;
        let risk = match found.holds {
            Holds::Pointer | Holds::Word if !whole || !aligned => AddressRisk::Part,
            Holds::Pointer => AddressRisk::Pointer,
            Holds::Word | Holds::Wide if whole => AddressRisk::IfInKernelRange,
            _ if whole && (is_unknown || is_atomic) => AddressRisk::IfInKernelRange,
            Holds::Signed if whole => AddressRisk::IfFarBelowZero,
            _ => self.risk_in_buffer(length, word)?,
        };
        Ok((risk, found.members))
    }

    fn risk_in_buffer(&self, length: i64, word: u8) -> Result<AddressRisk> {
        let is_kernels = !self.is_in_user_memory() && self.owner() != "in6_addr";
        let Some(buffer) = self.buffer(word)?.filter(|_| is_kernels) else {
            return Ok(AddressRisk::None);
        };
        let room = |bits: i64| (bits / 8).clamp(0, i64::from(word) - 1) as u8;
        Ok(AddressRisk::AmongBytes {
            before: room(-buffer.start),
            after: room(buffer.end - length),
        })
    }

    /// The name that it goes by if it is a record without one: that of the record that it is in.
    pub fn owner(&self) -> &str {
        self.member.as_ref().map_or("anonymous", |(owner, _)| owner)
    }
}
