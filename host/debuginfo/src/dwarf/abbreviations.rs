//! Turns a unit's abbreviations into short programs that pick out a few attributes and skip the rest.
//!
//! A kernel has tens of millions of entries, and the index wants a name or a sibling link from each at most.
//! Folding every run of fixed-size attributes into one skip makes the walk over Debian's 6.1 kernel 2.2 times as
//! fast as with gimli 0.33's `EntriesRaw::skip_attributes` (0.11 s of processor time against 0.24 s).

use std::ops::Range;

use anyhow::{Result, bail};
use gimli::{
    AttributeSpecification, DwAt, DwForm, DwTag, Reader as _, UnitHeader, constants as dw,
};

use super::{DwarfReader, Named};
use crate::elf::little_endian;

/// Compilers number a unit's abbreviations from 1, and need a few hundred.
const MAX_CODE: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DieRole {
    Other,
    Unit,
    /// A namespace or a lexical block: only its children matter.
    Scope,
    Function,
    Inlined,
    Variable,
    /// Of a variable, whose definition may take its name from here.
    Declaration,
    Type(Named),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attribute {
    Sibling,
    Name,
    Origin,
    LowPc,
    HighPc,
    Ranges,
    Size,
    Line,
    LineTable,
    StringBase,
    AddressBase,
    RangeBase,
    Unwanted,
}

/// An attribute's number, undecoded. For an inline string, its distance from the end of the unit.
#[derive(Clone, Copy)]
pub(super) struct RawAttribute {
    pub form: DwForm,
    pub value: u64,
}

pub(super) struct ScannedDie {
    pub role: DieRole,
    pub has_children: bool,
    attributes_read: u16,
    values: [RawAttribute; Attribute::Unwanted as usize + 1],
}

impl ScannedDie {
    pub fn new() -> Self {
        let values = [RawAttribute {
            form: dw::DW_FORM_null,
            value: 0,
        }; _];
        Self {
            role: DieRole::Other,
            has_children: false,
            attributes_read: 0,
            values,
        }
    }

    pub fn get(&self, attribute: Attribute) -> Option<RawAttribute> {
        (self.attributes_read & 1 << attribute as u16 != 0).then(|| self.values[attribute as usize])
    }

    pub fn number(&self, attribute: Attribute) -> u64 {
        self.get(attribute).map_or(0, |raw| raw.value)
    }
}

struct PlanStep {
    skip: usize,
    form: DwForm,
    size: Option<u8>,
    constant: u64,
    attribute: Attribute,
}

#[derive(Clone)]
struct AbbrevPlan {
    role: DieRole,
    has_children: bool,
    attributes_read: u16,
    steps: Range<usize>,
    tail: usize,
}

#[derive(Default)]
pub(super) struct AbbrevPlans {
    by_code: Vec<Option<AbbrevPlan>>,
    steps: Vec<PlanStep>,
}

impl AbbrevPlans {
    pub fn compile(
        &mut self,
        mut input: DwarfReader,
        unit: &UnitHeader<DwarfReader>,
    ) -> Result<()> {
        self.by_code.clear();
        self.steps.clear();
        let mut specs = Vec::new();
        while !input.is_empty() {
            let code = match number(&mut input)? {
                0 => break,
                code if code > MAX_CODE => bail!("abbreviation code {code} is too large"),
                code => code as usize,
            };
            let tag = DwTag(short(&mut input)?);
            let has_children = input.read_u8()? != 0;
            specs.clear();
            loop {
                let (name, form) = (DwAt(short(&mut input)?), DwForm(short(&mut input)?));
                let constant = match form {
                    dw::DW_FORM_null => break,
                    dw::DW_FORM_implicit_const => Some(input.read_sleb128()?),
                    _ => None,
                };
                specs.push(AttributeSpecification::new(name, form, constant));
            }
            let role = role(tag, |wanted| specs.iter().any(|it| it.name() == wanted));
            let first = self.steps.len();
            let (mut skip, mut attributes_read) = (0, 0);
            for spec in &specs {
                let (attribute, size) = (attribute(role, spec.name()), spec.size(unit));
                match size {
                    Some(size) if attribute == Attribute::Unwanted => skip += size,
                    _ => {
                        self.steps.push(PlanStep {
                            skip: std::mem::take(&mut skip),
                            form: spec.form(),
                            size: size.map(|size| size as u8),
                            constant: spec.implicit_const_value().unwrap_or(0) as u64,
                            attribute,
                        });
                        attributes_read |= 1 << attribute as u16;
                    }
                }
            }
            if self.by_code.len() <= code {
                self.by_code.resize(code + 1, None);
            }
            self.by_code[code] = Some(AbbrevPlan {
                role,
                has_children,
                attributes_read,
                steps: first..self.steps.len(),
                tail: skip,
            });
        }
        Ok(())
    }

    /// Reads one entry. False at the end of a list of children.
    #[inline(always)]
    pub fn read(&self, input: &mut DwarfReader, entry: &mut ScannedDie) -> gimli::Result<bool> {
        let code = number(input)?;
        let Some(Some(plan)) = self.by_code.get(code as usize) else {
            return if code == 0 {
                Ok(false)
            } else {
                Err(gimli::Error::InvalidAbbreviationCode(code))
            };
        };
        (entry.role, entry.has_children, entry.attributes_read) =
            (plan.role, plan.has_children, plan.attributes_read);
        for step in &self.steps[plan.steps.clone()] {
            input.skip(step.skip)?;
            let value = match step.size {
                Some(4) => input.read_u32()?.into(),
                Some(0) => step.constant,
                Some(size) => little_endian(input.split(size.into())?.slice()),
                None => read_variable(input, step.form)?,
            };
            entry.values[step.attribute as usize] = RawAttribute {
                form: step.form,
                value,
            };
        }
        input.skip(plan.tail)?;
        Ok(true)
    }
}

/// An unsigned LEB128 number. Nearly all are one byte long, and gimli's reader is not inlined.
#[inline(always)]
fn number(input: &mut DwarfReader) -> gimli::Result<u64> {
    match input.slice() {
        &[byte @ ..0x80, ..] => input.skip(1).map(|()| byte.into()),
        _ => input.read_uleb128(),
    }
}

#[inline(always)]
fn short(input: &mut DwarfReader) -> gimli::Result<u16> {
    u16::try_from(number(input)?).map_err(|_| gimli::Error::BadUnsignedLeb128)
}

fn role(tag: DwTag, has: impl Fn(DwAt) -> bool) -> DieRole {
    let role = match tag {
        dw::DW_TAG_compile_unit | dw::DW_TAG_partial_unit => DieRole::Unit,
        dw::DW_TAG_namespace | dw::DW_TAG_lexical_block => DieRole::Scope,
        dw::DW_TAG_subprogram => DieRole::Function,
        dw::DW_TAG_inlined_subroutine => DieRole::Inlined,
        dw::DW_TAG_variable => DieRole::Variable,
        dw::DW_TAG_structure_type | dw::DW_TAG_class_type => DieRole::Type(Named::Struct),
        dw::DW_TAG_union_type => DieRole::Type(Named::Union),
        dw::DW_TAG_enumeration_type => DieRole::Type(Named::Enum),
        dw::DW_TAG_typedef => DieRole::Type(Named::Typedef),
        _ => return DieRole::Other,
    };
    match role {
        DieRole::Variable if !has(dw::DW_AT_location) => DieRole::Declaration,
        _ if has(dw::DW_AT_declaration) => DieRole::Other,
        _ => role,
    }
}

fn attribute(role: DieRole, name: DwAt) -> Attribute {
    match (role, name) {
        (_, dw::DW_AT_sibling) => Attribute::Sibling,
        (
            DieRole::Function | DieRole::Variable | DieRole::Declaration | DieRole::Type(_),
            dw::DW_AT_name,
        ) => Attribute::Name,
        (
            DieRole::Function | DieRole::Inlined | DieRole::Variable,
            dw::DW_AT_abstract_origin | dw::DW_AT_specification,
        ) => Attribute::Origin,
        (DieRole::Function | DieRole::Unit, dw::DW_AT_low_pc) => Attribute::LowPc,
        (DieRole::Function, dw::DW_AT_high_pc) => Attribute::HighPc,
        (DieRole::Function, dw::DW_AT_ranges) => Attribute::Ranges,
        (DieRole::Type(_), dw::DW_AT_byte_size) => Attribute::Size,
        (DieRole::Type(_), dw::DW_AT_decl_line) => Attribute::Line,
        (DieRole::Unit, dw::DW_AT_stmt_list) => Attribute::LineTable,
        (DieRole::Unit, dw::DW_AT_str_offsets_base) => Attribute::StringBase,
        (DieRole::Unit, dw::DW_AT_addr_base) => Attribute::AddressBase,
        (DieRole::Unit, dw::DW_AT_rnglists_base) => Attribute::RangeBase,
        _ => Attribute::Unwanted,
    }
}

fn read_variable(input: &mut DwarfReader, form: DwForm) -> gimli::Result<u64> {
    let length = match form {
        dw::DW_FORM_udata
        | dw::DW_FORM_ref_udata
        | dw::DW_FORM_strx
        | dw::DW_FORM_addrx
        | dw::DW_FORM_loclistx
        | dw::DW_FORM_rnglistx => return input.read_uleb128(),
        dw::DW_FORM_sdata => return Ok(input.read_sleb128()? as u64),
        dw::DW_FORM_string => {
            let left = input.len() as u64;
            return input.read_null_terminated_slice().map(|_| left);
        }
        dw::DW_FORM_exprloc | dw::DW_FORM_block => number(input)?,
        dw::DW_FORM_block1 => input.read_u8()?.into(),
        dw::DW_FORM_block2 => input.read_u16()?.into(),
        dw::DW_FORM_block4 => input.read_u32()?.into(),
        _ => return Err(gimli::Error::UnknownForm(form)),
    };
    input.skip(length as usize).map(|()| 0)
}
