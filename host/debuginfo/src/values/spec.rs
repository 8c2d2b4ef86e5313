//! The syntax of a value, `[NAME=]EXPR[:TYPE]`.

use std::fmt;
use std::str::FromStr;

use anyhow::Result;

use super::expression::{self, Expression};
use super::view::View;

/// The longest value, in bytes.
const MAX_LENGTH: usize = 512;

/// A parsed value. It means something only at a site: see [`Target::values`](crate::Target::values).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueSpec {
    text: String,
    name: String,
    pub(super) subject: Subject,
    pub(super) view: Option<View>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Parameters,
    Variables,
    Comm,
    Expression(Expression),
}

impl ValueSpec {
    /// The name before `=`, or else the last field or variable that the expression names.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it reads `$retval`, which exists only where a function returns.
    pub fn needs_return(&self) -> bool {
        matches!(&self.subject, Subject::Expression(e) if *e.root() == Expression::Retval)
    }

    /// Whether it is `$params` or `$vars`, which stand for any number of values.
    pub fn is_list(&self) -> bool {
        matches!(self.subject, Subject::Parameters | Subject::Variables)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (name, rest) = match text.split_once('=') {
            Some((name, rest)) => (Some(name.trim()), rest),
            None => (None, text),
        };
        if let Some(name) = name.filter(|name| !expression::is_identifier(name)) {
            return Err(format!(
                "`{name}` cannot name a value\nhelp: use letters, digits and `_`, and no digit first"
            ));
        }
        let (body, view) = match rest.split_once(':') {
            Some((body, view)) => (body.trim(), Some(view.trim().parse()?)),
            None => (rest.trim(), None),
        };
        let subject = match body {
            "$params" => Subject::Parameters,
            "$vars" => Subject::Variables,
            "$comm" | "$COMM" => Subject::Comm,
            _ => Subject::Expression(expression::parse(body)?),
        };
        let default_name = match &subject {
            Subject::Expression(expression) => expression.default_name(),
            Subject::Comm if view.is_none_or(|view| view == View::STRING) => "comm".to_owned(),
            Subject::Comm => return Err("`$comm` is a string, and takes no other type".into()),
            _ if name.is_none() && view.is_none() => body.to_owned(),
            _ => {
                return Err(format!(
                    "`{body}` is several values, so it takes no name or type"
                ));
            }
        };
        Ok(Self {
            text: text.to_owned(),
            name: name.map_or(default_name, str::to_owned),
            subject,
            view,
        })
    }
}

impl FromStr for ValueSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            return Err(super::invalid(format!(
                "a value of {} bytes is over the limit of {MAX_LENGTH}",
                text.len()
            )));
        }
        Self::parse(text).map_err(|why| super::invalid(format!("`{text}`: {why}")))
    }
}

impl fmt::Display for ValueSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Splits `PLACE VALUE VALUE` at white space, keeping a cast together with what it casts.
pub fn split_definition(definition: &str) -> Result<(String, Vec<String>)> {
    let mut words = definition.split_whitespace();
    let Some(place) = words.next() else {
        return Err(super::invalid(
            "the probe is empty\nhelp: give a place and then values, such as 'vfs_read count'"
                .into(),
        ));
    };
    let mut values: Vec<String> = Vec::new();
    let mut depth = 0;
    for word in words {
        match values.last_mut() {
            Some(value) if depth > 0 || ends_with_cast(value) => {
                value.push(' ');
                value.push_str(word);
            }
            _ => values.push(word.to_owned()),
        }
        depth += word.matches('(').count() as isize - word.matches(')').count() as isize;
    }
    Ok((place.to_owned(), values))
}

fn ends_with_cast(value: &str) -> bool {
    value
        .strip_suffix(')')
        .is_some_and(|inner| inner.trim_end().ends_with('*'))
}
