//! What can be named at a site, going by DWARF, by BTF or by a tracepoint's fields.

use std::sync::OnceLock;

use anyhow::{Result, bail};
use probebox_diagnostic::{DiagnosticKind, not_found};

use super::Use;
use super::convention::Convention;
use super::data::storage_at;
use super::globals::fixed_address;
use super::location::ProgramPoint;
use super::object::{Object, ObjectKind};
use super::provenance::{self, Provenance};
use super::storage::{Available, Storage};
use super::tracepoints::TraceField;
use super::{markers, signature};
use crate::catalog::TypeCatalog;
use crate::demangle::Parts;
use crate::dwarf::{Die, Lang};
use crate::name_index::base_name;
use crate::site::Code;
use crate::types::{Node, Signature, Type};
use crate::{Placement, Site, SiteKind, try_once};

pub(super) struct SiteScope<'a> {
    pub catalog: &'a TypeCatalog<'a>,
    pub site: &'a Site,
    /// The function or inlined copy that the site is about, then its blocks around the site.
    own: Vec<Die<'a>>,
    /// The same for the function around an inlined copy.
    container: Vec<Die<'a>>,
    point: OnceLock<ProgramPoint<'a>>,
}

pub(super) struct Local<'a> {
    pub name: String,
    pub is_parameter: bool,
    pub used: Use,
    origin: Definition<'a>,
}

enum Definition<'a> {
    /// `passed` is its position among the parameters of the concrete function.
    Dwarf {
        die: Die<'a>,
        passed: Option<usize>,
    },
    Known(Type<'a>, Storage),
    /// A system call's argument is described by a tracepoint, but stored elsewhere.
    Traced(TraceField, Option<Storage>),
}

impl<'a> Local<'a> {
    fn parameter(name: String, ty: Type<'a>, storage: Storage) -> Self {
        Self {
            name,
            is_parameter: true,
            used: Use::Variable,
            origin: Definition::Known(ty, storage),
        }
    }

    pub fn provenance(&self) -> Provenance {
        match &self.origin {
            Definition::Traced(field, _) => field.provenance,
            _ => Provenance::Kernel,
        }
    }
}

const AT_RETURN: &str = "the function has returned, so read it at the entry";

impl<'a> SiteScope<'a> {
    pub fn new(catalog: &'a TypeCatalog<'a>, site: &'a Site) -> Result<Self> {
        let mut scope = Self {
            catalog,
            site,
            own: Vec::new(),
            container: Vec::new(),
            point: OnceLock::new(),
        };
        let Some(code) = &site.code else {
            return Ok(scope);
        };
        let Some(debug) = code.image.debug() else {
            return Ok(scope);
        };
        debug.reading(|| {
            let mut functions: Vec<Vec<Die>> = Vec::new();
            for die in code.scopes(debug)? {
                match functions.last_mut() {
                    Some(blocks) if die.tag()? == gimli::DW_TAG_lexical_block => blocks.push(die),
                    _ => functions.push(vec![die]),
                }
            }
            // The copies in between belong to functions that the site does not name.
            scope.own = functions.pop().unwrap_or_default();
            scope.container = functions.into_iter().next().unwrap_or_default();
            Ok(())
        })?;
        Ok(scope)
    }

    /// An entry in the site's own unit.
    pub fn die(&self) -> Option<Die<'a>> {
        self.own.first().copied()
    }

    pub fn convention(&self) -> &'static Convention {
        Convention::of(self.catalog.target)
    }

    /// The function's own variables: parameters in their order, then locals. An inner one hides an outer.
    pub fn locals(&self) -> Result<Vec<Local<'a>>> {
        let target = self.catalog.target;
        match (&self.site.placement, &self.site.code, self.die()) {
            (Ok(Placement::Tracepoint { group, name }), ..) => {
                let fields = target.tracepoint_fields(group, name)?;
                Ok(fields.into_iter().map(|it| traced(it, None)).collect())
            }
            (_, Some(code), _) if self.site.kind == SiteKind::Marker => {
                let arguments = markers::arguments(target, code)?.into_iter().zip(1..);
                let local = |((ty, storage), n)| Local::parameter(format!("arg{n}"), ty, storage);
                Ok(arguments.map(local).collect())
            }
            (_, _, Some(die)) => die
                .debug
                .reading(|| variables(&self.own, &Use::Variable, self.container.is_empty())),
            (_, Some(code), None) => self.declared_parameters(code),
            (_, None, None) => bail!(not_found(format!(
                "{} has no code, and so no variables",
                self.site.function
            ))),
        }
    }

    /// The variables of the function around an inlined copy.
    pub fn container_locals(&self) -> Result<Vec<Local<'a>>> {
        match self.container.first() {
            Some(die) => die
                .debug
                .reading(|| variables(&self.container, &Use::ContainerVariable, true)),
            None => Ok(Vec::new()),
        }
    }

    /// What the compiler added to the name of the site's symbol.
    fn suffix(&self) -> &str {
        let symbol = &self.site.symbol;
        match self.catalog.target.program {
            Some(_) => Parts::of(symbol).suffix,
            None => &symbol[symbol.find('.').unwrap_or(symbol.len())..],
        }
    }

    fn syscall(&self) -> Option<&str> {
        self.site
            .function
            .strip_prefix(self.convention().syscall_prefix?)
    }

    /// The arguments of a system call, where the function takes only the caller's saved registers.
    pub fn syscall_arguments(&self, locals: &[Local<'a>]) -> Result<Vec<Local<'a>>> {
        let convention = self.convention();
        let mut parameters = locals.iter().filter(|local| local.is_parameter);

        let (Some(call), Some(regs), None) = (self.syscall(), parameters.next(), parameters.next())
        else {
            return Ok(Vec::new());
        };
        if regs.name != "regs" || self.site.code.as_ref().is_none_or(|code| !code.at_entry) {
            return Ok(Vec::new());
        }
        let event = format!("sys_enter_{call}");
        let fields = match self.catalog.target.tracepoint_fields("syscalls", &event) {
            Err(error) if DiagnosticKind::NotFound.is(&error) => return Ok(Vec::new()),
            fields => fields?,
        };
        let regs = self.object(regs)?.storage.pointer(0, convention.word());
        let argument = |(field, index): (TraceField, i64)| {
            let slot = regs.clone().map(|regs| regs.plus(index * 8));
            traced(field, Some(Storage::at(slot, true)))
        };
        let fields = fields
            .into_iter()
            .filter(|field| field.name != "__syscall_nr" && !field.is_copy());
        Ok(fields.zip(convention.syscall_words).map(argument).collect())
    }

    pub fn object(&self, local: &Local<'a>) -> Result<Object<'a>> {
        let mut object = match &local.origin {
            Definition::Known(ty, storage) => Object::new(ty.clone(), storage.clone()),
            Definition::Traced(field, storage) => {
                return field.object(self.catalog, storage.clone());
            }
            Definition::Dwarf { die, passed } => die.debug.reading(|| {
                let mut object = Object::new(Type::of(*die)?, self.locate(*die, *passed)?);
                if !local.is_parameter && has_own_slot(*die, &object.storage)? {
                    object.overlaps.stale = true;
                    if self.comes_before(*die, local)? {
                        object.storage = Storage::missing("it is not set yet");
                    }
                }
                Ok(object)
            })?,
        };
        if self.catalog.target.program.is_none()
            && !matches!(local.used, Use::Global(_))
            && matches!(object.ty.peel()?.node, Node::Pointer(_))
        {
            object.kind = match self.points_to_process(local)? {
                true => ObjectKind::UserPointer,
                false => ObjectKind::Unvouched,
            };
        }
        Ok(object)
    }

    fn points_to_process(&self, local: &Local<'a>) -> Result<bool> {
        let (function, signature) = match (self.container.first(), &self.site.container) {
            _ if !local.is_parameter => return Ok(false),
            (Some(die), Some(name)) if local.used == Use::ContainerVariable => {
                (name, die.debug.reading(|| signature::of_entry(*die))?)
            }
            _ => (&self.site.function, self.signature()?),
        };
        signature.map_or(Ok(false), |signature| {
            provenance::points_to_process(base_name(function), &signature, &local.name)
        })
    }

    /// Whether the site is a line that runs before one of its function's locals has been declared.
    fn comes_before(&self, variable: Die<'a>, local: &Local) -> Result<bool> {
        let line = self.site.code.as_ref().and_then(|code| code.line);
        let Some((line, own)) = line.zip(self.die()).filter(|_| local.used == Use::Variable) else {
            return Ok(false);
        };
        let sources = variable.source()?.zip(own.source()?);
        Ok(sources
            .is_some_and(|(declared, own)| declared.file == own.file && line <= declared.line))
    }

    fn locate(&self, variable: Die<'a>, passed: Option<usize>) -> Result<Storage> {
        let (Some(code), Some(own)) = (&self.site.code, self.die()) else {
            return Ok(Storage::missing("the function has no code"));
        };
        if let Some(address) = fixed_address(variable)? {
            return storage_at(self.catalog.target, &code.image, address);
        }
        if self.site.is_return {
            return Ok(Storage::missing(AT_RETURN));
        }
        let function = self.container.first().copied().unwrap_or(own);
        let point = try_once(&self.point, || {
            ProgramPoint::new(self.catalog.target, code, function, own)
        })?;
        let storage = point.locate(variable, passed.is_some())?;
        let is_original =
            self.suffix().is_empty() && keeps_convention(function)? && has_c_convention(function)?;
        let Some(position) = passed.filter(|_| is_original && point.is_untouched()) else {
            return Ok(storage);
        };
        // gcc renames every function whose parameters it changes. Others promise only what they store.
        let stored_later = has_one_location(variable)?;
        let by_convention = if function.producer()?.starts_with(b"GNU C") {
            stored_later || !storage.exists()
        } else {
            stored_later && !storage.exists()
        };
        let Some(signature) = signature::of_entry(function)?.filter(|_| by_convention) else {
            return Ok(storage);
        };
        let places = self.convention().parameters(&signature)?;
        Ok(places.into_iter().nth(position).unwrap_or(storage))
    }

    fn signature_by_name(&self, code: &'a Code) -> Result<Available<Signature<'a>>> {
        let function = &self.site.function;
        Ok(
            match signature::surely_from_btf(self.catalog, code, function)? {
                Err(why) => signature::of_folded(code, function)?.ok_or(why),
                found => found,
            },
        )
    }

    /// The parameters of a function that has no DWARF body.
    fn declared_parameters(&self, code: &'a Code) -> Result<Vec<Local<'a>>> {
        let mut signature = self
            .signature_by_name(code)?
            .map_err(|why| not_found(why).help(code.image.debug_help()))?;
        // BTF may describe a system call by the weak stub that it replaced.
        if let [(name @ Some("__unused"), _)] = &mut signature.parameters[..]
            && self.syscall().is_some()
        {
            *name = Some("regs");
        }
        let mut places = Vec::new();
        let why = if self.site.is_return {
            AT_RETURN
        } else if !self.suffix().is_empty() {
            "the compiler may have changed this copy's parameters, and only debug info says how"
        } else if !code.at_entry {
            "without debug info it is known only at the function's entry"
        } else {
            places = self.convention().parameters(&signature)?;
            "only debug info says how it is passed"
        };
        places.resize(signature.parameters.len(), Storage::missing(why));
        let parameters = signature.parameters.into_iter().zip(places);
        let locals =
            parameters.filter_map(|((name, ty), at)| Some(Local::parameter(name?.into(), ty, at)));
        Ok(locals.collect())
    }

    /// What the function takes and returns, if that is known.
    pub fn signature(&self) -> Result<Option<Signature<'a>>> {
        match (self.die(), &self.site.code) {
            (Some(die), _) => die.debug.reading(|| signature::of_entry(die)),
            (None, Some(code)) => Ok(self.signature_by_name(code)?.ok()),
            (None, None) => Ok(None),
        }
    }

    /// Where a result of the declared type is.
    pub fn result(&self, ty: &Type) -> Result<Storage> {
        let changed = (self.suffix().split('.')).any(|it| matches!(it, "isra" | "part"));
        let kept = self
            .die()
            .map_or(Ok(true), |die| die.debug.reading(|| keeps_convention(die)))?;
        if changed || !kept || self.site.kind == SiteKind::Cold {
            return Ok(Storage::missing(
                "the compiler may have dropped or changed this copy's result",
            ));
        }
        if !self.die().map_or(Ok(true), has_c_convention)?
            && matches!(ty.peel()?.node, Node::Record { .. } | Node::Array { .. })
        {
            return Ok(Storage::missing(
                "this language has its own way to return anything but a number or a pointer",
            ));
        }
        self.convention().result(ty)
    }
}

fn traced<'a>(field: TraceField, storage: Option<Storage>) -> Local<'a> {
    Local {
        name: field.name.clone(),
        is_parameter: !field.is_copy(),
        used: Use::Variable,
        origin: Definition::Traced(field, storage),
    }
}

/// Whether DWARF gives a local one place in memory for its whole scope. A list of places starts
/// where the local is set, but this says nothing of that.
fn has_own_slot(local: Die, storage: &Storage) -> Result<bool> {
    let is_stored = matches!(storage, Storage::Memory { .. } | Storage::Pieces(_));
    Ok(has_one_location(local)? && is_stored && fixed_address(local)?.is_none())
}

/// Whether a variable's location is one expression, rather than a list.
fn has_one_location(variable: Die) -> Result<bool> {
    let location = variable.attr(gimli::DW_AT_location)?;
    Ok(location.is_some_and(|it| it.exprloc_value().is_some()))
}

fn keeps_convention(function: Die) -> Result<bool> {
    Ok(function
        .inherited(gimli::DW_AT_calling_convention)?
        .is_none())
}

/// Rust and Go have calling conventions of their own, which change between releases.
fn has_c_convention(function: Die) -> Result<bool> {
    Ok(!matches!(function.language()?, Lang::Rust | Lang::Go))
}

/// The variables of a function and of its blocks. `concrete` says that it is no inlined copy.
fn variables<'a>(scopes: &[Die<'a>], used: &Use, concrete: bool) -> Result<Vec<Local<'a>>> {
    let mut locals = Vec::new();
    let mut positions = foldhash::HashMap::default();
    for &scope in scopes {
        // A concrete entry may leave out some of what the source declares, or reorder it.
        let declaration = scope.definition()?;
        let mut dies = declaration.children()?;
        let declared = dies.len();
        if declaration.id() != scope.id() {
            dies.extend(scope.children()?);
        }
        let mut parameters = 0..;
        let mut passed = foldhash::HashMap::default();
        let mut located = foldhash::HashSet::default();
        for (at, die) in dies.into_iter().enumerate() {
            let is_parameter = match die.tag()? {
                gimli::DW_TAG_formal_parameter => true,
                gimli::DW_TAG_variable if die.inherited(gimli::DW_AT_declaration)?.is_none() => {
                    false
                }
                _ => continue,
            };
            let is_declared = is_parameter && at < declared;
            let position = is_declared.then(|| parameters.next()).flatten();
            let Some(name) = die.name()? else { continue };
            let position = *passed.entry(name).or_insert(position);
            // The abstract entry stands in only until a concrete one is met that says where it is.
            let says_where = die.attr(gimli::DW_AT_location)?.is_some()
                || die.attr(gimli::DW_AT_const_value)?.is_some();
            if at >= declared && says_where && !located.insert(name)
                || !says_where && located.contains(name)
            {
                continue;
            }
            let is_static = fixed_address(die)?.is_some();
            let local = Local {
                name: name.into(),
                is_parameter: is_parameter || position.is_some(),
                used: if is_static {
                    Use::Global(name.into())
                } else {
                    used.clone()
                },
                origin: Definition::Dwarf {
                    die,
                    passed: position.filter(|_| concrete),
                },
            };
            match *positions.entry(name).or_insert(locals.len()) {
                hidden if hidden < locals.len() => locals[hidden] = local,
                _ => locals.push(local),
            }
        }
    }
    locals.sort_by_key(|local| !local.is_parameter);
    Ok(locals)
}
