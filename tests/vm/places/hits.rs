//! A site fires once for each call.

use probebox_tests::listing::{each, funcs};
use probebox_tests::{Kernel, Output, probebox, read, sh, tracefs, vm, workload, write};

/// Counts the places with kprobes, which go exactly where their definitions say.
#[track_caller]
fn count(places: &[&str], calls: impl FnOnce()) -> Output {
    let run = probebox([&["run", "--json", "--mechanism", "kprobe", "count"], places].concat())
        .spawn()
        .armed();
    calls();
    run.stop()
}

#[test]
fn fault_1_functions_in_sections_of_their_own_fire() {
    vm::load_test_module();
    let output = count(&["pbtest:pbtest_*", "pbtest_inlined"], || {
        for (action, rounds) in [
            ("plain", 3),
            ("unlikely", 5),
            ("long_a", 7),
            ("long_b", 11),
            ("inlined", 13),
        ] {
            vm::call(action, rounds);
        }
    });
    assert_eq!(
        ["pbtest_plain", "pbtest_unlikely", "pbtest_inlined"].map(|name| output.count(name)),
        [3, 5, 26],
        "{output}"
    );
    let long = output
        .counts()
        .into_iter()
        .filter(|(name, _)| name.len() == 100);
    assert_eq!(
        long.map(|(_, count)| count).collect::<Vec<_>>(),
        [7, 11],
        "{output}"
    );
}

#[test]
fn fault_1_a_live_patched_function_fires_in_its_replacement() {
    vm::load_test_module();
    vm::load_live_patch();
    let calls = || {
        vm::call("patched", 9);
        assert_eq!(read("/proc/version"), "patched\n");
    };
    let output = count(&["pbtest:pbtest_patched", "version_proc_show"], calls);
    assert_eq!(
        [
            output.count("pbtest_patched"),
            output.count("version_proc_show")
        ],
        [9, 1],
        "{output}"
    );

    let expected = funcs(&["version_proc_show"]);
    assert_eq!(each(&expected, |site| &site.verdict), "livepatched site");
    vm::hide(&format!("/lib/modules/{}", Kernel::running().release));
    assert_eq!(funcs(&["version_proc_show"])[0].symbol, expected[0].symbol);
}

#[test]
fn fault_4_a_return_probe_lands_on_each_namesake() {
    vm::load_test_module();
    let calls = || {
        vm::call("twin_in_places", 3);
        vm::call("twin_in_twin", 40);
    };
    for (place, expected) in [
        ("pbtest_twin@places.c%return", 3),
        ("pbtest_twin@twin.c%return", 40),
    ] {
        assert_eq!(
            count(&[&format!("pbtest:{place}")], calls).summary()["hits"],
            expected
        );
    }
    // One of the kernel's several c_start functions serves /proc/consoles.
    let read_consoles = || drop(read("/proc/consoles"));
    assert!(
        count(&["vmlinux:c_start@consoles.c%return"], read_consoles).summary()["hits"].as_u64()
            > Some(0)
    );
    assert_eq!(
        count(&["vmlinux:c_start@cpu/proc.c%return"], read_consoles).summary()["hits"],
        0
    );
}

#[test]
fn fault_4_namesakes_are_skipped_where_returns_take_no_offset() {
    let readme = tracefs::path("README");
    sh(&format!(
        "grep -v 'place (kretprobe)' {readme} > /tmp/old-readme; mount --bind /tmp/old-readme {readme}"
    ));
    let plan = probebox([
        "plan",
        "--json",
        "--mechanism",
        "kprobe",
        "count",
        "vmlinux:load_elf_phdrs%return",
        "vmlinux:vfs_read%return",
    ])
    .succeeds();
    assert_eq!(
        probebox_tests::listing::anchor(&plan.json("site")[0]),
        ("vfs_read".to_owned(), 0),
        "{plan}"
    );
    assert_eq!(
        plan.json("skip")
            .iter()
            .filter(|skip| skip["reason"] == "no-return")
            .count(),
        2,
        "{plan}"
    );
}

#[test]
fn a_function_that_its_callers_inline_fires() {
    let opens = |rounds: u32| {
        let command = format!("workload opens {rounds} /dev/null");
        probebox([
            "run",
            "--json",
            "-c",
            &command,
            "count",
            "vmlinux:do_sys_open",
        ])
        .succeeds()
        .count("do_sys_open")
    };
    assert_eq!(opens(110) - opens(10), 100);
}

#[test]
fn a_module_is_armed_when_it_loads() {
    let output = count(&["pbtest:pbtest_plain"], || {
        vm::load_test_module();
        vm::call("plain", 6);
    });
    assert_eq!(output.said(&["not loaded"]).count("pbtest_plain"), 6);
}

#[test]
fn hidden_addresses_change_no_count() {
    vm::load_test_module();
    write("/proc/sys/kernel/kptr_restrict", "2");
    for hide in [|| {}, vm::hide_debug_package] {
        hide();
        let output = count(
            &[
                "__x64_sys_getsid",
                "pbtest:pbtest_unlikely",
                "__x64_sys_getpgrp",
            ],
            || {
                workload("getsids 20");
                vm::call("unlikely", 4);
            },
        );
        assert_eq!(
            [
                output.count("__x64_sys_getsid"),
                output.count("pbtest_unlikely")
            ],
            [20, 4],
            "{output}"
        );
        assert_eq!(output.summary()["sites"], 3, "{output}");
    }
}
