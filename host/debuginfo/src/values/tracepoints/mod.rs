//! Tracepoints and their fields: from tracefs where it can be read, or else from the ELF files.

mod elf;
mod format;

use anyhow::{Result, bail};
use probebox_diagnostic::not_found;
use probebox_glob::Glob;

use super::object::{Object, ObjectKind};
use super::provenance::{self, Provenance};
use super::storage::Storage;
use crate::catalog::TypeCatalog;
use crate::error::did_you_mean;
use crate::file::names_in;
use crate::symbols::KERNEL;
use crate::target::TraceEventCall;
use crate::types::{Node, Type, TypeName};
use crate::{Target, try_once};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TraceField {
    pub name: String,
    /// The C type, with any `[N]` and `__data_loc`.
    declared: String,
    bytes: u16,
    signed: bool,
    /// It is a system call's argument, so a pointer is the caller's.
    from_user: bool,
    pub provenance: Provenance,
}

impl Target {
    /// The group, name and module of each tracepoint that matches. Finding none is an error.
    pub(crate) fn tracepoints(
        &self,
        group: &str,
        name: &str,
    ) -> Result<Vec<(String, String, String)>> {
        let (groups, names) = (Glob::new(group)?, Glob::new(name)?);
        let mut found = self.tracepoints_in(&groups)?;
        found.retain(|(_, name, _)| names.matches(name));
        if found.is_empty() {
            let all = self.tracepoints_in(&Glob::any())?;
            let spelt = |(group, name, _): &(String, String, _)| format!("{group}:{name}");
            let elsewhere = all
                .iter()
                .find(|(_, name, _)| names.matches(name))
                .filter(|_| names.exact().is_some());
            let all: Vec<_> = all.iter().map(spelt).collect();
            let help = elsewhere.map(|it| format!("did you mean `{}`?", spelt(it)));
            let help = help.or_else(|| {
                did_you_mean(&format!("{group}:{name}"), all.iter().map(String::as_str))
            });
            let help = help.unwrap_or("list them with `probebox funcs 'tracepoint:*:*'`".into());
            bail!(not_found(format!("no tracepoint matches `{group}:{name}`")).help(help));
        }
        found.sort();
        let modules = if found.iter().any(|(.., module)| module.is_none()) {
            self.tracepoint_modules()?
        } else {
            Default::default()
        };
        let with_module = |(group, name, module): (String, String, Option<String>)| {
            let module = module
                .unwrap_or_else(|| modules.get(name.as_str()).copied().unwrap_or(KERNEL).into());
            (group, name, module)
        };
        Ok(found.into_iter().map(with_module).collect())
    }

    fn tracepoints_in(&self, groups: &Glob) -> Result<Vec<(String, String, Option<String>)>> {
        let Some(tracefs) = &self.options.tracefs else {
            let events = self.events_in_files()?.iter();
            return Ok(events
                .filter(|it| groups.matches(&it.group))
                .map(|it| {
                    (
                        it.group.clone(),
                        it.name.clone(),
                        Some(it.image.name.clone()),
                    )
                })
                .collect());
        };
        // Somebody's probe would hand over whatever it was defined to read, and may vanish at any time.
        let defined = ["dynamic_events", "kprobe_events", "uprobe_events"]
            .map(|list| std::fs::read_to_string(tracefs.join(list)).unwrap_or_default());
        let probes: foldhash::HashSet<_> = defined
            .iter()
            .flat_map(|list| format::probes(list))
            .collect();
        let mut found = Vec::new();
        for group in names_in(&tracefs.join("events")) {
            // The events of `ftrace` are the tracers' own records.
            if groups.matches(&group) && group != "ftrace" {
                let names = names_in(&tracefs.join("events").join(&group));
                let names = names.into_iter().filter(|name| {
                    !matches!(name.as_str(), "enable" | "filter")
                        && !probes.contains(&(&*group, name.as_str()))
                });
                found.extend(names.map(|name| (group.clone(), name, None)));
            }
        }
        Ok(found)
    }

    /// The loaded modules' tracepoints, which tracefs does not tell from the kernel's.
    fn tracepoint_modules(&self) -> Result<foldhash::HashMap<&str, &str>> {
        let Some(live) = &self.live else {
            return Ok(Default::default());
        };
        let has_some = |module: &String| live.section_address(module, "__tracepoints").is_some();
        if !self.searched_modules().iter().any(has_some) {
            return Ok(Default::default());
        }
        let lines = live.module_symbols()?.lines.iter();
        Ok(lines
            .filter_map(|line| Some((line.name.strip_prefix("__tracepoint_")?, line.module)))
            .collect())
    }

    fn events_in_files(&self) -> Result<&[TraceEventCall]> {
        Ok(try_once(&self.tracepoints, || elf::events(self))?)
    }

    pub(super) fn tracepoint_fields(&self, group: &str, name: &str) -> Result<Vec<TraceField>> {
        let fields = match &self.options.tracefs {
            Some(tracefs) => {
                format::read(&tracefs.join("events").join(group).join(name).join("format"))?
            }
            None => {
                let mut events = self.events_in_files()?.iter();
                let event = events.find(|event| event.group == group && event.name == name);
                event.map(|event| elf::fields(self, event)).transpose()?
            }
        };
        let Some(mut fields) = fields else {
            bail!(not_found(format!("there is no tracepoint {group}:{name}")));
        };
        for field in &mut fields {
            field.from_user = group == "syscalls" || group.starts_with("user_events");
            field.provenance = provenance::of_field(group, &field.name, &field.declared);
        }
        Ok(fields)
    }
}

impl TraceField {
    fn new(name: &str, declared: &str, bytes: u16, signed: bool) -> Self {
        Self {
            name: name.into(),
            declared: declared.trim().into(),
            bytes,
            signed,
            from_user: false,
            provenance: Provenance::Kernel,
        }
    }

    /// Whether it is no argument of its system call, but a copy of what one points at.
    pub fn is_copy(&self) -> bool {
        self.name.starts_with("__") && self.provenance == Provenance::Process
    }

    /// The field, in the record unless it is stored `elsewhere`.
    pub fn object<'a>(
        &self,
        catalog: &'a TypeCatalog,
        elsewhere: Option<Storage>,
    ) -> Result<Object<'a>> {
        let located = ["__data_loc ", "__rel_loc "]
            .iter()
            .find_map(|mark| self.declared.strip_prefix(mark));
        let (item, is_array) = match located.unwrap_or(&self.declared).split_once('[') {
            Some((item, _)) => (item, true),
            None => (located.unwrap_or(&self.declared), false),
        };
        let known = match item.parse::<TypeName>() {
            Ok(named) => catalog.declared(&named)?,
            Err(_) => None,
        };
        let (word, bytes) = (catalog.word(), u64::from(self.bytes));
        let size = known.as_ref().map_or(Ok(None), |ty| ty.size(word))?;
        let in_record = |bytes| Storage::Field {
            name: self.name.clone(),
            bytes,
        };
        let mut storage = in_record(Some(self.bytes));
        let ty = match (known, size.filter(|&size| size > 0)) {
            (Some(item), _) if located.is_some() && super::check::is_text(&item)? => {
                storage = in_record(None);
                item.array(0)
            }
            (item, _) if located.is_some() => {
                storage = Storage::missing("it is an array of varying length");
                item.unwrap_or(Type::integer(1, false)).array(1)
            }
            (Some(item), Some(size)) if is_array => item.array(bytes / size),
            // A system call's arguments each take a whole word.
            (Some(ty), Some(size)) if size == bytes || self.from_user && size < bytes => ty,
            _ if item.contains('*') && bytes == u64::from(word) => Type::from(Node::Void).pointer(),
            _ if matches!(bytes, 1 | 2 | 4 | 8) && !is_array => {
                // Of a word, nothing says that it is no address.
                let name = if bytes == u64::from(word) && !self.signed {
                    "unsigned long"
                } else {
                    item
                };
                Node::Integer {
                    name: name.to_owned().into(),
                    bytes,
                    signed: self.signed,
                }
                .into()
            }
            _ => {
                let mut object = Object::new(Type::integer(1, false).array(bytes), storage);
                object.overlaps.scratch = true;
                return Ok(object);
            }
        };
        let kind = if self.from_user {
            ObjectKind::UserPointer
        } else if self.provenance == Provenance::Unknown {
            ObjectKind::Unvouched
        } else {
            ObjectKind::Typed
        };
        Ok(Object {
            kind,
            ..Object::new(ty, elsewhere.unwrap_or(storage))
        })
    }
}
