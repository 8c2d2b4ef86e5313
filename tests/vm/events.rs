//! What becomes of hits: filters, masks, pairs and tallies.

use probebox_tests::{Output, probebox, vm};
use serde_json::{Value, json};

/// Runs a recipe over a workload, with the test module loaded.
fn run(options: &[&str], workload: &str, recipe: &[&str]) -> Output {
    let command = format!("workload {workload}");
    probebox(["run", "--json", "-c", &command])
        .args(options)
        .args(recipe)
        .succeeds()
}

fn field(output: &Output, name: &str) -> Vec<Value> {
    output
        .json("event")
        .iter()
        .map(|event| event["values"][name].clone())
        .collect()
}

#[test]
fn a_filter_keeps_exactly_the_events_that_it_describes() {
    vm::load_test_module();
    let filter = "(round < 3 || !(round <= 97) || round == 50) && round != 1 && tiny < 0 \
                  && text:string ~ 'h*o' && $comm == workload && negative != 5";
    let traced = run(
        &[],
        "call arguments 100",
        &["trace", "--filter", filter, "pbtest_arguments round"],
    );
    assert_eq!(field(&traced, "round"), [0, 2, 50, 98, 99], "{traced}");
    assert_eq!(
        traced.json("event")[0]["values"],
        json!({"round": 0}),
        "only what was read is shown"
    );
}

#[test]
fn the_kernel_drops_what_a_filter_would() {
    vm::load_test_module();
    let run = probebox([
        "run",
        "trace",
        "--filter",
        "round == 77",
        "pbtest_plain round",
    ])
    .spawn()
    .armed();
    let filters =
        probebox_tests::sh("cat /sys/kernel/tracing/instances/*/events/probebox*/*/filter");
    assert!(filters.contains("== 77"), "{filters}");
    run.stop();
}

#[test]
fn a_failed_read_passes_neither_a_comparison_nor_its_negation() {
    vm::load_test_module();
    let calls = "call item 300; workload call null 300; workload call bad 300";
    let filter = "item->colour == PBTEST_GREEN || !(item->id == 1)";
    let traced = run(
        &[],
        calls,
        &["trace", "--filter", filter, "pbtest_item item->id"],
    );
    assert_eq!(field(&traced, "id"), [1; 300], "{traced}");
}

#[test]
fn a_kernel_pointer_is_a_token_unless_addresses_are_granted() {
    vm::load_test_module();
    let items = |options| {
        field(
            &run(
                options,
                "call item 2; workload call null 1",
                &["trace", "pbtest_item item"],
            ),
            "item",
        )
    };
    let (masked, real) = (items(&[]), items(&["--allow", "addresses"]));
    assert!(masked[0].as_str().unwrap().starts_with("0x1"), "{masked:?}");
    assert_eq!((&masked[1], &masked[2]), (&masked[0], &json!("0x0")));
    let address =
        probebox_tests::sh(r#"awk '$3 == "first" && $4 ~ /pbtest/ { print $1 }' /proc/kallsyms"#);
    assert_eq!(real[0], format!("0x{}", address.trim()));
}

#[test]
fn recursive_calls_are_paired_innermost_first() {
    vm::load_test_module();
    let recipe = [
        "latency",
        "--slower-than",
        "1ns",
        "--show",
        "$depth",
        "--show",
        "depth",
        "pbtest_recurse",
    ];
    let timed = run(&[], "call recurse 1", &recipe);
    assert_eq!(field(&timed, "depth"), [1, 2, 3, 4, 5], "{timed}");
    assert_eq!(field(&timed, "$depth"), [4, 3, 2, 1, 0], "{timed}");
    assert!(
        field(&timed, "$duration").is_sorted_by_key(Value::as_u64),
        "{timed}"
    );
}

#[test]
fn a_call_that_returns_on_another_cpu_is_paired() {
    let timed = run(
        &[],
        "migrations 200",
        &["latency", "__x64_sys_sched_setaffinity"],
    );
    assert_eq!(timed.rows("latency")[0]["calls"], 201, "{timed}");
}

#[test]
fn overlapping_places_count_each_call_once() {
    let counted = run(
        &[],
        "getsids 40",
        &["count", "__x64_sys_getsid", "__x64_sys_getsi*"],
    );
    assert_eq!(counted.count("__x64_sys_getsid"), 40, "{counted}");
}

#[test]
fn a_stack_has_every_level_of_a_recursion_at_entries_and_returns_alike() {
    vm::load_test_module();
    let recipe = [
        "trace",
        "--stack",
        "pbtest_recurse",
        "pbtest_recurse%return",
    ];
    let traced = run(&[], "call recurse 1", &recipe);
    let levels = |stack: &Value| {
        let frames = stack.as_array().unwrap().iter();
        frames.filter(|frame| *frame == "pbtest_recurse").count()
    };
    let levels: Vec<_> = field(&traced, "$callers").iter().map(levels).collect();
    assert_eq!(levels, [1, 2, 3, 4, 5, 5, 4, 3, 2, 1], "{traced}");
}
