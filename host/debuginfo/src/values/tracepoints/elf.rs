//! Reads tracepoints from the tables that the kernel registers them from.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use probebox_diagnostic::{Diagnostic, DiagnosticKind, not_found};

use super::TraceField;
use crate::Target;
use crate::catalog::TypeCatalog;
use crate::elf::{Elf, damaged, little_endian};
use crate::target::TraceEventCall;

/// The kernel has no event with nearly this many fields.
const MAX_FIELDS: u64 = 1024;

/// An image's data, read by the kernel's own description of its structs.
struct EventTables<'a> {
    file: &'a Elf,
    catalog: TypeCatalog<'a>,
}

/// Where a member lies in its struct, in bits.
#[derive(Clone, Copy)]
struct MemberBits {
    offset: u64,
    bits: u64,
}

impl<'a> EventTables<'a> {
    fn new(target: &'a Target, file: &'a Elf) -> Self {
        Self {
            file,
            catalog: TypeCatalog::named(target, crate::symbols::KERNEL),
        }
    }

    /// The size of a struct, and where some of its members are.
    fn layout<const N: usize>(
        &self,
        name: &str,
        wanted: [&str; N],
    ) -> Result<(u64, [MemberBits; N])> {
        let word = self.catalog.word();
        let ty = match self.catalog.find(&name.parse()?) {
            Err(error) if DiagnosticKind::NotFound.is(&error) => bail!(needs_tracefs()),
            ty => ty?,
        };
        let members = ty.members()?;
        let mut slots = [MemberBits { offset: 0, bits: 0 }; N];
        for (slot, wanted) in slots.iter_mut().zip(wanted) {
            let member = members.iter().find(|member| member.name == wanted);
            let field = &member.ok_or_else(needs_tracefs)?.field;
            let bits = field
                .bits
                .map_or(field.ty.size(word)?.unwrap_or(0) * 8, u64::from);
            *slot = MemberBits {
                offset: field.bit_offset as u64,
                bits: bits.clamp(1, 32),
            };
        }
        Ok((ty.size(word)?.unwrap_or(0), slots))
    }

    fn broken(&self) -> anyhow::Error {
        damaged("a tracepoint points outside the file")
            .context(format!("cannot use {}", self.file.path.display()))
    }

    fn span(&self, address: u64, bytes: u64) -> Result<Range<u64>> {
        Ok(address..address.checked_add(bytes).ok_or_else(|| self.broken())?)
    }

    fn pointer_at(&self, address: u64) -> Result<u64> {
        let span = self.span(address, self.catalog.word().into())?;
        let pointer = self.file.pointers(span)?.and_then(|mut it| it.pop());
        pointer.ok_or_else(|| self.broken())
    }

    fn pointer(&self, start: u64, slot: MemberBits) -> Result<u64> {
        self.pointer_at(start.wrapping_add(slot.offset / 8))
    }

    fn number(&self, start: u64, slot: MemberBits) -> Result<u64> {
        let (address, shift) = (start.wrapping_add(slot.offset / 8), slot.offset % 8);
        let span = self.span(address, (shift + slot.bits).div_ceil(8))?;
        let bytes = self.file.table(span)?.ok_or_else(|| self.broken())?;
        Ok(little_endian(bytes) >> shift & ((1 << slot.bits) - 1))
    }

    fn text(&self, address: u64) -> Result<String> {
        let bytes = self.file.bytes_at(address).ok_or_else(|| self.broken())?;
        let length = bytes.iter().take(256).take_while(|it| **it != 0).count();
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}

fn needs_tracefs() -> Diagnostic {
    not_found("the kernel's files do not describe its tracepoints")
        .help("run as root on that kernel, or install its debug package")
}

pub(super) fn events(target: &Target) -> Result<Vec<TraceEventCall>> {
    let mut events = Vec::new();
    for image in target.images()? {
        let (symbols, mut sections) = (&image.symbols, image.sections.iter());
        let table = match sections.find(|section| section.name == "_ftrace_events") {
            Some(section) => Some(section.range.clone()),
            None => symbols.between("__start_ftrace_events", "__stop_ftrace_events"),
        };
        let (Some(file), Some(table)) = (image.binary(), table) else {
            if image.is_kernel() {
                bail!(needs_tracefs());
            }
            continue;
        };
        let data = EventTables::new(target, file);
        let (_, [class, own_name]) = data.layout("struct trace_event_call", ["class", "name"])?;
        let (_, [system]) = data.layout("struct trace_event_class", ["system"])?;
        let tracepoints: foldhash::HashMap<_, _> = (symbols.data.iter())
            .filter_map(|it| Some((it.address, it.name.strip_prefix("__tracepoint_")?)))
            .collect();
        for call in file.pointers(table)?.unwrap_or_default() {
            let group = data.text(data.pointer(data.pointer(call, class)?, system)?)?;
            // The member holds a tracepoint, or the name of an event that has none of its own.
            let named = data.pointer(call, own_name)?;
            let name = match tracepoints.get(&named) {
                Some(&name) => name.to_owned(),
                None if group == "syscalls" => data.text(named)?,
                None => continue,
            };
            events.push(TraceEventCall {
                group,
                name,
                image: image.clone(),
                call,
            });
        }
    }
    Ok(events)
}

pub(super) fn fields(target: &Target, event: &TraceEventCall) -> Result<Vec<TraceField>> {
    let file = event.image.binary();
    let data = EventTables::new(target, file.context("the tracepoint's file is gone")?);
    let (_, [class, metadata]) = data.layout("struct trace_event_call", ["class", "data"])?;
    let word = data.catalog.word();
    let mut fields = Vec::new();
    if event.group == "syscalls" && event.name.starts_with("sys_enter_") {
        let (_, [count, types, names]) =
            data.layout("struct syscall_metadata", ["nb_args", "types", "args"])?;
        let metadata = data.pointer(event.call, metadata)?;
        fields.push(TraceField::new("__syscall_nr", "int", 4, true));
        for index in 0..data.number(metadata, count)?.min(MAX_FIELDS) {
            let item = |list| {
                let first = data.pointer(metadata, list)?;
                data.text(data.pointer_at(first.wrapping_add(index * u64::from(word)))?)
            };
            let (name, declared) = (item(names)?, item(types)?);
            fields.push(TraceField::new(&name, &declared, word.into(), false));
        }
        return Ok(fields);
    }
    let (_, [array]) = data.layout("struct trace_event_class", ["fields_array"])?;
    let (step, [ty, name, size, signed]) = data.layout(
        "struct trace_event_fields",
        ["type", "name", "size", "is_signed"],
    )?;
    let first = data.pointer(data.pointer(event.call, class)?, array)?;
    for entry in (0..MAX_FIELDS).map(|index| first.wrapping_add(index * step)) {
        let declared = match data.pointer(entry, ty)? {
            0 => break,
            text => data.text(text)?,
        };
        let name = data.text(data.pointer(entry, name)?)?;
        let (bytes, signed) = (data.number(entry, size)?, data.number(entry, signed)?);
        fields.push(TraceField::new(&name, &declared, bytes as u16, signed != 0));
    }
    Ok(fields)
}
