//! Sizes, members and what lies in which bytes.

use std::ops::Range;

use anyhow::Result;

use super::{MAX_DEPTH, Node, Peeled, StructField, Tag, Type, dwarf};

/// A walk over one type visits no more members than this. Corrupt types may nest exponentially.
const MAX_VISITS: usize = 200_000;
/// No object is this large, so sums of offsets in bits never overflow.
const MAX_BYTES: u64 = 1 << 40;

/// How likely some bytes are to be an address, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holds {
    #[default]
    Data,
    /// A signed word whose typedef gives it no meaning, such as an `s64`.
    Signed,
    /// An integer that is merely wide enough for one, such as a `u64`, a `size_t` or a bare `long`.
    Wide,
    /// An `unsigned long`, the kernel's type for an address that it computes with.
    Word,
    Pointer,
}

/// What some bytes of an object are part of.
#[derive(Default)]
pub(crate) struct Occupants {
    /// The most address-like thing in them.
    pub holds: Holds,
    /// The members that they overlap at any depth, each after the name of its record.
    pub members: Vec<(String, String)>,
}

/// How much of its limit a walk has used.
#[derive(Default)]
struct VisitBudget {
    visits: usize,
}

impl VisitBudget {
    fn visit(&mut self, ty: &Type, depth: usize) -> Result<()> {
        self.visits += 1;
        if depth > MAX_DEPTH || self.visits >= MAX_VISITS {
            return Err(ty.too_deep());
        }
        Ok(())
    }
}

/// A named member, found through any anonymous ones.
pub(crate) struct Reached<'a> {
    pub name: &'a str,
    /// With its offset from the start of the outermost record.
    pub field: StructField<'a>,
    /// The unions that it is in, each with its offset in bits.
    pub unions: Vec<(Type<'a>, i64)>,
}

impl<'a> Type<'a> {
    /// The size in bytes, if it has one. `word` is a pointer's.
    pub fn size(&self, word: u8) -> Result<Option<u64>> {
        let (mut ty, mut items) = (self.clone(), 1_u64);
        for _ in 0..MAX_DEPTH {
            let bytes = match ty.peel()?.node {
                Node::Array { item, count } => {
                    (ty, items) = (item, items.saturating_mul(count));
                    continue;
                }
                Node::Bool => Some(1),
                Node::Pointer(_) => Some(word.into()),
                Node::Integer { bytes, .. } | Node::Other { bytes, .. } => Some(bytes),
                Node::Record { bytes, .. } | Node::Enum { bytes, .. } => bytes,
                _ => None,
            };
            return match bytes.map(|bytes| bytes.saturating_mul(items)) {
                Some(MAX_BYTES..) => Err(self.corrupt("a type is impossibly large")),
                bytes => Ok(bytes),
            };
        }
        Err(self.too_deep())
    }

    /// The named members of a record, with those of its anonymous members in their place.
    pub fn members(&self) -> Result<Vec<Reached<'a>>> {
        let mut members = Vec::new();
        self.gather(0, &[], 0, &mut VisitBudget::default(), &mut members)?;
        Ok(members)
    }

    fn gather(
        &self,
        start: i64,
        unions: &[(Type<'a>, i64)],
        depth: usize,
        walk: &mut VisitBudget,
        members: &mut Vec<Reached<'a>>,
    ) -> Result<()> {
        let record = self.peel()?;
        let Node::Record { tag, .. } = record.node else {
            return Ok(());
        };
        let mut unions = unions.to_vec();
        if tag == Tag::Union {
            unions.push((record.ty.clone(), start));
        }
        for mut field in record.ty.fields()? {
            walk.visit(self, depth)?;
            field.bit_offset += start;
            match field.name {
                Some(name) => members.push(Reached {
                    name,
                    field,
                    unions: unions.clone(),
                }),
                None => field
                    .ty
                    .gather(field.bit_offset, &unions, depth + 1, walk, members)?,
            }
        }
        Ok(())
    }

    /// Adds what lies in the given bits of this type. `owner` names it, if it is a record without a name.
    pub fn survey(
        &self,
        bits: Range<i64>,
        owner: &str,
        word: u8,
        found: &mut Occupants,
    ) -> Result<()> {
        let walk = VisitBudget::default();
        OccupantSearch { walk, word, found }.visit(self, bits, owner, 0)
    }

    /// Whether it is nothing but naturally aligned integers and pointers, which every calling
    /// convention passes as plain words.
    pub fn is_plain(&self, word: u8) -> Result<bool> {
        self.is_plain_at(0, word, 0, &mut VisitBudget::default())
    }

    fn is_plain_at(
        &self,
        offset: i64,
        word: u8,
        depth: usize,
        walk: &mut VisitBudget,
    ) -> Result<bool> {
        walk.visit(self, depth)?;
        let peeled = self.peel()?;
        match &peeled.node {
            Node::Array { item, .. } => item.is_plain_at(offset, word, depth + 1, walk),
            Node::Record {
                bytes: Some(bytes), ..
            } => {
                let fields = peeled.ty.fields()?;
                // An empty class has a byte, but takes no register.
                if fields.is_empty() && *bytes > 0 {
                    return Ok(false);
                }
                if let Type::Dwarf(die) = peeled.ty
                    && die.debug.reading(|| dwarf::is_trivial_to_copy(die))? != Some(true)
                {
                    return Ok(false);
                }
                for field in fields {
                    let at = offset + field.bit_offset;
                    if field.bits.is_none() && !field.ty.is_plain_at(at, word, depth + 1, walk)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            Node::Integer { .. } | Node::Bool | Node::Pointer(_) | Node::Enum { .. } => {
                let fits = |bytes: u64| {
                    (1..=u64::from(word)).contains(&bytes) && offset % (bytes as i64 * 8) == 0
                };
                Ok(self.size(word)?.is_some_and(fits))
            }
            _ => Ok(false),
        }
    }
}

struct OccupantSearch<'f> {
    walk: VisitBudget,
    word: u8,
    found: &'f mut Occupants,
}

impl OccupantSearch<'_> {
    fn size_in_bits(&self, ty: &Type) -> Result<i64> {
        Ok(ty.size(self.word)?.unwrap_or(0) as i64 * 8)
    }

    fn visit(&mut self, ty: &Type, bits: Range<i64>, owner: &str, depth: usize) -> Result<()> {
        self.walk.visit(ty, depth)?;
        let peeled = ty.peel()?;
        // A flexible array, or a struct that may end in one, goes on past its size.
        let open = matches!(
            peeled.node,
            Node::Array { count: 0, .. } | Node::Record { .. }
        );
        if bits.end <= 0 || bits.start >= self.size_in_bits(ty)? && !open {
            return Ok(());
        }
        match &peeled.node {
            Node::Array { item, .. } => {
                let step = self.size_in_bits(item)?.max(1);
                let start = bits.start.max(0);
                let within = start % step..start % step + (bits.end - start);
                let within = if within.end > step { 0..step } else { within };
                self.visit(item, within, owner, depth + 1)?;
            }
            Node::Record { .. } => {
                let owner = peeled.record_name().unwrap_or(owner);
                for field in peeled.ty.fields()? {
                    self.walk.visit(ty, depth)?;
                    let within = bits.start - field.bit_offset..bits.end - field.bit_offset;
                    let size = field
                        .bits
                        .map_or_else(|| self.size_in_bits(&field.ty), |bits| Ok(bits.into()))?;
                    if let Some(name) = field.name.filter(|_| within.end > 0 && within.start < size)
                    {
                        self.found.members.push((owner.into(), name.into()));
                    }
                    if field.bits.is_none() {
                        self.visit(&field.ty, within, owner, depth + 1)?;
                    }
                }
            }
            _ => self.found.holds = self.found.holds.max(holds(&peeled, self.word)),
        }
        Ok(())
    }
}

fn holds(scalar: &Peeled, word: u8) -> Holds {
    let (name, signed) = match &scalar.node {
        Node::Pointer(_) => return Holds::Pointer,
        Node::Integer {
            name,
            bytes,
            signed,
        } if *bytes == u64::from(word) => (&**name, *signed),
        _ => return Holds::Data,
    };
    match name {
        "unsigned long" if !scalar.aliases.iter().any(|alias| alias.ends_with("size_t")) => {
            Holds::Word
        }
        "long" if scalar.aliases.is_empty() => Holds::Wide,
        _ if signed && word == 8 && scalar.aliases.iter().all(|alias| alias.ends_with("s64")) => {
            Holds::Signed
        }
        // Offsets, times and counts may well be negative, and on a 32-bit machine any `int` is a word.
        _ if signed || word < 8 => Holds::Data,
        _ => Holds::Wide,
    }
}
