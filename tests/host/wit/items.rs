//! The items of a WIT package, as text.

use std::collections::BTreeSet;

use wit_parser::{
    Docs, Function, Handle, Interface, Type, TypeDef, TypeDefKind, TypeOwner, WorldItem,
};

use super::Wit;

/// A type or a function.
pub struct Item<'a> {
    pub declaration: String,
    pub docs: &'a Docs,
    /// Fields or cases.
    pub parts: Vec<(String, &'a Docs)>,
    pub methods: Vec<Item<'a>>,
}

impl Wit {
    /// An interface's own types, and then its functions.
    pub fn items<'a>(&'a self, interface: &'a Interface) -> Vec<Item<'a>> {
        let functions = |resource| {
            let all = interface.functions.values();
            all.filter(move |function| function.kind.resource() == resource)
                .map(|function| self.function(function))
        };
        let types = interface.types.iter().filter_map(|(name, &id)| {
            let (declaration, parts) = self.definition(name, &self.0.types[id])?;
            Some(Item {
                declaration,
                docs: &self.0.types[id].docs,
                parts,
                methods: functions(Some(id)).collect(),
            })
        });
        types.chain(functions(None)).collect()
    }

    /// `None` for a type that another interface defines.
    fn definition<'a>(
        &self,
        name: &str,
        of: &'a TypeDef,
    ) -> Option<(String, Vec<(String, &'a Docs)>)> {
        let parts = match &of.kind {
            TypeDefKind::Type(Type::Id(id))
                if self.0.types[*id].owner != of.owner
                    && self.0.types[*id].owner != TypeOwner::None =>
            {
                return None;
            }
            TypeDefKind::Type(alias) => {
                return Some((format!("type {name} = {}", self.name(alias)), Vec::new()));
            }
            TypeDefKind::Resource => Vec::new(),
            TypeDefKind::Record(record) => (record.fields.iter())
                .map(|field| {
                    (
                        format!("{}: {}", field.name, self.name(&field.ty)),
                        &field.docs,
                    )
                })
                .collect(),
            TypeDefKind::Enum(cases) => cases
                .cases
                .iter()
                .map(|case| (case.name.clone(), &case.docs))
                .collect(),
            TypeDefKind::Variant(variant) => (variant.cases.iter())
                .map(|case| match &case.ty {
                    Some(payload) => (format!("{}({})", case.name, self.name(payload)), &case.docs),
                    None => (case.name.clone(), &case.docs),
                })
                .collect(),
            other => panic!(
                "{name} is a {}, which this file cannot describe yet",
                other.as_str()
            ),
        };
        Some((format!("{} {name}", of.kind.as_str()), parts))
    }

    fn function<'a>(&self, function: &'a Function) -> Item<'a> {
        let is_constructor = function.name.starts_with("[constructor]");
        let parameters = function
            .params
            .iter()
            .filter(|parameter| parameter.name != "self");
        let parameters =
            parameters.map(|parameter| format!("{}: {}", parameter.name, self.name(&parameter.ty)));
        let result = function.result.filter(|_| !is_constructor);
        let declaration = format!(
            "{}({}){}",
            if is_constructor {
                "constructor"
            } else {
                function.item_name()
            },
            Vec::from_iter(parameters).join(", "),
            result
                .map(|result| format!(" -> {}", self.name(&result)))
                .unwrap_or_default()
        );
        Item {
            declaration,
            docs: &function.docs,
            parts: Vec::new(),
            methods: Vec::new(),
        }
    }

    fn name(&self, of: &Type) -> String {
        let Type::Id(id) = of else {
            return format!("{of:?}").to_lowercase();
        };
        let or_unit =
            |side: &Option<Type>| side.as_ref().map_or("_".into(), |side| self.name(side));
        match (&self.0.types[*id].name, &self.0.types[*id].kind) {
            (Some(name), _) => name.clone(),
            (_, TypeDefKind::List(item)) => format!("list<{}>", self.name(item)),
            (_, TypeDefKind::Option(item)) => format!("option<{}>", self.name(item)),
            (_, TypeDefKind::Result(sides)) => {
                format!("result<{}, {}>", or_unit(&sides.ok), or_unit(&sides.err))
            }
            (_, TypeDefKind::Handle(Handle::Own(resource))) => self.name(&Type::Id(*resource)),
            (_, TypeDefKind::Handle(Handle::Borrow(resource))) => {
                format!("borrow<{}>", self.name(&Type::Id(*resource)))
            }
            (_, other) => panic!("this file cannot describe a {} yet", other.as_str()),
        }
    }
}

/// Each thing that a compiled recipe may rely on. What it exports counts as one thing, since any
/// addition there would be a function that it lacks.
pub fn promises(wit: &Wit) -> BTreeSet<String> {
    let of_item = |item: &Item| {
        let parts: Vec<_> = item.parts.iter().map(|(part, _)| part).collect();
        let methods = item
            .methods
            .iter()
            .map(|method| format!("{}: {}", item.declaration, method.declaration));
        Vec::from_iter(methods.chain([format!("{} {parts:?}", item.declaration)]))
    };
    let of_world_item = |item: &WorldItem| match item {
        WorldItem::Interface { id, .. } => {
            let interface = &wit.0.interfaces[*id];
            let lines = Vec::from_iter(wit.items(interface).iter().flat_map(of_item));
            lines
                .iter()
                .map(|line| format!("{:?}: {line}", interface.name))
                .collect()
        }
        other => vec![format!("{other:?}")],
    };
    let package = wit.package();
    let world = &wit.0.worlds[package.worlds["recipe"]];
    let version = package.name.version.as_ref().unwrap();
    let mut promises: BTreeSet<_> = world.imports.values().flat_map(of_world_item).collect();
    promises.insert(format!(
        "exports {:?}",
        BTreeSet::from_iter(world.exports.values().flat_map(of_world_item))
    ));
    // Wasmtime links across versions that differ only in their last number.
    promises.insert(format!(
        "{}:{}@{}.{}",
        package.name.namespace, package.name.name, version.major, version.minor
    ));
    promises
}
