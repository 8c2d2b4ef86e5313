//! How the System V ABI for x86-64 classifies a parameter or a result.

use anyhow::Result;
use gimli::{AttributeValue, constants as dw};

use crate::dwarf::Die;
use crate::types::{Node, Type, is_trivial_to_copy};

/// Of one type's members, at any depth. Corrupt types may nest without end.
const MAX_VISITS: usize = 4096;
const MAX_DEPTH: usize = 64;

/// That of eight bytes. Where members share them, the later class wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Sse,
    Integer,
}

pub(super) enum Passing {
    /// A register for each eight bytes, if enough are left. An empty class takes none.
    Registers(Vec<Class>),
    Memory,
    /// A `long double`: in memory, but as a result in a register of the x87.
    X87,
    /// A C++ class that takes more to copy than its bytes. The caller passes the address of a copy.
    Address,
}

pub(super) struct Classified {
    pub passing: Passing,
    /// The room that it takes on the stack, and what that is aligned to.
    pub bytes: u64,
    pub alignment: u64,
}

/// `None` if the debug info does not say enough.
pub(super) fn classify(ty: &Type) -> Result<Option<Classified>> {
    let Some(bytes) = ty.size(8)? else {
        return Ok(None);
    };
    let mut classifier = Classifier {
        alignment: 8,
        ..Classifier::default()
    };
    classifier.visit(ty, 0, 0)?;
    let is_record = ty.is_record()?;
    // BTF does not record a wider alignment.
    let may_be_aligned = matches!(ty, Type::Btf(..)) && is_record && bytes > 16 && bytes % 16 == 0;
    let passing = match classifier.leaves {
        _ if classifier.by_address => Passing::Address,
        _ if classifier.is_unknown || may_be_aligned => return Ok(None),
        1 if classifier.has_x87 && bytes == 16 => Passing::X87,
        _ if classifier.has_x87 && bytes == 16 => return Ok(None),
        0 if bytes <= 1 => Passing::Registers(Vec::new()),
        // gcc lists no members for a transparent union.
        0 => return Ok(None),
        _ if bytes > 16 || classifier.is_unaligned => Passing::Memory,
        _ => {
            let classes = classifier.classes.into_iter();
            match classes.take(bytes.div_ceil(8) as usize).collect() {
                Some(classes) => Passing::Registers(classes),
                None => return Ok(None),
            }
        }
    };
    let (bytes, alignment) = match passing {
        Passing::Address => (8, 8),
        _ => (bytes.next_multiple_of(8), classifier.alignment),
    };
    Ok(Some(Classified {
        passing,
        bytes,
        alignment,
    }))
}

#[derive(Default)]
struct Classifier {
    classes: [Option<Class>; 2],
    alignment: u64,
    visits: usize,
    leaves: usize,
    has_x87: bool,
    is_unaligned: bool,
    by_address: bool,
    is_unknown: bool,
}

impl Classifier {
    fn visit(&mut self, ty: &Type, bit_offset: i64, depth: usize) -> Result<()> {
        self.visits += 1;
        let (peeled, bytes) = (ty.peel()?, ty.size(8)?);
        let Some(bytes) = bytes.filter(|_| self.visits < MAX_VISITS && depth < MAX_DEPTH) else {
            self.is_unknown = true;
            return Ok(());
        };
        let mut is_complex = false;
        if let Type::Dwarf(die) = peeled.ty {
            is_complex = die.debug.reading(|| self.read_attributes(die))?;
        }
        match peeled.node {
            Node::Record { .. } => {
                for field in peeled.ty.fields()? {
                    let at = bit_offset + field.bit_offset;
                    match field.bits {
                        Some(bits) => self.fill(at, bits.into(), Class::Integer),
                        None => self.visit(&field.ty, at, depth + 1)?,
                    }
                }
            }
            // Items past the first 16 bytes change nothing.
            Node::Array { item, count } => {
                let step = item.size(8)?.unwrap_or(0) as i64 * 8;
                let starts = (0..count.min(16) as i64).map(|index| index * step);
                for at in starts.take_while(|at| *at < 128) {
                    self.visit(&item, bit_offset + at, depth + 1)?;
                }
            }
            Node::Integer { .. } | Node::Bool | Node::Pointer(_) | Node::Enum { .. } => {
                self.scalar(bit_offset, bytes, bytes, Class::Integer);
            }
            Node::Other {
                name: "float" | "double",
                ..
            } => self.scalar(bit_offset, bytes, bytes, Class::Sse),
            Node::Other {
                name: "long double",
                bytes: 16,
            } => {
                self.has_x87 = true;
                self.scalar(bit_offset, bytes, bytes, Class::Sse);
            }
            Node::Other { bytes: 8 | 16, .. } if is_complex => {
                self.scalar(bit_offset, bytes, bytes / 2, Class::Sse)
            }
            _ => self.is_unknown = true,
        }
        Ok(())
    }

    /// Notes what only DWARF says of a type, and returns whether it is a complex number.
    fn read_attributes(&mut self, die: Die) -> Result<bool> {
        self.is_unknown |= die.attr(dw::DW_AT_GNU_vector)?.is_some();
        let alignment = die.attr(dw::DW_AT_alignment)?;
        self.align(alignment.and_then(|it| it.udata_value()).unwrap_or(1));
        if matches!(
            die.tag()?,
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type
        ) {
            match is_trivial_to_copy(die)? {
                Some(is_trivial) => self.by_address |= !is_trivial,
                None => self.is_unknown = true,
            }
        }
        Ok(die.attr(dw::DW_AT_encoding)?
            == Some(AttributeValue::Encoding(dw::DW_ATE_complex_float)))
    }

    /// The stack itself is aligned to no more than 16 at every call.
    fn align(&mut self, alignment: u64) {
        self.is_unknown |= alignment > 16 || !alignment.is_power_of_two();
        self.alignment = self.alignment.max(alignment);
    }

    fn scalar(&mut self, bit_offset: i64, bytes: u64, alignment: u64, class: Class) {
        self.align(alignment);
        self.is_unaligned |= bit_offset % (alignment.max(1) as i64 * 8) != 0;
        self.fill(bit_offset, bytes as i64 * 8, class);
    }

    fn fill(&mut self, bit_offset: i64, bits: i64, class: Class) {
        self.leaves += 1;
        for (start, known) in [0, 64].into_iter().zip(&mut self.classes) {
            if bit_offset < start + 64 && start < bit_offset + bits {
                *known = Some(class).max(*known);
            }
        }
    }
}
