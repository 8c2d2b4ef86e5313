//! Decodes DWARF's type entries.

use anyhow::{Context, Result, bail, ensure};
use gimli::{AttributeValue, DwAt, Operation};

use super::{MAX_DEPTH, Node, StructField, Tag, Type, integer_node};
use crate::dwarf::Die;

impl<'a> Type<'a> {
    /// The type of a variable, or the result of a function.
    pub fn of(die: Die<'a>) -> Result<Self> {
        let Some((holder, _)) = die.inherited(gimli::DW_AT_type)? else {
            return Ok(Node::Void.into());
        };
        // Type units are not read.
        let (name, bytes) = ("?", 0);
        let typed = holder.reference(gimli::DW_AT_type)?;
        Ok(typed.map_or_else(|| Node::Other { name, bytes }.into(), Type::Dwarf))
    }
}

fn number(die: Die, name: DwAt) -> Result<Option<u64>> {
    Ok(match die.attr(name)? {
        Some(AttributeValue::Sdata(value)) => Some(value as u64),
        value => value.and_then(|value| value.udata_value()),
    })
}

pub(super) fn node(die: Die<'_>) -> Result<Node<'_>> {
    let bytes = number(die, gimli::DW_AT_byte_size)?;
    let record = |tag| {
        Ok(Node::Record {
            tag,
            name: die.name()?.map(Into::into),
            bytes,
        })
    };
    let qualified = |word| Ok(Node::Qualified(word, Type::of(die)?));
    let name = die.name()?.unwrap_or("?");
    let other = Node::Other {
        name,
        bytes: bytes.unwrap_or(0),
    };
    match die.tag()? {
        gimli::DW_TAG_base_type => Ok(match (die.attr(gimli::DW_AT_encoding)?, bytes) {
            (Some(AttributeValue::Encoding(encoding)), Some(bytes)) => match encoding {
                gimli::DW_ATE_boolean if bytes == 1 => Node::Bool,
                gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => integer_node(name, bytes, true),
                gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF => {
                    integer_node(name, bytes, false)
                }
                _ => other,
            },
            _ => other,
        }),
        gimli::DW_TAG_pointer_type if !name.starts_with('&') => Ok(Node::Pointer(Type::of(die)?)),
        gimli::DW_TAG_pointer_type
        | gimli::DW_TAG_reference_type
        | gimli::DW_TAG_rvalue_reference_type => Ok(Node::Qualified("&", Type::of(die)?.pointer())),
        gimli::DW_TAG_array_type => array(die),
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => record(Tag::Struct),
        gimli::DW_TAG_union_type => record(Tag::Union),
        gimli::DW_TAG_enumeration_type => Ok(Node::Enum {
            name: die.name()?,
            bytes,
            signed: is_signed(die)?,
        }),
        gimli::DW_TAG_typedef => Ok(Node::Typedef(name, Type::of(die)?)),
        gimli::DW_TAG_const_type => qualified("const"),
        gimli::DW_TAG_volatile_type => qualified("volatile"),
        gimli::DW_TAG_restrict_type => qualified("restrict"),
        gimli::DW_TAG_atomic_type => qualified("_Atomic"),
        gimli::DW_TAG_subroutine_type => Ok(Node::Function),
        _ => Ok(other),
    }
}

/// An enum's sign, which is its own encoding's or that of the integer beneath it.
fn is_signed(mut die: Die) -> Result<bool> {
    for _ in 0..MAX_DEPTH {
        if let Some(AttributeValue::Encoding(encoding)) = die.attr(gimli::DW_AT_encoding)? {
            return Ok(matches!(
                encoding,
                gimli::DW_ATE_signed | gimli::DW_ATE_signed_char
            ));
        }
        match die.reference(gimli::DW_AT_type)? {
            Some(beneath) => die = beneath,
            None => return Ok(false),
        }
    }
    bail!("an enum is its own underlying type")
}

/// One entry holds all the dimensions of an array.
fn array(die: Die<'_>) -> Result<Node<'_>> {
    let dimensions = die.children()?;
    ensure!(
        dimensions.len() <= MAX_DEPTH,
        "an array has {} dimensions",
        dimensions.len()
    );
    let mut ty = Type::of(die)?;
    for &range in dimensions.iter().rev() {
        let count = match number(range, gimli::DW_AT_count)? {
            Some(count) => count,
            None => number(range, gimli::DW_AT_upper_bound)?.map_or(0, |last| last.wrapping_add(1)),
        };
        ty = Node::Array { item: ty, count }.into();
    }
    match ty {
        Type::Made(node) => Ok((*node).clone()),
        item => Ok(Node::Array { item, count: 0 }),
    }
}

pub(super) fn fields(record: Die<'_>) -> Result<Vec<StructField<'_>>> {
    let mut fields = Vec::new();
    let mut children = record.children()?;
    // A class's own members hide those that it inherits.
    children.sort_by_cached_key(|die| die.tag().ok() == Some(gimli::DW_TAG_inheritance));
    for die in children {
        let is_stored = match die.tag()? {
            gimli::DW_TAG_member => die.attr(gimli::DW_AT_declaration)?.is_none(),
            // A base class is as an anonymous member. Where a virtual one is, only the object knows.
            gimli::DW_TAG_inheritance => die.attr(gimli::DW_AT_virtuality)?.is_none(),
            _ => false,
        };
        if !is_stored {
            continue;
        }
        let bits = number(die, gimli::DW_AT_bit_size)?;
        let bit_offset = bit_offset(die, bits.unwrap_or(0))?;
        fields.push(StructField {
            name: die.name()?,
            ty: Type::of(die)?,
            bit_offset: u32::try_from(bit_offset)
                .context("a member lies outside its struct")?
                .into(),
            bits: bits
                .map(u8::try_from)
                .transpose()
                .context("a bitfield is too wide")?,
        });
    }
    Ok(fields)
}

/// Whether C++ may pass a class by its address, because copying it takes more than copying its bytes.
pub(super) fn is_passed_by_address(record: Die) -> Result<bool> {
    if let Some(how) = record.attr(gimli::DW_AT_calling_convention)? {
        return Ok(how != AttributeValue::CallingConvention(gimli::DW_CC_pass_by_value));
    }
    // gcc does not say, so any constructor, destructor or virtual part leaves it in doubt.
    let class = record.name()?.and_then(|name| name.split('<').next());
    for die in record.children()? {
        let name = die.name()?.and_then(|name| name.split('<').next());
        let is_special =
            name.is_some_and(|it| it.starts_with(['~']) || Some(it) == class || it == "operator=");
        if die.tag()? == gimli::DW_TAG_subprogram && is_special
            || die.attr(gimli::DW_AT_virtuality)?.is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn bit_offset(member: Die, bits: u64) -> Result<i128> {
    if let Some(offset) = number(member, gimli::DW_AT_data_bit_offset)? {
        return Ok(offset.into());
    }
    let bytes = match member.attr(gimli::DW_AT_data_member_location)? {
        None => 0,
        Some(AttributeValue::Exprloc(code)) => {
            match code.operations(member.unit().encoding()).next()? {
                Some(Operation::PlusConstant { value }) => value,
                _ => bail!("a member has no fixed offset"),
            }
        }
        Some(value) => value
            .udata_value()
            .context("a member has no fixed offset")?,
    };
    let start = i128::from(bytes) * 8;
    // Before DWARF 5, a bitfield is counted from the top of its storage unit, and may stick out of it.
    let Some(from_top) = number(member, gimli::DW_AT_bit_offset)? else {
        return Ok(start);
    };
    let unit = number(member, gimli::DW_AT_byte_size)?.context("a bitfield has no storage unit")?;
    Ok(start + i128::from(unit) * 8 - i128::from(from_top as i64) - i128::from(bits))
}

pub(super) fn cases(die: Die<'_>) -> Result<Vec<(u64, &str)>> {
    let mut cases = Vec::new();
    for case in die.children()? {
        cases.extend(number(case, gimli::DW_AT_const_value)?.zip(case.name()?));
    }
    Ok(cases)
}
