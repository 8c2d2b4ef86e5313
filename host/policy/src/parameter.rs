//! A recipe's typed parameters.

use anyhow::{Result, bail, ensure};
use probebox_output::Value;
use serde::{Deserialize, Deserializer, Serialize};

use crate::units::{parse_duration, parse_integer};

/// One `[[parameter]]` of a manifest.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    /// Unless it is positional, this is also its long option.
    pub name: String,
    /// A stranger's words, not yet escaped.
    #[serde(default)]
    pub help: String,
    /// How its text is read.
    #[serde(rename = "type")]
    pub kind: ParameterType,
    /// Only for the type `choice`.
    #[serde(default)]
    pub choices: Vec<String>,
    /// Given by position, rather than as `--name`.
    #[serde(default)]
    pub positional: bool,
    /// The letter of its short option.
    pub short: Option<char>,
    /// The recipe does not start without it.
    #[serde(default)]
    pub required: bool,
    /// It may be given more than once.
    #[serde(default)]
    pub repeated: bool,
    /// As it would be typed. Only a repeated parameter has several.
    #[serde(default, deserialize_with = "as_typed")]
    pub default: Vec<String>,
}

/// A manifest's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ParameterType {
    /// Taken as it is typed.
    Text,
    /// Decimal or `0x`, and signed.
    Integer,
    /// It takes no value, and is off unless given.
    Flag,
    /// With a unit. The recipe gets nanoseconds.
    Duration,
    /// One of the parameter's `choices`.
    Choice,
}

fn as_typed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let items = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(items) => items,
        toml::Value::Boolean(false) => Vec::new(),
        item => vec![item],
    };
    let typed = |item| match item {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    Ok(items.into_iter().map(typed).collect())
}

/// Whether this may name a recipe or a parameter.
pub(crate) fn is_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl Parameter {
    /// Reads one value, as typed on the command line.
    pub fn parse(&self, text: &str) -> Result<Value> {
        Ok(match self.kind {
            ParameterType::Choice if !self.choices.iter().any(|choice| choice == text) => {
                bail!("expected one of {}", self.choices.join(", "))
            }
            ParameterType::Text | ParameterType::Choice => Value::Text(text.to_owned()),
            ParameterType::Integer => Value::Signed(parse_integer(text)?),
            ParameterType::Flag => Value::Boolean(text.parse()?),
            ParameterType::Duration => {
                Value::Unsigned(parse_duration(text)?.as_nanos().try_into()?)
            }
        })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            is_name(&self.name),
            "a name is up to 64 letters, digits, `-` and `_`"
        );
        ensure!(
            self.name != "help" && self.short != Some('h'),
            "--help and -h are probebox's own"
        );
        ensure!(
            (self.short).is_none_or(|short| short.is_ascii_alphabetic() && !self.positional),
            "`short` is one letter, and not for a positional parameter"
        );
        ensure!(
            (self.kind == ParameterType::Choice) != self.choices.is_empty(),
            "`choices` and `type = \"choice\"` go together"
        );
        let printable = |text: &String| text.chars().all(|c| c.is_ascii_graphic() || c == ' ');
        ensure!(
            self.choices.iter().chain(&self.default).all(printable),
            "choices and defaults are printable ASCII"
        );
        let has_default = !self.default.is_empty();
        ensure!(
            self.kind != ParameterType::Flag
                || !(self.positional || self.required || self.repeated || has_default),
            "a flag is off unless given: it cannot be positional, required or repeated, or have a default"
        );
        ensure!(
            !(self.required && has_default),
            "a required parameter has no default"
        );
        ensure!(
            self.repeated || self.default.len() <= 1,
            "only a repeated parameter has several defaults"
        );
        self.default
            .iter()
            .try_for_each(|text| self.parse(text).map(drop))
    }
}
