//! Returns are all seen, and seeing them breaks nothing.

use probebox_tests::{Output, probebox, program};
use serde_json::{Value, json};

use super::fixtures::{ROUNDS, assert_rounds, probed};

/// How many calls of each function were timed.
fn timed(run: &Output) -> Value {
    let entry = |row: &Value| {
        (
            row["function"].as_str().unwrap().to_owned(),
            row["calls"].clone(),
        )
    };
    run.rows("latency").iter().map(entry).collect()
}

#[test]
fn every_way_out_of_a_c_function_is_one_return() {
    let names = ["calls", "calls-no-pie", "calls-clang", "calls-stripped"];
    let places = ["pick", "unlikely", "shares_tail", "shared_tail", "has_data"]
        .map(|it| format!("{it}%return $retval:s32"));
    let run = probed(
        &names,
        &["--allow", "raw", "trace"],
        &places.each_ref().map(|it| &**it),
    );
    let check = |function, result: &dyn Fn(i64) -> i64| {
        assert_rounds(
            &run,
            &names,
            function,
            |round| json!({"retval": result(round)}),
        );
    };
    check("pick", &|n| {
        [n + 10, n * 20, n - 30, n ^ 40, n << 5, 60][n as usize]
    });
    check("unlikely", &|n| {
        if n % 2 == 1 { -(2 * n + 1) } else { n + 1 }
    });
    check("shares_tail", &|n| n + 101);
    check("shared_tail", &|n| n + 201);
    check("has_data", &|_| 0x90c3_9090_u32.cast_signed().into());
}

#[test]
fn recursion_is_timed_past_the_depth_at_which_the_kernel_gives_up() {
    let run = probed(
        &["calls", "calls-O0"],
        &["latency"],
        &["recurse", "tail_caller", "tail_callee"],
    );
    let expected = json!({"recurse": 400, "tail_caller": 2 * ROUNDS, "tail_callee": 2 * ROUNDS});
    assert_eq!(timed(&run), expected, "{run}");
}

#[test]
fn an_exception_or_a_panic_passes_through_timed_functions() {
    let places = [
        "geometry::thrower",
        "geometry::passes_through",
        "geometry::catches",
    ];
    let run = probed(
        &["shapes", "shapes-O0", "shapes-clang"],
        &["latency"],
        &places,
    );
    // Odd rounds throw, and even ones call the thrower twice.
    let expected = json!({places[0]: 3 * ROUNDS, places[1]: 3 * ROUNDS / 2, places[2]: 3 * ROUNDS});
    assert_eq!(timed(&run), expected, "{run}");
    let run = probed(&["stacks", "stacks-v0"], &["latency"], &["stacks::panics"]);
    assert_eq!(timed(&run), json!({"stacks::panics": ROUNDS}), "{run}");
}

#[test]
fn a_go_program_has_its_calls_counted_and_its_returns_refused() {
    let run = probed(&["grows"], &["count"], &["main.descend"]);
    assert_eq!(run.count("main.descend"), 5000, "{run}");
    let place = format!("{}:main.descend", program("grows"));
    let refused = probebox(["run", "-c", &program("grows"), "latency", &place]).output();
    assert!(
        !refused.status.success() && refused.stderr.contains("kill a Go program"),
        "{refused}"
    );
}
