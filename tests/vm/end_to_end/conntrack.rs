//! Every `nf_ct*` function of nf_conntrack at once, those outside `.text` included.

use std::collections::BTreeSet;

use probebox_tests::tracefs::{ForeignProbe, Snapshot};
use probebox_tests::{Output, probebox, repository, symbols, vm};

const PLACE: &str = "nf_conntrack:nf_ct*";
const INVALID: &str = "nf_ct_l4proto_log_invalid";
const EXAMPLE: &str = "examples/nf_ct/nf_ct.wasm";

#[track_caller]
fn assert_counts_each_packet(options_and_recipe: &[&str]) -> Output {
    let run = probebox(["run", "--json", "-c", "workload syns 137"])
        .args(options_and_recipe)
        .succeeds();
    assert_eq!(run.count(INVALID), 137, "{run}");

    let functions = symbols::kallsyms().into_iter();
    let addresses: BTreeSet<_> = functions
        .filter(|function| function.module == "nf_conntrack" && function.name.starts_with("nf_ct"))
        .map(|function| function.address)
        .collect();
    let summary = run.summary();
    let figure = |name: &str| summary[name].as_u64().unwrap();
    assert_eq!(
        figure("sites") + figure("skipped"),
        addresses.len() as u64,
        "{run}"
    );
    assert_eq!(figure("skipped"), run.json("skip").len() as u64, "{run}");
    assert_eq!(figure("hits"), run.counts().values().sum::<u64>(), "{run}");
    assert_eq!(figure("lost"), 0, "{run}");
    run
}

#[test]
fn each_invalid_packet_is_counted() {
    vm::modprobe("nf_conntrack");
    assert_counts_each_packet(&["count", PLACE]);
}

#[test]
fn each_invalid_packet_is_counted_without_the_debug_package() {
    vm::modprobe("nf_conntrack");
    vm::hide_debug_package();
    assert_counts_each_packet(&["count", PLACE]);
}

#[test]
fn the_example_is_refused_without_its_grant_and_works_with_it() {
    vm::modprobe("nf_conntrack");
    let foreign = ForeignProbe::arm();
    let before = Snapshot::take();
    let example = repository(EXAMPLE);

    probebox(["run", "--duration", "1s", &example])
        .fails(3, &["--allow 'probe=nf_conntrack:nf_ct*'"]);
    before.assert_unchanged();

    let run = assert_counts_each_packet(&["--allow", &format!("probe={PLACE}"), &example]);
    let rows = run.rows("calls");
    let row = rows.iter().find(|row| row["function"] == INVALID).unwrap();
    assert!(
        row["file"]
            .as_str()
            .unwrap()
            .ends_with("nf_conntrack_proto.c"),
        "{row}"
    );
    before.assert_unchanged();
    foreign.assert_working();
}

#[test]
fn more_sites_than_the_budget_are_refused() {
    vm::modprobe("nf_conntrack");
    probebox([
        "run",
        "--max-sites",
        "10",
        "--duration",
        "1s",
        "count",
        PLACE,
    ])
    .fails(3, &["--max-sites"]);
}
