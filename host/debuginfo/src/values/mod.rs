//! Reading values: from an expression at a site to a typed fetch, and the facts that a policy needs about it.
//!
//! A [`SiteScope`] says what a name means at a site, and where it is stored. The [`TypeChecker`] applies an
//! expression's operators to that, noting each [`Use`] on the way, and then works out the fetch.

mod check;
mod convention;
mod data;
mod evaluator;
mod expression;
mod fetch;
mod globals;
mod index;
mod location;
mod markers;
mod object;
mod program;
mod provenance;
mod roots;
mod scope;
mod signature;
mod spec;
mod storage;
mod tracepoints;
mod type_suffix;
mod value;

use anyhow::{Result, bail};
use probebox_diagnostic::DiagnosticKind::{Invalid, NotFound};
use probebox_diagnostic::{Diagnostic, Help, invalid};

pub use probebox_probe::{Base, Deref, FetchType};
pub use spec::ValueSpec;
pub use value::{Access, AddressRisk, Member, TypedValue, Use, ValueFormat, Variable};

use check::TypeChecker;
use expression::{Expression, Root};
use object::ObjectKind;
use scope::{Local, SiteScope};
use spec::ValueSubject;
use storage::Storage;
use type_suffix::{SuffixKind, TypeSuffix};

use crate::catalog::TypeCatalog;
use crate::error::{about, clauses};
use crate::symbols::KERNEL;
use crate::types::{Flattened, Node, Reached, Signature, TypeName};
use crate::{Site, SiteKind, Target};

impl Target {
    /// The parameters and locals at a site, or a tracepoint's fields.
    pub fn variables(&self, site: &Site) -> Result<Vec<Variable>> {
        let catalog = TypeCatalog::at(self, site);
        let scope = SiteScope::new(&catalog, site)?;
        let variable = |local| {
            let object = scope.object(&local)?;
            let available = match object.ty.size(catalog.word())? {
                Some(bytes @ 1..=8) if !object.ty.is_record()? && !object.ty.is_array()? => {
                    object.storage.integer(0, bytes as u8 * 8, false).is_ok()
                }
                _ => object.storage.exists(),
            };
            Ok(Variable {
                name: local.name,
                type_name: object.ty.name()?,
                is_parameter: local.is_parameter,
                available,
            })
        };
        listed(&scope)?.into_iter().map(variable).collect()
    }

    /// What a value means at a site: one result, or any number for `$params` and `$vars`.
    ///
    /// A name that does not exist there is `NotFound`, and a misused type is `Invalid`.
    pub fn values(&self, site: &Site, spec: &ValueSpec) -> Result<Vec<TypedValue>> {
        let catalog = TypeCatalog::at(self, site);
        let mut values = match &spec.subject {
            ValueSubject::Comm => Ok(vec![comm(spec)]),
            ValueSubject::Expression(expression) => match one(&catalog, site, spec, expression) {
                Err(error) if error.is::<Flattened>() => {
                    let catalog = TypeCatalog::at(self, site).preferring_dwarf();
                    one(&catalog, site, spec, expression)
                }
                value => value,
            }
            .map(|value| vec![value]),
            list => SiteScope::new(&catalog, site)
                .and_then(|scope| several(&scope, *list == ValueSubject::Parameters)),
        };
        if let Some(program) = &self.program {
            for value in values.iter_mut().flatten() {
                program::adapt(program, site, value);
            }
        }
        values.map_err(|error| {
            let is_users = |it: &&Diagnostic| matches!(it.kind, NotFound | Invalid);
            match error.downcast_ref().filter(is_users) {
                Some(found) => about(format_args!("`{spec}` at {}", site.function), found.clone()),
                None => error,
            }
        })
    }

    /// The fields of a struct or a union, those of its anonymous members included; or an enum's cases.
    pub fn members(&self, module: Option<&str>, type_name: &str) -> Result<Vec<Member>> {
        let catalog = match module {
            None | Some(KERNEL) => TypeCatalog::named(self, KERNEL),
            module => TypeCatalog::of(self, self.image(module)?),
        };
        let ty = catalog.find(&type_name.parse()?)?;
        let found = catalog.complete(&ty)?;
        match found.node {
            Node::Record { .. } => {
                let member = |it: Reached| {
                    Ok(Member {
                        name: it.name.into(),
                        type_name: it.field.ty.name()?,
                        value: it.field.bit_offset / 8,
                    })
                };
                found.ty.members()?.into_iter().map(member).collect()
            }
            Node::Enum { .. } => {
                let type_name = found.ty.name()?;
                let case = |(value, name)| Member {
                    name,
                    type_name: type_name.clone(),
                    value,
                };
                Ok(found.ty.cases()?.into_iter().map(case).collect())
            }
            _ => bail!(invalid(format!(
                "`{type_name}` is not a struct, a union or an enum"
            ))),
        }
    }

    /// Whether each of the types is that of one of the function's parameters.
    pub(crate) fn takes(&self, site: &Site, types: &[String]) -> Result<bool> {
        let catalog = TypeCatalog::at(self, site);
        // BTF answers for most functions, without a unit of DWARF being decoded for each.
        if let Some(code) = site.code.as_ref().filter(|_| site.kind == SiteKind::Entry)
            && let Ok(Ok(signature)) = signature::from_btf(&catalog, code, &site.function)
        {
            return takes_all(&signature, types);
        }
        SiteScope::new(&catalog, site)?
            .signature()?
            .map_or(Ok(false), |signature| takes_all(&signature, types))
    }
}

fn takes_all(signature: &Signature, types: &[String]) -> Result<bool> {
    for wanted in types {
        let wanted: TypeName = wanted.parse()?;
        let mut types = signature.parameters.iter().map(|(_, ty)| ty);
        if !types.try_fold(false, |found, ty| anyhow::Ok(found || ty.is(&wanted)?))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A function's statics are globals, and most are a macro's: they can be named, but are not listed.
fn listed<'a>(scope: &SiteScope<'a>) -> Result<Vec<Local<'a>>> {
    let mut locals = scope.locals()?;
    locals.retain(|local| local.used == Use::Variable);
    let mut arguments = scope.syscall_arguments(&locals)?;
    arguments.retain(|argument| locals.iter().all(|local| local.name != argument.name));
    locals.extend(arguments);
    Ok(locals)
}

fn comm(spec: &ValueSpec) -> TypedValue {
    let access = Access {
        base: Base::Comm,
        derefs: Vec::new(),
        shape: FetchType::TEXT,
        addend: 0,
    };
    let value = TypedValue::new(Ok(access), ValueFormat::Text, AddressRisk::None);
    value.named(spec.name(), "char[16]".into(), Vec::new())
}

fn one<'a>(
    catalog: &'a TypeCatalog<'a>,
    site: &'a Site,
    spec: &ValueSpec,
    expression: &Expression,
) -> Result<TypedValue> {
    let scope = SiteScope::new(catalog, site)?;
    let mut checker = TypeChecker::new(&scope);
    let (mut object, mut suffix) = (checker.evaluate(expression)?, spec.suffix);
    let sized = suffix.is_some_and(TypeSuffix::has_own_width);
    if *expression == Expression::Root(Root::Retval) && object.kind == ObjectKind::Untyped && !sized
    {
        let why = "the type of the result is not known; give one, as in `$retval:s32`";
        let value = TypedValue::unavailable(why);
        return Ok(value.named(spec.name(), "?".into(), vec![Use::Variable]));
    }
    if spec.user {
        checker.note(Use::UserMemory);
        match (&object.storage, suffix.as_mut().map(|it| &mut it.kind)) {
            (Storage::Memory { .. }, _) if object.behind_pointer => object.storage.mark_user(),
            (_, Some(SuffixKind::String { user })) => *user = true,
            (Storage::Missing(_), _) => {}
            _ => bail!(invalid(
                "`@user` is for a string, or for what a pointer leads to"
            )),
        }
    }
    let type_name = object.ty.name()?;
    let value = checker.fetch(object, suffix)?;
    Ok(value.named(spec.name(), type_name, checker.uses))
}

fn several(scope: &SiteScope, only_parameters: bool) -> Result<Vec<TypedValue>> {
    let (mut values, mut locals) = (Vec::new(), listed(scope)?);
    locals.retain(|local| local.is_parameter || !only_parameters);
    for local in &locals {
        let mut checker = TypeChecker::new(scope);
        let object = checker.local(local)?;
        let type_name = object.ty.name()?;
        let value = match checker.fetch(object, None) {
            Err(error) if Invalid.is(&error) => {
                let Diagnostic { message, help, .. } = error.downcast()?;
                let advice = help.iter().map(|(Help::Advice(it) | Help::Command(it))| it);
                TypedValue::unavailable(message + &clauses(advice))
            }
            value => value?,
        };
        values.push(value.named(&local.name, type_name, checker.uses));
    }
    Ok(values)
}
