//! Wildcards for names and paths.

use anyhow::Result;
use probebox_diagnostic::invalid;

const SPECIAL: [char; 4] = ['*', '?', '[', '\\'];
const MAX_LENGTH: usize = 4096;

/// A shell pattern in which `*` also matches `/`.
pub(crate) struct Glob {
    /// Settles most names without the matcher, and all of them if the pattern is a plain name.
    prefix: String,
    rest: Rest,
}

enum Rest {
    Nothing,
    Anything,
    Matcher(globset::GlobSet),
}

impl Glob {
    pub fn new(pattern: &str) -> Result<Self> {
        if pattern.len() > MAX_LENGTH {
            return Err(invalid(format!(
                "a wildcard may have at most {MAX_LENGTH} characters"
            ))
            .into());
        }
        let (prefix, rest) = pattern.split_at(pattern.find(SPECIAL).unwrap_or(pattern.len()));
        let rest = match rest {
            "" => Rest::Nothing,
            "*" => Rest::Anything,
            _ => {
                // Braces stand for themselves, as they must in a line of C.
                let glob = globset::Glob::new(&rest.replace('{', "\\{").replace('}', "\\}"));
                let set = glob.and_then(|glob| globset::GlobSet::new([glob]));
                Rest::Matcher(set.map_err(|error| {
                    invalid(format!("`{pattern}` is not a wildcard: {}", error.kind()))
                })?)
            }
        };
        Ok(Self {
            prefix: prefix.to_owned(),
            rest,
        })
    }

    pub fn literal(name: &str) -> Self {
        Self {
            prefix: name.to_owned(),
            rest: Rest::Nothing,
        }
    }

    /// The name, if the pattern has no wildcard.
    pub fn exact(&self) -> Option<&str> {
        matches!(self.rest, Rest::Nothing).then_some(&self.prefix)
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn matches(&self, name: &str) -> bool {
        name.strip_prefix(&self.prefix)
            .is_some_and(|rest| match &self.rest {
                Rest::Nothing => rest.is_empty(),
                Rest::Anything => true,
                Rest::Matcher(matcher) => matcher.is_match(rest),
            })
    }

    /// Whether the pattern matches some run of whole components: a file, or a folder above it.
    pub fn matches_path(&self, path: &str) -> bool {
        let slashes = || path.match_indices('/').map(|(at, _)| at);
        [0].into_iter()
            .chain(slashes().map(|at| at + 1))
            .any(|start| {
                let ends = slashes().flat_map(|at| [at, at + 1]).chain([path.len()]);
                ends.filter(|end| *end > start)
                    .any(|end| self.matches(&path[start..end]))
            })
    }
}
