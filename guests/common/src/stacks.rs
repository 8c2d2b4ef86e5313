//! Working with the field `$callers`.

use std::collections::BTreeMap;

use probebox::Value;

/// The call path that led into `function`, innermost first and beginning with `function`.
///
/// A stack has no frame for an inlined copy or a tracepoint, and knows a clone by its symbol.
pub fn frames<'a>(function: &'a Value, callers: &'a Value) -> Vec<&'a str> {
    let function = function.text().unwrap_or_default();
    let mut callers = callers.text().unwrap_or_default().lines().peekable();
    let frame = as_frame(function);
    callers.next_if(|symbol| *symbol == frame || symbol.split('.').next() == Some(&frame));
    std::iter::once(function).chain(callers).collect()
}

/// A name as the host writes it in a stack: on one line, and no longer than this.
fn as_frame(name: &str) -> String {
    const LONGEST: usize = 1024;
    let shown = |c: char| if c.is_control() { '?' } else { c };
    name.chars().take(LONGEST).map(shown).collect()
}

/// Adds up the counts of equal keys, and gives the largest count first.
pub fn merge_equal<K: Ord>(counts: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut totals = BTreeMap::<K, u64>::new();
    for (key, count) in counts {
        *totals.entry(key).or_default() += count;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    totals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_begins_with_its_function_exactly_once() {
        let path = |callers: &str| frames(&"f".into(), &callers.into()).join(" ");
        assert_eq!(path("f\nmain"), "f main");
        assert_eq!(path("f.isra.0\nmain"), "f main");
        assert_eq!(path("container\nmain"), "f container main");
        assert_eq!(path("f\nf\nmain"), "f f main");
    }

    #[test]
    fn so_does_one_whose_name_a_stack_cannot_hold() {
        let long = "f".repeat(2000);
        for (function, frame) in [("o\nnl", "o?nl"), (&long, &long[..1024])] {
            let callers = format!("{frame}\nmain").into();
            assert_eq!(frames(&function.into(), &callers), [function, "main"]);
        }
    }
}
