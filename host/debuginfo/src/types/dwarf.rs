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
    let rank = dimensions.len();
    ensure!(rank <= MAX_DEPTH, "an array has {rank} dimensions");
    let mut ty = Type::of(die)?;
    for &range in dimensions.iter().rev() {
        let count = match number(range, gimli::DW_AT_count)? {
            Some(count) => count,
            None => number(range, gimli::DW_AT_upper_bound)?.map_or(0, |last| last.wrapping_add(1)),
        };
        ty = ty.array(count);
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

/// Whether nothing that a class itself declares keeps calls from copying its bytes. `None` if in doubt.
pub(crate) fn is_trivial_to_copy(class: Die) -> Result<Option<bool>> {
    if let Some(how) = class.attr(gimli::DW_AT_calling_convention)? {
        let by_value = AttributeValue::CallingConvention(gimli::DW_CC_pass_by_value);
        return Ok(Some(how == by_value));
    }
    // gcc does not say, but it lists the member functions.
    let own_name = class.name()?.and_then(|name| name.split('<').next());
    let mut is_sure = true;
    for member in class.children()? {
        if member.attr(gimli::DW_AT_virtuality)?.is_some() {
            return Ok(Some(false));
        }
        let is_written = member.tag()? == gimli::DW_TAG_subprogram
            && member.attr(gimli::DW_AT_artificial)?.is_none();
        let Some(name) = member.name()?.filter(|_| is_written) else {
            continue;
        };
        let copies = Some(name) == own_name && takes_own_class(member, class)?;
        let defaulted = number(member, gimli::DW_AT_defaulted)?;
        if member.attr(gimli::DW_AT_deleted)?.is_some() {
            is_sure &= !copies;
        } else if (copies || name.starts_with('~'))
            && defaulted != Some(gimli::DW_DEFAULTED_in_class.0.into())
        {
            // A further parameter may or may not have a default.
            let is_special = !copies || member.children()?.len() == 2;
            return Ok(is_special.then_some(false));
        }
        // A move assignment deletes the copy constructor that nobody declared.
        is_sure &= name != "operator=";
    }
    Ok(is_sure.then_some(true))
}

/// Whether a constructor's first parameter after `this` is a reference to its class.
fn takes_own_class(constructor: Die, class: Die) -> Result<bool> {
    let Some(&parameter) = constructor.children()?.get(1) else {
        return Ok(false);
    };
    let peeled = Type::of(parameter)?.peel()?;
    let (Node::Pointer(to), true) = (peeled.node, peeled.reference) else {
        return Ok(false);
    };
    Ok(matches!(to.peel()?.ty, Type::Dwarf(die) if die.name()? == class.name()?))
}

fn bit_offset(member: Die, bits: u64) -> Result<i128> {
    if let Some(offset) = number(member, gimli::DW_AT_data_bit_offset)? {
        return Ok(offset.into());
    }
    let bytes = match member.attr(gimli::DW_AT_data_member_location)? {
        None => Some(0),
        Some(AttributeValue::Exprloc(code)) => {
            match code.operations(member.unit().encoding()).next()? {
                Some(Operation::PlusConstant { value }) => Some(value),
                _ => None,
            }
        }
        Some(value) => value.udata_value(),
    };
    let start = i128::from(bytes.context("a member has no fixed offset")?) * 8;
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
