//! Resolves a request and holds it to the grants. Nothing else makes the [`Checked`] that gets armed.

use anyhow::{Context, Result, bail};
use probebox_debuginfo::{
    Access, AddressRisk, Base, FetchType, Placement, Site, SkipReason, TypedValue, Use,
    ValueFormat, ValueSpec,
};
use probebox_diagnostic::{Diagnostic, DiagnosticKind, invalid, refused};
use probebox_policy::{Grants, Need, STACK, SiteNames, SiteVerdict};
use probebox_probe::ProgramFile;
use probebox_process::Targets;

use crate::event::attachment::Field;
use crate::request::spec::{ParsedRequest, RequestedValue, ValueSource};

/// One site of one probe, with all that is read there, and all of it allowed.
pub(crate) struct Checked {
    site: Site,
    exit: Option<Site>,
    /// Unless the site is in the kernel.
    file: Option<ProgramFile>,
    slots: Vec<(Field, FieldOrigin)>,
}

/// Where a field's value comes from.
pub(crate) enum FieldOrigin {
    Fetch(CheckedRead),
    /// Always null here, for this reason.
    Missing(String),
    Comm,
    Callers,
    Duration,
    Depth,
}

pub(crate) struct CheckedRead {
    pub access: Access,
    pub format: ValueFormat,
    /// `None` when the recipe may see addresses.
    pub risk: AddressRisk,
    /// Read at the return of a paired call.
    pub at_exit: bool,
    /// A string may lie in the process's memory, which types do not tell.
    pub user_too: bool,
    pub in_program: bool,
    /// Set if `access` also takes the bytes around the value, to see whether it is part of an address.
    pub item: Option<ArrayItem>,
}

/// A number among fetched bytes.
#[derive(Clone, Copy)]
pub(crate) struct ArrayItem {
    pub offset: u8,
    pub bytes: u8,
    pub signed: bool,
}

/// Makes the fetch of a number take `before` and `after` more bytes.
fn widen(access: &mut Access, before: u8, after: u8) -> Option<ArrayItem> {
    let FetchType::Scalar { bytes, signed } = access.shape else {
        return None;
    };
    match (access.derefs.last_mut(), &mut access.base) {
        (Some(deref), _) => deref.offset -= i64::from(before),
        (None, Base::Field { offset, .. }) => *offset = offset.checked_sub(before.into())?,
        _ => return None,
    }
    access.shape = FetchType::Array {
        bytes: 1,
        signed: false,
        count: before + bytes + after,
    };
    Some(ArrayItem {
        offset: before,
        bytes,
        signed,
    })
}

impl Checked {
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The return that is paired with the site.
    pub fn exit(&self) -> Option<&Site> {
        self.exit.as_ref()
    }

    pub fn file(&self) -> Option<&ProgramFile> {
        self.file.as_ref()
    }

    pub fn slots(&self) -> &[(Field, FieldOrigin)] {
        &self.slots
    }

    /// What the kernel reads at the site, or at its paired return, in order.
    pub fn fetches(&self, at_exit: bool) -> impl Iterator<Item = (&Field, &CheckedRead)> {
        self.slots
            .iter()
            .filter_map(move |(field, origin)| match origin {
                FieldOrigin::Fetch(fetch) if fetch.at_exit == at_exit => Some((field, fetch)),
                _ => None,
            })
    }

    pub fn origin(&self, name: &str) -> Option<&FieldOrigin> {
        let slot = self.slots.iter().find(|(field, _)| *field.name == *name);
        slot.map(|(_, origin)| origin)
    }
}

/// A site that the grants allow, before its values are looked at.
pub(crate) struct Admitted<'s> {
    site: &'s Site,
    exit: Option<Site>,
}

pub(crate) struct Rejected {
    pub reason: &'static str,
    pub detail: String,
}

impl Rejected {
    pub fn new(reason: &'static str, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { reason, detail }
    }
}

pub(crate) const POLICY: &str = "policy";
/// The kernel, or the mechanism that was asked for, does not take the probe.
pub(crate) const REFUSED: &str = "refused";
pub(crate) const UNAVAILABLE: &str = "unavailable";

pub(crate) struct Checker<'a> {
    targets: Targets<'a>,
    grants: &'a Grants,
    spec: &'a ParsedRequest,
    /// For each read: whether some site has it, and else why the first does not.
    found: Vec<Result<(), Option<anyhow::Error>>>,
}

impl<'a> Checker<'a> {
    pub fn new(targets: Targets<'a>, grants: &'a Grants, spec: &'a ParsedRequest) -> Self {
        Self {
            targets,
            grants,
            spec,
            found: spec.reads.iter().map(|_| Err(None)).collect(),
        }
    }

    pub fn admit<'s>(&self, site: &'s Site) -> Result<Result<Admitted<'s>, Rejected>> {
        let exit = match self.spec.request.paired {
            true if site.is_return => {
                let error = invalid(format!("`{}%return` cannot be paired", site.function));
                return Err(error.help("name the function alone").into());
            }
            true if site.placement.is_ok() => Some(self.targets.return_site(site)?),
            _ => None,
        };
        // What cannot be probed needs no grant.
        if let Some(skip) = [site]
            .into_iter()
            .chain(&exit)
            .find_map(|site| site.placement.as_ref().err())
        {
            return Ok(Err(Rejected::new(skip.reason.as_str(), &skip.detail)));
        }
        // The kernel runs two probes on one instruction in no promised order.
        if let Some(exit) = &exit
            && let Ok(Placement::File { offsets: exits, .. }) = &exit.placement
            && let Ok(Placement::File { offsets, .. }) = &site.placement
            && offsets.iter().any(|entry| exits.contains(entry))
        {
            return Ok(Err(Rejected::new(
                SkipReason::NoReturn.as_str(),
                "it returns at its first instruction, so there is nothing to time",
            )));
        }
        for part in [site].into_iter().chain(&exit) {
            if let SiteVerdict::Denied(detail) = self.verdict(part, part.container.is_some())? {
                return Ok(Err(Rejected::new(POLICY, detail)));
            }
        }
        Ok(Ok(Admitted { site, exit }))
    }

    /// Judges the site as an inlined copy, or else as code of the symbol that it lies in.
    fn verdict(&self, site: &Site, as_inlined: bool) -> Result<SiteVerdict, Diagnostic> {
        let own = site
            .container
            .as_ref()
            .filter(|_| !as_inlined)
            .unwrap_or(&site.function);
        // Policy allows an inlined copy by the first name alone, and denies it by any.
        let of_symbol = site
            .aliases
            .iter()
            .chain(&site.container_aliases)
            .chain([&site.symbol]);
        let names: Vec<&str> = [own]
            .into_iter()
            .chain(of_symbol)
            .map(String::as_str)
            .collect();
        self.grants.site(&SiteNames {
            module: &site.module,
            names: &names,
            container: site.container.as_deref().filter(|_| as_inlined),
            tracepoint: match &site.placement {
                Ok(Placement::Tracepoint { group, name }) => Some((group, name)),
                _ => None,
            },
            returns: site.is_return,
        })
    }

    pub fn resolve(&mut self, Admitted { site, exit }: Admitted<'_>) -> Result<Checked> {
        let mut slots = Vec::<(Field, FieldOrigin)>::new();
        for (index, read) in self.spec.reads.iter().enumerate() {
            let origins = match &read.source {
                ValueSource::Value(value) => self.values(index, value, site, exit.as_ref())?,
                source => {
                    self.found[index] = Ok(());
                    let origin = match source {
                        ValueSource::Callers => self
                            .grants
                            .check(Need::Stacks)
                            .map(|()| FieldOrigin::Callers)?,
                        ValueSource::Duration => FieldOrigin::Duration,
                        _ => FieldOrigin::Depth,
                    };
                    vec![(None, origin)]
                }
            };
            for (name, origin) in origins {
                let name = name.map_or_else(|| read.field.name.clone(), Into::into);
                // A value that is asked for by name takes the place of its namesake in `$params`.
                let named = |other: &RequestedValue| other.field.shown && other.field.name == name;
                let displaced = read.is_list() && self.spec.reads.iter().any(named);
                if !displaced && slots.iter().all(|(field, _)| field.name != name) {
                    slots.push((
                        Field {
                            name,
                            ..read.field.clone()
                        },
                        origin,
                    ));
                }
            }
        }
        Ok(Checked {
            site: site.clone(),
            exit,
            file: self.targets.programs.file_of(site),
            slots,
        })
    }

    /// The origins of one read, with their own names if it is a list.
    fn values(
        &mut self,
        index: usize,
        spec: &ValueSpec,
        site: &Site,
        exit: Option<&Site>,
    ) -> Result<Vec<(Option<String>, FieldOrigin)>> {
        let exit = exit.filter(|_| spec.needs_return());
        let site = exit.unwrap_or(site);
        match self.targets.values(site, spec) {
            Ok(values) => {
                self.found[index] = Ok(());
                let origin = |value: TypedValue| {
                    let name = spec.is_list().then(|| value.name.clone());
                    Ok((name, self.origin(site, value, exit.is_some())?))
                };
                values.into_iter().map(origin).collect()
            }
            Err(error)
                if DiagnosticKind::NotFound.is(&error) || DiagnosticKind::Invalid.is(&error) =>
            {
                let missing = FieldOrigin::Missing(format!("{error:#}"));
                if spec.is_optional() && DiagnosticKind::NotFound.is(&error) {
                    self.found[index] = Ok(());
                } else if let Err(first) = &mut self.found[index] {
                    first.get_or_insert(error);
                }
                Ok(if spec.is_list() {
                    Vec::new()
                } else {
                    vec![(None, missing)]
                })
            }
            Err(error) => Err(error),
        }
    }

    /// Fails if some value exists at none of the sites.
    pub fn finish(self) -> Result<()> {
        self.found
            .into_iter()
            .filter_map(|found| found.err().flatten())
            .next()
            .map_or(Ok(()), Err)
    }

    fn origin(&self, site: &Site, value: TypedValue, at_exit: bool) -> Result<FieldOrigin> {
        let what = || format!("`{}` at {}", value.name, site.function);
        for used in &value.uses {
            self.allow(site, used).with_context(what)?;
        }
        let mut access = match &value.access {
            Ok(Access {
                base: Base::Comm, ..
            }) => return Ok(FieldOrigin::Comm),
            Ok(access) => access.clone(),
            Err(why) => return Ok(FieldOrigin::Missing(why.clone())),
        };
        let addresses = || self.grants.check(Need::Addresses);
        let risk = match (value.address, access.shape) {
            // Of a whole pointer, an errno shows only what is no address.
            (
                AddressRisk::Pointer | AddressRisk::IfInKernelRange | AddressRisk::IfFarBelowZero,
                _,
            ) if value.format == ValueFormat::Errno => AddressRisk::None,
            (AddressRisk::None, _) => AddressRisk::None,
            _ if addresses().is_ok() => AddressRisk::None,
            // Any 16 bytes may be an IPv6 address, and a tracepoint has no better type for one.
            (AddressRisk::AmongBytes { .. }, _)
                if value.format == ValueFormat::Ipv6 && access.derefs.is_empty() =>
            {
                AddressRisk::None
            }
            (AddressRisk::Part, FetchType::Scalar { bytes: 4.., .. })
                if value.format != ValueFormat::Errno =>
            {
                AddressRisk::Part
            }
            // A token for a few bits could be told from the others by how often it comes.
            (AddressRisk::Part, _) => {
                addresses()
                    .with_context(|| format!("{} may be part of a kernel address", what()))?;
                AddressRisk::None
            }
            (risk, _) => risk,
        };
        let item = match risk {
            AddressRisk::AmongBytes { before, after } if !self.spec.is_persistent => {
                widen(&mut access, before, after)
            }
            _ => None,
        };
        let user_too = matches!(access.shape, FetchType::String { .. })
            && self.grants.check(Need::UserMemory).is_ok();
        Ok(FieldOrigin::Fetch(CheckedRead {
            access,
            format: value.format,
            risk,
            at_exit,
            user_too,
            in_program: site.is_in_program(),
            item,
        }))
    }

    fn allow(&self, site: &Site, used: &Use) -> Result<()> {
        let need = match used {
            Use::Variable => Need::Values,
            Use::ContainerVariable => {
                if let SiteVerdict::Denied(why) = self.verdict(site, false)? {
                    bail!(refused(why));
                }
                Need::Values
            }
            Use::StackSlot => Need::Global(STACK),
            Use::Global(name) => Need::Global(name),
            Use::Field { owner, field } => Need::Field { owner, field },
            Use::Touches { owner, field } => {
                return Ok(self.grants.check_not_denied(Need::Field { owner, field })?);
            }
            Use::Pointee(type_name) => Need::Pointee(type_name),
            Use::KernelString => Need::Strings,
            Use::UserMemory => Need::UserMemory,
            Use::Cast { from, to } => Need::Cast { from, to },
            Use::Raw(why) => return self.grants.check(Need::Raw).with_context(|| why.clone()),
        };
        // `user-memory` covers all of a program's fields and globals, short of those that are denied.
        Ok(match need {
            Need::Global(_) | Need::Field { .. } | Need::Pointee(_) if site.is_in_program() => {
                self.grants.check_not_denied(need)?;
                self.grants.check(Need::UserMemory)
            }
            _ => self.grants.check(need),
        }?)
    }
}

#[cfg(test)]
impl Checked {
    /// As if the policy had allowed it.
    pub fn assumed(site: Site, exit: Option<Site>, slots: Vec<(Field, FieldOrigin)>) -> Self {
        Self {
            site,
            exit,
            file: None,
            slots,
        }
    }
}
