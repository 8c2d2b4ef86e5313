//! Wildcard patterns, for names, paths and filters alike.
//!
//! `*` matches any run of bytes, `?` one byte, and `[a-z]` or `[!a-z]` one byte of a set. A backslash
//! makes the next character plain, and braces are always plain, as they must be in a line of C.
//! [`Glob::path`] and [`Glob::text`] each narrow this in one way.
#![deny(missing_docs)]

#[cfg(test)]
mod tests;

use std::fmt;

use probebox_diagnostic::{Diagnostic, invalid};
use regex::bytes::{Regex, RegexBuilder};

const SPECIAL: [char; 4] = ['*', '?', '[', '\\'];
const MAX_LENGTH: usize = 4096;

/// A compiled pattern. It prints as it was written, and equals another that was written alike.
#[derive(Clone, Debug)]
pub struct Glob {
    pattern: String,
    /// The length of the plain text that the pattern starts with, which settles most names.
    prefix: usize,
    rest: Rest,
}

#[derive(Clone, Debug)]
enum Rest {
    Nothing,
    Anything,
    /// The plain text after each star. Most patterns are of this kind, and need no compiling.
    Stars(Vec<String>),
    /// For the whole name.
    Regex(Regex),
}

impl Glob {
    /// A pattern in which `/` is a character like any other.
    pub fn new(pattern: &str) -> Result<Self, Diagnostic> {
        let only_stars = !pattern.contains(&SPECIAL[1..]) && !pattern.contains("**");
        Self::compile(pattern, &SPECIAL, only_stars, || translate(pattern, false))
    }

    /// A pattern in which only `**`, as a whole component, crosses a `/`.
    pub fn path(pattern: &str) -> Result<Self, Diagnostic> {
        Self::compile(pattern, &SPECIAL, false, || translate(pattern, true))
    }

    /// A pattern for traced text, where `[` and `\` are common: only `*` and `?` are special, and `?`
    /// is a whole character.
    pub fn text(pattern: &str) -> Result<Self, Diagnostic> {
        Self::compile(pattern, &SPECIAL[..2], !pattern.contains('?'), || {
            let regex = regex::escape(pattern);
            let regex = regex.replace(r"\*", ".*").replace(r"\?", ".");
            Ok(format!("^{regex}$"))
        })
    }

    /// Matches this name alone, whatever it holds.
    pub fn literal(name: &str) -> Self {
        Self {
            pattern: name.to_owned(),
            prefix: name.len(),
            rest: Rest::Nothing,
        }
    }

    /// `*`
    pub fn any() -> Self {
        Self::new("*").expect("it is well formed")
    }

    fn compile(
        pattern: &str,
        special: &[char],
        only_stars: bool,
        regex: impl FnOnce() -> Result<String, globset::Error>,
    ) -> Result<Self, Diagnostic> {
        if pattern.len() > MAX_LENGTH {
            return Err(invalid(format!(
                "a wildcard may have at most {MAX_LENGTH} characters"
            )));
        }
        let Some(prefix) = pattern.find(special) else {
            return Ok(Self::literal(pattern));
        };
        let rest = if only_stars && prefix + 1 == pattern.len() {
            Rest::Anything
        } else if only_stars {
            Rest::Stars(pattern.split('*').skip(1).map(String::from).collect())
        } else {
            let bad =
                |why: &dyn fmt::Display| invalid(format!("`{pattern}` is not a wildcard: {why}"));
            let regex = regex().map_err(|error| bad(error.kind()))?;
            let regex = RegexBuilder::new(&regex).dot_matches_new_line(true).build();
            Rest::Regex(regex.map_err(|error| bad(&error))?)
        };
        Ok(Self {
            prefix,
            rest,
            ..Self::literal(pattern)
        })
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.pattern
    }

    /// The name, if the pattern has no wildcard.
    pub fn exact(&self) -> Option<&str> {
        matches!(self.rest, Rest::Nothing).then_some(&self.pattern)
    }

    /// What every match starts with.
    #[inline]
    pub fn prefix(&self) -> &str {
        &self.pattern[..self.prefix]
    }

    /// Whether the pattern is a lone star.
    pub fn is_any(&self) -> bool {
        self.prefix == 0 && self.pattern == "*"
    }

    /// Whether the pattern matches the whole of `name`.
    #[inline]
    pub fn matches(&self, name: &str) -> bool {
        // Most names differ at once, which a call of `memcmp` is slow to find out.
        let mut pairs = name.bytes().zip(self.pattern.bytes()).take(self.prefix);
        if name.len() < self.prefix || pairs.any(|(a, b)| a != b) {
            return false;
        }
        match &self.rest {
            Rest::Nothing => name.len() == self.prefix,
            Rest::Anything => true,
            Rest::Stars(pieces) => has_in_order(&name[self.prefix..], pieces).is_some(),
            Rest::Regex(regex) => regex.is_match(name.as_bytes()),
        }
    }

    /// Whether the pattern matches some run of whole components: a file, or a folder above it.
    pub fn matches_path(&self, path: &str) -> bool {
        let slashes = || path.match_indices('/').map(|(at, _)| at);
        let mut starts = [0].into_iter().chain(slashes().map(|at| at + 1));
        starts.any(|start| {
            let ends = slashes().flat_map(|at| [at, at + 1]).chain([path.len()]);
            ends.filter(|end| *end > start)
                .any(|end| self.matches(&path[start..end]))
        })
    }
}

/// The last piece must end the text. For each other one, its first occurrence leaves the most room.
fn has_in_order(text: &str, pieces: &[String]) -> Option<()> {
    let (last, others) = pieces.split_last()?;
    let mut rest = text.strip_suffix(last.as_str())?;
    for piece in others {
        // `contains` is much quicker than `find` at saying no.
        rest = rest.contains(piece).then(|| rest.split_once(piece))??.1;
    }
    Some(())
}

fn translate(pattern: &str, is_path: bool) -> Result<String, globset::Error> {
    let escaped = pattern.replace('{', r"\{").replace('}', r"\}");
    let mut builder = globset::GlobBuilder::new(&escaped);
    Ok(builder.literal_separator(is_path).build()?.regex().into())
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        (&self.pattern, self.prefix) == (&other.pattern, other.prefix)
    }
}

impl Eq for Glob {}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.pattern)
    }
}
