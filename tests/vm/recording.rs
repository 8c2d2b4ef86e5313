//! Making a recording, and replaying it through another recipe.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use probebox_tests::guest::Guest;
use probebox_tests::guest::steps::{ask, request, stream};
use probebox_tests::{Signal, command, probebox, read, sh, vm, wait_until, workload, write};

const GETSID: &str = "__x64_sys_getsid";

#[test]
fn a_recording_is_private_and_overwrites_nothing() {
    let record = |place| {
        probebox([
            "run",
            "--record",
            "/tmp/private",
            "-c",
            "true",
            "count",
            place,
        ])
    };
    record("no_such_function").fails(1, &["no_such_function"]);
    assert!(
        !fs::exists("/tmp/private").unwrap(),
        "a run that never began leaves no file"
    );
    record(GETSID).succeeds();
    assert_eq!(
        fs::metadata("/tmp/private").unwrap().permissions().mode() & 0o777,
        0o600
    );
    write("/tmp/private", "precious");
    record(GETSID).fails(1, &["/tmp/private exists already"]);
    assert_eq!(read("/tmp/private"), "precious");
}

#[test]
fn the_recording_of_a_killed_run_replays_up_to_the_kill() {
    let mut run = probebox(["run", "--json", "--record", "/tmp/killed", "trace", GETSID])
        .spawn()
        .armed();
    workload("getsids 25");
    run.wait_for("the events are printed", |run| {
        run.stdout().matches("\"event\"").count() == 25
    });
    run.signal(Signal::KILL);
    run.wait();
    let replayed = probebox(["replay", "--json", "/tmp/killed"])
        .succeeds()
        .said(&["cut short"]);
    assert_eq!(replayed.json("event").len(), 25, "{replayed}");
    assert_eq!(replayed.summary()["stopped"], "truncated");
    wait_until("the janitor is done", || {
        !sh("cat /sys/kernel/tracing/dynamic_events; ls /sys/kernel/tracing/instances")
            .contains("probebox")
    });
}

#[test]
fn a_full_disk_cuts_the_recording_and_not_the_run() {
    vm::load_test_module();
    sh("mkdir -p /tmp/small && mount -t tmpfs -o size=256k small /tmp/small");
    let run = probebox([
        "run",
        "--json",
        "--record",
        "/tmp/small/full",
        "-c",
        "workload call plain 60000",
    ])
    .args(["trace", "pbtest_plain round"])
    .fails(1, &["cut short", "No space left"]);
    assert_eq!(run.json("event").len(), 60000);
    let replayed = probebox(["replay", "--json", "/tmp/small/full"])
        .succeeds()
        .said(&["cut short"]);
    let events = replayed.json("event");
    assert!(!events.is_empty() && run.json("event").starts_with(&events));
}

#[test]
fn another_recipe_gets_the_recorded_events_and_is_told_what_was_not_recorded() {
    let record = |file, recipe| {
        probebox([
            "run",
            "--record",
            file,
            "-c",
            "workload getsids 30",
            recipe,
            GETSID,
        ])
        .succeeds();
    };
    record("/tmp/streamed", "trace");
    let counted = probebox(["replay", "--json", "/tmp/streamed", "count"]).succeeds();
    assert_eq!(counted.count(GETSID), 30, "{counted}");
    probebox(["replay", "/tmp/streamed", "latency"]).fails(1, &["not recorded", "with pairing"]);

    record("/tmp/tallied", "count");
    probebox(["replay", "/tmp/tallied", "trace"]).fails(1, &["not recorded", "tally"]);
}

#[test]
fn a_replay_has_the_unfinished_calls_of_a_probe_that_finish_removes() {
    let paired =
        request("__x64_sys_clock_nanosleep") + "(call $pair (global.get $request))" + &stream();
    let print_unfinished = |probe| {
        ask("unfinished", probe)
            + "(call $print-events (i32.load (i32.const 20)) (i32.const 0) (i32.const 0) (i32.const 0))
               (call $drop-batch (i32.load (i32.const 20)))"
    };
    let [first, second] = ["(i32.const 0)", "(i32.const 1)"];
    let recipe = Guest {
        finish: print_unfinished(first) + &ask("remove", second) + &print_unfinished(second),
        ..Guest::starting(paired.repeat(2))
    };
    let run = probebox([
        "run",
        "--json",
        "--allow",
        "probe=*",
        "--record",
        "/tmp/unfinished",
    ]);
    let recipe = recipe.build();
    let run = run.args([&recipe]).spawn().armed();
    let sleeper = command("sleep", ["1000"]).spawn();
    wait_until("it sleeps", || sleeper.is_asleep());
    let events = run.stop().json("event");
    assert_eq!(
        events
            .iter()
            .filter(|it| it["pid"] == sleeper.pid())
            .count(),
        2
    );
    let replay = probebox(["replay", "--json", "/tmp/unfinished"]).succeeds();
    assert_eq!(replay.json("event"), events);
}
