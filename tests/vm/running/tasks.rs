//! Whose hits are delivered, and under which name.

use std::{process, thread};

use probebox_tests::tracefs;
use probebox_tests::{read, wait_until};

use super::*;

fn identity(event: &Value) -> (u64, u64, String) {
    (
        number(&event["pid"]),
        number(&event["tid"]),
        event["comm"].as_str().unwrap().into(),
    )
}

#[test]
fn each_hit_names_its_task_as_it_was_then_though_it_is_gone_or_renamed() {
    let run = run(&format!("trace {GETSID}")).spawn().armed();
    // Nothing is read until all these tasks have ended.
    run.signal(probebox_tests::Signal::STOP);
    let mut expected = Vec::new();
    for _ in 0..3 {
        let child = command("sh", ["-c", "exec workload getsids 1"]).spawn();
        expected.push((
            child.pid().into(),
            child.pid().into(),
            "workload".to_owned(),
        ));
        child.wait().exited(0);
    }
    let renamed = || {
        [c"first name", c"second name"].map(|name| {
            rustix::thread::set_name(name).unwrap();
            rustix::process::getsid(None).unwrap();
            let tid = rustix::thread::gettid().as_raw_nonzero().get() as u64;
            (process::id().into(), tid, name.to_str().unwrap().to_owned())
        })
    };
    expected.extend(thread::spawn(renamed).join().unwrap());
    run.signal(probebox_tests::Signal::CONT);
    assert_eq!(
        run.stop()
            .json("event")
            .iter()
            .map(identity)
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn a_switch_to_the_traced_process_is_not_counted_as_its_call() {
    let subject = command("sleep", ["inf"]).spawn();
    let reaches = |state: &str| {
        let stat = format!("/proc/{}/stat", subject.pid());
        wait_until("it settles", || {
            read(&stat).contains(&format!("(sleep) {state}"))
        });
    };
    reaches("S");
    let function = "switch_mm_irqs_off";
    let switches_out = || -> u64 {
        let status = read(format!("/proc/{}/status", subject.pid()));
        let counts = status
            .lines()
            .filter_map(|it| it.split_once("ctxt_switches:\t"));
        counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum()
    };
    let before = switches_out();
    // It shares a kprobe event with a function that the kernel could count alone.
    let start = |mechanism| {
        let words = format!(
            "--mechanism {mechanism} -p {} count {GETSID} {function}",
            subject.pid()
        );
        run(&words).spawn().armed()
    };
    let kprobe = start("kprobe");
    let instance = tracefs::path(&format!("instances/{}", tracefs::instances()[0]));
    let tracer = start("ftrace");
    for _ in 0..10 {
        subject.signal(probebox_tests::Signal::STOP);
        reaches("T");
        subject.signal(probebox_tests::Signal::CONT);
        reaches("S");
    }
    // What the kernel let through is what it would have counted.
    wait_until("the kernel passes such a call", || {
        (0..2).any(|cpu| {
            !read(format!("{instance}/per_cpu/cpu{cpu}/stats")).contains("read events: 0")
        })
    });
    assert_eq!(kprobe.stop().count(function), 0);
    // The tracer also sees the calls that the process makes itself, on its way out.
    assert!(tracer.stop().count(function) <= switches_out() - before);
}

#[test]
fn probebox_does_not_count_its_own_calls() {
    // The watchdog opens /proc/stat several times a second.
    let run = run("--mechanism kprobe count stat_open").spawn().armed();
    let calls = || {
        read(tracefs::path("kprobe_profile"))
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = calls();
    wait_until("probebox calls it", || calls() > before);
    read("/proc/stat");
    assert_eq!(run.stop().count("stat_open"), 1);

    let tracer = super::run("--duration 1s --mechanism ftrace count stat_open");
    assert_eq!(tracer.succeeds().count("stat_open"), 0);
}

/// `probebox run --json` in a new pid namespace, with or without a /proc of its own.
fn run_nested(own_proc: bool) -> Cmd {
    command("unshare", ["--pid", "--fork"])
        .args(own_proc.then_some("--mount-proc"))
        .args(["probebox", "run", "--json"])
}

#[test]
fn inside_a_pid_namespace_what_cannot_be_named_is_refused() {
    run_nested(true)
        .args(["-c", "true", "stacks", "libc:exit"])
        .fails(1, &["pid namespace", "stacks"]);
    run_nested(true)
        .args(["trace", GETSID])
        .fails(1, &["pid namespace", "-p or -c"]);
}

#[test]
fn eight_runs_at_once_from_several_namespaces_each_see_just_their_own_command() {
    let gate = Gate::closed();
    let start = |n: u64| {
        let start = if n < 3 {
            run_nested(n < 2)
        } else {
            probebox(["run", "--json"])
        };
        let (mechanism, recipe) = [
            ("kprobe", "trace"),
            ("ftrace", "count"),
            ("kprobe", "count"),
        ][n as usize % 3];
        let script = gate.before(&format!("workload getsids {}", 100 + n));
        start
            .args(["--mechanism", mechanism, "-c", &script, recipe, GETSID])
            .spawn()
    };
    let runs: Vec<Running> = (0..8).map(start).collect();
    let runs: Vec<Running> = runs.into_iter().map(Running::armed).collect();
    command(
        "unshare",
        ["--pid", "--fork", "--mount-proc", "probebox", "clean"],
    )
    .succeeds();
    gate.open();
    for (run, calls) in runs.into_iter().zip(100..) {
        let output = run.wait().exited(0);
        assert_eq!(account(&output), [calls, 0, 0], "{output}");
        assert!(
            output
                .json("event")
                .iter()
                .all(|event| event["comm"] == "workload" && event["pid"] == event["tid"])
        );
    }
}
