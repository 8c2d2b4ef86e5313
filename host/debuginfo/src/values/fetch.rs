//! Works out the fetch of an object: as its own type has it, or through a `:TYPE`.

use anyhow::{Result, bail};
use probebox_diagnostic::{Diagnostic, invalid};

use super::check::{TypeChecker, is_text};
use super::object::{Object, ObjectKind};
use super::storage::Storage;
use super::type_suffix::{MAX_ITEMS, Radix, SuffixKind, TypeSuffix};
use super::{AddressRisk, FetchType, TypedValue, Use, ValueFormat};
use crate::SiteKind;
use crate::types::{Node, Type};

/// The longest string that the kernel fetches.
const MAX_STRING: i64 = 4096;

/// How an integer, an enum or a pointer is read and shown.
#[derive(Clone)]
struct Scalar {
    bytes: u8,
    signed: bool,
    format: ValueFormat,
}

impl Scalar {
    fn new(bytes: u8, signed: bool, format: ValueFormat) -> Self {
        Self {
            bytes,
            signed,
            format,
        }
    }
}

impl<'a> TypeChecker<'_, 'a> {
    pub fn fetch(
        &mut self,
        mut object: Object<'a>,
        suffix: Option<TypeSuffix>,
    ) -> Result<TypedValue> {
        object.must_be_an_item()?;
        if matches!(object.ty.peel()?.node, Node::Void) {
            return Ok(TypedValue::unavailable("the function returns nothing"));
        }
        if !suffix.is_some_and(|it| matches!(it.kind, SuffixKind::Ipv4 | SuffixKind::Ipv6)) {
            object = self.unwrap(object)?;
        }
        let own = self.scalar(&object.ty)?;
        let Some(TypeSuffix { kind, count }) = suffix else {
            return self.natural(object, own);
        };
        let scalar = match kind {
            SuffixKind::String { .. } if self.scope.catalog.target.program.is_some() => {
                return match self.terminated_text(object)? {
                    Some(text) => self.string(text, true),
                    None => Ok(TypedValue::unavailable(
                        "its text has a length rather than an end, and a probe would read past it",
                    )),
                };
            }
            SuffixKind::String { user } => return self.string(object, user),
            SuffixKind::Ipv4 => return self.ip_address(object, 4, ValueFormat::Ipv4),
            SuffixKind::Ipv6 => return self.ip_address(object, 16, ValueFormat::Ipv6),
            SuffixKind::Bits {
                bytes,
                shift,
                width,
            } => {
                self.raw("a bitfield of one's own");
                let (ty, owner) = (object.ty.clone(), object.owner().into());
                let mut bits = object.part(Type::integer(bytes, false), shift.into());
                bits.overlaps.add(ty, shift.into(), owner);
                bits.bits = Some(width);
                bits.stray();
                return self.read(&bits, Scalar::new(bytes, false, ValueFormat::Decimal));
            }
            SuffixKind::Integer { bytes, radix } => {
                let item = match object.ty.peel()?.node {
                    Node::Array { item, .. } => self.scalar(&item)?,
                    _ => own,
                };
                let Some(bytes) = bytes.or(item.map(|item| item.bytes)) else {
                    bail!(not_scalar(&object.ty)?);
                };
                match radix {
                    Radix::Hex => Scalar::new(bytes, false, ValueFormat::Hex),
                    _ => Scalar::new(bytes, radix == Radix::Signed, ValueFormat::Decimal),
                }
            }
            SuffixKind::Symbol => Scalar::new(self.word(), false, ValueFormat::Symbol),
            SuffixKind::Char => Scalar::new(1, false, ValueFormat::Char),
            SuffixKind::Errno => {
                let Some(own) = own.filter(|it| it.signed || it.format == ValueFormat::Pointer)
                else {
                    let why = format!("{} cannot hold an errno", object.ty.name()?);
                    return Ok(TypedValue::unavailable(why));
                };
                return self.read(&object, Scalar::new(own.bytes, true, ValueFormat::Errno));
            }
            SuffixKind::BigEndian => match own.filter(|_| object.bits.is_none()) {
                Some(own) => Scalar::new(own.bytes, false, ValueFormat::BigEndian),
                None => bail!(invalid("`:be` is for whole integers")),
            },
        };
        self.reinterpret(object, scalar, count)
    }

    /// The one number in a wrapper such as `atomic_t`, `kuid_t` or `refcount_t`.
    fn unwrap(&mut self, mut object: Object<'a>) -> Result<Object<'a>> {
        let (mut ty, mut path) = (object.ty.clone(), Vec::new());
        while path.len() < 4
            && let [only] = &ty.members()?[..]
        {
            path.push(only.name);
            ty = only.field.ty.clone();
        }
        if path.is_empty() || self.scalar(&ty)?.is_none() {
            return Ok(object);
        }
        // The grant for a member covers the wrapper's inside.
        let behind_pointer = object.behind_pointer;
        object.behind_pointer &= !object.is_member;
        let inner = path
            .into_iter()
            .try_fold(object, |object, name| self.field(object, name))?;
        Ok(Object {
            behind_pointer,
            ..inner
        })
    }

    fn scalar(&self, ty: &Type<'a>) -> Result<Option<Scalar>> {
        if ty.is_record()? {
            return Ok(None);
        }
        let peeled = self.complete(ty)?;
        let (bytes, signed, format) = match peeled.node {
            Node::Integer { signed, .. } if is_text(ty)? => (1, signed, ValueFormat::Char),
            Node::Integer { bytes, signed, .. } => (bytes, signed, ValueFormat::Decimal),
            Node::Bool => (1, false, ValueFormat::Bool),
            Node::Pointer(_) => (self.word().into(), false, ValueFormat::Pointer),
            Node::Enum {
                bytes: Some(bytes),
                signed,
                ..
            } => (bytes, signed, ValueFormat::Enum(peeled.ty.cases()?.into())),
            _ => return Ok(None),
        };
        Ok(matches!(bytes, 1 | 2 | 4 | 8).then_some(Scalar::new(bytes as u8, signed, format)))
    }

    fn natural(&mut self, object: Object<'a>, own: Option<Scalar>) -> Result<TypedValue> {
        match (own, object.ty.peel()?.node) {
            (Some(own), _) if object.kind == ObjectKind::Untyped => self.read(
                &object,
                Scalar::new(own.bytes, own.signed, ValueFormat::Hex),
            ),
            (Some(own), _) => self.read(&object, own),
            (None, Node::Array { item, .. }) if is_text(&item)? => self.string(object, false),
            (None, Node::Array { item, count }) => match (self.scalar(&item)?, u8::try_from(count))
            {
                (Some(item), Ok(count @ 1..=MAX_ITEMS)) => self.read_array(&object, item, count),
                _ => {
                    let fault = format!("is not an array of 1 to {MAX_ITEMS} numbers");
                    bail!(
                        object
                            .ty
                            .misuse(&fault)?
                            .help("add an index, such as `[0]`")
                    )
                }
            },
            (None, Node::Other { name, .. }) if self.scope.catalog.target.program.is_some() => Ok(
                TypedValue::unavailable(format!("a probe cannot read a {name}")),
            ),
            _ => bail!(not_scalar(&object.ty)?),
        }
    }

    /// Reads an object as `count` scalars, or as one. Any change of size leaves its type behind.
    fn reinterpret(
        &mut self,
        mut object: Object<'a>,
        scalar: Scalar,
        count: Option<u8>,
    ) -> Result<TypedValue> {
        let node = object.ty.peel()?.node;
        let (own, own_count) = match &node {
            Node::Array { item, count } => (self.scalar(item)?, Some(*count)),
            _ => (self.scalar(&object.ty)?, None),
        };
        let same_size = own.is_some_and(|own| own.bytes == scalar.bytes);
        // An array keeps its own count unless it is given one.
        let count = count.or(own_count
            .and_then(|count| count.try_into().ok())
            .filter(|count| same_size && (1..=MAX_ITEMS).contains(count)));
        let holds_bitfield =
            count.is_none() && object.bits.is_some_and(|bits| bits <= scalar.bytes * 8);
        if !(same_size && count.map(u64::from) == own_count || holds_bitfield) {
            self.raw("a type of another size");
            object.stray();
        }
        let Some(count) = count else {
            object.bits = object.bits.map(|bits| bits.min(scalar.bytes * 8));
            return self.read(&object, scalar);
        };
        let item = Type::integer(scalar.bytes, scalar.signed);
        match node {
            Node::Array { item, .. } => self.note_characters(&object, &item)?,
            Node::Pointer(to) => object = self.follow(&object, to, false)?,
            _ if matches!(object.storage, Storage::Word(_))
                && object.kind == ObjectKind::Untyped =>
            {
                object = self.follow(&object, item, false)?;
                object.kind = ObjectKind::Untyped;
            }
            _ if object.bits.is_some() => bail!(invalid("a bitfield is no array")),
            _ => {}
        }
        self.read_array(&object, scalar, count)
    }

    fn expose(&mut self, object: &Object, bits: i64, count: i64) -> Result<AddressRisk> {
        let (risk, members) = object.exposure(bits, count, self.word())?;
        for (owner, field) in members {
            self.touch(owner, field);
        }
        Ok(risk)
    }

    fn read(&mut self, object: &Object, scalar: Scalar) -> Result<TypedValue> {
        let bits = object.bits.unwrap_or(scalar.bytes * 8);
        if !(1..=64).contains(&bits) {
            bail!(not_scalar(&object.ty)?);
        }
        let access = object.storage.integer(object.offset, bits, scalar.signed);
        let risk = self.expose(object, bits.into(), 1)?;
        Ok(TypedValue::new(access, scalar.format, risk))
    }

    fn read_array(&mut self, object: &Object, item: Scalar, count: u8) -> Result<TypedValue> {
        let (bytes, signed) = (item.bytes, item.signed);
        let shape = FetchType::Array {
            bytes,
            signed,
            count,
        };
        let access = object.storage.block(object.offset, shape);
        let risk = self.expose(object, i64::from(bytes) * 8, count.into())?;
        Ok(TypedValue::new(access, item.format, risk))
    }

    fn string(&mut self, mut object: Object<'a>, user: bool) -> Result<TypedValue> {
        const NOT_TEXT: &str = "a string that is not one of characters";
        let mut limit = None;
        match object.ty.peel()?.node {
            Node::Pointer(to) => {
                if !to.peel()?.is_character() || object.kind == ObjectKind::Address {
                    self.raw(NOT_TEXT);
                }
                // A process that supplied the pointer could have aimed it at any of the kernel's text.
                if object.kind == ObjectKind::Unvouched && !user && !to.peel()?.user {
                    self.note(Use::Pointee("char".into()));
                }
                object = self.follow(&object, to, user)?;
            }
            Node::Array { item, count } if item.peel()?.is_character() => {
                limit = (count > 0).then_some(count.min(MAX_STRING as u64) as u32);
                // A tracepoint keeps the kernel's names in arrays of plain `char`.
                if matches!(object.storage, Storage::Field { .. }) && !is_text(&item)? {
                    self.note(Use::UserMemory);
                }
            }
            Node::Integer { .. }
                if object.kind != ObjectKind::Untyped
                    || matches!(object.storage, Storage::Word(_)) =>
            {
                // A marker does not say which of its words are pointers.
                if self.scope.site.kind != SiteKind::Marker || object.kind == ObjectKind::Untyped {
                    self.raw(NOT_TEXT);
                }
                object = self.follow(&object, Type::integer(1, false), user)?;
            }
            _ => self.raw(NOT_TEXT),
        }
        if user {
            object.storage.mark_user();
        }
        // Only a short array is sure to be read to its end and no further.
        if limit.is_none() || user {
            object.stray();
        }
        let user =
            object.is_in_user_memory() || user && matches!(object.storage, Storage::Missing(_));
        self.note(if user {
            Use::UserMemory
        } else {
            Use::KernelString
        });
        let address = match self.expose(&object, 8, limit.map_or(MAX_STRING, i64::from))? {
            AddressRisk::None if !user => AddressRisk::AmongBytes {
                before: 0,
                after: 0,
            },
            risk => risk,
        };
        let access = object
            .storage
            .block(object.offset, FetchType::String { limit });
        Ok(TypedValue::new(access, ValueFormat::Text, address))
    }

    fn ip_address(
        &mut self,
        mut object: Object<'a>,
        bytes: u8,
        format: ValueFormat,
    ) -> Result<TypedValue> {
        if let Node::Pointer(to) = object.ty.peel()?.node {
            self.note(Use::Pointee(to.name()?));
            object = self.follow(&object, to, false)?;
        }
        let peeled = self.complete(&object.ty)?;
        let size = peeled.ty.size(self.word())?;
        if object.kind != ObjectKind::Untyped
            && (size != Some(bytes.into()) || object.bits.is_some())
        {
            let fault = format!("is not {bytes} bytes long, as such an address is");
            bail!(object.ty.misuse(&fault)?);
        }
        // Another record's members are granted one by one.
        let is_numbers = match &peeled.node {
            Node::Array { item, .. } => self.scalar(item)?.is_some(),
            Node::Record { .. } => matches!(
                peeled.record_name(),
                Some("in_addr" | "in6_addr" | "nf_inet_addr")
            ),
            _ => true,
        };
        if !is_numbers {
            self.raw("a struct, taken as an address,");
        }
        match &peeled.node {
            Node::Array { item, .. } => self.note_characters(&object, item)?,
            _ if bytes == 4 => return self.read(&object, Scalar::new(bytes, false, format)),
            _ => {}
        }
        self.read_array(&object, Scalar::new(1, false, format), bytes)
    }
}

fn not_scalar(ty: &Type) -> Result<Diagnostic> {
    let first = ty.members()?.first().map(|member| member.name);
    let help = first.map(|name| format!("name one of its fields, such as `.{name}`"));
    Ok(ty.misuse("cannot be read as one value")?.helps(help))
}
