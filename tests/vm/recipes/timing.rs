//! `latency` and `calls`, which pair entries with returns.

use probebox_tests::vm;
use serde_json::Value;

use super::{cells, number, record};

const SLEEP_NS: u64 = 50_000_000;

#[test]
fn latency_measures_every_call_and_prints_the_slow_ones() {
    vm::load_test_module();
    let slow = ["--slower-than", "45ms", "--show", "$params"];
    let places = ["pbtest:pbtest_sleep", "pbtest:pbtest_plain"];
    let run = record(
        "latency",
        &[&["--json", "latency"], &slow[..], &places].concat(),
    );
    vm::call("sleep", 4);
    vm::call("plain", 100);
    let run = run.stop();

    let rows = run.rows("latency");
    let row = |function: &str| {
        rows.iter()
            .find(|row| row["function"] == function)
            .expect(function)
    };
    assert_eq!(row("pbtest_plain")["calls"], 100, "{run}");
    assert_eq!(row("pbtest_sleep")["calls"], 4, "{run}");
    // A sleep is counted in ticks, which a stalled machine may deliver in a bunch.
    assert!(number(&row("pbtest_sleep")["mean"]) > SLEEP_NS / 2, "{run}");

    let histograms = run.json("histogram");
    let quick = histograms
        .iter()
        .find(|histogram| histogram["key"] == "pbtest_plain")
        .unwrap();
    assert_eq!(quick["count"], 100, "{run}");
    assert!(number(&quick["p50"]) < SLEEP_NS / 2, "{run}");

    // A stalled machine can make any call slow, but not most of them.
    let slow = run.json("event");
    assert!(slow.len() < 50, "{run}");
    assert!(
        slow.iter()
            .all(|call| number(&call["values"]["$duration"]) > 45_000_000),
        "{run}"
    );
    assert!(
        slow.iter().any(|call| call["values"]["milliseconds"] == 50),
        "{run}"
    );
}

#[test]
fn calls_sums_the_tree_beneath_the_root_and_nothing_outside_it() {
    vm::load_test_module();
    // The root reaches run_recurse through a pointer.
    let also = [
        "--also",
        "pbtest:run_recurse",
        "--also",
        "pbtest:pbtest_recurse",
    ];
    let selection = [&also[..], &["--depth", "1", "pbtest:take_request"]].concat();
    let run = record("calls", &[&["--json", "calls"], &selection[..]].concat());
    vm::call("recurse", 3);
    vm::call("plain", 3);
    let run = run.stop();

    let tree = cells(&run, "tree", &["calls", "function"]);
    let tree: Vec<_> = tree
        .iter()
        .filter(|row| row.contains("recurse") || row.contains("take"))
        .collect();
    let mut expected = vec!["2 take_request".to_owned(), "3   run_recurse".to_owned()];
    expected.extend((2..7).map(|depth| format!("3 {}pbtest_recurse", "  ".repeat(depth))));
    assert_eq!(tree, Vec::from_iter(&expected), "{run}");

    // The root's direct callees have other callers too, whose calls would upset this sum.
    let rows = run.rows("tree");
    let own_times: u64 = rows.iter().map(|row| number(&row["self"])).sum();
    assert_eq!(own_times, number(&rows[0]["total"]), "{run}");
}

#[test]
fn calls_writes_a_trace_in_which_each_callee_lies_within_its_caller() {
    vm::load_test_module();
    let run = record(
        "calls-perfetto",
        &[
            "calls",
            "--format",
            "perfetto",
            "--limit",
            "1",
            "pbtest:run_recurse",
        ],
    );
    vm::call("recurse", 3);
    let run = run.wait();

    let trace: Vec<Value> = serde_json::from_str(&run.stdout).expect("the trace is JSON");
    let slices: Vec<_> = trace.iter().filter(|event| event["ph"] == "X").collect();
    let names: Vec<_> = slices
        .iter()
        .map(|slice| slice["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        names,
        [&["run_recurse"][..], &["pbtest_recurse"; 5]].concat(),
        "{run}"
    );
    let span = |slice: &Value| {
        let [start, length] =
            ["ts", "dur"].map(|field| (slice[field].as_f64().unwrap() * 1e3).round() as u64);
        (start, start + length)
    };
    for pair in slices.windows(2) {
        let (caller, callee) = (span(pair[0]), span(pair[1]));
        assert!(caller.0 <= callee.0 && callee.1 <= caller.1, "{run}");
    }
}
