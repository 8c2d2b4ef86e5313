//! Decodes BTF, the compact type information that a kernel carries with it.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use probebox_diagnostic::failed;

use super::{Node, Signature, StructField, Tag, Type, integer_node};

const MAGIC_AND_VERSION: [u8; 3] = [0x9f, 0xeb, 1];
/// The length of the first header that has a layout section.
const HEADER_WITH_LAYOUT: u32 = 32;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// A type's number. 0 is `void`.
#[derive(Clone, Copy)]
pub(crate) struct BtfId(u32);

/// The types of the kernel, or those that a module adds to a base.
pub(crate) struct Btf {
    path: PathBuf,
    data: Cow<'static, [u8]>,
    strings: std::ops::Range<usize>,
    /// Where each record starts in `data`. Every one was seen to fit.
    starts: Vec<u32>,
    /// The sizes of each kind's records, where the file gives them. It lets unknown kinds be skipped.
    layout: std::ops::Range<usize>,
    /// A module's ids and string offsets carry on from its base's.
    base: Option<&'static Btf>,
    /// Whether its structs and enums only stand for the kernel's of the same names.
    outline: bool,
    /// Each named record's hash and index, sorted. Far cheaper to build than a map of names.
    by_name: OnceLock<Vec<(u32, u32)>>,
}

#[derive(Clone, Copy)]
struct BtfRecord<'a> {
    name: u32,
    kind: u32,
    flag: bool,
    /// A size or a type, depending on the kind.
    operand: u32,
    tail: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl<'a> BtfRecord<'a> {
    const HEAD: usize = 12;

    fn parse(bytes: &'a [u8], layout: &[u8]) -> Option<Self> {
        let (name, info, operand) = (word(bytes, 0)?, word(bytes, 1)?, word(bytes, 2)?);
        let (kind, count) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        let length = match kind {
            kind::INT | kind::VAR | kind::DECL_TAG => 4,
            kind::ARRAY => 12,
            kind::ENUM | kind::FUNC_PROTO => 8 * count,
            kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * count,
            kind::PTR | kind::FWD..=kind::FUNC | kind::FLOAT | kind::TYPE_TAG => 0,
            _ => {
                let [fixed, each, ..] = word(layout, kind as usize)?.to_le_bytes();
                usize::from(fixed) + usize::from(each) * count
            }
        };
        let tail = bytes.get(Self::HEAD..Self::HEAD + length)?;
        Some(Self {
            name,
            kind,
            flag: info >> 31 == 1,
            operand,
            tail,
        })
    }

    /// The tail, as items of `N` words.
    fn items<const N: usize>(self) -> impl Iterator<Item = [u32; N]> + 'a {
        self.tail
            .chunks_exact(N * 4)
            .map(|item| std::array::from_fn(|i| word(item, i).unwrap_or(0)))
    }
}

fn corrupt(path: &std::path::Path, what: &str) -> anyhow::Error {
    failed(format!("{}: its BTF is corrupt: {what}", path.display()))
        .help("reinstall the package that this file is from")
        .into()
}

impl Btf {
    pub fn parse(
        path: PathBuf,
        data: Cow<'static, [u8]>,
        base: Option<&'static Btf>,
    ) -> Result<Self> {
        if !data.starts_with(&MAGIC_AND_VERSION) {
            let what = "it does not start as little-endian BTF 1 does";
            return Err(corrupt(&path, what));
        }
        let extent = |index| {
            let start = word(&data, 1)?.checked_add(word(&data, index)?)?;
            let range = start as usize..start.checked_add(word(&data, index + 1)?)? as usize;
            (range.end <= data.len()).then_some(range)
        };
        let part = |index| extent(index).ok_or_else(|| corrupt(&path, "it is cut short"));
        let (types, strings) = (part(2)?, part(4)?);
        let layout = match word(&data, 1) {
            Some(HEADER_WITH_LAYOUT..) => part(6)?,
            _ => 0..0,
        };
        let (mut starts, mut at) = (Vec::new(), types.start);
        while at < types.end {
            let record = BtfRecord::parse(&data[at..types.end], &data[layout.clone()])
                .ok_or_else(|| corrupt(&path, "a type is cut short, or of an unknown kind"))?;
            starts.push(at as u32);
            at += BtfRecord::HEAD + record.tail.len();
        }
        let btf = Self {
            path,
            data,
            strings,
            starts,
            layout,
            base,
            outline: false,
            by_name: OnceLock::new(),
        };
        if !btf.fits_base() {
            let path = btf.path.display();
            let message = format!("{path}: its BTF was made for another build of the kernel");
            bail!(failed(message).help("rebuild the module, or install its debug info"));
        }
        Ok(btf)
    }

    pub fn into_outline(self) -> Self {
        Self {
            outline: true,
            ..self
        }
    }

    /// Beside any other base, names would start in the middle of strings.
    fn fits_base(&self) -> bool {
        let starts_string =
            |offset: u32| offset == 0 || self.bytes(offset - 1).is_some_and(<[u8]>::is_empty);
        self.base.is_none() || self.records().all(|(_, record)| starts_string(record.name))
    }

    pub(super) fn corrupt(&self, what: &str) -> anyhow::Error {
        corrupt(&self.path, what)
    }

    fn first_id(&self) -> u32 {
        self.base.map_or(1, Btf::end_id)
    }

    fn end_id(&self) -> u32 {
        self.first_id() + self.starts.len() as u32
    }

    /// Whether a type is one that a module adds to the kernel's.
    pub(super) fn is_modules(&self, BtfId(id): BtfId) -> bool {
        self.base.is_some() && id >= self.first_id()
    }

    pub(super) fn ty(&self, id: u32) -> Type<'_> {
        Type::Btf(self, BtfId(id))
    }

    fn own_record(&self, index: u32) -> Option<BtfRecord<'_>> {
        let start = *self.starts.get(index as usize)? as usize;
        BtfRecord::parse(&self.data[start..], &self.data[self.layout.clone()])
    }

    fn records(&self) -> impl Iterator<Item = (u32, BtfRecord<'_>)> {
        (0..self.starts.len() as u32).filter_map(|index| Some((index, self.own_record(index)?)))
    }

    fn record(&self, id: u32) -> Result<BtfRecord<'_>> {
        match (id.checked_sub(self.first_id()), &self.base) {
            (None, Some(base)) => base.record(id),
            (index, _) => index
                .and_then(|index| self.own_record(index))
                .ok_or_else(|| self.corrupt(&format!("there is no type {id}"))),
        }
    }

    fn bytes(&self, offset: u32) -> Option<&[u8]> {
        /// The kernel's own limit on a name, which keeps indexing linear.
        const MAX_NAME: usize = 512;
        let offset = match &self.base {
            Some(base) if (offset as usize) < base.strings.len() => return base.bytes(offset),
            Some(base) => offset as usize - base.strings.len(),
            None => offset as usize,
        };
        let rest = self.data[self.strings.clone()].get(offset..)?;
        Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(MAX_NAME)])?])
    }

    fn name(&self, offset: u32) -> Result<Option<&str>> {
        let text = self.bytes(offset).and_then(|it| str::from_utf8(it).ok());
        let text = text.ok_or_else(|| self.corrupt("a name is not among its strings"))?;
        Ok((!text.is_empty()).then_some(text))
    }

    pub(super) fn node(&self, BtfId(id): BtfId) -> Result<Node<'_>> {
        if id == 0 {
            return Ok(Node::Void);
        }
        let record = self.record(id)?;
        let own_name = self.name(record.name)?;
        let (name, bytes) = (own_name.unwrap_or("?"), u64::from(record.operand));
        let inner = self.ty(record.operand);
        let outlined = id < self.first_id() && self.base.is_some_and(|base| base.outline);
        let aggregate = |tag, bytes: Option<u64>| Node::Record {
            tag,
            name: own_name.map(Into::into),
            bytes: bytes.filter(|_| !outlined),
        };
        let tail = |index| word(record.tail, index).unwrap_or(0);
        Ok(match record.kind {
            kind::INT if tail(0) >> 24 & 4 != 0 && bytes == 1 => Node::Bool,
            kind::INT => integer_node(name, bytes, tail(0) >> 24 & 1 != 0),
            kind::PTR => Node::Pointer(inner),
            kind::ARRAY => Node::Array {
                item: self.ty(tail(0)),
                count: tail(2).into(),
            },
            kind::STRUCT => aggregate(Tag::Struct, Some(bytes)),
            kind::UNION => aggregate(Tag::Union, Some(bytes)),
            kind::FWD => aggregate(if record.flag { Tag::Union } else { Tag::Struct }, None),
            kind::ENUM | kind::ENUM64 => Node::Enum {
                name: own_name,
                bytes: (!record.tail.is_empty()).then_some(bytes),
                signed: record.flag,
            },
            kind::TYPEDEF => Node::Typedef(name, inner),
            kind::VOLATILE => Node::Qualified("volatile", inner),
            kind::CONST => Node::Qualified("const", inner),
            kind::RESTRICT => Node::Qualified("restrict", inner),
            kind::TYPE_TAG => Node::Qualified(if name == "user" { "__user" } else { name }, inner),
            kind::FUNC_PROTO => Node::Function,
            kind::FLOAT => Node::Other { name, bytes },
            newer if newer > kind::ENUM64 => Node::Other { name, bytes: 0 },
            _ => return Err(self.corrupt(&format!("entry {id} is used as a type, and is none"))),
        })
    }

    pub(super) fn fields(&self, BtfId(id): BtfId) -> Result<Vec<StructField<'_>>> {
        let record = self.record(id)?;
        let field = |[name, ty, place]: [u32; 3]| {
            let (offset, bits) = if record.flag {
                (place & 0xff_ffff, (place >> 24) as u8)
            } else {
                (place, 0)
            };
            Ok(StructField {
                name: self.name(name)?,
                ty: self.ty(ty),
                bit_offset: offset.into(),
                bits: (bits != 0).then_some(bits),
            })
        };
        record.items().map(field).collect()
    }

    pub(super) fn cases(&self, BtfId(id): BtfId) -> Result<Vec<(u64, &str)>> {
        let record = self.record(id)?;
        let case = |name, value| Ok((value, self.name(name)?.unwrap_or("?")));
        let wide = |[name, low, high]: [u32; 3]| case(name, u64::from(high) << 32 | u64::from(low));
        let narrow = |[name, value]: [u32; 2]| case(name, value as i32 as u64);
        match record.kind {
            kind::ENUM64 => record.items().map(wide).collect(),
            _ => record.items().map(narrow).collect(),
        }
    }

    /// The records of this file, not of its base, that have the name and are of one of the kinds.
    fn lookup<'a>(
        &'a self,
        kinds: &[u32],
        name: &str,
    ) -> impl Iterator<Item = (u32, BtfRecord<'a>)> {
        let hash = |name: &[u8]| {
            name.iter().fold(0_u32, |hash, &byte| {
                hash.wrapping_mul(31).wrapping_add(byte.into())
            })
        };
        let index = self.by_name.get_or_init(|| {
            let named = self.records().filter(|(_, record)| record.name != 0);
            let mut index: Vec<_> = named
                .filter_map(|(at, record)| Some((hash(self.bytes(record.name)?), at)))
                .collect();
            index.sort_unstable();
            index
        });
        let wanted = hash(name.as_bytes());
        index[index.partition_point(|entry| entry.0 < wanted)..]
            .iter()
            .take_while(move |entry| entry.0 == wanted)
            .filter_map(|&(_, at)| Some((self.first_id() + at, self.own_record(at)?)))
            .filter(move |(_, record)| {
                kinds.contains(&record.kind) && self.bytes(record.name) == Some(name.as_bytes())
            })
    }

    /// The definitions of a type's name.
    pub fn types(&self, tag: Tag, name: &str) -> Vec<Type<'_>> {
        self.lookup(kinds(tag), name)
            .filter(|(_, record)| tag != Tag::Enum || !record.tail.is_empty())
            .map(|(id, _)| self.ty(id))
            .collect()
    }

    pub fn type_names(&self, tag: Tag) -> Vec<&str> {
        self.records()
            .filter(|(_, record)| kinds(tag).contains(&record.kind))
            .filter_map(|(_, record)| self.name(record.name).ok()?)
            .collect()
    }

    /// The type of a global, unless several have its name.
    pub fn variable(&self, name: &str) -> Option<Type<'_>> {
        let mut found = self.lookup(&[kind::VAR], name);
        let (_, record) = found.next()?;
        found.next().is_none().then_some(self.ty(record.operand))
    }

    /// The names of the functions listed around one, itself included.
    pub fn functions_around(&self, name: &str, each_way: usize) -> Vec<&str> {
        let Some((id, _)) = self.lookup(&[kind::FUNC], name).next() else {
            return Vec::new();
        };
        let function = |index| {
            let record = self.own_record(index).filter(|it| it.kind == kind::FUNC)?;
            self.name(record.name).ok()?
        };
        let at = id - self.first_id();
        let mut names: Vec<_> = (0..at).rev().filter_map(function).take(each_way).collect();
        names.reverse();
        let after = (at..self.starts.len() as u32).filter_map(function);
        names.extend(after.take(each_way + 1));
        names
    }

    /// The signature of a function, unless those that have its name disagree.
    pub fn signature(&self, name: &str) -> Result<Option<Signature<'_>>> {
        let mut found = self.lookup(&[kind::FUNC], name);
        let Some((_, function)) = found.next() else {
            return Ok(None);
        };
        let prototype = self.record(function.operand)?;
        // An overridden weak function may be listed too. That does no harm while both agree on
        // the types, and no name could be taken for another parameter's.
        let names_matter = prototype.items::<2>().count() > 1;
        let outline = |[name, ty]: [u32; 2]| (names_matter.then_some(name), ty);
        for (_, namesake) in found {
            let other = self.record(namesake.operand)?;
            let (theirs, ours) = (other.items().map(outline), prototype.items().map(outline));
            if (other.kind, other.operand) != (prototype.kind, prototype.operand) || theirs.ne(ours)
            {
                return Ok(None);
            }
        }
        if prototype.kind != kind::FUNC_PROTO {
            return Err(self.corrupt(&format!("{name} has no prototype")));
        }
        // A last parameter of type void stands for `...`.
        let named = prototype.items().filter(|&[_, ty]| ty != 0);
        let parameters = named.map(|[name, ty]| Ok((self.name(name)?, self.ty(ty))));
        Ok(Some(Signature {
            parameters: parameters.collect::<Result<_>>()?,
            result: self.ty(prototype.operand),
        }))
    }
}

fn kinds(tag: Tag) -> &'static [u32] {
    match tag {
        Tag::Struct => &[kind::STRUCT],
        Tag::Union => &[kind::UNION],
        Tag::Enum => &[kind::ENUM, kind::ENUM64],
        Tag::Plain => &[kind::TYPEDEF],
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A record of a kind that no kernel has yet, and then `enum e` with its cases.
    fn file(
        newer: u8,
        [fixed, each]: [u8; 2],
        items: u32,
        cases: u32,
        has_layout: bool,
    ) -> Vec<u8> {
        let mut types = vec![0, u32::from(newer) << 24 | items, 0];
        types.extend((0..u32::from(fixed) + u32::from(each) * items).map(|_| u32::MAX));
        types.extend([1, kind::ENUM << 24 | cases, 4]);
        types.extend((0..cases).flat_map(|value| [1, value]));
        let mut layout = vec![0; usize::from(newer)];
        layout.push(u32::from_le_bytes([fixed * 4, each * 4, 0, 0]));
        layout.retain(|_| has_layout);
        let [types_end, layout_length] = [&types, &layout].map(|words| words.len() as u32 * 4);
        let header = [
            0x1_eb9f,
            32,
            0,
            types_end,
            types_end + layout_length,
            3,
            types_end,
            layout_length,
        ];
        let words = [&header[..], &types, &layout].concat();
        words
            .into_iter()
            .flat_map(u32::to_le_bytes)
            .chain(*b"\0e\0")
            .collect()
    }

    fn parse(bytes: Vec<u8>) -> Result<Btf> {
        Btf::parse("btf".into(), bytes.into(), None)
    }

    #[test]
    fn a_count_has_24_bits() {
        let btf = parse(file(20, [0, 0], 0, 70_000, true)).unwrap();
        assert_eq!(btf.cases(BtfId(2)).unwrap().len(), 70_000);
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn an_unknown_kind_is_skipped_if_the_layout_gives_its_size(
            newer in 20..128_u8, sizes in [0..8_u8, 0..8_u8], items in 0..5_u32,
        ) {
            let btf = parse(file(newer, sizes, items, 2, true)).unwrap();
            prop_assert_eq!(btf.types(Tag::Enum, "e").len(), 1);
            prop_assert_eq!(btf.cases(BtfId(2)).unwrap(), [(0, "e"), (1, "e")]);
            prop_assert!(parse(file(newer, sizes, items, 2, false)).is_err());
        }
    }
}
