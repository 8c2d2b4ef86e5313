//! The things that a recipe can be allowed to do.

use std::fmt;
use std::mem::discriminant;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use probebox_diagnostic::{did_you_mean, failed};
use probebox_glob::Glob;
use serde::Deserialize;

use crate::pattern::{self, includes};
use crate::places::Places;

const NAMES: [&str; 9] = [
    "probe",
    "values",
    "memory",
    "strings",
    "cast",
    "user-memory",
    "stacks",
    "addresses",
    "raw",
];

/// What `memory=` calls the stack slots of locals, which hold old bytes until they are set.
pub const STACK: &str = "stack";

/// One item of a manifest, of `--allow` or of a policy.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Capability {
    /// `probe=`: where probes may go.
    Probe(Places),
    /// Parameters, locals and return values.
    Values,
    /// `memory=`: what may be read behind kernel pointers.
    Memory(MemoryPattern),
    /// Kernel strings, within `memory=`.
    Strings,
    /// `cast=FROM:TO`
    Cast(Glob, Glob),
    /// The traced processes' memory.
    UserMemory,
    /// Call stacks, as symbols.
    Stacks,
    /// Real kernel addresses in place of tokens.
    Addresses,
    /// Registers, offsets and every cast: in effect, all memory.
    Raw,
}

/// The kernel memory that `memory=` covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemoryPattern {
    /// `*`
    All,
    /// `TYPE.FIELD`. A scalar behind a pointer has no fields, and goes by `TYPE.*`.
    Field(Glob, Glob),
    /// `NAME`: a global, and also all of a type, so that denying `cred` does what it seems to.
    Named(Glob),
}

/// One thing that a request does, beyond placing a probe. Types are spelt as in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need<'a> {
    /// It reads a parameter, a local or a return value.
    Values,
    /// It reads a field through a pointer.
    Field {
        /// The struct or union.
        owner: &'a str,
        /// The member's name.
        field: &'a str,
    },
    /// It reads the global of this name.
    Global(&'a str),
    /// It reads a scalar or a pointer of this type, through a pointer to it.
    Pointee(&'a str),
    /// It reads a kernel string.
    Strings,
    /// It takes memory for another type.
    Cast {
        /// The declared type, or `TYPE.FIELD` for an untyped field.
        from: &'a str,
        /// The type that is read.
        to: &'a str,
    },
    /// It reads a process's memory.
    UserMemory,
    /// It takes a call stack.
    Stacks,
    /// It shows a kernel address unmasked.
    Addresses,
    /// It reads something that no type describes.
    Raw,
}

impl Need<'_> {
    /// The narrowest capability that allows this.
    pub(crate) fn capability(self) -> Capability {
        let literal = |name: &str| Glob::literal(&one_word(name));
        let pointed_at = |name: &str| literal(name.trim_end().strip_suffix('*').unwrap_or(name));
        let fields = |owner, field| Capability::Memory(MemoryPattern::Field(owner, field));
        match self {
            Self::Values => Capability::Values,
            Self::Field { owner, field } => {
                // A struct without a name goes by the path to it.
                let path = format!("{}.{}", one_word(owner), one_word(field));
                let (owner, field) = path.split_once('.').unwrap_or_default();
                fields(Glob::literal(owner), Glob::literal(field))
            }
            Self::Global(symbol) => {
                // A static local's symbol is `name.N`, and a dot would make it a field.
                let name = symbol.split('.').next().unwrap_or(symbol);
                Capability::Memory(MemoryPattern::Named(literal(name)))
            }
            Self::Pointee(name) => fields(literal(name), Glob::any()),
            Self::Strings => Capability::Strings,
            Self::Cast { from, to } => Capability::Cast(pointed_at(from), pointed_at(to)),
            Self::UserMemory => Capability::UserMemory,
            Self::Stacks => Capability::Stacks,
            Self::Addresses => Capability::Addresses,
            Self::Raw => Capability::Raw,
        }
    }
}

/// A C type as a pattern spells it: `const struct page *` is `page-pointer`.
fn one_word(name: &str) -> String {
    const IGNORED: [&str; 7] = [
        "", "struct", "union", "enum", "const", "volatile", "restrict",
    ];
    let name = name.replace('*', " pointer ");
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"_.$".contains(c));
    let words: Vec<_> = words.filter(|word| !IGNORED.contains(word)).collect();
    if words.is_empty() {
        return "anonymous".to_owned();
    }
    words.join("-")
}

impl Capability {
    pub(crate) fn everything() -> Vec<Self> {
        vec![
            Self::Probe(Places::Everywhere),
            Self::Probe(Places::every_program()),
            Self::Values,
            Self::Memory(MemoryPattern::All),
            Self::Strings,
            Self::UserMemory,
            Self::Stacks,
            Self::Addresses,
            Self::Raw,
        ]
    }

    pub(crate) fn is_for_programs(&self) -> bool {
        matches!(self, Self::Probe(Places::Programs { .. }))
    }

    /// Whether this allows all that `other` does. It is exact when `other` has no wildcard.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Probe(a), Self::Probe(b)) => a.includes(b),
            (Self::Memory(a), Self::Memory(b)) => a.includes(b),
            (Self::Cast(a, b), Self::Cast(c, d)) => includes(a, c) && includes(b, d),
            _ => self.may_allow(other),
        }
    }

    /// Whether this could allow some of `other`, whatever their patterns.
    pub(crate) fn may_allow(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other)
            || matches!((self, other), (Self::Raw, Self::Cast(..)))
    }

    /// What this lets a recipe do, to follow "It asks to".
    pub fn in_words(&self) -> String {
        match self {
            Self::Probe(places) => format!("probe {}", places.in_words()),
            Self::Values => "read parameters, local variables and return values".to_owned(),
            Self::Memory(MemoryPattern::All) => {
                "read any kernel global, and follow kernel pointers to any field".to_owned()
            }
            Self::Memory(MemoryPattern::Field(owner, field)) if field.is_any() => {
                format!("follow kernel pointers to all of type {owner}")
            }
            Self::Memory(MemoryPattern::Field(owner, field)) => {
                format!("follow kernel pointers to the field {field} of {owner}")
            }
            Self::Memory(MemoryPattern::Named(name)) if *name == Glob::literal(STACK) => {
                "read locals on the kernel's stack, and what earlier calls left in them".to_owned()
            }
            Self::Memory(MemoryPattern::Named(name)) => {
                format!("read kernel globals and structs named {name}")
            }
            Self::Strings => "read kernel strings, such as file names".to_owned(),
            Self::Cast(from, to) => format!("read memory of type {from} as {to}"),
            Self::UserMemory => {
                "read the memory of the traced processes: without -p or -c, of every process"
                    .to_owned()
            }
            Self::Stacks => "see call stacks".to_owned(),
            Self::Addresses => "see real kernel addresses, which defeats KASLR".to_owned(),
            Self::Raw => "read registers and any memory at all, secrets included".to_owned(),
        }
    }
}

impl MemoryPattern {
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (Self::Named(a), Self::Named(b) | Self::Field(b, _)) => includes(a, b),
            (Self::Field(a, b), Self::Field(c, d)) => includes(a, c) && includes(b, d),
            _ => false,
        }
    }

    fn parse(text: &str) -> Result<Self> {
        Ok(if text == "*" {
            Self::All
        } else if let Some((owner, field)) = text.split_once('.') {
            Self::Field(pattern::in_kernel(owner)?, pattern::in_kernel(field)?)
        } else {
            Self::Named(pattern::in_kernel(text)?)
        })
    }
}

/// The command-line flags that grant these, ready for a shell.
pub fn flags(capabilities: &[Capability]) -> String {
    let flag = |capability: &Capability| match capability.to_string() {
        text if text.contains(|c| "*?[$!<>()&~ ".contains(c)) => format!("--allow '{text}'"),
        text => format!("--allow {text}"),
    };
    let flags: Vec<_> = capabilities.iter().map(flag).collect();
    flags.join(" ")
}

fn parse(name: &str, pattern: Option<&str>) -> Result<Capability> {
    let without_struct = |text: &str| text.trim().trim_start_matches("struct ").to_owned();
    Ok(match (name, pattern) {
        ("probe", Some(pattern)) => Capability::Probe(pattern.parse()?),
        ("memory", Some(pattern)) => {
            Capability::Memory(MemoryPattern::parse(&without_struct(pattern))?)
        }
        ("cast", Some(pattern)) => {
            let any = (pattern == "*").then_some(("*", "*"));
            let (from, to) = any
                .or(pattern.split_once(':'))
                .context("expected FROM:TO")?;
            let type_name = |text| pattern::in_kernel(&without_struct(text));
            Capability::Cast(type_name(from)?, type_name(to)?)
        }
        ("values", None) => Capability::Values,
        ("strings", None) => Capability::Strings,
        ("user-memory", None) => Capability::UserMemory,
        ("stacks", None) => Capability::Stacks,
        ("addresses", None) => Capability::Addresses,
        ("raw", None) => Capability::Raw,
        ("probe", None) => bail!("it needs a pattern, such as probe=tcp_*"),
        ("memory", None) => bail!("it needs a pattern, such as memory=sk_buff.len"),
        ("cast", None) => bail!("it needs two types, such as cast=sock:tcp_sock"),
        _ if NAMES.contains(&name) => bail!("{name} takes no pattern"),
        _ => {
            let list = || format!("use one of {}", NAMES.join(", "));
            let help = did_you_mean(name, &NAMES).unwrap_or_else(list);
            bail!(failed("there is no such capability").help(help))
        }
    })
}

impl FromStr for Capability {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const LONGEST: usize = 256;
        if text.len() > LONGEST {
            bail!("a capability is longer than {LONGEST} bytes");
        }
        match text.split_once('=') {
            Some((name, pattern)) => parse(name.trim(), Some(pattern.trim())),
            None => parse(text.trim(), None),
        }
        .map_err(|error| anyhow!("`{}`: {error}", text.escape_debug()))
    }
}

impl TryFrom<String> for Capability {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Probe(places) => write!(f, "probe={places}"),
            Self::Values => f.write_str("values"),
            Self::Memory(MemoryPattern::All) => f.write_str("memory=*"),
            Self::Memory(MemoryPattern::Field(owner, field)) => write!(f, "memory={owner}.{field}"),
            Self::Memory(MemoryPattern::Named(name)) => write!(f, "memory={name}"),
            Self::Strings => f.write_str("strings"),
            Self::Cast(from, to) => write!(f, "cast={from}:{to}"),
            Self::UserMemory => f.write_str("user-memory"),
            Self::Stacks => f.write_str("stacks"),
            Self::Addresses => f.write_str("addresses"),
            Self::Raw => f.write_str("raw"),
        }
    }
}
