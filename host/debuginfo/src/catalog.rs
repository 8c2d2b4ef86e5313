//! Finds types by name: in one image, then in the kernel, then in the other modules.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use probebox_diagnostic::{DiagnosticKind, not_found};

use crate::dwarf::{Die, Named};
use crate::error::did_you_mean;
use crate::image::Image;
use crate::symbols::KERNEL;
use crate::types::{Btf, Node, Peeled, Tag, Type, TypeName, integer_name};
use crate::{Arch, Site, Target, lock, try_once};

const LIVE_BTF: &str = "/sys/kernel/btf";

/// The types that code in one image can mean.
pub(crate) struct TypeCatalog<'t> {
    pub target: &'t Target,
    near: Vec<TypeSource<'t>>,
    others: OnceLock<Vec<TypeSource<'t>>>,
    prefers_dwarf: bool,
}

/// An image that is opened only when it must be: a running kernel's BTF needs none of its files.
pub(crate) struct TypeSource<'t> {
    target: &'t Target,
    name: String,
    image: OnceLock<Arc<Image>>,
}

impl Target {
    /// Whether the kernel describes its types in BTF.
    pub fn has_btf(&self) -> Result<bool> {
        Ok(TypeSource::new(self, KERNEL).btf()?.is_some())
    }
}

impl<'t> TypeSource<'t> {
    fn new(target: &'t Target, name: &str) -> Self {
        Self {
            target,
            name: name.into(),
            image: OnceLock::new(),
        }
    }

    pub fn image(&self) -> Result<&Image> {
        Ok(try_once(&self.image, || {
            self.target.image(Some(&self.name))
        })?)
    }

    pub fn btf(&self) -> Result<Option<&'static Btf>> {
        if let Some(&btf) = lock(&self.target.btf).get(&self.name) {
            return Ok(btf);
        }
        let btf = self.load_btf()?.map(|btf| &*Box::leak(Box::new(btf)));
        let mut loaded = lock(&self.target.btf);
        Ok(*loaded.entry(self.name.clone()).or_insert(btf))
    }

    fn load_btf(&self) -> Result<Option<Btf>> {
        if self.target.program.is_some() {
            return Ok(None);
        }
        let live = Path::new(LIVE_BTF).join(&self.name);
        let (path, data, outline) = match self.target.is_live().then(|| std::fs::read(&live)) {
            Some(Ok(data)) => (live, data.into(), None),
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot read {}", live.display()));
            }
            _ => match self.image()?.section(".BTF")? {
                Some(section) => (
                    section.path,
                    section.data.into(),
                    self.image()?.section(".BTF.base")?,
                ),
                None => return Ok(None),
            },
        };
        let base = match outline {
            _ if self.name == KERNEL => None,
            // A module built outside the tree brings the kernel's types along, without their members.
            Some(base) => Some(&*Box::leak(Box::new(
                Btf::parse(base.path, base.data.into(), None)?.into_outline(),
            ))),
            None => match Self::new(self.target, KERNEL).btf()? {
                None => return Ok(None),
                base => base,
            },
        };
        Btf::parse(path, data, base).map(Some)
    }

    /// The BTF, for a question that DWARF could answer as well, only more slowly.
    fn btf_if_sound(&self) -> Result<Option<&'static Btf>> {
        match self.btf() {
            Err(_) if self.image()?.debug().is_some() => Ok(None),
            btf => btf,
        }
    }

    fn definitions(&self, tag: Tag, name: &str, prefers_dwarf: bool) -> Result<Vec<Type<'_>>> {
        if !(prefers_dwarf && self.image()?.debug().is_some())
            && let Some(btf) = self.btf_if_sound()?
        {
            return Ok(btf.types(tag, name));
        }
        let Some(debug) = self.image()?.debug() else {
            return Ok(Vec::new());
        };
        let found = debug.reading(|| debug.named(named(tag), name))?;
        Ok(found.into_iter().map(Type::Dwarf).collect())
    }

    fn names(&self, tag: Tag) -> Result<Vec<&str>> {
        match self.btf_if_sound()? {
            Some(btf) => Ok(btf.type_names(tag)),
            None => self.image()?.debug().map_or(Ok(Vec::new()), |debug| {
                debug.reading(|| debug.names(named(tag)))
            }),
        }
    }
}

impl<'t> TypeCatalog<'t> {
    pub fn named(target: &'t Target, module: &str) -> Self {
        let mut names = vec![module, KERNEL];
        names.dedup_by(|one, next| one == next || target.program.is_some());
        let source = |name| TypeSource::new(target, name);
        Self {
            target,
            near: names.into_iter().map(source).collect(),
            others: OnceLock::new(),
            prefers_dwarf: false,
        }
    }

    pub fn of(target: &'t Target, image: Arc<Image>) -> Self {
        let mut catalog = Self::named(target, &image.name);
        catalog.near[0].image = image.into();
        catalog
    }

    pub fn at(target: &'t Target, site: &Site) -> Self {
        match &site.code {
            Some(code) => Self::of(target, code.image.clone()),
            None => Self::named(target, &site.module),
        }
    }

    /// Takes types from DWARF wherever there is any. That is slower, but keeps arrays' dimensions.
    pub fn preferring_dwarf(self) -> Self {
        Self {
            prefers_dwarf: true,
            ..self
        }
    }

    pub fn word(&self) -> u8 {
        self.target.arch().word_size()
    }

    /// The image, and then the kernel if that is another.
    pub fn near(&self) -> &[TypeSource<'t>] {
        &self.near
    }

    fn definition(&self, tag: Tag, name: &str) -> Result<Option<Type<'_>>> {
        for source in &self.near {
            let found = source.definitions(tag, name, self.prefers_dwarf)?;
            if let Some(found) = self.only(found, tag, name)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// As [`Self::definition`], but trying the other modules too.
    fn definition_anywhere(&self, tag: Tag, name: &str) -> Result<Option<Type<'_>>> {
        if let Some(found) = self.definition(tag, name)? {
            return Ok(Some(found));
        }
        let others = self.others.get_or_init(|| {
            let names = self.target.searched_modules().into_iter();
            names
                .map(|name| TypeSource::new(self.target, &name))
                .collect()
        });
        // Trouble with an unrelated module is no reason to fail here.
        let found = (others.iter()).flat_map(|it| it.definitions(tag, name, self.prefers_dwarf));
        self.only(found.flatten().collect(), tag, name)
    }

    /// One of a name's definitions, if they agree. BTF repeats a type when only what it points to differs.
    fn only<'a>(&self, mut found: Vec<Type<'a>>, tag: Tag, name: &str) -> Result<Option<Type<'a>>> {
        if found.len() > 1 {
            let layouts = found.iter().map(|ty| self.layout(ty));
            let mut layouts = layouts.collect::<Result<Vec<_>>>()?;
            layouts.dedup();
            if layouts.len() > 1 {
                let prefix = tag.prefix();
                bail!(not_found(format!(
                    "several different types are called `{prefix}{name}`"
                )));
            }
        }
        Ok(found.pop())
    }

    fn layout<'a>(&self, ty: &Type<'a>) -> Result<impl PartialEq + use<'a, 't>> {
        let members = ty.members()?.into_iter();
        let members = members.map(|member| (member.name, member.field.bit_offset));
        Ok((ty.size(self.word())?, members.collect::<Vec<_>>()))
    }

    /// Peels a type, and replaces a mere declaration with its definition if there is one.
    pub fn complete<'a>(&'a self, ty: &Type<'a>) -> Result<Peeled<'a>> {
        let peeled = ty.peel()?;
        let found = match &peeled.node {
            Node::Record {
                tag,
                name: Some(name),
                bytes: None,
            } => match peeled.ty {
                Type::Dwarf(die) if self.target.program.is_some() => {
                    let found = die.debug.reading(|| namesakes(die, *tag, name))?;
                    self.only(found, *tag, name)?
                }
                _ => self.definition_anywhere(*tag, name)?,
            },
            Node::Enum {
                name: Some(name),
                bytes: None,
                ..
            } => self.definition(Tag::Enum, name)?,
            _ => None,
        };
        Ok(match found {
            Some(ty) => Peeled {
                node: ty.node()?,
                ty,
                ..peeled
            },
            None => peeled,
        })
    }

    /// The type that the kernel's own text names. A struct stays a declaration until it is needed.
    pub fn declared(&self, wanted: &TypeName) -> Result<Option<Type<'_>>> {
        let base = match wanted.tag {
            Tag::Struct | Tag::Union => Some(
                Node::Record {
                    tag: wanted.tag,
                    name: Some(wanted.name.clone().into()),
                    bytes: None,
                }
                .into(),
            ),
            tag => match self.built_in(wanted) {
                None => match self.definition(tag, &wanted.name) {
                    Err(error) if DiagnosticKind::NotFound.is(&error) => None,
                    found => found?,
                },
                built_in => built_in,
            },
        };
        Ok(base.map(|base| (0..wanted.pointers).fold(base, |ty, _| ty.pointer())))
    }

    /// The type that a user names, who may leave out `struct`.
    pub fn find(&self, wanted: &TypeName) -> Result<Type<'_>> {
        let tags = match wanted.tag {
            Tag::Plain => &[Tag::Plain, Tag::Struct, Tag::Union, Tag::Enum][..],
            _ => std::slice::from_ref(&wanted.tag),
        };
        let mut found = self.built_in(wanted);
        for search in [Self::definition, Self::definition_anywhere] {
            for &tag in tags {
                if found.is_none() {
                    found = search(self, tag, &wanted.name)?;
                }
            }
        }
        let Some(base) = found else {
            let (prefix, name) = (wanted.tag.prefix(), &wanted.name);
            let help = self.suggest(tags, name)?;
            bail!(not_found(format!("there is no type `{prefix}{name}`")).helps(help));
        };
        Ok((0..wanted.pointers).fold(base, |ty, _| ty.pointer()))
    }

    fn suggest(&self, tags: &[Tag], name: &str) -> Result<Option<String>> {
        let mut names = Vec::new();
        for source in &self.near {
            for &tag in tags {
                names.extend(source.names(tag)?);
            }
        }
        Ok(did_you_mean(name, names))
    }

    fn built_in(&self, wanted: &TypeName) -> Option<Type<'static>> {
        let name = wanted.name.as_str();
        let (unsigned, bare) = name
            .strip_prefix("unsigned ")
            .map_or((false, name), |bare| (true, bare));
        let bytes = match bare {
            _ if wanted.tag != Tag::Plain => return None,
            "void" => return Some(Node::Void.into()),
            "bool" | "_Bool" => return Some(Node::Bool.into()),
            "char" | "signed char" => 1,
            "short" => 2,
            "int" => 4,
            "long" => self.word().into(),
            "long long" => 8,
            _ => return sized_integer(name),
        };
        let signed = !unsigned && (name != "char" || self.target.arch() == Arch::X86_64);
        let name = integer_name(&name.split(' ').collect::<Vec<_>>())?.into();
        Some(
            Node::Integer {
                name,
                bytes,
                signed,
            }
            .into(),
        )
    }
}

/// The definitions of a declared type: those of its name that are in the same namespace.
fn namesakes<'a>(declared: Die<'a>, tag: Tag, name: &str) -> Result<Vec<Type<'a>>> {
    let (wanted, mut found) = (declared.qualified_name()?, Vec::new());
    for die in declared.debug.named(named(tag), name)? {
        found.extend((die.qualified_name()? == wanted).then_some(Type::Dwarf(die)));
    }
    Ok(found)
}

/// The kernel's `u8` to `s64`, and `__u8` to `__s64`.
fn sized_integer(name: &str) -> Option<Type<'static>> {
    let bare = name.strip_prefix("__").unwrap_or(name);
    let bytes = 1
        << ["8", "16", "32", "64"]
            .iter()
            .position(|&bits| Some(bits) == bare.strip_prefix(['u', 's']))?;
    Some(
        Node::Integer {
            name: name.to_owned().into(),
            bytes,
            signed: bare.starts_with('s'),
        }
        .into(),
    )
}

fn named(tag: Tag) -> Named {
    match tag {
        Tag::Struct => Named::Struct,
        Tag::Union => Named::Union,
        Tag::Enum => Named::Enum,
        Tag::Plain => Named::Typedef,
    }
}
