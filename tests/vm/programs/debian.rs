//! Debian's own programs and libraries, by path and by short name.

use std::io::pipe;

use probebox_tests::tracefs::Snapshot;
use probebox_tests::{Output, Signal, command, probebox, sh, vm, workload, write};
use serde_json::{Value, json};

use super::{LIBC, values_of};

const ALLOCATIONS: &str = "workload allocations 50 4242";
const ITS_SUM: &str = "212100\n";
const ITS_SIZE: [&str; 2] = ["--filter", "bytes == 4242"];

/// Under `--json`, a command's output goes to standard error.
#[track_caller]
fn run_on(line: &str, args: &[&str]) -> Output {
    let run = probebox(["run", "--json", "-c", line])
        .args(args)
        .succeeds();
    assert!(!run.stderr.contains("the command ended with"), "{run}");
    run
}

fn calls_timed(run: &Output) -> u64 {
    run.rows("latency")[0]["calls"].as_u64().unwrap()
}

#[test]
fn latency_times_every_malloc_with_and_without_debug_files() {
    let filtered = [&["latency", "libc:malloc"], &ITS_SIZE[..]].concat();
    assert_eq!(
        calls_timed(&run_on(ALLOCATIONS, &filtered).said(&[ITS_SUM])),
        50
    );

    vm::hide_debug_package();
    let [few, many] = [ALLOCATIONS, "workload allocations 90 4242"]
        .map(|line| calls_timed(&run_on(line, &["latency", "libc:malloc"])));
    assert_eq!(many - few, 40);
}

#[test]
fn trace_reads_a_stripped_programs_string_and_a_markers() {
    let script = "bash -c 'first=1; echo $first$second'";
    let definition = "/bin/bash:find_variable name=+0(%di):string";
    let run = run_on(script, &["--allow", "raw", "trace", definition]).said(&["1\n"]);
    let names = values_of(&run, "name");
    assert!(
        names.contains(&json!("first")) && names.contains(&json!("second")),
        "{run}"
    );

    let definition = "/usr/bin/python3:usdt:python:import__find__load__start name=arg1:string";
    let script = "/usr/bin/python3 -S -c 'import colorsys; print(colorsys.ONE_THIRD)'";
    let run = run_on(script, &["trace", definition]).said(&["0.3333333333333333\n"]);
    assert_eq!(
        values_of(&run, "name").last(),
        Some(&json!("colorsys")),
        "{run}"
    );
}

#[test]
fn a_long_string_is_marked_as_cut_and_loses_no_hit() {
    let lengths = [1, 511, 512, 4090, 9000];
    let line = lengths.map(|length| format!("workload opens 1 {};", "x".repeat(length)));
    let run = run_on(
        &line.concat(),
        &[
            "trace",
            "--filter",
            "file ~ 'x*'",
            "libc:open64 file:string",
        ],
    );
    let shown = lengths.map(|length| match length {
        ..512 => json!("x".repeat(length)),
        _ => json!("x".repeat(512) + "…"),
    });
    assert_eq!(values_of(&run, "file"), shown);
}

#[test]
fn kernel_and_program_hits_share_a_timeline() {
    let run = run_on(
        "workload getsids 1; perl -e 'syscall(124, 0) for 1..3'",
        &["trace", "libc:syscall", "__x64_sys_getsid"],
    );
    let function = |event: &Value| event["function"].as_str().unwrap().to_owned();
    let order: Vec<_> = run.json("event").iter().map(function).collect();
    let round = "syscall __x64_sys_getsid";
    assert_eq!(
        order.join(" "),
        format!("__x64_sys_getsid {round} {round} {round}")
    );
}

#[test]
fn only_the_traced_process_counts_and_its_library_outlives_an_upgrade() {
    sh(&format!("mkdir /tmp/old; cp {LIBC} /tmp/old"));
    let (cue, go) = pipe().unwrap();
    let start = |cue: std::process::Stdio| {
        let waiting = command("workload", "on-cue allocations 50 4242".split(' '));
        waiting
            .env("LD_LIBRARY_PATH", "/tmp/old")
            .stdin(cue)
            .spawn()
    };
    let mut both = [cue.try_clone().unwrap(), cue].map(|cue| start(cue.into()));
    for waiting in &mut both {
        waiting.wait_for("it has its libc", |it| super::is_reading(it.pid()));
    }
    sh(&format!("rm /tmp/old/libc.so.6; cp {LIBC} /tmp/old"));

    let pid = both[0].pid().to_string();
    let runs = ["libc:malloc", "/tmp/old/libc.so.6:malloc"].map(|place| {
        probebox(["run", "--json", "-p", &pid, "count", place])
            .args(ITS_SIZE)
            .spawn()
            .armed()
    });
    workload("allocations 7 4242");
    drop(go);
    for waiting in both {
        assert_eq!(waiting.wait().exited(0).stdout, ITS_SUM);
    }
    for run in runs {
        assert_eq!(run.wait().exited(0).count("malloc"), 50);
    }
    sh("rm -r /tmp/old");
}

#[test]
fn a_short_name_follows_the_commands_own_search_path_or_says_that_it_did_not() {
    sh(&format!("mkdir /tmp/other; cp {LIBC} /tmp/other"));
    let count = [&["count", "libc:malloc"], &ITS_SIZE[..]].concat();
    let line = format!("LD_LIBRARY_PATH=/tmp/other {ALLOCATIONS}");
    let run = probebox(["run", "--json", "-c", &line])
        .args(&count)
        .succeeds();
    assert_eq!(run.count("malloc"), 50, "{run}");

    write("/tmp/other/script", line);
    let run = probebox(["run", "-c", "sh /tmp/other/script"])
        .args(&count)
        .succeeds();
    run.said(&["/tmp/other/libc.so.6 that is not probed"]);
    probebox(["run", "count", "libc:malloc"]).fails(1, &["give its path"]);
    sh("rm -r /tmp/other");
}

#[test]
fn a_stack_is_whole_without_frame_pointers_though_its_process_is_gone() {
    let stacks_at = |place| {
        let args = ["trace", "--stack", "--limit", "1", place];
        let run = run_on("workload allocations 1 4242", &args);
        let stack = &values_of(&run, "$callers")[0];
        let names = stack.as_array().unwrap_or_else(|| panic!("{run}")).iter();
        names
            .map(|name| name.as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    for place in [
        "workload:workload::allocate",
        "workload:workload::allocate%return",
    ] {
        let stack = stacks_at(place);
        assert_eq!(stack[..2], ["workload::allocate", "workload::allocations"]);
        assert!(
            stack.iter().any(|name| name == "workload::main"),
            "{stack:?}"
        );
        assert!(
            stack[stack.len() - 2].starts_with("__libc_start_main"),
            "{stack:?}"
        );
        assert_eq!(stack[stack.len() - 1], "_start");
    }

    let folded = probebox([
        "run",
        "-c",
        "workload allocations 50 4242 >&2",
        "stacks",
        "--format",
        "folded",
        "libc:malloc",
    ])
    .args(ITS_SIZE)
    .succeeds();
    let line = folded.stdout.trim_end();
    assert!(
        line.starts_with("_start;")
            && line.contains(";workload::allocations;workload::allocate;")
            && line.ends_with(";malloc 50"),
        "{folded}"
    );
}

#[test]
fn probeboxs_own_calls_are_left_out() {
    let place = format!("{LIBC}:realloc");
    let run = |recipe| probebox(["run", "--json", "--duration", "1s", recipe, &place]).succeeds();
    assert_eq!(run("count").count("realloc"), 0);
    assert_eq!(run("trace").json("event"), [] as [Value; 0]);
}

#[test]
fn a_failed_open_is_not_taken_for_eperm() {
    let run = run_on("workload opens 3 /absent", &["errors", "libc:open64"]);
    let rows = run.rows("errors");
    assert_eq!(
        (&rows[0]["error"], &rows[0]["count"]),
        (&json!("-1"), &json!(3)),
        "{run}"
    );
}

#[test]
fn a_flood_of_uprobe_hits_ends_the_run_and_the_commands_children() {
    let flood = "workload forever allocations 100000 5 >/dev/null";
    let run = probebox([
        "run",
        "-c",
        flood,
        "--max-rate",
        "100",
        "count",
        "libc:malloc",
    ]);
    run.fails(3, &["rate limit", "malloc"]);
}

#[test]
fn a_killed_runs_uprobes_go() {
    let before = Snapshot::take();
    let run = probebox([
        "run",
        "-c",
        "exec sleep 600 >&- 2>&-",
        "latency",
        "libc:malloc",
    ]);
    let run = run.spawn().armed();
    run.signal(Signal::KILL);
    before.wait_until_restored();
}

#[test]
fn perf_records_a_persistent_probe_in_a_program() {
    let place = format!("{LIBC}:malloc bytes");
    probebox(["add", "--name", "allocation", &place]).succeeds();
    let counted = sh(&format!(
        "perf stat -x, -e probebox:allocation --filter 'bytes == 4242' {ALLOCATIONS} 2>&1"
    ));
    probebox(["del", "allocation"]).succeeds();
    assert!(counted.starts_with(&format!("{ITS_SUM}50,")), "{counted}");
}
