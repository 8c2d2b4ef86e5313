//! Values in programs, against what their sources pass.

use probebox_tests::program;
use serde_json::json;

use super::fixtures::{assert_rounds, hits, probed};
use super::values_of;

#[test]
fn c_parameters_fields_strings_globals_and_results_are_right() {
    let names = [
        "calls",
        "calls-no-pie",
        "calls-O0",
        "calls-clang",
        "calls-clang-O0",
        "calls-split-no-id",
    ];
    let library = format!("{}:library_work library_level", program("libfixture.so"));
    let places = [
        "work round label:string item->colour item->flag item->tag item->name:string item->next->id",
        "mixed $params",
        "main_test rounds_done banner",
        "work%return $retval",
        "tail_caller%return $retval rounds_done",
        &library,
    ];
    let run = probed(&names, &["trace"], &places);
    let check = |function, values: &dyn Fn(i64) -> _| assert_rounds(&run, &names, function, values);
    check(
        "work",
        &|round| json!({"round": round, "label": "label", "colour": "GREEN", "flag": 5, "tag": "tag", "name": "first", "id": 99}),
    );
    check(
        "mixed",
        &|round| json!({"scale": null, "a": "a", "b": -2, "c": round, "d": -4, "e": 5, "f": 6, "g": -7}),
    );
    check(
        "main_test",
        &|round| json!({"rounds_done": round, "banner": "hello"}),
    );
    check(
        "work",
        &|round| json!({"retval": -(round + 42 + i64::from(b'l'))}),
    );
    check(
        "tail_caller",
        &|round| json!({"retval": (round + 1) * 3, "rounds_done": round}),
    );
    // The program has the live copy of the library's global.
    check(
        "library_work",
        &|round| json!({"library_level": 1000 + round}),
    );
}

#[test]
fn cpp_objects_are_read_through_this_bases_and_references() {
    let names = ["shapes", "shapes-O0", "shapes-clang"];
    let places = [
        "geometry::Square::area scale this->side this->id this->name:string made",
        "geometry::Square::area;*marked* total",
        "'geometry::measure(geometry::Square const&, *)' square.side label:string",
        "geometry::Square::inlined amount",
    ];
    let run = probed(&names, &["trace"], &places);
    let check = |function, values: &dyn Fn(i64) -> _| assert_rounds(&run, &names, function, values);
    check(
        "geometry::Square::area",
        &|round| json!({"scale": round, "side": 3, "id": 8, "name": "square", "made": 11}),
    );
    check(
        "geometry::Square::area",
        &|round| json!({"total": 6 * round}),
    );
    check(
        "geometry::measure",
        &|_| json!({"side": 3, "label": "a label too long to be kept inline"}),
    );
    check(
        "geometry::Square::inlined",
        &|round| json!({"amount": round}),
    );
}

#[test]
fn rust_values_are_where_the_dwarf_says() {
    let (names, push) = (["stacks", "stacks-v0"], "stacks::store::Stack::push");
    let entry = format!(
        "{}:{push} amount self.limit label.length",
        program("stacks")
    );
    let line = format!("{}:{push}:3 self.depth label.length", program("stacks-v0"));
    let run = probed(
        &names,
        &["trace"],
        &[&entry, &line, &format!("{push}%return $retval")],
    );
    assert_rounds(
        &run,
        &["stacks"],
        push,
        |round| json!({"amount": round, "limit": 50, "length": 5}),
    );
    assert_rounds(
        &run,
        &["stacks-v0"],
        push,
        |round| json!({"depth": round + 1, "length": 5}),
    );
    assert_rounds(&run, &names, push, |round| json!({"retval": round + 6}));
}

#[test]
fn an_unoptimised_parameter_is_right_whatever_is_passed_before_it() {
    let names = ["passing", "passing-clang"];
    let places = [
        "after_* n",
        "returns_* n",
        "after_mixed mixed.whole",
        "after_copied copied.whole",
        "returns_mixed%return whole=$retval.whole",
    ];
    let run = probed(&names, &["trace"], &places);
    assert_eq!(
        values_of(&run, "n")
            .into_iter()
            .filter(|n| *n == 42)
            .count(),
        2 * 17,
        "{run}"
    );
    for name in names {
        for (function, whole) in [
            ("after_mixed", 7),
            ("after_copied", 5),
            ("returns_mixed", 7),
        ] {
            assert_eq!(
                hits(&run, name, function, "whole"),
                [json!({"whole": whole})],
                "{run}"
            );
        }
    }
}
