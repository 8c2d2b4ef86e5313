//! Which wildcards a capability may hold, and how two of them compare.

use anyhow::{Result, bail, ensure};
use probebox_glob::Glob;

/// A pattern for a name in the kernel.
pub fn in_kernel(text: &str) -> Result<Glob> {
    compile(text, |c| c.is_ascii_alphanumeric() || "_-.$".contains(c))
}

/// A pattern for a program's path, or for one of its functions.
pub fn in_program(text: &str) -> Result<Glob> {
    compile(text, is_plain_in_programs)
}

/// A pattern for this name, with `?` for what no pattern can spell.
pub fn spell(name: &str) -> String {
    let spell = |c| match is_plain_in_programs(c) {
        true => c.to_string(),
        false => "?".repeat(c.len_utf8()),
    };
    name.chars().map(spell).collect()
}

/// Whether `wide` plainly matches all that `narrow` does. It is exact for a plain name.
pub fn includes(wide: &Glob, narrow: &Glob) -> bool {
    // Only a star can stand for the other's wildcards.
    let comparable = narrow.exact().is_some() || !wide.as_str().contains(['?', '[']);
    wide == narrow || (comparable && wide.matches(narrow.as_str()))
}

fn compile(text: &str, is_plain: fn(char) -> bool) -> Result<Glob> {
    ensure!(!text.is_empty(), "a name is missing");
    // Without quotes, a pattern is safe to show, and to paste into a shell between them.
    if let Some(stray) = text.chars().find(|&c| !is_plain(c) && !"*?[]!".contains(c)) {
        bail!("a name cannot hold {stray:?}");
    }
    if text.starts_with('/') {
        return Ok(Glob::path(text)?);
    }
    ensure!(!text.contains("**"), "`**` should be `*`");
    Ok(Glob::new(text)?)
}

fn is_plain_in_programs(c: char) -> bool {
    c.is_alphanumeric() || "_-.$:<>(),&~+=@/ ".contains(c)
}
