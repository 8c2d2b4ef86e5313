//! The part of a condition that the kernel can test, to spare it recording what would be dropped.
//!
//! It passes every hit that the condition does. `None` passes all.

use probebox_debuginfo::{AddressRisk, FetchType, ValueFormat};
use probebox_probe::{Filter, Literal, Op, Operand};

use crate::event::batch::{Datum, DatumKind};
use crate::event::errno;
use crate::filter::{Comparison, Constant, EventFilter, FilterNode};
use crate::request::check::{Checked, CheckedRead, FieldOrigin};
use crate::request::lower::operand;

pub(crate) fn of(condition: &EventFilter, checked: &Checked) -> Option<Filter> {
    node(&condition.root, true, condition, checked)
}

/// Passes the hits for which `part` comes out as `outcome`.
fn node(
    part: &FilterNode,
    outcome: bool,
    condition: &EventFilter,
    checked: &Checked,
) -> Option<Filter> {
    let inner = |part| node(part, outcome, condition, checked);
    match (part, outcome) {
        (FilterNode::Compare(comparison), _) => compare(
            comparison,
            outcome,
            &condition.fields[comparison.field],
            checked,
        ),
        (FilterNode::Not(part), _) => node(part, !outcome, condition, checked),
        (FilterNode::All(parts), true) | (FilterNode::Any(parts), false) => {
            let tests: Vec<_> = parts.iter().filter_map(inner).collect();
            (!tests.is_empty()).then_some(Filter::And(tests))
        }
        (FilterNode::All(parts), false) | (FilterNode::Any(parts), true) => parts
            .iter()
            .map(inner)
            .collect::<Option<_>>()
            .map(Filter::Or),
    }
}

fn compare(
    comparison: &Comparison,
    outcome: bool,
    name: &str,
    checked: &Checked,
) -> Option<Filter> {
    let (operand, fetch) = match (operand(name, checked)?, checked.origin(name)) {
        (operand @ (Operand::Tid | Operand::Cpu | Operand::Comm), _) => (operand, None),
        (operand @ Operand::Read(_), Some(FieldOrigin::Fetch(fetch))) => (operand, Some(fetch)),
        _ => return None,
    };
    let test = |op, value| Filter::Compare(operand, op, value);
    if fetch.is_some_and(|fetch| fetch.access.addend != 0 || fetch.item.is_some()) {
        return None;
    }
    if fetch.is_some_and(|fetch| fetch.format == ValueFormat::Errno) {
        // Whatever is no error counts as zero.
        let passes_zero = comparison.truth(Datum::number(DatumKind::Signed, 0)) == Some(outcome);
        let bounds = [(Op::Ge, -errno::MAX), (Op::Lt, 0)];
        return (!passes_zero).then(|| {
            Filter::And(
                bounds
                    .map(|(op, bound)| test(op, Literal::Int(bound.into())))
                    .into(),
            )
        });
    }
    let op = if outcome {
        comparison.op
    } else {
        opposite(comparison.op)?
    };
    let is_text = fetch.map_or(operand == Operand::Comm, |fetch| {
        matches!(fetch.access.shape, FetchType::String { limit: None })
    });
    let value = match &comparison.literal {
        &Constant::Int(number)
            if !is_text && fetch.is_none_or(|fetch| takes(fetch, op, number)) =>
        {
            Literal::Int(number)
        }
        Constant::Text(text) if is_text && text.is_ascii() => Literal::Text(text.clone()),
        // The kernel's globs have more syntax than ours, and its `?` is a byte.
        Constant::Glob(glob) if is_text => {
            let pattern = glob.to_string();
            Literal::Text(
                Some(pattern)
                    .filter(|text| text.is_ascii() && !text.contains(['?', '[', '\\', '!']))?,
            )
        }
        Constant::Text(text) => {
            let ValueFormat::Enum(cases) = &fetch?.format else {
                return None;
            };
            let &(number, _) = cases.iter().find(|(_, case)| case == text)?;
            // Of two names for a value, events have the first.
            let is_shown = cases.iter().find(|(other, _)| *other == number)?.1 == *text;
            (is_shown && takes(fetch?, op, number.into())).then_some(Literal::Int(number.into()))?
        }
        _ => return None,
    };
    Some(test(op, value))
}

/// Whether the kernel's test of the fetched bytes is the same as ours, and tells no more.
fn takes(fetch: &CheckedRead, op: Op, number: i128) -> bool {
    let (FetchType::Scalar { .. } | FetchType::Bits { .. }) = fetch.access.shape else {
        return false;
    };
    let same_number = match fetch.format {
        ValueFormat::Decimal | ValueFormat::Bool | ValueFormat::Enum(_) => true,
        ValueFormat::Hex | ValueFormat::Pointer => number >= 0,
        _ => false,
    };
    // Even a hit that is dropped later shows in the run's timing, so the kernel is asked only what
    // comes out alike for every address.
    same_number
        && match fetch.risk {
            AddressRisk::None => true,
            AddressRisk::IfInKernelRange | AddressRisk::IfFarBelowZero => {
                op != Op::BitAnd && (-errno::MAX as i128..1 << 29).contains(&number)
            }
            AddressRisk::Pointer => matches!(op, Op::Eq | Op::Ne) && number == 0,
            AddressRisk::Part | AddressRisk::AmongBytes { .. } => false,
        }
}

fn opposite(op: Op) -> Option<Op> {
    Some(match op {
        Op::Eq => Op::Ne,
        Op::Ne => Op::Eq,
        Op::Lt => Op::Ge,
        Op::Le => Op::Gt,
        Op::Gt => Op::Le,
        Op::Ge => Op::Lt,
        Op::BitAnd | Op::Glob => return None,
    })
}
