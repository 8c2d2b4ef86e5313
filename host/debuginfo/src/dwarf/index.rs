//! Sorted tables of offsets: enough to find an entry again, and no more.
//!
//! They are flat arrays so that a cached index is used straight from its mapped file.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::{DieId, Named};

/// Where a string starts, in the numbering that [`DieId`] begins.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub(super) struct StringId(pub u32);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct UnitStart {
    pub start: DieId,
    /// The offset of its line table, or `u32::MAX`.
    pub lines: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct NameRow {
    /// The kind in the top bits, so that each kind is one run of the table. A function's initials
    /// come next, so that a wildcard need look at only a part of that.
    pub hash: u32,
    pub text: StringId,
    pub die: DieId,
}

const KIND_SHIFT: u32 = 29;
const INITIALS: usize = 2;
const INITIAL_BITS: u32 = 5;

/// The top bits of the hash of every such name that starts so, and how many bits are left below.
fn lead(kind: Named, start: &[u8]) -> (u32, u32) {
    let count = if kind == Named::Function { INITIALS } else { 0 };
    let initials = start.iter().take(count);
    initials.fold((kind as u32, KIND_SHIFT), |(bits, left), &initial| {
        let low = u32::from(initial) % (1 << INITIAL_BITS);
        (bits << INITIAL_BITS | low, left - INITIAL_BITS)
    })
}

impl NameRow {
    pub fn new(name: &[u8], kind: Named, text: StringId, die: DieId) -> Self {
        let hash = name.chunks(8).fold(0_u64, |hash, word| {
            (hash.rotate_left(23) ^ crate::elf::little_endian(word))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let (bits, left) = lead(kind, name);
        Self {
            hash: bits << left | (hash >> (64 - left)) as u32,
            text,
            die,
        }
    }
}

/// A body or an inlined copy of a function that is described elsewhere.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct InstanceRow {
    pub origin: DieId,
    pub die: DieId,
}

/// One address range of a function.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct CodeRange {
    pub start: u64,
    pub size: u32,
    pub die: DieId,
}

/// An index in the making.
#[derive(Default)]
pub(super) struct IndexBuilder {
    pub code: Vec<CodeRange>,
    pub units: Vec<UnitStart>,
    pub instances: Vec<InstanceRow>,
    pub names: Vec<NameRow>,
    /// Variables whose name is in another unit, as after dwz or link-time optimisation.
    pub unnamed: Vec<DieId>,
}

impl IndexBuilder {
    pub fn append(&mut self, other: &mut Self) {
        self.code.append(&mut other.code);
        self.units.append(&mut other.units);
        self.instances.append(&mut other.instances);
        self.names.append(&mut other.names);
        self.unnamed.append(&mut other.unnamed);
    }

    pub fn finish(mut self) -> DwarfIndex {
        let pair = |high: u32, low: DieId| u64::from(high) << 32 | u64::from(low.0);
        self.code
            .par_sort_unstable_by_key(|code| (code.start, code.die));
        self.units.sort_unstable_by_key(|unit| unit.start);
        self.instances
            .par_sort_unstable_by_key(|instance| pair(instance.origin.0, instance.die));
        self.names
            .par_sort_unstable_by_key(|name| pair(name.hash, name.die));
        self.unnamed.sort_unstable();
        DwarfIndex {
            code: self.code.leak(),
            units: self.units.leak(),
            instances: self.instances.leak(),
            names: self.names.leak(),
            unnamed: self.unnamed.leak(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct DwarfIndex {
    code: &'static [CodeRange],
    pub units: &'static [UnitStart],
    instances: &'static [InstanceRow],
    names: &'static [NameRow],
    pub unnamed: &'static [DieId],
}

pub(super) const TABLES: usize = 5;

impl DwarfIndex {
    pub fn as_bytes(&self) -> [&'static [u8]; TABLES] {
        use bytemuck::cast_slice as bytes;
        [
            bytes(self.code),
            bytes(self.units),
            bytes(self.instances),
            bytes(self.names),
            bytes(self.unnamed),
        ]
    }

    pub fn from_bytes(
        [code, units, instances, names, unnamed]: [&'static [u8]; TABLES],
    ) -> Option<Self> {
        use bytemuck::try_cast_slice as table;
        Some(Self {
            code: table(code).ok()?,
            units: table(units).ok()?,
            instances: table(instances).ok()?,
            names: table(names).ok()?,
            unnamed: table(unnamed).ok()?,
        })
    }

    /// The entries whose name has the same hash.
    pub fn candidates(&self, kind: Named, name: &str) -> &'static [NameRow] {
        let wanted = NameRow::new(name.as_bytes(), kind, StringId(0), DieId(0));
        run(self.names, wanted.hash, |name| name.hash)
    }

    /// Entries of a kind, among which are all whose name starts so.
    pub fn starting(&self, kind: Named, prefix: &str) -> &'static [NameRow] {
        let (bits, left) = lead(kind, prefix.as_bytes());
        run(self.names, bits, |name| name.hash >> left)
    }

    pub fn instances(&self, origin: DieId) -> &'static [InstanceRow] {
        run(self.instances, origin, |instance| instance.origin)
    }

    /// The function that has code at an address.
    pub fn function_at(&self, address: u64) -> Option<DieId> {
        let code = self.code[..self.code.partition_point(|code| code.start <= address)].last()?;
        let mut same_start = run(self.code, code.start, |code| code.start).iter();
        same_start
            .find(|code| address - code.start < code.size.into())
            .map(|code| code.die)
    }
}

/// The rows of a sorted table that have a key.
pub(super) fn run<T, K: Ord>(table: &[T], wanted: K, key: impl Fn(&T) -> K) -> &[T] {
    let rest = &table[table.partition_point(|row| key(row) < wanted)..];
    &rest[..rest.partition_point(|row| key(row) == wanted)]
}
