//! Checks an expression against its types, and notes everything that it relies on.

use anyhow::{Result, bail};
use probebox_diagnostic::{invalid, not_found};

use super::Use;
use super::expression::Expression;
use super::object::{Object, ObjectKind, Overlaps};
use super::provenance::Provenance;
use super::scope::SiteScope;
use super::storage::{Available, Storage, Word};
use crate::error::did_you_mean;
use crate::types::{Dimensions, Node, Peeled, Reached, Type, TypeName};

pub(super) struct TypeChecker<'s, 'a> {
    pub scope: &'s SiteScope<'a>,
    pub uses: Vec<Use>,
    /// Of the variable that the expression starts from.
    pub provenance: Provenance,
}

impl<'s, 'a> TypeChecker<'s, 'a> {
    pub fn new(scope: &'s SiteScope<'a>) -> Self {
        Self {
            scope,
            uses: Vec::new(),
            provenance: Provenance::Kernel,
        }
    }

    pub fn word(&self) -> u8 {
        self.scope.catalog.word()
    }

    pub fn complete(&self, ty: &Type<'a>) -> Result<Peeled<'a>> {
        self.scope.catalog.complete(ty)
    }

    pub fn note(&mut self, used: Use) {
        let is_covered = used == Use::KernelString && self.provenance == Provenance::Process;
        if !is_covered && !self.uses.contains(&used) {
            self.uses.push(used);
        }
    }

    pub fn touch(&mut self, owner: String, field: String) {
        if !self.uses.iter().any(
            |used| matches!(used, Use::Field { owner: o, field: f } if (o, f) == (&owner, &field)),
        ) {
            self.note(Use::Touches { owner, field });
        }
    }

    pub fn raw(&mut self, why: &str) {
        self.note(Use::Raw(format!("{why} can read any memory")));
    }

    pub fn evaluate(&mut self, expression: &Expression) -> Result<Object<'a>> {
        match expression {
            Expression::Root(root) => self.root(root),
            Expression::Offset {
                inner,
                offset,
                user,
            } => {
                let inner = self.evaluate(inner)?;
                let start = self.as_address(&inner)?;
                Ok(self.raw_memory(start, *offset, *user || points_to_user(&inner)))
            }
            Expression::Field { inner, name, arrow } => {
                let inner = self.evaluate(inner)?;
                let is_record = inner.ty.is_record()?;
                // Where an array is only in doubt, naming a field says that this is an item.
                if is_record && *arrow || inner.dimensions == Dimensions::Several {
                    inner.must_be_an_item()?;
                }
                if is_record && *arrow {
                    let help = format!("write `.{name}`");
                    bail!(inner.ty.misuse("is not a pointer")?.help(help));
                }
                let record = if *arrow || inner.ty.peel()?.reference {
                    self.dereference(inner)?
                } else {
                    inner
                };
                self.field(record, name)
            }
            Expression::Index(inner, index) => {
                let inner = match &**inner {
                    Expression::Cast(operand, to) => {
                        let operand = self.evaluate(operand)?;
                        match self.as_flat_array(&operand, to)? {
                            Some(flat) => flat,
                            None => self.cast(operand, to)?,
                        }
                    }
                    inner => self.evaluate(inner)?,
                };
                self.index(inner, *index)
            }
            Expression::Deref(inner) => {
                let inner = self.evaluate(inner)?;
                inner.must_be_an_item()?;
                self.dereference(inner)
            }
            Expression::AddressOf(inner) => address_of(self.evaluate(inner)?),
            Expression::Cast(inner, to) => {
                let inner = self.evaluate(inner)?;
                self.cast(inner, to)
            }
        }
    }

    pub fn raw_memory(&mut self, start: Available<Word>, offset: i64, user: bool) -> Object<'a> {
        self.raw("an offset");
        let storage = self.memory(start.map(|start| start.plus(offset)), user);
        Object {
            behind_pointer: true,
            ..Object::untyped(storage, self.word())
        }
    }

    fn memory(&mut self, address: Available<Word>, user: bool) -> Storage {
        let mut storage = Storage::at(address, false);
        if user {
            self.note(Use::UserMemory);
            storage.mark_user();
        }
        storage
    }

    /// The address that a pointer, an array or a word-sized integer stands for.
    fn as_address(&self, object: &Object<'a>) -> Result<Available<Word>> {
        let word = self.word();
        match object.ty.peel()?.node {
            Node::Array { .. } => Ok(object.storage.address(object.offset)),
            Node::Pointer(_) => Ok(object.storage.pointer(object.offset, word)),
            Node::Integer { bytes, .. } if bytes == u64::from(word) && object.bits.is_none() => {
                Ok(object.storage.pointer(object.offset, word))
            }
            _ => bail!(object.ty.misuse("cannot be an address")?.help(ADDRESS_HELP)),
        }
    }

    /// What lies at the address that an object holds, as a `ty`. Notes no use of its own.
    pub fn follow(&mut self, pointer: &Object<'a>, ty: Type<'a>, user: bool) -> Result<Object<'a>> {
        let address = self.as_address(pointer)?;
        let storage = self.memory(address, user || points_to_user(pointer) || ty.peel()?.user);
        let (overlaps, member) = (pointer.target_overlaps.clone(), pointer.member.clone());
        Ok(Object {
            overlaps,
            member,
            behind_pointer: true,
            ..Object::new(ty, storage)
        })
    }

    pub fn dereference(&mut self, pointer: Object<'a>) -> Result<Object<'a>> {
        let to = match pointer.ty.peel()?.node {
            Node::Array { .. } => return self.index(pointer, 0),
            Node::Pointer(to) => to,
            _ => bail!(pointer.ty.misuse("is not a pointer")?.help(CAST_HELP)),
        };
        match to.peel()?.node {
            Node::Void | Node::Function => {
                let error = pointer.ty.misuse("points at nothing of known type")?;
                bail!(error.help(CAST_HELP))
            }
            // Each member is a use of its own.
            Node::Record { .. } => {}
            _ => self.note(Use::Pointee(to.name()?)),
        }
        self.follow(&pointer, to, false)
    }

    pub fn field(&mut self, record: Object<'a>, name: &str) -> Result<Object<'a>> {
        let peeled = self.complete(&record.ty)?;
        match peeled.node {
            Node::Record { bytes: Some(_), .. } => {}
            Node::Record { .. } => {
                let help = match self.scope.catalog.target.program {
                    Some(_) => "another file defines it; with clang, build with -fstandalone-debug",
                    None => "load the module that defines it, or pass that with --module",
                };
                bail!(not_found(format!("{} is only declared", record.ty.name()?)).help(help))
            }
            Node::Pointer(_) => {
                let help = format!("write `->{name}`");
                bail!(record.ty.misuse("is a pointer")?.help(help))
            }
            _ => bail!(record.ty.misuse("has no fields")?),
        }
        let members = peeled.ty.members()?;
        let Some(found) = members.iter().find(|member| member.name == name) else {
            let (shown, help) = (peeled.written_name()?, misspelt_field(name, &members)?);
            bail!(not_found(format!("{shown} has no field `{name}`")).helps(help));
        };
        let owner = peeled.record_name().unwrap_or(record.owner()).to_owned();
        if record.behind_pointer {
            let (owner, field) = (owner.clone(), name.into());
            self.note(Use::Field { owner, field });
        } else {
            self.touch(owner.clone(), name.into());
        }
        let field = &found.field;
        let mut object = record.part(field.ty.clone(), field.bit_offset);
        for (union, start) in &found.unions {
            let offset = field.bit_offset - start;
            object.overlaps.add(union.clone(), offset, owner.clone());
        }
        object.overlaps.scratch |= is_scratch(name) && field.ty.is_array()?;
        Ok(Object {
            bits: field.bits,
            dimensions: peeled.ty.dimensions_of(&owner, name, &field.ty)?,
            member: Some((owner, name.into())),
            is_member: true,
            ..object
        })
    }

    /// Text that is read a character at a time is still text.
    pub fn note_characters(&mut self, array: &Object, item: &Type) -> Result<()> {
        if is_text(item)? && !array.is_in_user_memory() {
            self.note(Use::KernelString);
            // Past its NUL, a tracepoint's text holds what earlier records left in the buffer.
            if matches!(array.storage, Storage::Field { .. }) {
                self.note(Use::UserMemory);
            }
        }
        Ok(())
    }

    fn cast(&mut self, object: Object<'a>, to: &TypeName) -> Result<Object<'a>> {
        object.must_be_an_item()?;
        let ty = self.scope.catalog.find(to)?;
        let Node::Pointer(wanted) = ty.node()? else {
            bail!(invalid(format!("`{to}` is not a pointer")));
        };
        let storage = self.as_address(&object)?.into();
        let (pointee, mut beneath) = match object.ty.peel()?.node {
            Node::Pointer(pointee) if cast_name(&pointee)? == cast_name(&wanted)? => {
                return Ok(object);
            }
            Node::Pointer(pointee) => (Some(pointee), object.target_overlaps.clone()),
            Node::Array { .. } => {
                let overlaps = Overlaps {
                    buffer: object.buffer(self.word())?,
                    ..object.overlaps.clone()
                };
                (Some(object.ty.clone()), overlaps)
            }
            _ => (None, Overlaps::default()),
        };
        let from = match (&pointee, &object.member) {
            (Some(record), _) if record.peel()?.record_name().is_some() => cast_name(record)?,
            // `void *` is any of thousands of things, so a member goes by its own name.
            (_, Some((owner, field))) if object.is_member => format!("{owner}.{field}"),
            _ => cast_name(pointee.as_ref().unwrap_or(&object.ty))?,
        };
        // An untyped operand has asked for `raw` already.
        if object.kind != ObjectKind::Untyped {
            let to = cast_name(&wanted)?;
            self.note(Use::Cast { from, to });
        }
        // The grant vouches that scratch space holds this struct. Declared members stay what they are.
        if wanted.peel()?.record_name().is_some() {
            (beneath.scratch, beneath.buffer) = (false, None);
        }
        if let Some(pointee) = pointee {
            let pointee = self.complete(&pointee)?;
            let owner = pointee.record_name().unwrap_or(object.owner()).into();
            beneath.add(pointee.ty, 0, owner);
        }
        let kind = match object.kind {
            _ if points_to_user(&object) => ObjectKind::UserPointer,
            ObjectKind::Unvouched => ObjectKind::Unvouched,
            _ => ObjectKind::Typed,
        };
        Ok(Object {
            target_overlaps: beneath,
            kind,
            ..Object::new(ty, storage)
        })
    }
}

/// What a grant calls one side of a cast: what is pointed at, or the whole type if that is a pointer too.
fn cast_name(pointee: &Type) -> Result<String> {
    let peeled = pointee.peel()?;
    match (peeled.record_name(), &peeled.node) {
        (Some(name), _) => Ok(name.into()),
        (_, Node::Pointer(_)) => peeled.ty.pointer().name(),
        _ => peeled.written_name(),
    }
}

const ADDRESS_HELP: &str = "for its own address, put `&` first";
const CAST_HELP: &str = "cast it, as in `((struct sock *)p)->sk_mark`";

fn points_to_user(object: &Object) -> bool {
    object.kind == ObjectKind::UserPointer || object.is_in_user_memory()
}

/// Whether it is plain `char`, as opposed to a byte.
pub(super) fn is_text(ty: &Type) -> Result<bool> {
    Ok(matches!(ty.peel()?.node, Node::Integer { name, bytes: 1, .. } if name == "char"))
}

/// Whether an array of this name is, by the kernel's habits, room for somebody's private struct.
fn is_scratch(name: &str) -> bool {
    name.split('_')
        .any(|word| matches!(word, "cb" | "ctx" | "priv" | "private" | "scratch"))
}

fn address_of(object: Object<'_>) -> Result<Object<'_>> {
    object.must_be_an_item()?;
    if object.bits.is_some() {
        bail!(invalid("a bitfield has no address"));
    }
    let storage = object.storage.address(object.offset).into();
    let kind = if object.is_in_user_memory() {
        ObjectKind::UserPointer
    } else {
        ObjectKind::Address
    };
    let is_member = object.is_member && object.ty.is_array()?;
    Ok(Object {
        is_member,
        target_overlaps: object.overlaps,
        member: object.member,
        kind,
        ..Object::new(object.ty.pointer(), storage)
    })
}

/// Advice for a field that does not exist. The kernel's source often hides a nested one behind a macro.
fn misspelt_field(name: &str, members: &[Reached]) -> Result<Option<String>> {
    let tail = |name: &'_ str| name.split_once('_').map(|(_, tail)| tail.to_owned());
    for outer in members {
        for inner in outer.field.ty.members()? {
            if inner.name == name
                || outer.name.starts_with("__")
                    && tail(name).is_some_and(|it| Some(it) == tail(inner.name))
            {
                let (outer, inner) = (outer.name, inner.name);
                return Ok(Some(format!("did you mean `{outer}.{inner}`?")));
            }
        }
    }
    let names = || members.iter().map(|member| member.name);
    let shortened = || {
        names()
            .filter(|known| known.len() > 2 && name.starts_with(known))
            .max_by_key(|known| known.len())
    };
    Ok(did_you_mean(name, names()).or_else(|| Some(format!("did you mean `{}`?", shortened()?))))
}
