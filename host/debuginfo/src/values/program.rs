//! What changes about a value when it is a program's rather than the kernel's.

use anyhow::Result;

use super::check::TypeChecker;
use super::convention::Convention;
use super::object::Object;
use super::{AddressRisk, Base, Deref, TypedValue, Use, ValueFormat};
use crate::Site;
use crate::dwarf::Lang;
use crate::program::Program;
use crate::types::{Node, Type};

/// Puts a value in a uprobe's terms. All memory is the process's, and none of it holds a kernel address.
pub(super) fn adapt(program: &Program, site: &Site, value: &mut TypedValue) {
    value.address = AddressRisk::None;
    if value.format == ValueFormat::Symbol {
        value.access = Err("`:symbol` is for the kernel's addresses".into());
        value.format = ValueFormat::Pointer;
    }
    let mut leaves_frame = value.uses.iter().any(|used| {
        matches!(
            used,
            Use::KernelString | Use::Global(_) | Use::Field { .. } | Use::Pointee(_)
        )
    });
    if let Ok(access) = &mut value.access {
        match &mut access.base {
            Base::File(address) => {
                // The kernel counts from where the file's start would be, going by the probe.
                let bias = site.code.as_ref().and_then(|code| program.bias(code.pc));
                *address = address.wrapping_sub_unsigned(bias.unwrap_or(0));
                leaves_frame = true;
            }
            Base::Retval => access.base = Base::Register("ax"),
            // Uprobes have no `$argN`.
            &mut Base::Argument(number) => {
                let (registers, at) = (Convention::USER.arguments, usize::from(number) - 1);
                access.base = Base::Register(registers.get(at).unwrap_or(&"sp"));
                let slot = at.checked_sub(registers.len()).map(|at| Deref {
                    offset: Convention::USER.entry_frame + 8 * at as i64,
                    user: false,
                    certain: true,
                });
                access.derefs.splice(0..0, slot);
            }
            _ => {}
        }
        leaves_frame |= access.derefs.iter().any(|deref| !deref.certain);
    }
    value.uses.retain(|used| *used != Use::KernelString);
    if leaves_frame && !value.uses.contains(&Use::UserMemory) {
        value.uses.push(Use::UserMemory);
    }
}

impl<'a> TypeChecker<'_, 'a> {
    /// What `:string` reads of a program's object: a `std::string`'s characters, or else itself.
    /// `None` if the text does not end in a NUL, so that a probe would read past it.
    pub(super) fn terminated_text(&mut self, mut object: Object<'a>) -> Result<Option<Object<'a>>> {
        let language = self.scope.die().map(|die| die.language()).transpose()?;
        let has_lengths = matches!(language, Some(Lang::Rust | Lang::Go));
        if let Node::Pointer(to) = object.ty.peel()?.node {
            match to.peel()?.node {
                Node::Record { .. } if language != Some(Lang::C) => {
                    object = self.dereference(object)?;
                }
                Node::Integer { signed: false, .. } if has_lengths => return Ok(None),
                _ => return Ok(Some(object)),
            }
        }
        let peeled = object.ty.peel()?;
        let (Type::Dwarf(record), Node::Record { .. }) = (peeled.ty, peeled.node) else {
            return Ok(Some(object));
        };
        // clang leaves the class undescribed, but libstdc++'s ABI has it start with the pointer.
        let name = record.debug.reading(|| record.qualified_name())?;
        if !name.starts_with("std::__cxx11::basic_string<char,") {
            return Ok((language == Some(Lang::C)).then_some(object));
        }
        if object.behind_pointer {
            let (owner, field) = ("string".into(), "data".into());
            self.note(Use::Field { owner, field });
        }
        Ok(Some(object.part(Type::integer(1, true).pointer(), 0)))
    }
}
