//! Names that are safe to write to tracefs. The kernel's grammar has no quoting, so each passes an
//! allow-list or is made from what does.

use std::fmt;

/// Why a probe cannot be written down.
pub(crate) type WhyNot = String;

const MAX_NAME: usize = 63;

/// The group of stand-alone and persistent definitions. Clean-up never touches it.
pub(crate) const PERSISTENT_GROUP: &str = "probebox";

pub(crate) fn checked<'a>(what: &str, text: &'a str, also: &str) -> Result<&'a str, WhyNot> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || also.contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && text.chars().all(allowed)
    {
        Ok(text)
    } else {
        Err(format!("{text:?} cannot be the name of {what} in tracefs"))
    }
}

pub(crate) fn symbol(name: &str) -> Result<&str, WhyNot> {
    checked("a symbol", name, ".$")
}

pub(crate) fn field(name: &str) -> Result<&str, WhyNot> {
    checked("a field", name, "")
}

/// Modules and tracepoint groups, such as `8021q` and `xhci-hcd`, are named more freely than symbols.
pub(crate) fn loose<'a>(what: &str, name: &'a str) -> Result<&'a str, WhyNot> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !name.is_empty() && !name.starts_with('-') && name.chars().all(allowed) {
        Ok(name)
    } else {
        Err(format!("{name:?} cannot be the name of {what} in tracefs"))
    }
}

/// Turns any text into an identifier of at most `limit` characters that ends with `suffix`.
pub(crate) fn identifier(text: &str, suffix: &str, limit: usize) -> String {
    let words: Vec<&str> = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    let mut name = words.join("_");
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        name.insert(0, '_');
    }
    name.truncate(limit - suffix.len());
    name + suffix
}

/// The first of `text`, `text_1`, `text_2`... that `is_free` accepts.
pub(crate) fn free_name(text: &str, limit: usize, mut is_free: impl FnMut(&str) -> bool) -> String {
    let mut name = identifier(text, "", limit);
    let mut number = 0;
    while !is_free(&name) {
        number += 1;
        name = identifier(text, &format!("_{number}"), limit);
    }
    name
}

/// An event's group and name. It displays as `GROUP/NAME`, which is also its folder under `events`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EventName {
    group: String,
    name: String,
}

impl EventName {
    pub fn new(group: &str, name: &str) -> Result<Self, WhyNot> {
        if name.len() > MAX_NAME {
            return Err(format!(
                "an event's name may have {MAX_NAME} characters at most"
            ));
        }
        Ok(Self {
            group: loose("an event group", group)?.into(),
            name: loose("an event", name)?.into(),
        })
    }

    /// A name in the persistent group, made from any text. `number` tells apart events of the same text.
    pub fn persistent(text: &str, number: usize) -> Self {
        let suffix = if number == 0 {
            String::new()
        } else {
            format!("_{number}")
        };
        Self {
            group: PERSISTENT_GROUP.into(),
            name: identifier(text, &suffix, MAX_NAME),
        }
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// One of its files, relative to an instance.
    pub fn file(&self, file: &str) -> String {
        format!("events/{self}/{file}")
    }
}

impl fmt::Display for EventName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.group, self.name)
    }
}
