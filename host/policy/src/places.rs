//! The patterns of `probe=`, and the names of a site that they are matched against.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use probebox_glob::Glob;

use crate::pattern::{self, includes};

/// What a resolved site is called.
#[derive(Clone, Copy, Debug, Default)]
pub struct SiteNames<'a> {
    /// `vmlinux`, a module, or a program's resolved path.
    pub module: &'a str,
    /// The function's source name first, then its aliases and its symbol.
    pub names: &'a [&'a str],
    /// The function that an inlined copy is in.
    pub container: Option<&'a str>,
    /// Group and name.
    pub tracepoint: Option<(&'a str, &'a str)>,
    /// The probe is on the function's return.
    pub returns: bool,
}

impl<'a> SiteNames<'a> {
    pub(crate) fn is_in_program(&self) -> bool {
        self.module.starts_with('/')
    }

    /// The names that a grant may use. An inlined copy's symbol is its container's, not its own.
    pub(crate) fn own(&self) -> impl Iterator<Item = &'a str> {
        let count = self.container.map_or(usize::MAX, |_| 1);
        self.with_bases(self.names.iter().copied().take(count))
    }

    /// The names that a denial may use.
    pub(crate) fn all(&self) -> impl Iterator<Item = &'a str> {
        self.with_bases(self.names.iter().copied().chain(self.container))
    }

    /// `f.isra.0` and `f.cold` are `f`'s code. In a program, other names have dots too.
    fn with_bases(&self, names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
        const SUFFIXES: [&str; 5] = ["cold", "isra", "part", "constprop", "llvm"];
        let in_kernel = !self.is_in_program();
        names.flat_map(move |name| {
            let mut parts = name.split('.');
            let base = parts.next().unwrap_or(name);
            let is_copy = in_kernel || parts.next().is_some_and(|next| SUFFIXES.contains(&next));
            [name, if is_copy { base } else { name }]
        })
    }

    pub(crate) fn exact(&self) -> ExactPlace {
        let own = self.own().nth(1).unwrap_or_default();
        let (scope, name) = match self.tracepoint {
            Some((group, name)) => (format!("tracepoint:{group}"), name.to_owned()),
            None if self.is_in_program() => (spell_path(self.module), spell_name(own)),
            None => (module_name(self.module), own.to_owned()),
        };
        ExactPlace { scope, name }
    }
}

/// A template's name can be longer than a capability may be.
fn spell_name(name: &str) -> String {
    let spelt = pattern::spell(name);
    match spelt.floor_char_boundary(100) {
        end if end < spelt.len() => format!("{}*", &spelt[..end]),
        _ => spelt,
    }
}

/// The first `:` of a pattern ends its path.
pub(crate) fn spell_path(path: &str) -> String {
    pattern::spell(path).replace(':', "?")
}

/// The module's name, if a place's prefix is the file of a kernel module.
pub fn module_of_file(prefix: &str) -> Option<&str> {
    match prefix.rsplit_once(".ko")? {
        (path, "" | ".xz" | ".zst" | ".gz") => path.rsplit('/').next(),
        _ => None,
    }
}

/// The kernel's spelling of a module, from any of the usual ones.
fn module_name(spelling: &str) -> String {
    let name = module_of_file(spelling).unwrap_or(spelling);
    // A dash between brackets is a range.
    let mut in_class = false;
    let respell = |c| {
        in_class = (in_class || c == '[') && c != ']';
        if c == '-' && !in_class { '_' } else { c }
    };
    name.chars().map(respell).collect()
}

/// A set of places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Places {
    /// In the kernel.
    Everywhere,
    Programs {
        path: Glob,
        name: Glob,
    },
    Functions {
        module: Glob,
        name: Glob,
    },
    Tracepoints {
        group: Glob,
        name: Glob,
    },
}

impl Places {
    pub(crate) fn every_program() -> Self {
        "/**:*".parse().expect("it is well formed")
    }

    /// Only a path allows anything in a program.
    pub(crate) fn allows(&self, site: &SiteNames<'_>) -> bool {
        matches!(self, Self::Programs { .. }) == site.is_in_program()
            && self.matches(site, site.own())
    }

    pub(crate) fn denies(&self, site: &SiteNames<'_>) -> bool {
        self.matches(site, site.all())
    }

    /// The pattern of the functions that this covers in the program at `file`, if any.
    pub(crate) fn in_program(&self, file: &str) -> Option<&Glob> {
        match self {
            Self::Programs { path, name } if path.matches(file) => Some(name),
            _ => None,
        }
    }

    /// The same programs by their resolved path, if the pattern goes through a symbolic link.
    pub(crate) fn resolved(&self) -> Option<Self> {
        let Self::Programs { path, name } = self else {
            return None;
        };
        let path = PathBuf::from(path.to_string());
        let resolve = |start: &Path| {
            let real = start.canonicalize().ok()?;
            let real = PathBuf::from(spell_path(real.to_str()?));
            let rest = path.strip_prefix(start).ok()?;
            Some(real.iter().chain(rest).collect::<PathBuf>())
        };
        let real = path.ancestors().find_map(resolve)?;
        let places = format!("{}:{name}", real.display()).parse().ok();
        places.filter(|places| places != self)
    }

    fn matches<'a>(&self, site: &SiteNames<'_>, mut names: impl Iterator<Item = &'a str>) -> bool {
        match (self, site.tracepoint) {
            (Self::Everywhere, _) => true,
            (Self::Programs { path, name }, None) => {
                path.matches(site.module) && names.any(|candidate| name.matches(candidate))
            }
            (Self::Tracepoints { group, name }, Some(event)) => {
                group.matches(event.0) && name.matches(event.1)
            }
            (Self::Functions { module, name }, None) => {
                names.any(|candidate| name.matches(candidate))
                    && (module.is_any() || !site.is_in_program())
                    && module.matches(&module_name(site.module))
            }
            _ => false,
        }
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        use Places::{Everywhere, Functions, Programs, Tracepoints};
        match (self, other) {
            (Everywhere, other) => !matches!(other, Programs { .. }),
            (Programs { path: a, name: b }, Programs { path: c, name: d })
            | (Functions { module: a, name: b }, Functions { module: c, name: d })
            | (Tracepoints { group: a, name: b }, Tracepoints { group: c, name: d }) => {
                includes(a, c) && includes(b, d)
            }
            _ => false,
        }
    }

    pub(crate) fn in_words(&self) -> String {
        match self {
            Self::Everywhere => "any kernel function or tracepoint".to_owned(),
            _ if *self == Self::every_program() => "any function of any program".to_owned(),
            Self::Programs { path, name } => {
                format!("functions named {name} in the program {path}")
            }
            Self::Tracepoints { group, name } => format!("the tracepoints {group}:{name}"),
            Self::Functions { module, name } if module.is_any() => {
                format!("kernel functions named {name}")
            }
            Self::Functions { module, name } => format!("functions named {name} in {module}"),
        }
    }
}

impl FromStr for Places {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // A module may be spelt as its file.
        let (path, name) = text.split_once(':').unwrap_or((text, "*"));
        if path.starts_with('/') && module_of_file(path).is_none() {
            return Ok(Self::Programs {
                path: pattern::in_program(path)?,
                name: pattern::in_program(name)?,
            });
        }
        let functions = |module: &str, name: &str| {
            ensure!(
                !name.contains(['%', '+', '@', ';'])
                    && !name.starts_with(|c: char| c.is_ascii_digit()),
                "a grant names whole functions, and covers their lines, offsets and returns"
            );
            Ok(Self::Functions {
                module: pattern::in_kernel(&module_name(module))?,
                name: pattern::in_kernel(name)?,
            })
        };
        let tracepoints = |group, name| {
            Ok(Self::Tracepoints {
                group: pattern::in_kernel(group)?,
                name: pattern::in_kernel(name)?,
            })
        };
        match text.split(':').collect::<Vec<_>>()[..] {
            ["*"] => Ok(Self::Everywhere),
            ["tracepoint", "*"] => tracepoints("*", "*"),
            ["tracepoint", group, name] => tracepoints(group, name),
            [name] => functions("*", name),
            [module, name] if module != "tracepoint" => functions(module, name),
            _ => {
                bail!("expected FUNCTION, MODULE:FUNCTION, /PATH:FUNCTION or tracepoint:GROUP:NAME")
            }
        }
    }
}

impl fmt::Display for Places {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everywhere => f.write_str("*"),
            Self::Programs { path, name } => write!(f, "{path}:{name}"),
            Self::Tracepoints { group, name } => write!(f, "tracepoint:{group}:{name}"),
            Self::Functions { module, name } if module.is_any() && !name.is_any() => name.fmt(f),
            Self::Functions { module, name } => write!(f, "{module}:{name}"),
        }
    }
}

/// The narrowest pattern for one site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ExactPlace {
    scope: String,
    name: String,
}

impl ExactPlace {
    pub fn is_in(&self, program: &str) -> bool {
        self.scope == spell_path(program)
    }
}

impl fmt::Display for ExactPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.scope, self.name)
    }
}

/// A few patterns that cover these sites: a long run of names becomes the prefix that they share.
pub(crate) fn summarise(sites: &BTreeSet<ExactPlace>) -> Vec<Places> {
    const MOST_NAMES: usize = 3;
    const MOST_FAMILIES: usize = 8;

    let mut scopes = BTreeMap::<&str, BTreeMap<&str, Vec<&str>>>::new();
    for ExactPlace { scope, name } in sites {
        let stem = name.trim_start_matches('_');
        let family = &name[..name.len() - stem.len() + stem.find('_').unwrap_or(stem.len())];
        let families = scopes.entry(scope).or_default();
        families.entry(family).or_default().push(name);
    }
    let mut patterns = Vec::new();
    for (scope, families) in scopes {
        if families.len() > MOST_FAMILIES {
            patterns.push(format!("{scope}:*"));
            continue;
        }
        for names in families.values() {
            if names.len() <= MOST_NAMES {
                patterns.extend(names.iter().map(|name| format!("{scope}:{name}")));
                continue;
            }
            let pairs = names[0].chars().zip(names[names.len() - 1].chars());
            let prefix: String = pairs.map_while(|(a, b)| (a == b).then_some(a)).collect();
            patterns.push(format!("{scope}:{prefix}*"));
        }
    }
    // A name that no pattern can spell is reached only by the widest one.
    let parse = |pattern: &String| pattern.parse().unwrap_or(Places::Everywhere);
    patterns.iter().map(parse).collect()
}
