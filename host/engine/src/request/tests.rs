//! From a request to probes, with no kernel.

use probebox_debuginfo::{Access, AddressRisk, Site, ValueFormat};
use probebox_probe::{Base, FetchType, Operand, Pairing, Probe, ProbeId, Sink};
use probebox_sandbox::protocol::{Request, TallyRequest};
use probebox_tracefs::testing::kernel_filter;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::check::{Checked, CheckedRead, FieldOrigin};
use super::probes::ProbeTable;
use super::spec::{ParsedRequest, ValueSource};
use crate::event::batch::{Datum, DatumKind};
use crate::ids::SiteId;

fn site(is_return: bool) -> Site {
    let site = json!({
        "function": "f", "aliases": [], "container_aliases": [], "symbol": "f", "offset": 0,
        "module": "vmlinux", "section": ".text", "address": 1, "kind": "Entry", "handle": 0,
        "is_return": is_return, "placement": {"Ok": {"Code": {"anchor": "f", "offset": 0}}},
    });
    serde_json::from_value(site).unwrap()
}

/// The function has the parameters `int`, `byte`, `hex`, `error`, `state` and `text`, of those types.
fn value(name: &str, is_paired: bool) -> FieldOrigin {
    let scalar = |bytes, signed| FetchType::Scalar { bytes, signed };
    let (shape, format) = match name {
        "int" | "$retval" => (scalar(4, true), ValueFormat::Decimal),
        "byte" => (scalar(1, false), ValueFormat::Decimal),
        "hex" => (scalar(8, true), ValueFormat::Hex),
        "error" => (scalar(4, false), ValueFormat::Errno),
        "state" => (
            scalar(4, true),
            ValueFormat::Enum([(1, "ON".into()), (1, "UP".into())].into()),
        ),
        "text" => (FetchType::TEXT, ValueFormat::Text),
        _ => return FieldOrigin::Missing(String::new()),
    };
    FieldOrigin::Fetch(CheckedRead {
        access: Access {
            base: Base::Register("di"),
            derefs: Vec::new(),
            shape,
            addend: 0,
        },
        format,
        risk: AddressRisk::None,
        at_exit: is_paired && name == "$retval",
        user_too: false,
        in_program: false,
        item: None,
    })
}

fn request(
    filter: Option<&str>,
    tally: Option<(&[&str], Option<&str>)>,
    paired: bool,
) -> ParsedRequest {
    let request = Request {
        sites: vec![0],
        filters: Vec::from_iter(filter.map(String::from)),
        tally: tally.map(|(keys, measure)| TallyRequest {
            keys: keys.iter().map(|&key| key.into()).collect(),
            measure: measure.map(String::from),
        }),
        paired,
        ..Request::default()
    };
    ParsedRequest::parse(request).unwrap()
}

fn probes_at(
    is_return: bool,
    unwinds_through_returns: bool,
    requests: &[&ParsedRequest],
) -> Vec<Probe> {
    let mut table = ProbeTable::default();
    for spec in requests {
        let slots = spec.reads.iter().map(|read| {
            let origin = match read.source {
                ValueSource::Value(_) => value(&read.field.name, spec.request.paired),
                ValueSource::Callers => FieldOrigin::Callers,
                ValueSource::Duration => FieldOrigin::Duration,
                ValueSource::Depth => FieldOrigin::Depth,
            };
            (read.field.clone(), origin)
        });
        let exit = spec.request.paired.then(|| site(true));
        let checked = Checked::assumed(site(is_return), exit, slots.collect());
        table.add(spec, SiteId(0), checked, unwinds_through_returns);
    }
    table.pending.into_values().collect()
}

fn probes(requests: &[&ParsedRequest]) -> Vec<Probe> {
    probes_at(false, true, requests)
}

#[test]
fn a_tally_names_all_that_the_engine_will_look_at() {
    let only = |filter, keys| probes(&[&request(filter, Some((keys, None)), false)]).remove(0);
    assert!(only(None, &["$function", "$module"]).only_counts());
    assert!(!only(Some("$pid == 1"), &["$function"]).only_counts());
    let keys = vec![
        Operand::Read(1),
        Operand::Stack,
        Operand::Read(0),
        Operand::Comm,
    ];
    assert_eq!(
        only(
            Some("byte > 1 && $comm == a"),
            &["int", "$callers", "$site"]
        )
        .sink,
        Sink::Tally {
            keys,
            measure: None
        }
    );
}

#[test]
fn a_pair_has_no_filter_and_its_return_says_what_to_tally() {
    let spec = request(
        Some("int > 1"),
        Some((&["$retval"], Some("$duration"))),
        true,
    );
    let [entry, exit] = probes(&[&spec]).try_into().unwrap();
    assert_eq!(
        (entry.pairing, &entry.filter),
        (Some(Pairing::Entry), &None)
    );
    assert_eq!(exit.pairing, Some(Pairing::ReturnOf(entry.id)));
    let keys = vec![Operand::Read(0), Operand::EntryRead(0)];
    assert_eq!(
        exit.sink,
        Sink::Tally {
            keys,
            measure: Some(Operand::Duration)
        }
    );
}

#[test]
fn requests_for_the_same_calls_share_a_pair_which_then_streams() {
    let tally = request(None, Some((&[], Some("$duration"))), true);
    let [slow, other] = ["$duration > 1ms", "int > 1"].map(|it| request(Some(it), None, true));
    let [_, exit] = probes(&[&tally, &slow]).try_into().unwrap();
    assert_eq!((exit.id, exit.sink), (ProbeId(1), Sink::Stream));
    assert_eq!(probes(&[&tally, &other]).len(), 4);
}

#[test]
fn a_return_takes_its_stack_from_an_entry_where_the_kernel_cannot_unwind_it() {
    let spec = request(None, Some((&["$callers"], None)), false);
    let parts = |unwinds| {
        Vec::from_iter(
            probes_at(true, unwinds, &[&spec])
                .iter()
                .map(|it| (it.returns, it.stack)),
        )
    };
    assert_eq!(parts(true), [(true, true)]);
    assert_eq!(parts(false), [(false, true), (true, false)]);
}

const NUMBERS: [i64; 11] = [
    0,
    1,
    2,
    -1,
    -2,
    127,
    255,
    256,
    -4096,
    i32::MIN as i64,
    1 << 32,
];
const TEXTS: [&str; 7] = ["", "a", "ab", "ab c", "a*", "1a", "b\u{e9}"];

fn condition() -> impl Strategy<Value = String> {
    let pick = |items: &'static [&'static str]| prop::sample::select(items);
    let numeric = (
        pick(&[
            "int", "byte", "hex", "error", "state", "$tid", "$cpu", "$pid", "gone",
        ]),
        pick(&["==", "!=", "<", "<=", ">", ">=", "&"]),
        prop::sample::select(&NUMBERS),
    );
    let textual = (
        pick(&["text", "$comm", "state"]),
        pick(&["==", "!=", "~"]),
        pick(&["a", "ab", "a*", "*b", "a?", "1*", "b\u{e9}", "ON", "UP"]),
    );
    let leaf = prop_oneof![
        numeric.prop_map(|(field, op, number)| format!("{field} {op} {number}")),
        textual.prop_map(|(field, op, text)| format!("{field} {op} '{text}'")),
    ];
    leaf.prop_recursive(3, 6, 2, move |inner| {
        (pick(&["", "!"]), inner.clone(), pick(&["&&", "||"]), inner)
            .prop_map(|(not, a, op, b)| format!("{not}({a} {op} {b})"))
    })
}

/// What the recipe sees of a field whose bytes hold `word` or `text`.
fn seen<'a>(field: &str, word: i64, text: &'a str) -> Datum<'a> {
    let (int, number) = (word as i32 as u64, Datum::number);
    match field {
        "state" if int == 1 => Datum {
            text: "ON",
            ..number(DatumKind::Name, 1)
        },
        "int" | "state" => number(DatumKind::Signed, int),
        "error" if (-4095..0).contains(&(word as i32)) => number(DatumKind::Signed, int),
        "error" => number(DatumKind::Signed, 0),
        "hex" => number(DatumKind::Hex, word as u64),
        "byte" | "$tid" | "$cpu" | "$pid" => number(DatumKind::Unsigned, word as u8 as u64),
        "text" | "$comm" => Datum::text(DatumKind::Text, text),
        _ => Datum::NULL,
    }
}

/// The kernel's verdict, by its documented rules, on the filter at the start of `rest`.
fn kernel_passes(rest: &mut &str, probe: &Probe, word: i64, text: &str) -> bool {
    if let Some(inside) = rest.strip_prefix('(') {
        *rest = inside;
        let mut passes = kernel_passes(rest, probe, word, text);
        while let Some(operator) = [" && ", " || "].into_iter().find(|it| rest.starts_with(it)) {
            *rest = &rest[operator.len()..];
            let next = kernel_passes(rest, probe, word, text);
            passes = if operator == " && " {
                passes && next
            } else {
                passes || next
            };
        }
        *rest = rest.strip_prefix(')').unwrap();
        return passes;
    }
    let [field, op, after] = Vec::from_iter(rest.splitn(3, ' '))[..] else {
        panic!("{rest} is no comparison");
    };
    if let Some((wanted, after)) = after.strip_prefix('"').and_then(|it| it.split_once('"')) {
        *rest = after;
        return match wanted.strip_suffix('*') {
            Some(prefix) if op == "~" && !prefix.starts_with(char::is_numeric) => {
                text.starts_with(prefix)
            }
            _ => (text == wanted) != (op == "!="),
        };
    }
    let wanted;
    (wanted, *rest) = after.split_at(after.find([' ', ')']).unwrap_or(after.len()));
    // Both sides are cut down to the field's type.
    let (word, shape) = match field.strip_prefix('a') {
        Some(read) => (word, probe.reads[read.parse::<usize>().unwrap()].shape),
        None => (
            word as u8 as i64,
            FetchType::Scalar {
                bytes: 4,
                signed: true,
            },
        ),
    };
    let [value, wanted] = [word.into(), wanted.parse::<i128>().unwrap()].map(|number| {
        let spare = 128 - 8 * shape.size();
        match shape {
            FetchType::Scalar { signed: true, .. } => number << spare >> spare,
            _ => ((number as u128) << spare >> spare) as i128,
        }
    });
    match op {
        "&" => value & wanted != 0,
        "!=" => value != wanted,
        _ => op.contains(['<', '=', '>'][(value.cmp(&wanted) as i8 + 1) as usize]),
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_kernels_filter_passes_whatever_the_condition_passes(condition in condition()) {
        let spec = request(Some(&condition), None, false);
        let (probe, ours) = (probes(&[&spec]).remove(0), spec.condition.as_ref().unwrap());
        let Some(filter) = kernel_filter(&probe) else {
            return Ok(());
        };
        for (word, text) in NUMBERS.into_iter().flat_map(|word| TEXTS.map(|text| (word, text))) {
            // A failed read is null to us, and any bytes to the kernel.
            for failed in ["", "int", "text"] {
                let get = |at: usize| match &*ours.fields[at] {
                    field if field == failed => Datum::NULL,
                    field => seen(field, word, text),
                };
                prop_assert!(
                    !ours.holds(get) || kernel_passes(&mut &*filter, &probe, word, text),
                    "{filter} drops {word} {text:?}"
                );
            }
        }
    }
}
