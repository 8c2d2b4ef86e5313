//! Budgets that hold while the recipe or the output is stuck.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use probebox_tests::guest::Guest;
use probebox_tests::guest::steps::*;
use probebox_tests::{Output, command, read, tracefs, wait_until, workload};
use rustix::process::{Pid, Signal, kill_process};

use super::{GETSID, PATIENT, REFUSED, Trial};

/// The promise is a second. This leaves room for an emulated machine that shares its processors.
const MARGIN: Duration = Duration::from_secs(20);
const GRANT: &str = "--allow probe=*";
const COLD: &str = "__x64_sys_getpgid";

fn guest(events: String) -> Guest {
    Guest {
        events,
        ..Guest::starting(trace(COLD, &[]) + &trace(GETSID, &[]))
    }
}

/// More than a pipe holds.
fn flooding() -> Guest {
    guest("(call $print (call $letters (i32.const 200_000)))".into())
}

fn assert_recording_stops() {
    let started = Instant::now();
    wait_until("recording stops", || {
        assert!(started.elapsed() < MARGIN, "recording goes on");
        let mut instances = tracefs::instances();
        // That one follows processes, and has no probes.
        instances.retain(|name| !name.ends_with("_tasks"));
        let off =
            |name: &String| read(tracefs::path(&format!("instances/{name}/tracing_on"))) == "0\n";
        !instances.is_empty() && instances.iter().all(off)
    });
    println!("recording stopped after {:?}", started.elapsed());
}

fn overload() {
    workload("getsids 1");
    let _load = command("workload", ["forever", "getsids", "1000"]).spawn();
    assert_recording_stops();
    wait_until("the hot site is disarmed", || {
        !read(tracefs::path("enabled_functions")).contains(GETSID)
    });
}

#[track_caller]
fn assert_names_the_hot_site(output: Output) {
    let output = output.said(&["hit-rate budget", GETSID]);
    assert!(
        !output.status.success() && !output.stderr.contains(COLD),
        "{output}"
    );
}

#[test]
fn too_many_hits_stop_the_recording_while_the_recipe_is_stuck() {
    let trial = Trial::new(guest(SPIN.into()), PATIENT);
    let run = trial.armed(&format!("{GRANT} --max-rate 100"));
    let worker = run.child("__worker");
    overload();
    // Instead of waiting out the call time.
    let _ = kill_process(Pid::from_raw(worker.cast_signed()).unwrap(), Signal::KILL);
    assert_names_the_hot_site(run.wait());
}

#[test]
fn too_many_hits_stop_the_recording_while_the_output_is_stuck() {
    let trial = Trial::new(flooding(), PATIENT);
    let (mut reader, writer) = io::pipe().unwrap();
    let run = trial
        .command(&format!("{GRANT} --max-rate 100"))
        .stdout(writer)
        .spawn()
        .armed();
    overload();
    reader.read_to_end(&mut Vec::new()).unwrap();
    assert_names_the_hot_site(run.wait().exited(REFUSED));
}

#[test]
fn the_run_time_limit_holds_while_the_output_is_stuck() {
    let start = trace(GETSID, &[]) + "(call $tick-every (i64.const 1))";
    let guest = Guest {
        tick: flooding().events,
        ..Guest::starting(start)
    };
    // The output is stuck for longer than a call may take.
    let trial = Trial::new(
        guest,
        "[budgets]\nmax-run-time = '3s'\nmax-call-time = '2s'",
    );
    let (mut reader, writer) = io::pipe().unwrap();
    let run = trial.command(GRANT).stdout(writer).spawn().armed();
    assert_recording_stops();
    reader.read_to_end(&mut Vec::new()).unwrap();
    run.wait().exited(REFUSED).said(&["max-run-time"]);
}

#[test]
fn the_run_time_limit_holds_while_the_recipe_is_stuck() {
    let start = trace(GETSID, &[]) + "(call $tick-every (i64.const 1))";
    let guest = Guest {
        tick: SPIN.into(),
        ..Guest::starting(start)
    };
    let trial = Trial::new(guest, &format!("{PATIENT}\nmax-run-time = '1s'"));
    let run = trial.armed(GRANT);
    assert_recording_stops();
    run.signal(Signal::KILL);
    wait_until("the janitor has cleaned up", || {
        tracefs::instances().is_empty() && tracefs::definitions().is_empty()
    });
}
