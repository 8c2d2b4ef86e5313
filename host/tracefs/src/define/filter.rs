//! Filters in the kernel's syntax. Whatever it would judge differently is left out, so that a filter
//! may pass too much and never too little.

use probebox_probe::{Base, FetchType, Filter, Literal, Op, Operand, Probe};

use crate::read::page::CpuContext;

/// A filter or a trigger is one write of less than a page.
const MAX_FILTER: usize = 3800;
const MAX_TEXT: usize = 200;

/// The kernel's form of the probe's filter, or `None` to pass everything. `field` names the field that
/// holds a read exactly as its shape says, if there is one.
pub(crate) fn text(probe: &Probe, field: &dyn Fn(usize) -> Option<String>) -> Option<String> {
    translate(probe.filter.as_ref()?, probe, field).filter(|text| text.len() <= MAX_FILTER)
}

/// Passes what any of `filters` passes.
pub(crate) fn any(filters: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts: Vec<String> = filters.into_iter().collect::<Option<_>>()?;
    join(parts, " || ").filter(|text| text.len() <= MAX_FILTER)
}

/// Passes at least what all of `filters` pass.
pub(crate) fn all(filters: impl IntoIterator<Item = String>) -> Option<String> {
    join(filters.into_iter().collect(), " && ").filter(|text| text.len() <= MAX_FILTER)
}

/// Rejects what these threads do, though not the interrupts that land on them. `tids` is sorted.
pub(crate) fn excluding(tids: &[u32], may_interrupt: bool) -> Option<String> {
    let outside = tids.chunk_by(|a, b| a + 1 == *b).map(|run| {
        format!(
            "(common_pid < {} || common_pid > {})",
            run[0],
            run[run.len() - 1]
        )
    });
    // The threads with the lowest numbers are the main ones, which do nearly all the work.
    let others = join(outside.take(MAX_FILTER / 64).collect(), " && ")?;
    if !may_interrupt {
        return Some(others);
    }
    let (soft, hard, nmi) = (CpuContext::SOFT_IRQ, CpuContext::HARD_IRQ, CpuContext::NMI);
    Some(format!(
        "{others} || common_flags & {soft} || (common_flags & {hard} && !(common_flags & {nmi}))"
    ))
}

fn join(mut parts: Vec<String>, operator: &str) -> Option<String> {
    match parts.len() {
        0 | 1 => parts.pop(),
        _ => Some(format!("({})", parts.join(operator))),
    }
}

fn translate(
    filter: &Filter,
    probe: &Probe,
    field: &dyn Fn(usize) -> Option<String>,
) -> Option<String> {
    let part = |filter| translate(filter, probe, field);
    let (operand, op, value) = match filter {
        Filter::And(parts) => return all(parts.iter().filter_map(part)),
        Filter::Or(parts) => return any(parts.iter().map(part)),
        Filter::Compare(operand, op, value) => (*operand, *op, value),
    };
    let int = FetchType::Scalar {
        bytes: 4,
        signed: true,
    };
    let comm = || ("COMM".into(), FetchType::TEXT);
    let (name, shape): (String, _) = match operand {
        Operand::Tid => ("common_pid".into(), int),
        Operand::Cpu if op == Op::BitAnd => return None,
        Operand::Cpu => ("CPU".into(), int),
        Operand::Comm => comm(),
        Operand::Read(index) => match probe.reads.get(index)? {
            read if read.base == Base::Comm => comm(),
            read => (field(index)?, read.shape),
        },
        _ => return None,
    };
    match (shape, value) {
        (FetchType::Scalar { bytes, signed }, Literal::Int(n)) => {
            compare(&name, bytes, signed, op, *n)
        }
        (
            FetchType::Bits {
                bytes,
                signed: false,
                ..
            },
            Literal::Int(n),
        ) => compare(&name, bytes, false, op, *n),
        (FetchType::String { limit }, Literal::Text(text)) => {
            matches(&name, limit.is_some(), op, text)
        }
        _ => None,
    }
}

fn compare(field: &str, bytes: u8, signed: bool, op: Op, number: i128) -> Option<String> {
    // The kernel would cut a number down to the field's width.
    let span = 1i128 << (u32::from(bytes.min(8)) * 8);
    let range = if signed { -span / 2..span / 2 } else { 0..span };
    let op = match op {
        Op::Eq => "==",
        Op::Ne => "!=",
        Op::Lt => "<",
        Op::Le => "<=",
        Op::Gt => ">",
        Op::Ge => ">=",
        Op::BitAnd => "&",
        Op::Glob => return None,
    };
    range
        .contains(&number)
        .then(|| format!("{field} {op} {number}"))
}

/// `is_cut` says that the kernel may see more of the string than the caller will.
fn matches(field: &str, is_cut: bool, op: Op, text: &str) -> Option<String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || " _-./:@+=,~".contains(c);
    let prefix = text.split(|c| !plain(c)).next()?;
    let prefix = &prefix[..prefix.len().min(MAX_TEXT)];
    match op {
        _ if prefix.is_empty() => None,
        Op::Eq if prefix == text && !is_cut => Some(format!("{field} == \"{text}\"")),
        Op::Ne if prefix == text && !is_cut => Some(format!("{field} != \"{text}\"")),
        // Only prefixes are safe: the kernel matches a suffix against the end of the field and not
        // of the text, and takes a pattern that starts with a digit literally.
        Op::Eq | Op::Glob if !prefix.starts_with(|c: char| c.is_ascii_digit()) => {
            Some(format!("{field} ~ \"{prefix}*\""))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use probebox_probe::{Place, Read};

    const BYTE: FetchType = FetchType::Scalar {
        bytes: 1,
        signed: false,
    };

    fn test(read: usize, op: Op, value: Literal) -> Filter {
        Filter::Compare(Operand::Read(read), op, value)
    }

    fn kernel_form(filter: Filter) -> Option<String> {
        let read = |shape| Read {
            name: String::new(),
            base: Base::Retval,
            derefs: Vec::new(),
            shape,
            user_too: false,
        };
        let probe = Probe {
            reads: vec![read(BYTE), read(FetchType::TEXT)],
            filter: Some(filter),
            ..Probe::new("", Place::Address(1))
        };
        text(&probe, &|read| Some(format!("a{read}")))
    }

    #[test]
    fn what_the_kernel_cannot_test_widens_the_filter() {
        let parts = || {
            vec![
                test(0, Op::Gt, Literal::Int(3)),
                test(0, Op::Lt, Literal::Int(256)),
            ]
        };
        assert_eq!(kernel_form(Filter::And(parts())).unwrap(), "a0 > 3");
        assert_eq!(kernel_form(Filter::Or(parts())), None);
    }

    #[test]
    fn text_reaches_the_kernel_only_as_far_as_it_is_plain() {
        let form = |op, text: &str| kernel_form(test(1, op, Literal::Text(text.into())));
        assert_eq!(form(Op::Eq, "/etc/hosts").unwrap(), "a1 == \"/etc/hosts\"");
        assert_eq!(form(Op::Eq, "x\" || a0 > \"0").unwrap(), "a1 ~ \"x*\"");
        assert_eq!(form(Op::Glob, "lib*.so").unwrap(), "a1 ~ \"lib*\"");
        for (op, text) in [
            (Op::Ne, "x\n"),
            (Op::Glob, "*.so"),
            (Op::Glob, "!x*"),
            (Op::Glob, "1*"),
        ] {
            assert_eq!(form(op, text), None, "{text}");
        }
    }
}
