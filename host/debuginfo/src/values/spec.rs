//! The syntax of a value, `[NAME=]EXPR[:TYPE][@user]`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};

use super::expression::{self, Expression};
use super::view::View;
use crate::Invalid;

/// The longest value, in bytes.
const MAX_LENGTH: usize = 512;

/// A parsed value. It means something only at a site: see [`Target::values`](crate::Target::values).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueSpec {
    text: String,
    name: String,
    pub(super) subject: Subject,
    pub(super) view: Option<View>,
    /// `@user`: the value lies in the running process's memory.
    pub(super) user: bool,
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
        let (rest, user) = match rest.strip_suffix("@user") {
            Some(rest) if !rest.trim().is_empty() => (rest, true),
            _ => (rest, false),
        };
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
            _ if user => return Err(format!("`{body}` is not in user memory")),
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
            user,
        })
    }
}

impl FromStr for ValueSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            bail!(Invalid(format!(
                "a value of {} bytes is over the limit of {MAX_LENGTH}",
                text.len()
            )));
        }
        Self::parse(text).map_err(|why| Invalid(format!("`{text}`: {why}")).into())
    }
}

impl fmt::Display for ValueSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
