//! The workloads do what other tests take for granted, going by the kernel's own hit counts.

use probebox_tests::tracefs::{self, define};
use probebox_tests::{read, vm, workload, write};

/// How often the kernel reaches each of `places` during `work`.
fn hits<const N: usize>(places: [&str; N], work: impl FnOnce()) -> [u64; N] {
    for (index, place) in places.iter().enumerate() {
        define(&format!("p:bare/place{index} {place}")).unwrap();
    }
    write(tracefs::path("events/bare/enable"), "1");
    work();
    write(tracefs::path("events/bare/enable"), "0");
    let profile = read(tracefs::path("kprobe_profile"));
    define("-:bare/").unwrap();
    let counts = profile
        .lines()
        .map(|line| line.split_whitespace().nth(1).unwrap().parse().unwrap());
    counts.collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn workloads_make_exactly_the_calls_asked_for() {
    vm::modprobe("nf_conntrack");
    let places = ["nf_conntrack:nf_ct_l4proto_log_invalid", "__x64_sys_getsid"];
    let counts = hits(places, || {
        workload("syns 7");
        workload("getsids 8");
    });
    assert_eq!(counts, [7, 8]);
}

#[test]
fn the_live_patch_takes_over_from_the_test_module() {
    vm::load_test_module();
    vm::load_live_patch();
    let counts = hits(["pbtest:pbtest_recurse", "pbpatch:pbpatch_patched"], || {
        vm::call("recurse", 2);
        vm::call("patched", 3);
    });
    assert_eq!(counts, [10, 3]);
    assert_eq!(read("/proc/version"), "patched\n");
}
