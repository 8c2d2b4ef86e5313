//! The choice of mechanism changes no result.

use std::collections::BTreeMap;

use probebox_tests::tracefs::{self, Snapshot};
use probebox_tests::{read, vm, workload};

use super::*;

const CALLS: &str = "for action in plain twin_in_places twin_in_twin recurse fail; do workload call $action 10; done; workload getsids 30";

pub fn has_fprobes() -> bool {
    read(tracefs::path("README")).contains("f[:")
}

/// Which mechanisms are hooked into `function`, by the kernel's own account.
fn is_hooked_by(mechanism: &str, function: &str) -> bool {
    let handler = match mechanism {
        "kprobe" => "kprobe_ftrace_handler",
        "fprobe" => "fprobe_handler",
        _ => "function_trace_call",
    };
    Snapshot::take()
        .patched
        .iter()
        .any(|line| line.starts_with(&format!("{function} ")) && line.contains(handler))
}

#[test]
fn every_mechanism_counts_the_same_and_arms_only_what_was_asked_for() {
    vm::load_test_module();
    let expected = [
        ("pbtest_plain", 10),
        ("pbtest_twin", 20),
        ("pbtest_recurse", 50),
        (GETSID, 30),
    ];
    let expected = BTreeMap::from(expected.map(|(function, count)| (function.to_owned(), count)));
    for mechanism in ["kprobe", "ftrace"]
        .into_iter()
        .chain(has_fprobes().then_some("fprobe"))
    {
        let gate = Gate::closed();
        let subject = gate.spawn(CALLS);
        let places = format!("--exclude pbtest_patched pbtest:pbtest_[prt]* {GETSID}");
        let run = run(&format!(
            "--mechanism {mechanism} -p {} count {places}",
            subject.pid()
        ))
        .spawn()
        .armed();
        for function in expected.keys() {
            assert!(
                is_hooked_by(mechanism, function),
                "{mechanism}: {:?}",
                Snapshot::take()
            );
        }
        assert_eq!(
            Snapshot::take().patched.len(),
            5,
            "{mechanism}: {:?}",
            Snapshot::take()
        );
        workload("call plain 3");
        gate.open();
        let output = run.wait().exited(0);
        assert_eq!(output.counts(), expected, "{mechanism}");
        assert_eq!(account(&output), [110, 0, 0], "{mechanism}");
    }
}

#[test]
fn fprobes_read_arguments_as_kprobes_do_or_are_refused_by_name() {
    vm::load_test_module();
    let trace = probebox([
        "run",
        "--json",
        "--mechanism",
        "fprobe",
        "-c",
        "workload call arguments 1",
        "trace",
    ])
    .args(["pbtest:pbtest_arguments tiny wide text:string eighth"]);
    if has_fprobes() {
        let values = serde_json::json!({ "tiny": -8, "wide": 0x1122_3344_5566_7788_u64, "text": "hello", "eighth": 88 });
        assert_eq!(trace.succeeds().json("event")[0]["values"], values);
    } else {
        trace.fails(1, &["does not have the fprobe mechanism", "--mechanism"]);
    }
}

#[test]
fn a_plan_batches_many_entries_and_leaves_returns_to_kprobes() {
    let plan = probebox(["plan", "--json", "count", "vfs_[g-w]*", "ksys_*%return"]).succeeds();
    let sites = plan.json("site");
    let mechanism = |function: &str| {
        &sites
            .iter()
            .find(|site| site["function"] == function)
            .unwrap()["mechanism"]
    };
    assert_eq!(
        [mechanism("vfs_read"), mechanism("ksys_read")],
        ["ftrace", "kprobe"]
    );
}

#[test]
fn one_function_is_counted_by_the_tracer_unless_its_module_may_be_loaded_again() {
    vm::load_test_module();
    let plan = probebox(["plan", "--json", "count", GETSID, "pbtest:pbtest_plain"]).succeeds();
    let sites = plan.json("site");
    let mechanisms: Vec<_> = sites.iter().map(|site| &site["mechanism"]).collect();
    assert_eq!(mechanisms, ["ftrace", "kprobe"], "{plan}");
}

#[test]
fn a_wildcard_sees_a_module_that_was_loaded_since_the_last_run() {
    let plan = || probebox(["plan", "--json", "count", "pbtest_pl*"]);
    plan().fails(1, &["no function"]);
    vm::load_test_module();
    assert_eq!(
        plan().succeeds().json("site")[0]["function"],
        "pbtest_plain"
    );
}

#[test]
fn a_function_that_a_module_has_inlined_is_found_again_once_the_module_is_indexed() {
    vm::modprobe("nf_conntrack");
    let [first, again] = [(); 2].map(|()| {
        let plan = probebox(["plan", "--json", "count", "nf_ct_key_equal"]).succeeds();
        plan.json("site")
    });
    assert!(
        first.iter().any(|site| site["kind"] == "inline"),
        "{first:?}"
    );
    assert_eq!(first, again);
}
