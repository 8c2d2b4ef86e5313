//! `add`, `list` and `del`, with perf as the tool that uses the probes.

use probebox_tests::tracefs::{ForeignProbe, Snapshot};
use probebox_tests::{probebox, sh, vm, write};

use super::count_getsids;

fn listed() -> Vec<String> {
    let probes = probebox(["list", "--json"]).succeeds().json("probe");
    probes
        .iter()
        .map(|probe| probe["event"].as_str().unwrap().to_owned())
        .collect()
}

/// What `perf script` prints of an event during a workload, a line for each hit.
fn perf_records(event: &str, workload: &str) -> String {
    // The options spare perf a slow search of the machine.
    sh(&format!(
        "perf record -q --no-buildid --no-bpf-event --synth=no -o /tmp/perf.data -e {event} workload {workload}
         perf script -i /tmp/perf.data -F trace"
    ))
}

#[test]
fn perf_records_a_function_in_text_unlikely_with_its_value() {
    vm::load_test_module();
    let foreign = ForeignProbe::arm();
    let before = Snapshot::take();
    let added = probebox(["add", "--name", "rare", "pbtest:pbtest_unlikely round"]).succeeds();
    let event = added.stdout.trim();
    assert!(event.ends_with(":rare"), "{added}");
    probebox(["add", "--name", "rare", "vfs_read"]).fails(1, &["already exists"]);

    // Neither a run's own clean-up nor a sweep touches it.
    count_getsids(&["-c", "true"]).succeeds();
    probebox(["clean"]).succeeds();
    assert_eq!(listed(), [event]);

    let hits = perf_records(event, "call unlikely 3");
    let values: Vec<_> = hits
        .split_whitespace()
        .filter(|word| word.starts_with("round="))
        .collect();
    assert_eq!(values, ["round=0", "round=1", "round=2"], "{hits}");

    probebox(["del", "*"]).succeeds();
    assert_eq!(listed(), [""; 0]);
    probebox(["del", "rare"]).fails(1, &["rare", "probebox list"]);
    before.assert_unchanged();
    foreign.assert_working();
}

#[test]
fn perf_records_each_invalid_packet() {
    vm::modprobe("nf_conntrack");
    let added = probebox(["add", "nf_conntrack:nf_ct_l4proto_log_invalid"]).succeeds();
    let event = added.stdout.trim();
    assert_eq!(perf_records(event, "syns 9").lines().count(), 9);
    probebox(["del", event]).succeeds();
}

#[test]
fn probes_can_be_removed_though_kprobes_are_switched_off() {
    const SWITCH: &str = "/sys/kernel/debug/kprobes/enabled";
    probebox(["add", "__x64_sys_getsid"]).succeeds();
    write(SWITCH, "0");
    let commands = ["add vfs_read", "del *", "clean"];
    let [add, del, clean] = commands.map(|line| probebox(line.split(' ')).output());
    write(SWITCH, "1");
    add.exited(1).said(&["switched off"]);
    del.exited(0).said(&["deleted"]);
    clean.exited(0);
}
