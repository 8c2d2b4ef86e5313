//! Conditions on the fields of events.
//!
//! Logic has three values: a comparison with null is unknown, and an event passes only when the
//! whole is true. It then passes whatever the unknown parts are, which is what lets the kernel
//! pre-filter on bytes that a failed read left stale.

mod parse;

use probebox_glob::Glob;
pub(crate) use probebox_probe::Op;

use crate::event::batch::{Datum, DatumKind};

#[derive(Clone, Debug)]
pub(crate) enum Constant {
    Int(i128),
    Text(String),
    Glob(Glob),
}

#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    /// An index into [`EventFilter::fields`].
    pub field: usize,
    pub op: Op,
    pub literal: Constant,
}

#[derive(Clone, Debug)]
pub(crate) enum FilterNode {
    All(Vec<FilterNode>),
    Any(Vec<FilterNode>),
    Not(Box<FilterNode>),
    Compare(Comparison),
}

#[derive(Clone, Debug)]
pub(crate) struct EventFilter {
    pub fields: Vec<String>,
    pub root: FilterNode,
}

impl EventFilter {
    /// `get` gives the field at an index of `fields`.
    pub fn holds<'a>(&self, get: impl Fn(usize) -> Datum<'a>) -> bool {
        self.root.truth(&get) == Some(true)
    }
}

impl FilterNode {
    fn truth<'a>(&self, get: &impl Fn(usize) -> Datum<'a>) -> Option<bool> {
        let (parts, decisive) = match self {
            Self::Compare(comparison) => return comparison.truth(get(comparison.field)),
            Self::Not(inner) => return inner.truth(get).map(|truth| !truth),
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
        };
        let mut otherwise = Some(!decisive);
        for part in parts {
            match part.truth(get) {
                Some(truth) if truth == decisive => return Some(decisive),
                Some(_) => {}
                None => otherwise = None,
            }
        }
        otherwise
    }

    /// Whether it can come out as `outcome` when the fields for which `is_null` holds are null.
    pub fn can_be(&self, outcome: bool, is_null: &impl Fn(usize) -> bool) -> bool {
        let can_be = |part: &FilterNode| part.can_be(outcome, is_null);
        match (self, outcome) {
            (Self::Compare(comparison), _) => !is_null(comparison.field),
            (Self::Not(inner), _) => inner.can_be(!outcome, is_null),
            (Self::All(parts), true) | (Self::Any(parts), false) => parts.iter().all(can_be),
            (Self::All(parts), false) | (Self::Any(parts), true) => parts.iter().any(can_be),
        }
    }

    pub fn comparisons(&self) -> Vec<&Comparison> {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().flat_map(Self::comparisons).collect()
            }
            Self::Not(inner) => inner.comparisons(),
            Self::Compare(comparison) => vec![comparison],
        }
    }
}

impl Comparison {
    pub fn truth(&self, datum: Datum<'_>) -> Option<bool> {
        let has_text = matches!(
            datum.kind,
            DatumKind::Text | DatumKind::Name | DatumKind::Label | DatumKind::Stack
        );
        match &self.literal {
            _ if datum.kind == DatumKind::Null => None,
            Constant::Glob(glob) => Some(has_text && glob.matches(datum.text)),
            Constant::Text(text) => Some((has_text && datum.text == text) == (self.op == Op::Eq)),
            &Constant::Int(wanted) => {
                let value = match (datum.quantity(), self.op) {
                    (Some(value), _) => value,
                    (None, Op::Eq | Op::Ne)
                        if matches!(datum.kind, DatumKind::Token | DatumKind::Label) =>
                    {
                        datum.number.into()
                    }
                    (None, _) => return None,
                };
                // An error pointer is shown as a large number, and is asked for as a negative one.
                let equal = value == wanted
                    || (datum.kind == DatumKind::Hex && datum.number == wanted as u64);
                Some(match self.op {
                    Op::Eq => equal,
                    Op::Ne => !equal,
                    Op::Lt => value < wanted,
                    Op::Le => value <= wanted,
                    Op::Gt => value > wanted,
                    Op::Ge => value >= wanted,
                    Op::BitAnd => value & wanted != 0,
                    Op::Glob => return None,
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str) -> bool {
        let condition = EventFilter::parse(&[text.into()]).unwrap().unwrap();
        condition.holds(|field| match &*condition.fields[field] {
            "skb->len" => Datum::number(DatumKind::Unsigned, 1500),
            "$retval" => Datum {
                kind: DatumKind::Name,
                number: -2i64 as u64,
                text: "ENOENT",
            },
            "$duration" => Datum::number(DatumKind::Unsigned, 1_500_000),
            "$comm" => Datum::text(DatumKind::Text, "kworker/0:1"),
            "sk" => Datum::number(DatumKind::Token, 1 << 60),
            _ => Datum::NULL,
        })
    }

    #[test]
    fn comparisons_follow_the_type_of_the_field() {
        for text in [
            "skb->len>1499&&skb->len<=0x5dc",
            "skb->len & 4",
            "skb->len",
            "$retval < 0 && $retval == ENOENT && $retval == -2",
            "$duration >= 1.5ms && $duration < 1s",
            "$comm ~ 'kw*1' && $comm != \"kworker\"",
            "skb->len == 1 && skb->len == 2 || !(skb->len == 3)",
            "sk != NULL",
        ] {
            assert!(holds(text), "{text}");
            assert!(!holds(&format!("!({text})")), "not {text}");
        }
    }

    #[test]
    fn nothing_holds_of_null_or_of_the_order_of_tokens() {
        for text in ["gone == 0", "gone != 0", "gone ~ '*'", "sk > 5", "sk & 1"] {
            assert!(!holds(text) && !holds(&format!("!({text})")), "{text}");
        }
        assert!(holds("gone == 0 || skb->len == 1500"));
    }
}
