//! Whose calls a run sees, and for how long.

use std::io;
use std::time::{Duration, Instant};

use probebox_tests::{command, workload};

use super::{GETSID, count_getsids};

/// The count when a command's child makes 7 calls and another process makes 100.
fn count_around_a_command(options: &[&str]) -> u64 {
    let (cue, give_cue) = io::pipe().unwrap();
    let options = [options, &["-c", "workload on-cue getsids 7; echo done"]].concat();
    let run = count_getsids(&options).stdin(cue).spawn().armed();
    workload("getsids 100");
    drop(give_cue);
    // With --json the command's output goes to standard error.
    run.wait().exited(0).said(&["done\n"]).count(GETSID)
}

#[test]
fn a_command_is_traced_with_its_children_and_nothing_else() {
    assert_eq!(count_around_a_command(&[]), 7);
}

#[test]
fn with_a_the_whole_machine_is_traced_while_the_command_runs() {
    assert_eq!(count_around_a_command(&["-a"]), 107);
}

#[test]
fn a_process_is_traced_with_its_later_children_until_it_ends() {
    let (cue, give_cue) = io::pipe().unwrap();
    let script = "read cue; workload getsids 7; exec workload getsids 20";
    let process = command("sh", ["-c", script]).stdin(cue).spawn();
    let run = count_getsids(&["-p", &process.pid().to_string()])
        .spawn()
        .armed();
    workload("getsids 100");
    drop(give_cue);
    process.wait().exited(0);
    let run = run.wait().exited(0);
    assert_eq!(run.count(GETSID), 27, "{run}");
    assert_eq!(run.summary()["stopped"], "process");
}

#[test]
fn a_run_ends_by_itself_after_its_duration() {
    let start = Instant::now();
    let run = count_getsids(&["--duration", "1500ms"]).succeeds();
    assert!(start.elapsed() >= Duration::from_millis(1500));
    assert_eq!(run.summary()["stopped"], "duration");
}
