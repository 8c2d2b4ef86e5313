use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use globset::{GlobBuilder, GlobMatcher};

/// What a name in a program, or a program's path, may hold besides letters, digits and wildcards.
const IN_PROGRAMS: &str = "_-.$:<>(),&~+=@/ ";

/// A shell-style pattern for one name.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    /// Absent for a plain name and for `*`, which are not worth a compiled expression.
    matcher: Option<GlobMatcher>,
}

impl Glob {
    pub fn new(text: &str) -> Result<Self> {
        Self::compile(text, |c| c.is_ascii_alphanumeric() || "_-.$".contains(c))
    }

    /// For a function of a program, or for a path, in which only `**` crosses a `/`.
    pub fn in_program(text: &str) -> Result<Self> {
        Self::compile(text, is_plain_in_programs)
    }

    /// A pattern for this name, with `?` for what no pattern can spell.
    pub fn spell(name: &str) -> String {
        let spell = |c| match is_plain_in_programs(c) {
            true => c.to_string(),
            false => "?".repeat(c.len_utf8()),
        };
        name.chars().map(spell).collect()
    }

    fn compile(text: &str, is_plain: fn(char) -> bool) -> Result<Self> {
        ensure!(!text.is_empty(), "a name is missing");
        // Without quotes, a pattern is safe to show, and to paste into a shell between them.
        if let Some(stray) = text.chars().find(|&c| !is_plain(c) && !"*?[]!".contains(c)) {
            bail!("a name cannot hold {stray:?}");
        }
        let is_path = text.starts_with('/');
        // globset gives `**` a meaning that only paths have.
        ensure!(is_path || !text.contains("**"), "`**` should be `*`");
        let mut glob = Self::literal(text);
        if text != "*" && text.contains(['*', '?', '[']) {
            let compiled = GlobBuilder::new(text).literal_separator(is_path).build();
            let compiled = compiled.map_err(|error| anyhow!("{}", error.kind()))?;
            glob.matcher = Some(compiled.compile_matcher());
        }
        Ok(glob)
    }

    pub fn literal(name: &str) -> Self {
        Self {
            text: name.to_owned(),
            matcher: None,
        }
    }

    pub fn is_any(&self) -> bool {
        self.text == "*"
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.matcher {
            Some(matcher) => matcher.is_match(name),
            None => self.is_any() || self.text == name,
        }
    }

    /// Whether this plainly matches all that `other` does. It is exact for a plain name.
    pub fn includes(&self, other: &Self) -> bool {
        // Only a star can stand for the other's wildcards.
        let comparable = !other.text.contains(['*', '?', '[']) || !self.text.contains(['?', '[']);
        self == other || (comparable && self.matches(&other.text))
    }
}

fn is_plain_in_programs(c: char) -> bool {
    c.is_alphanumeric() || IN_PROGRAMS.contains(c)
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Glob {}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
