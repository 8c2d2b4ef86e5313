//! `add`, `list` and `del`.

use probebox_tests::{probebox, sh, vm};

#[test]
fn perf_records_a_lasting_probe_outside_text_until_it_is_deleted() {
    vm::load_test_module();
    let added = probebox(["add", "--name", "rare", "pbtest:pbtest_unlikely", "round"]).succeeds();
    assert_eq!(added.stdout, "probebox:rare\n");
    probebox(["add", "--name", "rare", "vfs_read"]).fails(1, &["already exists"]);
    probebox(["clean"]).succeeds();
    let listed = probebox(["list", "--json"]).succeeds().json("probe");
    assert_eq!(listed.len(), 1);
    assert_eq!(listed[0]["event"], "probebox:rare");

    let recorded = sh(
        "perf record -q -N -B -e probebox:rare -o /tmp/rare.data -- workload call unlikely 3
        perf script -F trace -i /tmp/rare.data | grep -o 'round=.*'",
    );
    assert_eq!(recorded, "round=0\nround=1\nround=2\n");

    probebox(["del", "other*"]).fails(1, &["no lasting probe matches"]);
    probebox(["del", "probebox:ra*"]).succeeds();
    assert_eq!(probebox(["list"]).succeeds().stdout, "");
}
