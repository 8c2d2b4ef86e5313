//! Each gets one message with the next step. vm-runner checks that the kernel is left as it was.

use std::fs;

use probebox_tests::guest::{File, component};
use probebox_tests::{Cmd, Kernel, probebox, sh, tracefs, vm};

use super::count_getsids;

fn briefly(args: &[&str]) -> Cmd {
    probebox(["run", "--duration", "1s"]).args(args)
}

#[track_caller]
fn assert_explains(run: Cmd, words: &[&str]) {
    let run = run.fails(1, words);
    let lines_that_start = |word| {
        run.stderr
            .lines()
            .filter(|line| line.trim_start().starts_with(word))
            .count()
    };
    assert_eq!(["error: ", "help: "].map(lines_that_start), [1, 1], "{run}");
    assert_eq!(run.stdout, "", "{run}");
}

#[test]
fn a_file_that_is_not_wasm() {
    let script = File::new("#!/bin/sh\n", ".wasm");
    assert_explains(briefly(&[script.path()]), &[script.path(), "WebAssembly"]);
}

#[test]
fn a_component_for_another_world() {
    assert_explains(briefly(&[component("").path()]), &["another world"]);
}

#[test]
fn a_truncated_elf_file() {
    vm::load_test_module();
    let whole = fs::read(Kernel::running().test_module("pbtest")).unwrap();
    let half = File::new(&whole[..whole.len() / 2], ".ko");
    let run = briefly(&["--module", half.path(), "count", "pbtest:pbtest_plain"]);
    assert_explains(run, &[half.path(), "truncated"]);
}

#[test]
fn a_pattern_that_matches_nothing() {
    assert_explains(
        briefly(&["count", "no_such_function*"]),
        &["no_such_function*"],
    );
}

#[test]
fn a_process_that_does_not_exist() {
    let run = count_getsids(&["-p", "4000000"]).output().exited(1);
    assert_eq!(run.stderr, "error: there is no process 4000000\n");
}

#[test]
fn a_thread_in_place_of_its_process() {
    let refuse = || {
        let tid = rustix::thread::gettid().as_raw_pid().to_string();
        assert_explains(count_getsids(&["-p", &tid]), &["is a thread", "Tgid"]);
    };
    std::thread::spawn(refuse).join().unwrap();
}

#[test]
fn no_root() {
    assert_explains(
        briefly(&["count", "vfs_read"]).unprivileged(),
        &["root", "sudo"],
    );
}

#[test]
fn no_tracefs() {
    sh("umount --lazy /sys/kernel/tracing /sys/kernel/debug");
    assert_explains(briefly(&["count", "vfs_read"]), &["mount -t tracefs"]);
}

#[test]
fn a_kernel_without_kprobes() {
    // An instance's folder is a real tracefs that has no kprobe_events.
    let (root, instance) = (tracefs::ROOT, tracefs::path("instances/bare"));
    vm::hide("/sys/kernel/debug");
    sh(&format!("mkdir {instance}; mount --bind {instance} {root}"));
    assert_explains(briefly(&["count", "vfs_read"]), &["CONFIG_KPROBE_EVENTS"]);
    sh(&format!("umount {root}; rmdir {instance}"));
}
