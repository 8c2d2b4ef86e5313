//! The text of a condition.

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;
use probebox_glob::Glob;
use probebox_policy::units::parse_duration;

use super::{Comparison, Constant, EventFilter, FilterNode, Op};

const MAX_LENGTH: usize = 4096;
const MAX_NESTING: usize = 32;
const OPERATORS: [(&str, Op); 8] = [
    ("==", Op::Eq),
    ("!=", Op::Ne),
    ("<=", Op::Le),
    (">=", Op::Ge),
    ("<", Op::Lt),
    (">", Op::Gt),
    ("&", Op::BitAnd),
    ("~", Op::Glob),
];

impl EventFilter {
    /// The condition that all of `texts` hold, if there are any.
    pub fn parse(texts: &[String]) -> Result<Option<Self>> {
        let length: usize = texts.iter().map(|text| text.len() + 1).sum();
        ensure!(
            length <= MAX_LENGTH,
            "a probe's filters are limited to {MAX_LENGTH} bytes"
        );
        let mut fields = Vec::new();
        let mut parts = Vec::new();
        for text in texts {
            let (rest, fields) = (text.as_str(), &mut fields);
            let part = FilterParser { rest, fields }.whole();
            parts.push(part.with_context(|| format!("in the filter `{text}`"))?);
        }
        Ok((!parts.is_empty()).then_some(Self {
            fields,
            root: FilterNode::All(parts),
        }))
    }
}

struct FilterParser<'a> {
    rest: &'a str,
    fields: &'a mut Vec<String>,
}

impl<'a> FilterParser<'a> {
    fn whole(&mut self) -> Result<FilterNode> {
        let node = self.any(0)?;
        let rest = self.rest.trim();
        ensure!(
            rest.is_empty(),
            failed(format!("unexpected `{rest}`"))
                .help("compare with ==, !=, <, <=, >, >=, & or ~, and join with && or ||")
        );
        Ok(node)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let rest = self.rest.strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn any(&mut self, depth: usize) -> Result<FilterNode> {
        let mut alternatives = Vec::new();
        loop {
            let mut parts = vec![self.term(depth)?];
            while self.eat("&&") {
                parts.push(self.term(depth)?);
            }
            alternatives.push(FilterNode::All(parts));
            if !self.eat("||") {
                return Ok(FilterNode::Any(alternatives));
            }
        }
    }

    fn term(&mut self, depth: usize) -> Result<FilterNode> {
        ensure!(
            depth < MAX_NESTING,
            "nesting is limited to {MAX_NESTING} levels"
        );
        if self.eat("!") {
            return Ok(FilterNode::Not(Box::new(self.term(depth + 1)?)));
        }
        if self.eat("(") {
            let inner = self.any(depth + 1)?;
            ensure!(self.eat(")"), "a `(` is not closed");
            return Ok(inner);
        }
        let name = self.word().context("expected a field")?;
        let known = self.fields.iter().position(|known| known == name);
        let field = known.unwrap_or(self.fields.len());
        self.fields.extend(known.is_none().then(|| name.into()));
        let joined = self.rest.trim_start().starts_with("&&");
        let (op, literal) = match OPERATORS
            .iter()
            .find(|(token, _)| !joined && self.eat(token))
        {
            Some(&(_, op)) => (op, self.literal(op)?),
            None => (Op::Ne, Constant::Int(0)),
        };
        Ok(FilterNode::Compare(Comparison { field, op, literal }))
    }

    fn word(&mut self) -> Option<&'a str> {
        self.rest = self.rest.trim_start();
        let ends = |&(at, c): &(usize, char)| match c {
            '>' => !self.rest[..at].ends_with('-'),
            _ => c.is_whitespace() || "=!<&|~()".contains(c),
        };
        let end = self
            .rest
            .char_indices()
            .find(ends)
            .map_or(self.rest.len(), |(at, _)| at);
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    fn literal(&mut self, op: Op) -> Result<Constant> {
        let text = match ["\"", "'"].into_iter().find(|quote| self.eat(quote)) {
            Some(quote) => {
                let (text, rest) = self
                    .rest
                    .split_once(quote)
                    .context("a quote is not closed")?;
                self.rest = rest;
                text
            }
            None => {
                let word = self
                    .word()
                    .context("expected a number, a name or quoted text")?;
                match integer(word) {
                    Some(value) if op != Op::Glob => return Ok(Constant::Int(value)),
                    _ => word,
                }
            }
        };
        match op {
            Op::Glob => Ok(Constant::Glob(Glob::text(text)?)),
            Op::Eq | Op::Ne => Ok(Constant::Text(text.into())),
            _ => bail!("`{text}` is not a 64-bit integer or a duration"),
        }
    }
}

/// An integer as C writes it, or a duration in nanoseconds.
fn integer(word: &str) -> Option<i128> {
    let (sign, digits) = word
        .strip_prefix('-')
        .map_or((1, word), |digits| (-1, digits));
    let magnitude = match digits {
        "NULL" | "false" => 0,
        "true" => 1,
        _ if digits.starts_with("0x") => u64::from_str_radix(&digits[2..], 16).ok()?,
        _ if digits.ends_with('s') => parse_duration(digits).ok()?.as_nanos().try_into().ok()?,
        _ if digits.starts_with('0') => u64::from_str_radix(digits, 8).ok()?,
        _ => digits.parse().ok()?,
    };
    Some(sign * i128::from(magnitude))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::event::batch::{Datum, DatumKind};

    #[test]
    fn a_malformed_filter_is_refused_with_its_cause() {
        for (text, cause) in [
            ("a = 1", "unexpected `= 1`"),
            ("(a == 1", "not closed"),
            ("a == 'x", "not closed"),
            ("a > big", "not a 64-bit integer"),
            ("a == 1 &&", "expected a field"),
            (&"(".repeat(100), "nesting"),
            (&"a".repeat(5000), "4096 bytes"),
        ] {
            let error = format!("{:#}", EventFilter::parse(&[text.into()]).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    /// A condition on `x`, and whether it holds when `x` is 7.
    fn condition() -> impl Strategy<Value = (String, bool)> {
        let leaf = (0..7usize, -2..16i64).prop_map(|(op, n)| {
            let truths = [7 == n, 7 != n, 7 <= n, 7 >= n, 7 < n, 7 > n, 7 & n != 0];
            (format!("x{}{n}", OPERATORS[op].0), truths[op])
        });
        leaf.prop_recursive(4, 16, 3, |inner| {
            prop_oneof![
                inner
                    .clone()
                    .prop_map(|(text, truth)| (format!("!({text})"), !truth)),
                (inner.clone(), inner.clone(), inner).prop_map(|(a, b, c)| {
                    (
                        format!("({} || {} && {})", a.0, b.0, c.0),
                        a.1 || b.1 && c.1,
                    )
                }),
            ]
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_filter_means_what_it_does_in_c((text, truth) in condition()) {
            let condition = EventFilter::parse(&[text]).unwrap().unwrap();
            prop_assert_eq!(condition.holds(|_| Datum::number(DatumKind::Signed, 7)), truth);
        }

        #[test]
        fn any_text_parses_or_is_named_in_the_error(text in "[ax0-9é'\"()!&|=<>~ *\\[-]{0,24}") {
            if let Err(error) = EventFilter::parse(std::slice::from_ref(&text)) {
                prop_assert!(error.to_string().contains(&text));
            }
        }
    }
}
