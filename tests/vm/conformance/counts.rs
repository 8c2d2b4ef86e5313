//! Every mechanism, under every scope, counts a seeded workload exactly.

use probebox_tests::guest::steps::trace;
use probebox_tests::guest::{Guest, policy};

use super::*;

/// The words of a run, and how many of its sites each call passes.
fn jobs() -> Vec<(String, u64)> {
    let tracepoint = "tracepoint:syscalls:sys_enter_tee";
    let mut jobs = vec![
        (format!("count {TEE}"), 1),
        (format!("--mechanism ftrace count {TEE}"), 1),
        (
            format!("--mechanism kprobe count {TEE} {TEE}%return {tracepoint} {LIBC}:tee"),
            4,
        ),
        (format!("trace --filter len>0 {TEE} {tracepoint}"), 2),
        (format!("count --by len {TEE} {tracepoint}"), 2),
        (format!("latency {TEE} {LIBC}:tee"), 2),
    ];
    if has_fprobes() {
        jobs.push((format!("--mechanism fprobe count {TEE}"), 1));
        jobs.push((format!("--mechanism fprobe latency {TEE}"), 1));
    }
    jobs
}

fn mix(seed: u64, inside: &str) -> String {
    format!(
        "workload mix {seed} {} {}",
        cgroup(inside),
        cgroup("elsewhere")
    )
}

/// How many calls a `mix` says that it made: in all, and inside its cgroup.
fn made(printed: &str) -> [u64; 2] {
    let line = printed.lines().find_map(|line| line.strip_prefix("made "));
    let (all, inside) = line
        .expect("the workload has finished")
        .split_once(' ')
        .unwrap();
    [all, inside].map(|calls| calls.parse().unwrap())
}

/// Runs a subject beside an outsider. `calls` picks the right count from what the two made.
fn check(seed: u64, scope: impl Fn(u32) -> String, calls: impl Fn([u64; 2], u64) -> u64) {
    let (start, end) = (Gate::closed(), Gate::closed());
    let mut subject = start.spawn(&format!("{}; {}", mix(seed, "traced"), end.before("true")));
    let outsider = start.spawn(&mix(seed + 100, "traced-too"));
    let scope = scope(subject.pid());
    let runs = arm_all(
        jobs()
            .iter()
            .map(|(words, _)| format!("--strict {scope}{words}")),
    );
    start.open();
    subject.wait_for("the workload ends", |it| it.stdout().ends_with('\n'));
    let calls = calls(
        made(&subject.stdout()),
        made(&outsider.wait().exited(0).stdout)[0],
    );
    for (output, (_, sites)) in stop_all(runs).iter().zip(jobs()) {
        assert_eq!(whole_account(output), [sites * calls, 0, 0, 0], "{output}");
    }
}

#[test]
fn the_whole_machine() {
    check(1, |_| String::new(), |[all, _], outsider| all + outsider);
}

#[test]
fn a_process_and_its_children() {
    check(2, |pid| format!("-p {pid} "), |[all, _], _| all);
}

#[test]
fn a_cgroup_that_tasks_join_and_leave() {
    check(
        3,
        |_| format!("--cgroup {} ", cgroup("traced")),
        |[_, inside], _| inside,
    );
}

#[test]
fn a_cgroup_of_the_older_kind() {
    let top = "/tmp/hierarchy";
    sh(&format!(
        "mkdir -p {top}; mount -t cgroup -o none,name=old old {top}; mkdir -p {top}/in {top}/out"
    ));
    let run = run(&format!("--cgroup {top}/in count {TEE}"))
        .spawn()
        .armed();
    sh(&format!(
        "echo 0 >{top}/in/tasks; workload forks 3; echo $$ >{top}/out/tasks; workload tees 100"
    ));
    sh(&format!(
        "echo $$ >{top}/in/cgroup.procs; exec workload thread-exec tees 7"
    ));
    assert_eq!(whole_account(&run.stop()), [10, 0, 0, 0]);
}

#[test]
fn a_command() {
    let _outsider = command("sh", ["-c", "while workload tees 5; do sleep 0.2; done"]).spawn();
    for (seed, (words, sites)) in (4..).zip(jobs()).take(3) {
        let traced = run("--strict -c").args([mix(seed, "traced")]);
        let output = traced.args(words.split(' ')).succeeds();
        let calls = made(&output.stderr)[0];
        assert_eq!(whole_account(&output), [sites * calls, 0, 0, 0], "{output}");
    }
}

#[test]
fn processes_that_reuse_ids() {
    // Ids wrap round to 300, so probebox's own must be above that to be met again.
    write("/proc/sys/kernel/pid_max", "400");
    write("/proc/sys/kernel/ns_last_pid", "300");
    for recipe in ["count", "trace"] {
        let output = run("--strict -a -c")
            .args(["workload forks 250", recipe, TEE])
            .succeeds();
        assert_eq!(whole_account(&output), [250, 0, 0, 0], "{output}");
    }
}

#[test]
fn calls_of_coroutines_that_take_turns() {
    let step = "/usr/local/bin/workload:coroutine_step";
    let output = run("--strict -c")
        .args(["workload coroutines", "latency", step])
        .succeeds();
    assert_eq!(whole_account(&output), [10, 0, 0, 0], "{output}");
}

#[test]
fn an_exec_that_gives_its_thread_another_id() {
    let script = "exec workload thread-exec tees 0";
    let output = run("--strict -c")
        .args([script, "latency", "__x64_sys_execve"])
        .succeeds();
    // The shell, the workload, and the workload again.
    assert_eq!(whole_account(&output), [3, 0, 0, 0], "{output}");
}

#[test]
fn aliases_of_one_function() {
    let folder = "/sys/devices/system/cpu/vulnerabilities";
    let hits = |mechanism| {
        let script = format!("cat {folder}/* >/dev/null");
        let words = ["--mechanism", mechanism, "trace", "cpu_show_* buf"];
        account(&run("-c").args([script]).args(words).succeeds())
    };
    let by_kprobes = hits("kprobe");
    assert!(by_kprobes[0] >= fs::read_dir(folder).unwrap().count() as u64);
    assert_eq!(
        hits(if has_fprobes() { "fprobe" } else { "auto" }),
        by_kprobes
    );
}

#[test]
fn a_recipe_that_stalls_for_longer_than_the_kernels_buffers_last() {
    let recipe = Guest::starting(trace("do_sys_openat2", &["filename:ustring"])).build();
    let patient = policy("[budgets]\nmax-call-time = '300s'");
    let gate = Gate::closed();
    // Each record takes a page, and a CPU's buffer has 8,192 pages at most.
    let (opens, last) = (
        12_000,
        std::thread::available_parallelism().unwrap().get() - 1,
    );
    let flood = |cpu| {
        format!(
            "taskset -c {cpu} workload opens {opens} {}",
            "/".repeat(3000)
        )
    };
    let mut subject = gate.spawn(&format!(
        "{}; {}; echo done; exec sleep 1000",
        flood(0),
        flood(last)
    ));
    let grants = "--allow probe=* --allow values --allow user-memory";
    let run = run(&format!(
        "-p {} {grants} --policy {}",
        subject.pid(),
        patient.path()
    ));
    let run = run.args([&recipe]).spawn().armed();
    let worker = run.child("__worker");
    sh(&format!("kill -STOP {worker}"));
    gate.open();
    wait_until_quiet(&mut subject);
    sh(&format!("kill -CONT {worker}"));
    let output = run.stop();
    let [hits, lost, missed] = account(&output);
    // The loader makes a few more.
    assert!(hits >= 2 * opens && [lost, missed] == [0, 0], "{output}");
}
