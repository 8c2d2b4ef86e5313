//! C types, from DWARF or BTF alike.
//!
//! A [`Type`] is only a handle. Each question decodes the one record that answers it, so that
//! following `skb->dev` never reads the thousands of types that `sk_buff` leads to.

mod btf;
mod dwarf;
mod flattened;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod layout;
mod name;

use std::borrow::Cow;
use std::convert::Infallible;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use probebox_diagnostic::{Diagnostic, invalid};

pub(crate) use btf::Btf;
pub(crate) use dwarf::is_trivial_to_copy;
pub(crate) use flattened::{Dimensions, Flattened};
pub(crate) use layout::{Holds, Occupants, Reached};
pub(crate) use name::{Tag, TypeName, integer_name};

use crate::dwarf::Die;
use crate::elf::damaged;

/// Types that nest deeper than this come only from corrupt files, where they may be circular.
const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub(crate) enum Type<'a> {
    Dwarf(Die<'a>),
    Btf(&'a Btf, btf::BtfId),
    /// One that no file holds, such as the type of `&x`.
    Made(Rc<Node<'a>>),
}

/// The outermost layer of a type.
#[derive(Clone)]
pub(crate) enum Node<'a> {
    Void,
    Integer {
        name: Cow<'a, str>,
        bytes: u64,
        signed: bool,
    },
    Bool,
    Pointer(Type<'a>),
    /// A flexible array has a `count` of zero.
    Array {
        item: Type<'a>,
        count: u64,
    },
    /// A struct or a union. A mere declaration has no size.
    Record {
        tag: Tag,
        name: Option<Cow<'a, str>>,
        bytes: Option<u64>,
    },
    Enum {
        name: Option<&'a str>,
        bytes: Option<u64>,
        signed: bool,
    },
    Typedef(&'a str, Type<'a>),
    /// `const`, `volatile`, `__user` and the like. A reference is a pointer that `&` qualifies.
    Qualified(&'a str, Type<'a>),
    Function,
    /// What no probe can read, such as a floating-point number.
    Other {
        name: &'a str,
        bytes: u64,
    },
}

/// A member of a struct or a union.
#[derive(Clone)]
pub(crate) struct StructField<'a> {
    pub name: Option<&'a str>,
    pub ty: Type<'a>,
    pub bit_offset: i64,
    /// The width of a bitfield.
    pub bits: Option<u8>,
}

/// What a function takes and returns.
pub(crate) struct Signature<'a> {
    pub parameters: Vec<(Option<&'a str>, Type<'a>)>,
    pub result: Type<'a>,
}

impl<'a> From<Node<'a>> for Type<'a> {
    fn from(node: Node<'a>) -> Self {
        Type::Made(Rc::new(node))
    }
}

impl<'a> Type<'a> {
    /// An integer that goes by its size, such as `u32`.
    pub fn integer(bytes: u8, signed: bool) -> Self {
        let name = format!("{}{}", if signed { 's' } else { 'u' }, u32::from(bytes) * 8).into();
        Node::Integer {
            name,
            bytes: bytes.into(),
            signed,
        }
        .into()
    }

    pub fn pointer(self) -> Self {
        Node::Pointer(self).into()
    }

    pub fn array(self, count: u64) -> Self {
        Node::Array { item: self, count }.into()
    }

    pub fn is_record(&self) -> Result<bool> {
        Ok(matches!(self.peel()?.node, Node::Record { .. }))
    }

    pub fn is_array(&self) -> Result<bool> {
        Ok(matches!(self.peel()?.node, Node::Array { .. }))
    }

    /// The error for a use that does not fit this type. `fault` follows the type's name.
    pub fn misuse(&self, fault: &str) -> Result<Diagnostic> {
        Ok(invalid(format!("{} {fault}", self.name()?)))
    }

    pub fn node(&self) -> Result<Node<'a>> {
        match self {
            Type::Dwarf(die) => die.debug.reading(|| dwarf::node(*die)),
            Type::Btf(btf, id) => btf.node(*id),
            Type::Made(node) => Ok((**node).clone()),
        }
    }

    /// The direct members, if this is a record itself rather than a typedef of one.
    pub fn fields(&self) -> Result<Vec<StructField<'a>>> {
        match self {
            Type::Dwarf(die) => die.debug.reading(|| dwarf::fields(*die)),
            Type::Btf(btf, id) => btf.fields(*id),
            Type::Made(_) => Ok(Vec::new()),
        }
    }

    /// The cases, if this is an enum itself, each extended to 64 bits as the enum's sign has it.
    pub fn cases(&self) -> Result<Vec<(i64, String)>> {
        let Node::Enum {
            bytes: Some(bytes @ 1..=8),
            signed,
            ..
        } = self.node()?
        else {
            return Ok(Vec::new());
        };
        let cases = match self {
            Type::Dwarf(die) => die.debug.reading(|| dwarf::cases(*die))?,
            Type::Btf(btf, id) => btf.cases(*id)?,
            Type::Made(_) => Vec::new(),
        };
        let extended = |value| extend(value, bytes as u8 * 8, signed) as i64;
        let case = |(value, name): (u64, &str)| (extended(value), name.to_owned());
        Ok(cases.into_iter().map(case).collect())
    }

    /// The error for a type that cannot be, naming the file that it is from.
    fn corrupt(&self, what: &str) -> anyhow::Error {
        match self {
            Type::Dwarf(die) => {
                let Err(error) = die.debug.reading(|| Err::<Infallible, _>(damaged(what)));
                error
            }
            Type::Btf(btf, _) => btf.corrupt(what),
            Type::Made(node) => match &**node {
                Node::Pointer(inner) | Node::Array { item: inner, .. } => inner.corrupt(what),
                _ => anyhow!("{what}"),
            },
        }
    }

    fn too_deep(&self) -> anyhow::Error {
        self.corrupt("a type contains itself")
    }

    /// The type beneath all typedefs and qualifiers.
    pub fn peel(&self) -> Result<Peeled<'a>> {
        let (mut ty, mut aliases, mut user) = (self.clone(), Vec::new(), false);
        let mut reference = false;
        for _ in 0..MAX_DEPTH {
            match ty.node()? {
                Node::Typedef(name, inner) => {
                    aliases.push(name);
                    ty = inner;
                }
                Node::Qualified(word, inner) => {
                    user |= word == "__user";
                    reference |= word == "&";
                    ty = inner;
                }
                node => {
                    return Ok(Peeled {
                        ty,
                        node,
                        aliases,
                        user,
                        reference,
                    });
                }
            }
        }
        Err(self.too_deep())
    }

    /// The type as C spells it.
    pub fn name(&self) -> Result<String> {
        self.spell(0)
    }

    fn spell(&self, depth: usize) -> Result<String> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        let tagged =
            |tag: Tag, name: Option<&str>| format!("{}{}", tag.prefix(), name.unwrap_or("{...}"));
        Ok(match self.node()? {
            Node::Void => "void".into(),
            Node::Bool => "_Bool".into(),
            Node::Function => "function".into(),
            Node::Integer { name, .. } => name.into_owned(),
            Node::Typedef(name, _) | Node::Other { name, .. } => name.into(),
            Node::Record { tag, name, .. } => tagged(tag, name.as_deref()),
            Node::Enum { name, .. } => tagged(Tag::Enum, name),
            Node::Pointer(to) => match to.spell(depth + 1)? {
                to if to.ends_with('*') => to + "*",
                to => to + " *",
            },
            Node::Array { item, count } => {
                let item = item.spell(depth + 1)?;
                let (item, inner) = item.split_at(item.find('[').unwrap_or(item.len()));
                match count {
                    0 => format!("{item}[]{inner}"),
                    _ => format!("{item}[{count}]{inner}"),
                }
            }
            Node::Qualified(word, inner) => match inner.spell(depth + 1)? {
                inner if word == "&" => format!("{}&", inner.strip_suffix('*').unwrap_or(&inner)),
                inner if inner.ends_with(['*', '&']) => format!("{inner} {word}"),
                // gcc qualifies both an array and its items.
                inner if inner.starts_with(&format!("{word} ")) => inner,
                inner => format!("{word} {inner}"),
            },
        })
    }

    /// Whether `wanted` names this type. A bare name may also be a struct's, a union's or an enum's.
    pub fn is(&self, wanted: &TypeName) -> Result<bool> {
        let mut peeled = self.peel()?;
        for _ in 0..wanted.pointers {
            let Node::Pointer(to) = &peeled.node else {
                return Ok(false);
            };
            peeled = to.peel()?;
        }
        let name = wanted.name.as_str();
        let (tag, own) = match &peeled.node {
            Node::Record { tag, name, .. } => (*tag, name.as_deref()),
            Node::Enum { name, .. } => (Tag::Enum, *name),
            Node::Integer { name, .. } => (Tag::Plain, Some(&**name)),
            Node::Void => (Tag::Plain, Some("void")),
            _ => (Tag::Plain, None),
        };
        let bare = wanted.tag == Tag::Plain;
        Ok(bare && peeled.aliases.contains(&name)
            || (bare || wanted.tag == tag) && own == Some(name))
    }
}

/// A type without its typedefs and qualifiers.
pub(crate) struct Peeled<'a> {
    pub ty: Type<'a>,
    pub node: Node<'a>,
    /// The typedefs on the way, outermost first.
    pub aliases: Vec<&'a str>,
    /// Whether it was marked `__user`, which only clang records.
    pub user: bool,
    /// Whether it is a pointer that the source writes as a reference.
    pub reference: bool,
}

impl Peeled<'_> {
    /// The name that grants know a record by: its own, or else its nearest typedef's.
    pub fn record_name(&self) -> Option<&str> {
        match &self.node {
            Node::Record { name, .. } => name.as_deref().or(self.aliases.last().copied()),
            _ => None,
        }
    }

    /// The name that the source uses: the outermost typedef's, if there is one.
    pub fn written_name(&self) -> Result<String> {
        let alias = self.aliases.first();
        alias.map_or_else(|| self.ty.name(), |&alias| Ok(alias.into()))
    }

    pub fn is_character(&self) -> bool {
        matches!(self.node, Node::Integer { bytes: 1, .. })
    }
}

/// The low `bits` (1 to 64) of `value`, extended to all 64.
pub(crate) fn extend(value: u64, bits: u8, signed: bool) -> u64 {
    let spare = 64 - bits;
    if signed {
        (((value << spare) as i64) >> spare) as u64
    } else {
        (value << spare) >> spare
    }
}

/// An integer type's node, under the one spelling that all compilers then share.
fn integer_node(name: &str, bytes: u64, signed: bool) -> Node<'_> {
    let usual = integer_name(&name.split(' ').collect::<Vec<_>>());
    Node::Integer {
        name: usual.map_or(name.into(), Cow::Owned),
        bytes,
        signed,
    }
}
