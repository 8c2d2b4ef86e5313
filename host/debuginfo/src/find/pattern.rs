//! The function that a place names, and the symbols and definitions that go by that name.

use anyhow::Result;
use probebox_glob::Glob;

use super::name_hints::NameHints;
use crate::demangle::{self, Parts, is_mangled};
use crate::dwarf::{Die, Lang};
use crate::symbols::{Flavour, Symbol};

/// What a site is called.
#[derive(Clone)]
pub(super) struct Names {
    pub function: String,
    pub aliases: Vec<String>,
}

pub(super) struct NamePattern {
    /// In a program, without spaces.
    glob: Glob,
    text: String,
    pub hints: NameHints,
}

impl NamePattern {
    pub fn in_kernel(text: &str) -> Result<Self> {
        Ok(Self {
            glob: Glob::new(text)?,
            text: text.to_owned(),
            hints: NameHints::default(),
        })
    }

    /// In `f(char*)`, `operator*` and `<[T]>::len`, the special characters stand for themselves.
    pub fn in_program(text: &str) -> Result<Self> {
        let compact = text.replace(' ', "");
        let (mut escaped, mut is_wild, mut depth) = (String::new(), false, 0_usize);
        for (at, c) in compact.char_indices() {
            let before = &compact[..at];
            let is_literal = before
                .trim_end_matches(['-', '>', '['])
                .ends_with("::operator")
                && (c != '*' || !before.ends_with('['))
                || before == "operator"
                || before.ends_with("operatornew")
                || before.ends_with("operatordelete")
                || depth > 0 && (c == '[' || !before.ends_with(['(', '<', ',', ':']))
                || before.ends_with(".(");
            match c {
                '(' | '<' => depth += 1,
                ')' | '>' => depth = depth.saturating_sub(1),
                '*' | '?' | '[' if is_literal => escaped.push('\\'),
                '*' | '?' | '[' => is_wild = true,
                _ => {}
            }
            escaped.push(c);
        }
        let (glob, hints) = match is_wild {
            true => (Glob::new(&escaped)?, NameHints::default()),
            false => (Glob::literal(&compact), NameHints::of(&compact)),
        };
        let text = text.to_owned();
        Ok(Self { glob, text, hints })
    }

    /// The name, if it has no wildcard.
    pub fn exact(&self) -> Option<&str> {
        self.glob.exact().and(Some(&self.text))
    }

    /// What every matching name starts with.
    pub fn prefix(&self) -> &str {
        self.glob.prefix()
    }

    pub fn matches(&self, name: &str) -> bool {
        match name.contains(' ') {
            true => self.glob.matches(&name.replace(' ', "")),
            false => self.glob.matches(name),
        }
    }

    /// Whether it is the symbol's own name, suffixes and all.
    pub fn is(&self, symbol: &Symbol) -> bool {
        match symbol.flavour {
            Flavour::Kernel => self.glob.matches(symbol.name),
            _ => self.is_spelt(symbol, symbol.suffix()),
        }
    }

    /// An exact name takes every symbol that derives from it. A wildcard takes fragments by their own names.
    pub fn covers(&self, symbol: &Symbol) -> bool {
        match (symbol.flavour, self.glob.exact()) {
            (Flavour::Kernel, _) if !symbol.name.starts_with(self.prefix()) => false,
            (Flavour::Kernel, Some(name)) if name.contains('.') => symbol.name == name,
            (Flavour::Kernel, Some(name)) => symbol.is_from(name),
            _ if !self.hints.may_be_in(symbol.name) => false,
            (_, exact) => {
                let may_derive = || exact.is_some() || !symbol.is_fragment();
                symbol.typed && (self.is(symbol) || may_derive() && self.is_source_of(symbol))
            }
        }
    }

    /// Whether it is the symbol's name without the compiler's suffixes.
    pub fn is_source_of(&self, symbol: &Symbol) -> bool {
        match symbol.flavour {
            Flavour::Kernel => self.glob.matches(symbol.base()),
            _ => self.is_spelt(symbol, ""),
        }
    }

    fn is_spelt(&self, symbol: &Symbol, suffix: &str) -> bool {
        let parts = Parts::of(symbol.name);
        match parts.version {
            version if self.text.contains("@@") => self.has_stem(parts.stem, version),
            version if self.text.contains('@') => {
                self.has_stem(parts.stem, &version.replace("@@", "@"))
            }
            _ if parts.is_old_version() && self.exact().is_some() => false,
            _ => self.has_stem(parts.stem, suffix),
        }
    }

    /// Only the spelling that the name is in counts, or `*Foo*` would find all that take a `Foo`.
    fn has_stem(&self, stem: &str, end: &str) -> bool {
        let matches = |name: &str| self.matches(&format!("{name}{end}"));
        if !is_mangled(stem) || is_mangled(&self.text) {
            return matches(stem);
        }
        let plain = demangle::plain(stem);
        matches(&plain)
            || matches(&demangle::without_arguments(&plain))
            || self.text.contains('(') && demangle::signatures(stem).iter().any(|it| matches(it))
    }

    /// The names of a function that the DWARF defines, if one of them is wanted.
    pub fn definition(&self, die: Die) -> Result<Option<Names>> {
        let Some(name) = die.name()? else {
            return Ok(None);
        };
        let names = |mut all: Vec<String>| Names {
            function: all.remove(0),
            aliases: all,
        };
        if matches!(die.language()?, Lang::C | Lang::Assembly | Lang::Go) {
            return Ok(self.matches(name).then(|| names(vec![name.to_owned()])));
        }
        if let Some(stem) = die.linkage_name()?.filter(|it| is_mangled(it)) {
            return Ok((self.hints.may_be_in(stem) && self.has_stem(stem, ""))
                .then(|| names(demangle::spellings(stem))));
        }
        // gcc records no symbol for a function that only its own file sees.
        let mut all = vec![die.qualified_name()?];
        all.push(demangle::without_arguments(&all[0]));
        all.dedup();
        Ok(all.iter().any(|it| self.matches(it)).then(|| names(all)))
    }
}
