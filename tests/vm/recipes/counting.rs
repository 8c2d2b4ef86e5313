//! `count`, `errors` and `stacks`, which report tallies.

use probebox_tests::{probebox, repository, vm, workload};

use super::{cells, number, record};

#[test]
fn count_groups_by_process_and_value_what_its_filter_keeps() {
    vm::load_test_module();
    let options = [
        "--per-process",
        "--by",
        "level=depth",
        "--filter",
        "level > 3",
    ];
    let run = record(
        "count",
        &[&["--json", "count", "pbtest:pbtest_recurse"], &options[..]].concat(),
    );
    workload("call recurse 7");
    workload("call recurse 2");
    let run = run.stop();

    let mut rows = cells(&run, "calls", &["comm", "level", "count"]);
    rows.sort();
    let expected = [
        "workload 4 2",
        "workload 4 7",
        "workload 5 2",
        "workload 5 7",
    ];
    assert_eq!(rows, expected, "{run}");
}

#[test]
fn count_puts_each_call_in_exactly_one_interval() {
    vm::load_test_module();
    let places = ["pbtest:pbtest_plain", "pbtest:pbtest_pla*"];
    let mut run = record(
        "count-interval",
        &[&["--json", "count", "--interval", "100ms"], &places[..]].concat(),
    );
    vm::call("plain", 30);
    run.running.wait_for("an interval is printed", |run| {
        run.stdout().contains(r#""row""#)
    });
    vm::call("plain", 12);
    let run = run.stop();

    let counts: Vec<_> = run
        .rows("calls")
        .iter()
        .map(|row| number(&row["count"]))
        .collect();
    assert!(counts.len() >= 2, "{run}");
    assert_eq!(counts.iter().sum::<u64>(), 42, "{run}");
}

#[test]
fn a_recipe_swaps_one_probe_for_another_within_a_budget_of_one_site() {
    vm::load_test_module();
    let recipe = repository("examples/after/after.wasm");
    let options = ["--json", "--max-sites", "1", "--allow", "probe=pbtest:*"];
    let places = [&recipe, "pbtest:pbtest_fail", "pbtest:pbtest_plain"];
    let mut run = record("after", &[&options[..], &places].concat());
    vm::call("plain", 100);
    vm::call("fail", 1);
    run.running.wait_for("it is triggered", |run| {
        run.stderr().contains("now counting")
    });
    vm::call("plain", 5);
    vm::call("fail", 1000);
    let run = run.stop();

    assert_eq!(
        cells(&run, "calls", &["function", "count"]),
        ["pbtest_plain 5"],
        "{run}"
    );
    assert_eq!(run.summary()["hits"], 6, "{run}");
}

#[test]
fn errors_names_the_errno_and_the_callers_of_only_the_function_that_fails() {
    vm::load_test_module();
    // Among these are a function that succeeds and one that returns nothing.
    let selection = ["--regex", "^pbtest_(fail|plain|item)$", "pbtest:*"];
    let run = record(
        "errors",
        &[&["--json", "errors", "--frames", "2"], &selection[..]].concat(),
    );
    for action in ["fail", "plain", "item"] {
        vm::call(action, 9);
    }
    let run = run.stop();

    let rows = cells(&run, "errors", &["function", "error", "count", "callers"]);
    assert_eq!(
        rows,
        ["pbtest_fail EINVAL 9 run_fail < take_request"],
        "{run}"
    );
}

#[test]
fn stacks_folds_each_call_path_with_its_count() {
    vm::load_test_module();
    let run = record(
        "stacks",
        &[
            "stacks",
            "--format",
            "folded",
            "--per-command",
            "pbtest:pbtest_recurse",
        ],
    );
    workload("call recurse 3");
    let run = run.stop();

    assert_eq!(run.stdout.lines().count(), 5, "{run}");
    for depth in 1..=5 {
        let end = format!(
            ";take_request;run_recurse{} 3",
            ";pbtest_recurse".repeat(depth)
        );
        let is_it = |line: &str| {
            line.starts_with("workload;") && line.contains(";vfs_write;") && line.ends_with(&end)
        };
        assert!(
            run.stdout.lines().any(is_it),
            "no stack ends in {end}: {run}"
        );
    }
}

#[test]
fn a_flame_graph_keeps_a_command_name_as_text() {
    vm::load_test_module();
    let script = r#"printf '<img src=x>"' >/proc/$$/comm; echo plain 4 >/proc/pbtest"#;
    let run = probebox([
        "run",
        "-c",
        script,
        "stacks",
        "--format",
        "flame",
        "--per-command",
    ]);
    let run = run.args(["pbtest:pbtest_plain"]).succeeds();

    assert!(
        run.stdout.starts_with("<!DOCTYPE html>") && run.stdout.ends_with("</html>\n"),
        "{run}"
    );
    assert!(
        run.stdout.contains(">&#60;img src&#61;x&#62;&#34;<"),
        "{run}"
    );
    assert!(run.stdout.contains("pbtest_plain: 4 (100.0%)"), "{run}");
    assert!(!run.stdout.contains("<img"), "{run}");
}
