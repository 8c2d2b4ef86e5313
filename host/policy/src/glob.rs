use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use globset::GlobMatcher;

/// A shell-style pattern for one name.
#[derive(Clone, Debug)]
pub struct Glob {
    text: String,
    /// Absent for a plain name and for `*`, which are not worth a compiled expression.
    matcher: Option<GlobMatcher>,
}

impl Glob {
    pub fn new(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "a name is missing");
        // Without quotes or spaces, a pattern is safe to show, and to paste into a shell.
        let allowed = |c: &char| c.is_ascii_alphanumeric() || "_-.$*?[]!".contains(*c);
        if let Some(stray) = text.chars().find(|c| !allowed(c)) {
            bail!("a name cannot hold {stray:?}");
        }
        // globset gives `**` a meaning that only paths have.
        ensure!(!text.contains("**"), "`**` should be `*`");
        let mut glob = Self::literal(text);
        if text != "*" && text.contains(['*', '?', '[']) {
            let compiled = globset::Glob::new(text).map_err(|error| anyhow!("{}", error.kind()))?;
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
