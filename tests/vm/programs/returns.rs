//! Returns are all seen, and seeing them breaks nothing.

use probebox_tests::{Output, probebox, program};
use serde_json::{Value, json};

use super::fixtures::{ROUNDS, assert_rounds, probed};
use super::values_of;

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

const JUMPS: [&str; 3] = ["jumps", "jumps-stripped", "jumps-clang"];

#[test]
fn a_call_that_leaves_by_jumps_has_one_return_with_its_result_and_the_globals() {
    type OfRound = fn(i64) -> i64;
    let results: [(_, OfRound); 6] = [
        ("first", |n| (n + 110) * 3),
        ("middle", |n| (n + 110) * 3),
        ("to_ifunc", |n| n * 2 + 7),
        ("branches_away", |n| if n % 2 == 1 { n * 3 } else { n + 50 }),
        ("runs_on", |n| n + 1001),
        ("above", |n| (n + 110) * 3),
    ];
    let places =
        results.map(|(name, _)| format!("{name}%return $retval:s32 done=@rounds_done:s64"));
    let run = probed(
        &JUMPS,
        &["--allow", "raw", "trace"],
        &places.each_ref().map(|it| &**it),
    );
    for (function, result) in results {
        assert_rounds(
            &run,
            &JUMPS,
            function,
            |round| json!({"retval": result(round), "done": round}),
        );
    }
}

#[test]
fn coroutines_run_on_and_each_of_their_calls_is_timed() {
    let run = probed(&JUMPS, &["latency"], &["step", "yield", "last"]);
    // `last` is called once in a round, jumped to once, and jumped to again in odd rounds.
    let expected =
        json!({"step": 3 * 2 * ROUNDS, "yield": 3 * 2 * ROUNDS, "last": 3 * ROUNDS * 5 / 2});
    assert_eq!(timed(&run), expected, "{run}");
}

#[test]
fn stacks_are_whole_at_and_below_a_return_in_another_functions_code() {
    let run = probed(&["jumps"], &["trace", "--stack"], &["first%return", "last"]);
    let stacks = values_of(&run, "$callers");
    for (stack, innermost) in stacks.iter().zip(["last", "first"]) {
        let stack = stack.as_array().unwrap();
        assert_eq!(stack[..3], [innermost, "above", "main"], "{run}");
        assert_eq!(stack.last().unwrap(), "_start", "{run}");
    }
    assert_eq!(stacks.len() as i64, ROUNDS * 7 / 2, "{run}");
}

#[test]
fn a_return_after_an_exception_is_not_taken_for_that_of_the_call_which_threw() {
    let run = probed(
        &["shapes"],
        &["count"],
        &["geometry::jumps_to_thrower%return"],
    );
    assert_eq!(
        run.counts().values().sum::<u64>() as i64,
        ROUNDS / 2,
        "{run}"
    );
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
        !refused.status.success() && refused.stderr.contains("Go program moves its stacks"),
        "{refused}"
    );
}

#[test]
fn qsort_which_is_only_a_jump_has_a_return_for_each_call() {
    let count = |place| {
        let run = probebox([
            "run",
            "--json",
            "-c",
            "bash -c 'echo /etc/* /usr/*'",
            "count",
            place,
        ]);
        run.succeeds().counts().values().sum::<u64>()
    };
    let calls = count("libc:qsort");
    assert!(calls >= 2);
    assert_eq!(count("libc:qsort%return"), calls);
}
