//! A type as people write it, in a cast or a signature query.

use probebox_diagnostic::{Diagnostic, invalid};

use std::fmt;
use std::str::FromStr;

const MAX_POINTERS: usize = 8;
const QUALIFIERS: [&str; 5] = ["const", "volatile", "restrict", "__user", "__rcu"];

/// The namespace of a type's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tag {
    Struct,
    Union,
    Enum,
    /// A typedef or a base type.
    Plain,
}

impl Tag {
    /// What comes before the name in C.
    pub fn prefix(self) -> &'static str {
        match self {
            Tag::Struct => "struct ",
            Tag::Union => "union ",
            Tag::Enum => "enum ",
            Tag::Plain => "",
        }
    }
}

/// Such as `const struct sk_buff *`. Qualifiers are dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TypeName {
    pub tag: Tag,
    pub name: String,
    pub pointers: usize,
}

impl FromStr for TypeName {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let spaced = text.replace('*', " * ");
        let mut words: Vec<&str> = spaced.split_whitespace().collect();
        words.retain(|word| !QUALIFIERS.contains(word));
        let pointers = words.iter().rev().take_while(|&&word| word == "*").count();
        let (tag, words) = match &words[..words.len() - pointers] {
            ["struct", name] => (Tag::Struct, &[*name][..]),
            ["union", name] => (Tag::Union, &[*name][..]),
            ["enum", name] => (Tag::Enum, &[*name][..]),
            words => (Tag::Plain, words),
        };
        let name = match words {
            [name] => Some(integer_name(words).unwrap_or_else(|| (*name).to_owned())),
            _ => integer_name(words),
        };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ' ';
        match name.filter(|name| name.chars().all(is_allowed)) {
            Some(name) if pointers <= MAX_POINTERS => Ok(TypeName {
                tag,
                name,
                pointers,
            }),
            _ => Err(invalid(format!("`{text}` is not a type"))
                .help("write one as in C, such as 'struct sk_buff *'")),
        }
    }
}

impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = if self.pointers > 0 { " " } else { "" };
        let (prefix, stars) = (self.tag.prefix(), "*".repeat(self.pointers));
        write!(f, "{prefix}{}{space}{stars}", self.name)
    }
}

/// The usual spelling of a C integer type: gcc's `long unsigned int` is clang's `unsigned long`.
pub(crate) fn integer_name(words: &[&str]) -> Option<String> {
    let count = |word| words.iter().filter(|&&other| other == word).count();
    let known = ["signed", "unsigned", "char", "short", "int", "long"];
    if words.is_empty() || !words.iter().all(|word| known.contains(word)) {
        return None;
    }
    let size = match (count("char"), count("short"), count("long")) {
        (1, 0, 0) => "char",
        (0, 1, 0) => "short",
        (0, 0, 0) => "int",
        (0, 0, 1) => "long",
        (0, 0, 2) => "long long",
        _ => return None,
    };
    let sign = match (count("unsigned"), count("signed")) {
        (1, 0) => "unsigned ",
        (0, 1) if size == "char" => "signed ",
        _ => "",
    };
    Some(format!("{sign}{size}"))
}
