//! The syntax of a value, `[NAME=]EXPR[:TYPE][@user][?]`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use probebox_diagnostic::{Diagnostic, invalid};

use super::expression::{self, Expression, Root};
use super::type_suffix::TypeSuffix;
use crate::error::about;

/// The longest value, in bytes.
const MAX_LENGTH: usize = 512;

/// A parsed value. It means something only at a site: see [`Target::values`](crate::Target::values).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueSpec {
    text: String,
    name: String,
    pub(super) subject: ValueSubject,
    pub(super) suffix: Option<TypeSuffix>,
    /// `@user`: the value lies in the running process's memory.
    pub(super) user: bool,
    optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ValueSubject {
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

    /// Whether it ends in `?`, so that a target may lack it.
    pub fn is_optional(&self) -> bool {
        self.optional
    }

    /// Whether it reads `$retval`, which exists only where a function returns.
    pub fn needs_return(&self) -> bool {
        matches!(&self.subject, ValueSubject::Expression(e) if *e.root() == Root::Retval)
    }

    /// Whether it is `$params` or `$vars`, which stand for any number of values.
    pub fn is_list(&self) -> bool {
        matches!(
            self.subject,
            ValueSubject::Parameters | ValueSubject::Variables
        )
    }

    fn parse(text: &str) -> Result<Self, Diagnostic> {
        let (text, optional) = match text.strip_suffix('?') {
            Some(text) => (text.trim_end(), true),
            None => (text, false),
        };
        let (name, rest) = match text.split_once('=') {
            Some((name, rest)) => (Some(name.trim()), rest),
            None => (None, text),
        };
        if let Some(name) = name.filter(|name| !expression::is_identifier(name)) {
            return Err(invalid(format!("`{name}` cannot name a value"))
                .help("use letters, digits and `_`, and no digit first"));
        }
        let (rest, user) = match rest.strip_suffix("@user") {
            Some(rest) if !rest.trim().is_empty() => (rest, true),
            _ => (rest, false),
        };
        let (body, suffix) = match rest.split_once(':') {
            Some((body, suffix)) => (body.trim(), Some(suffix.trim().parse()?)),
            None => (rest.trim(), None),
        };
        let subject = match body {
            "$params" => ValueSubject::Parameters,
            "$vars" => ValueSubject::Variables,
            "$comm" | "$COMM" => ValueSubject::Comm,
            _ if body.starts_with("str(") => {
                return Err(invalid("there are no functions").help("a string is EXPR:string"));
            }
            _ => ValueSubject::Expression(expression::parse(body)?),
        };
        let default_name = match &subject {
            ValueSubject::Expression(expression) => expression.default_name(),
            _ if user => return Err(invalid(format!("`{body}` is not in user memory"))),
            ValueSubject::Comm if suffix.is_none_or(|suffix| suffix == TypeSuffix::STRING) => {
                "comm".to_owned()
            }
            ValueSubject::Comm => {
                return Err(invalid("`$comm` is a string, and takes no other type"));
            }
            _ if name.is_none() && suffix.is_none() => body.to_owned(),
            _ => {
                return Err(invalid(format!(
                    "`{body}` is several values, so it takes no name or type"
                )));
            }
        };
        Ok(Self {
            text: text.to_owned(),
            name: name.map_or(default_name, str::to_owned),
            subject,
            suffix,
            user,
            optional,
        })
    }
}

impl FromStr for ValueSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            bail!(invalid(format!(
                "a value of {} bytes is over the limit of {MAX_LENGTH}",
                text.len()
            )));
        }
        Self::parse(text).map_err(|why| about(format_args!("`{text}`"), why))
    }
}

impl fmt::Display for ValueSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(text: &str) -> ValueSpec {
        text.parse().unwrap()
    }

    fn refusal(text: &str) -> String {
        text.parse::<ValueSpec>().unwrap_err().to_string()
    }

    #[test]
    fn a_value_is_named_after_its_last_field_unless_it_is_given_a_name() {
        for (text, name) in [
            ("skb->dev->name:string", "name"),
            ("*pos", "pos"),
            ("((struct a *)p)->items[2]", "items"),
            ("size=count:x64", "size"),
            ("+8(%di):u32", "di"),
            ("$retval->len", "len"),
            ("@user", "user"),
            ("skb->dev->name:string?", "name"),
        ] {
            assert_eq!(parsed(text).name(), name);
        }
    }

    #[test]
    fn operators_bind_as_they_do_in_c() {
        for (text, explicit) in [
            ("*a->b[1]", "*((a->b)[0x1])"),
            ("(struct t *)a->b", "( const struct t* ) (a -> b)"),
            ("(long unsigned int *)&a.b", "(unsigned long *)(&(a.b))"),
        ] {
            assert_eq!(parsed(text).subject, parsed(explicit).subject);
        }
        assert!(parsed("((struct t *)$retval)->a").needs_return());
    }

    #[test]
    fn what_is_malformed_or_past_a_limit_is_refused_with_its_cause() {
        for (text, cause) in [
            ("a->", "a field's name"),
            ("a[b]", "a number"),
            ("a[9999999999]", "under 2^31"),
            ("a+1", "before `+1`"),
            ("(int)a", "not a cast to a pointer"),
            ("1x=a", "cannot name"),
            ("a:u8[65]", "1 to 64"),
            ("a:b9@0/8", "not a type"),
            ("x=$vars", "several values"),
            ("$arg0", "arg1 to arg32"),
            (&"(".repeat(400), "at most 32 operators"),
            (&format!("a{}", ".b".repeat(40)), "at most 32 operators"),
            (&"a".repeat(513), "limit of 512"),
        ] {
            assert!(refusal(text).contains(cause), "{}", refusal(text));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(5000))]

        #[test]
        fn any_text_is_refused_or_has_a_plain_name(
            text in r"(a|u|8|0x|é|struct |->|\$arg|\$stack|:u8|:b|@user|[-+*&%@$.:=?/\\()\[\] \n]){0,9}"
        ) {
            match text.parse::<ValueSpec>() {
                Ok(spec) => prop_assert!(expression::is_identifier(spec.name())),
                Err(error) => prop_assert!(probebox_diagnostic::DiagnosticKind::Invalid.is(&error)),
            }
        }
    }
}
