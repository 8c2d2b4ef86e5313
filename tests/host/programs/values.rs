//! What reading a program's values relies on, and what cannot be read right.

use probebox_debuginfo::{AddressRisk, Base, Target, TypedValue, Use};
use probebox_tests::{probebox, program};

use super::*;

#[track_caller]
fn value(target: &Target, place: &str, spec: &str) -> TypedValue {
    let values = target.values(&only(target, place), &spec.parse().unwrap());
    values.unwrap().remove(0)
}

#[test]
fn every_read_outside_the_frame_is_user_memory_and_none_is_a_kernel_address() {
    for target in CALLS.map(fixture) {
        for (place, spec, leaves_frame) in [
            ("work", "round", false),
            ("work", "item", false),
            ("mixed", "g", false),
            ("work", "$arg7", false),
            ("work", "item->next->id", true),
            ("work", "*label", true),
            ("work", "label:string", true),
            ("work", "item->tag", true),
            ("work", "rounds_done", true),
            ("work", "+8(%di)", true),
            ("work", "((struct item *)label)->id", true),
            ("usdt:calls:round", "arg1", false),
            ("usdt:calls:round", "arg2:string", true),
        ] {
            let value = value(&target, place, spec);
            assert!(value.access.is_ok(), "{value:?}");
            assert_eq!(
                value.uses.contains(&Use::UserMemory),
                leaves_frame,
                "{spec}: {value:?}"
            );
            assert!(!value.uses.contains(&Use::KernelString), "{value:?}");
            assert_eq!(value.address, AddressRisk::None);
            let is_raw = value.uses.iter().any(|used| matches!(used, Use::Raw(_)));
            assert_eq!(is_raw, spec.starts_with(['$', '+']), "{spec}");
        }
    }
}

#[test]
fn the_result_is_a_register_at_a_return_instruction() {
    let target = fixture("calls");
    let base = |place| value(&target, place, "$retval").access.unwrap().base;
    assert_eq!(base("work%return"), Base::Register("ax"));
    assert_eq!(base("tail_caller%return"), Base::Register("ax"));
}

#[test]
fn what_cannot_be_read_right_is_unavailable() {
    let push = "stacks::store::Stack::push";
    for (name, place, spec) in [
        ("calls", "mixed", "scale"),
        ("calls-O0", "mixed", "scale"),
        ("calls", "mixed%return", "$retval"),
        ("calls", "work", "item:symbol"),
        ("calls", "work", "per_thread"),
        ("calls-clang", "work", "per_thread"),
        ("shapes", "geometry::awkward%return", "$retval.held"),
        ("shapes-clang", "geometry::awkward%return", "$retval.held"),
        ("stacks", push, "label:string"),
        ("stacks", push, "label.data_ptr:string"),
        ("stacks-v0", push, "amount"),
    ] {
        let value = value(&fixture(name), place, spec);
        assert!(value.access.is_err(), "{name}:{place} {value:?}");
    }
}

#[test]
fn vars_lists_a_methods_parameters_and_a_markers_arguments() {
    let listed = |place: String| {
        let output = probebox(["vars", "--json", &place]).succeeds();
        let describe =
            |it: &serde_json::Value| format!("{} {}", it["type"], it["name"]).replace('"', "");
        let variables = output.json("site")[0]["variables"]
            .as_array()
            .unwrap()
            .clone();
        variables
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    };
    for name in SHAPES {
        let found = listed(format!("{}:geometry::Square::area", program(name)));
        assert!(
            found.starts_with("const struct Square *") && found.contains(" this, int scale"),
            "{found}"
        );
    }
    let found = listed(format!("{}:usdt:calls:round", program("calls-stripped")));
    assert_eq!(found, "s32 arg1, u64 arg2, s32 arg3, s64 arg4");
}

#[test]
fn a_register_comes_out_of_serde_only_by_a_known_name() {
    let parse = |name| serde_json::from_value::<Base>(serde_json::json!({"Register": name}));
    assert_eq!(parse("di").unwrap(), Base::Register("di"));
    assert!(parse("di x=@0").is_err());
}
