//! Languages, and the namespaces and classes in which C++ and Rust keep their functions.

use anyhow::{Result, ensure};
use gimli::{AttributeValue, UnitOffset, constants as dw};

use super::Die;
use super::die::MAX_ORIGINS;
use crate::try_once;

/// Deeper nesting comes only from corrupt files.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lang {
    C,
    Assembly,
    Cpp,
    Rust,
    Go,
    /// Another, or none: dwz's shared units do not say.
    Unknown,
}

/// What one pass over a unit finds.
#[derive(Default)]
pub(super) struct Outline {
    /// The functions as they are written: no declarations, and no copies.
    functions: Vec<UnitOffset>,
    /// Each namespace, type and function that has entries within it, in order.
    scopes: Vec<Enclosure>,
}

struct Enclosure {
    start: UnitOffset,
    end: UnitOffset,
    parent: Option<usize>,
}

impl<'a> Die<'a> {
    /// The language of the entry's unit.
    pub fn language(self) -> Result<Lang> {
        let Some(AttributeValue::Language(language)) = self.root().attr(dw::DW_AT_language)? else {
            return Ok(Lang::Unknown);
        };
        Ok(match language {
            dw::DW_LANG_C89
            | dw::DW_LANG_C
            | dw::DW_LANG_C99
            | dw::DW_LANG_C11
            | dw::DW_LANG_C17 => Lang::C,
            dw::DW_LANG_Mips_Assembler => Lang::Assembly,
            dw::DW_LANG_C_plus_plus
            | dw::DW_LANG_C_plus_plus_03
            | dw::DW_LANG_C_plus_plus_11
            | dw::DW_LANG_C_plus_plus_14
            | dw::DW_LANG_C_plus_plus_17
            | dw::DW_LANG_C_plus_plus_20 => Lang::Cpp,
            dw::DW_LANG_Rust => Lang::Rust,
            dw::DW_LANG_Go => Lang::Go,
            _ => Lang::Unknown,
        })
    }

    /// The name and the options of the unit's compiler; empty if it does not say.
    pub fn producer(self) -> Result<&'static [u8]> {
        Ok(match self.root().attr(dw::DW_AT_producer)? {
            Some(value) => self.unit().attr_string(value)?.slice(),
            None => &[],
        })
    }

    /// The functions that the entry's unit defines.
    pub(super) fn functions(self) -> Result<Vec<Self>> {
        if self.language()? != Lang::C {
            let functions = self.outline()?.functions.iter();
            return Ok(functions.map(|offset| self.at(*offset)).collect());
        }
        let mut found = Vec::new();
        for die in self.root().children()? {
            if die.tag()? == dw::DW_TAG_subprogram
                && die.attr(dw::DW_AT_declaration)?.is_none()
                && die.parent_origin()?.is_none()
            {
                found.push(die);
            }
        }
        Ok(found)
    }

    fn outline(self) -> Result<&'a Outline> {
        try_once(&self.unit.outline, || {
            let (mut outline, mut open) = (Outline::default(), Vec::<(isize, usize)>::new());
            let mut entries = self.unit.inner.entries_raw(None)?;
            while !entries.is_empty() {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                while let Some((_, at)) = open.pop_if(|(outer, _)| *outer >= depth) {
                    outline.scopes[at].end = offset;
                }
                let Some(abbreviation) = entries.read_abbreviation()? else {
                    continue;
                };
                let specs = abbreviation.attributes();
                entries.skip_attributes(specs)?;
                let has = |name| specs.iter().any(|spec| spec.name() == name);
                let is_function = abbreviation.tag() == dw::DW_TAG_subprogram;
                let is_declared = has(dw::DW_AT_declaration);
                if is_function && !is_declared && !has(dw::DW_AT_abstract_origin) {
                    outline.functions.push(offset);
                }
                let is_scope = matches!(
                    abbreviation.tag(),
                    dw::DW_TAG_namespace
                        | dw::DW_TAG_class_type
                        | dw::DW_TAG_structure_type
                        | dw::DW_TAG_union_type
                );
                if abbreviation.has_children() && (is_scope || is_function && !is_declared) {
                    ensure!(open.len() < MAX_DEPTH, "its entries nest too deeply");
                    outline.scopes.push(Enclosure {
                        start: offset,
                        end: UnitOffset(usize::MAX),
                        parent: open.last().map(|(_, at)| *at),
                    });
                    open.push((depth, outline.scopes.len() - 1));
                }
            }
            Ok(outline)
        })
    }

    /// The namespaces, types and functions that the entry is declared in, innermost first.
    fn enclosing(mut self) -> Result<Vec<Self>> {
        for _ in 0..MAX_ORIGINS {
            self = self.parent_origin()?.unwrap_or(self);
        }
        let scopes = &self.outline()?.scopes;
        let before = scopes.partition_point(|scope| scope.start < self.offset);
        let chain = std::iter::successors(before.checked_sub(1), |at| scopes[*at].parent);
        let around = chain.filter(|at| self.offset < scopes[*at].end);
        Ok(around.map(|at| self.at(scopes[at].start)).collect())
    }

    /// The name after those of its named scopes, such as `ns::Class::f`.
    pub fn qualified_name(self) -> Result<String> {
        let mut names = Vec::from_iter(self.name()?);
        // A function that other files call has no symbol in the DWARF only if it is not mangled.
        let is_c_function = self.tag()? == dw::DW_TAG_subprogram
            && self.inherited(dw::DW_AT_external)?.is_some()
            && self.inherited(dw::DW_AT_object_pointer)?.is_none();
        if !is_c_function {
            for scope in self.enclosing()? {
                names.extend(scope.name()?);
            }
        }
        names.reverse();
        Ok(names.join("::"))
    }

    /// Whether the function is written inside another, as a lambda or a closure is.
    pub(super) fn is_local(self) -> Result<bool> {
        Ok(match self.language()? {
            Lang::C | Lang::Assembly => false,
            Lang::Rust => self.name()?.is_some_and(|name| name.starts_with('{')),
            _ => {
                let tags = self.enclosing()?.into_iter().map(Self::tag);
                tags.collect::<Result<Vec<_>>>()?
                    .contains(&dw::DW_TAG_subprogram)
            }
        })
    }
}
