//! Each kind of place in a program fires once for each pass, and harms nothing.

use probebox_tests::{probebox, program, vm};
use serde_json::json;

use super::LIBC;
use super::fixtures::{ROUNDS, assert_rounds, hits, probed};

const TRACE_RAW: [&str; 3] = ["--allow", "raw", "trace"];

#[test]
fn functions_fire_whatever_the_layout_and_wherever_the_symbols_are() {
    let names = [
        "calls",
        "calls-no-pie",
        "calls-lld",
        "calls-stripped",
        "calls-mini",
        "calls-split",
    ];
    let library = format!("{}:library_work n=$arg1:s32", program("libfixture.so"));
    let places = [
        "work n=$arg1:s32",
        "starts_with_vector n=$arg1:s32",
        "main n=$arg1:s32",
        &library,
    ];
    let run = probed(&names, &TRACE_RAW, &places);
    for function in ["work", "starts_with_vector", "library_work"] {
        assert_rounds(&run, &names, function, |round| json!({"n": round}));
    }
    // `main_test` is called too, and is another name.
    assert_eq!(
        run.json("event").len(),
        names.len() * (3 * ROUNDS as usize + 1)
    );
}

#[test]
fn every_instruction_that_is_offered_can_be_probed_at_once() {
    let places: Vec<_> = (0..20).map(|offset| format!("*+{offset}")).collect();
    let places: Vec<_> = places.iter().map(|it| &**it).collect();
    let run = probed(
        &["calls"],
        &[
            "count",
            "--regex",
            "^(has_data|spins|starts_with|jumps_over|pick)",
        ],
        &places,
    );
    let hits_in = |function: &str| -> u64 {
        let rows = run.counts().into_iter();
        let own = rows.filter(|(label, _)| label.split(' ').next() == Some(function));
        own.map(|(_, count)| count).sum()
    };
    // Three passes of two instructions, and then two more.
    assert_eq!(hits_in("spins"), 8 * ROUNDS as u64, "{run}");
    assert_eq!(hits_in("has_data"), 3 * ROUNDS as u64, "{run}");
}

#[test]
fn an_ifunc_fires_in_its_implementation_and_a_version_in_its_own() {
    vm::hide_debug_package();
    let library = program("libfixture.so");
    let places = [
        "chosen round",
        "versioned round",
        "versioned@V1 round",
        "versioned@V1%return $retval",
        "versioned@@V2%return $retval",
    ];
    let mut places = places.map(|place| format!("{library}:{place}")).to_vec();
    places.push(format!("{LIBC}:memcmp size=$arg3:u64"));
    let run = probed(
        &["calls"],
        &TRACE_RAW,
        &places.iter().map(|it| &**it).collect::<Vec<_>>(),
    );
    for function in ["chosen", "versioned", "versioned@V1"] {
        assert_rounds(&run, &["calls"], function, |round| json!({"round": round}));
    }
    assert_rounds(
        &run,
        &["calls"],
        "versioned@V1",
        |round| json!({"retval": round + 100}),
    );
    assert_rounds(
        &run,
        &["calls"],
        "versioned",
        |round| json!({"retval": round + 200}),
    );
    assert_rounds(&run, &["calls"], "memcmp", |_| json!({"size": 11}));
}

#[test]
fn cpp_and_rust_names_count_each_call_once() {
    let (names, each) = (["shapes", "shapes-O0", "shapes-clang"], 3 * ROUNDS as u64);
    let places = [
        "main",
        "geometry::measure",
        "geometry::larger<long>",
        "_ZN8geometry7catchesEi",
        "hidden(int)",
        "geometry::Square::operator*",
        "geometry::Square::~Square",
        "geometry::Square::inlined",
    ];
    let expected = json!({
        "main": 3,
        "geometry::measure": 3 * each,
        "geometry::larger<long>": each,
        "geometry::catches": each,
        "hidden": each,
        "geometry::Square::operator*": each,
        "geometry::Square::~Square": each,
        "geometry::Square::inlined": each,
    });
    assert_eq!(
        json!(probed(&names, &["count"], &places).counts()),
        expected
    );

    let measure = "<stacks::store::Stack as stacks::store::Measure>::measure";
    let places = [
        "stacks::main",
        "stacks::store::Stack::push",
        "stacks::store::inlined",
        &format!("'{measure}'"),
    ];
    let each = 2 * ROUNDS;
    let expected = json!({"stacks::main": 2, places[1]: each, places[2]: each, measure: each});
    assert_eq!(
        json!(probed(&["stacks", "stacks-v0"], &["count"], &places).counts()),
        expected
    );
}

#[test]
fn lines_and_inlined_copies_fire_with_the_values_of_that_moment() {
    let names = [
        "calls",
        "calls-O0",
        "calls-clang",
        "calls-clang-O0",
        "calls-split",
    ];
    let run = probed(
        &names,
        &["trace"],
        &["work;*marked* total", "inlined amount"],
    );
    assert_rounds(&run, &names, "work", |round| json!({"total": round + 42}));
    let amounts = (0..ROUNDS).flat_map(|round| [round, round + 500]);
    let amounts: Vec<_> = amounts.map(|amount| json!({"amount": amount})).collect();
    for name in names {
        assert_eq!(
            hits(&run, name, "inlined", "amount"),
            amounts,
            "{name}: {run}"
        );
    }
}

#[test]
fn a_marker_gives_its_arguments_and_raises_its_semaphore() {
    let names = ["calls", "calls-no-pie", "calls-O0", "calls-clang"];
    let library = format!("{}:usdt:library:* arg1", program("libfixture.so"));
    let places = [
        "usdt:calls:round arg1 arg2:string arg3 arg4",
        "usdt:calls:guarded arg1",
        &library,
    ];
    let run = probed(&names, &["trace"], &places);
    assert_rounds(
        &run,
        &names,
        "usdt:calls:round",
        |round| json!({"arg1": round, "arg2": "marked", "arg3": -7, "arg4": round}),
    );
    assert_rounds(
        &run,
        &names,
        "usdt:calls:guarded",
        |round| json!({"arg1": round * 2}),
    );
    assert_rounds(
        &run,
        &names,
        "usdt:library:working",
        |round| json!({"arg1": round}),
    );
}

#[test]
fn a_debug_file_is_refused_as_a_target() {
    let place = format!("{}:work", program("calls-split.debug"));
    probebox(["run", "-c", "true", "count", &place]).fails(1, &["it is a debug file"]);
}
