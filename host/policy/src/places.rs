//! The patterns of `probe=`, and the names of a site that they are matched against.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use crate::glob::Glob;

/// What a resolved site is called.
#[derive(Clone, Copy, Debug, Default)]
pub struct SiteNames<'a> {
    /// `vmlinux` or a module.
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
    /// The names that a grant may use. An inlined copy's symbol is its container's, not its own.
    pub(crate) fn own(&self) -> impl Iterator<Item = &'a str> {
        let count = self.container.map_or(usize::MAX, |_| 1);
        let names = self.names.iter().copied().take(count);
        names.flat_map(with_and_without_suffix)
    }

    /// The names that a denial may use.
    pub(crate) fn all(&self) -> impl Iterator<Item = &'a str> {
        let names = self.names.iter().copied().chain(self.container);
        names.flat_map(with_and_without_suffix)
    }

    pub(crate) fn exact(&self) -> Exact {
        let (scope, name) = match self.tracepoint {
            Some((group, name)) => (format!("tracepoint:{group}"), name),
            None => (
                module_name(self.module),
                self.own().nth(1).unwrap_or_default(),
            ),
        };
        Exact {
            scope,
            name: name.to_owned(),
        }
    }
}

/// `f.isra.0` and `f.cold` are `f`'s code.
fn with_and_without_suffix(name: &str) -> [&str; 2] {
    [name, name.split_once('.').map_or(name, |(base, _)| base)]
}

/// The kernel's spelling of a module, from any of the usual ones.
fn module_name(spelling: &str) -> String {
    let name = match spelling.rsplit_once(".ko") {
        Some((path, "" | ".xz" | ".zst" | ".gz")) => path.rsplit('/').next().unwrap_or(path),
        _ => spelling,
    };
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
    Everywhere,
    Functions { module: Glob, name: Glob },
    Tracepoints { group: Glob, name: Glob },
}

impl Places {
    pub(crate) fn matches<'a>(
        &self,
        site: &SiteNames<'_>,
        mut names: impl Iterator<Item = &'a str>,
    ) -> bool {
        match (self, site.tracepoint) {
            (Self::Everywhere, _) => true,
            (Self::Tracepoints { group, name }, Some(event)) => {
                group.matches(event.0) && name.matches(event.1)
            }
            (Self::Functions { module, name }, None) => {
                names.any(|candidate| name.matches(candidate))
                    && module.matches(&module_name(site.module))
            }
            _ => false,
        }
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        use Places::{Everywhere, Functions, Tracepoints};
        match (self, other) {
            (Everywhere, _) => true,
            (Functions { module: a, name: b }, Functions { module: c, name: d })
            | (Tracepoints { group: a, name: b }, Tracepoints { group: c, name: d }) => {
                a.includes(c) && b.includes(d)
            }
            _ => false,
        }
    }

    pub(crate) fn in_words(&self) -> String {
        match self {
            Self::Everywhere => "any kernel function or tracepoint".to_owned(),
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
        let functions = |module: &str, name: &str| {
            ensure!(
                !name.contains(['%', '+', '@', ';'])
                    && !name.starts_with(|c: char| c.is_ascii_digit()),
                "a grant names whole functions, and covers their lines, offsets and returns"
            );
            Ok(Self::Functions {
                module: Glob::new(&module_name(module))?,
                name: Glob::new(name)?,
            })
        };
        let tracepoints = |group, name| {
            Ok(Self::Tracepoints {
                group: Glob::new(group)?,
                name: Glob::new(name)?,
            })
        };
        match text.split(':').collect::<Vec<_>>()[..] {
            ["*"] => Ok(Self::Everywhere),
            ["tracepoint", "*"] => tracepoints("*", "*"),
            ["tracepoint", group, name] => tracepoints(group, name),
            [name] => functions("*", name),
            [module, name] if module != "tracepoint" => functions(module, name),
            _ => bail!("expected FUNCTION, MODULE:FUNCTION or tracepoint:GROUP:NAME"),
        }
    }
}

impl fmt::Display for Places {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everywhere => f.write_str("*"),
            Self::Tracepoints { group, name } => write!(f, "tracepoint:{group}:{name}"),
            Self::Functions { module, name } if module.is_any() && !name.is_any() => name.fmt(f),
            Self::Functions { module, name } => write!(f, "{module}:{name}"),
        }
    }
}

/// The narrowest pattern for one site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Exact {
    scope: String,
    name: String,
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.scope, self.name)
    }
}

/// A few patterns that cover these sites: a long run of names becomes the prefix that they share.
pub(crate) fn summarise(sites: &BTreeSet<Exact>) -> Vec<Places> {
    const MOST_NAMES: usize = 3;
    const MOST_FAMILIES: usize = 8;

    let mut scopes = BTreeMap::<&str, BTreeMap<&str, Vec<&str>>>::new();
    for Exact { scope, name } in sites {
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
