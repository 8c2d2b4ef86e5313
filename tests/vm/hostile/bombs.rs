//! Recipes that behave until their probes are armed.

use std::process::Stdio;

use probebox_tests::guest::Guest;
use probebox_tests::guest::steps::*;
use probebox_tests::{Output, workload};

use super::{FAILED, GETSID, PATIENT, REFUSED, Trial};

/// Enough for `start` on a busy machine.
const HASTY: &str = "[budgets]\nmax-call-time = '2s'";
const GRANT: &str = "--allow probe=__x64_sys_getsid";

fn tracing() -> Guest {
    Guest::starting(trace(GETSID, &[]))
}

fn ticking(tick: String) -> Guest {
    let start = trace(GETSID, &[]) + "(call $tick-every (i64.const 1))";
    Guest {
        tick,
        ..Guest::starting(start)
    }
}

fn after_calls(guest: Guest, lines: &str, options: &str, calls: u32) -> Output {
    let trial = Trial::new(guest, lines);
    let run = trial
        .command(&format!("{GRANT} {options}"))
        .stdout(Stdio::null())
        .spawn()
        .armed();
    workload(&format!("getsids {calls}"));
    run.wait()
}

#[test]
fn an_endless_loop_in_events_is_stopped() {
    let output = after_calls(
        Guest {
            events: SPIN.into(),
            ..tracing()
        },
        HASTY,
        "",
        1,
    );
    output.exited(REFUSED).said(&["call time limit"]);
}

#[test]
fn an_endless_loop_in_tick_is_stopped() {
    Trial::new(ticking(SPIN.into()), HASTY)
        .command(GRANT)
        .fails(REFUSED, &["tracing ", "call time limit"]);
}

#[test]
fn an_endless_loop_in_finish_is_stopped() {
    let guest = Guest {
        finish: SPIN.into(),
        ..ticking("(call $stop)".into())
    };
    Trial::new(guest, HASTY)
        .command(GRANT)
        .fails(REFUSED, &["tracing ", "call time limit"]);
}

#[test]
fn printing_one_batch_for_ever_is_stopped() {
    let events = forever(
        "(call $print-events (local.get $batch) (i32.const 0) (i32.const 0) (i32.const 0))",
    );
    after_calls(
        Guest {
            events,
            ..tracing()
        },
        PATIENT,
        "",
        1,
    )
    .exited(REFUSED)
    .said(&["output limit"]);
}

#[test]
fn a_forged_event_position_is_refused() {
    let positions = "(call $repeat (i32.const 77777) (i32.const 0) (i32.const 1))";
    let events = format!("(call $print-events (local.get $batch) (i32.const 1) {positions})");
    after_calls(
        Guest {
            events,
            ..tracing()
        },
        PATIENT,
        "",
        1,
    )
    .exited(FAILED)
    .said(&["past the end of a batch"]);
}

#[test]
fn a_tally_with_ever_new_keys_is_stopped() {
    let guest = Guest::starting(request(GETSID) + &tally("$time", None));
    let output = after_calls(guest, PATIENT, "--max-memory 1MiB", 20_000);
    output.exited(REFUSED).said(&["tallies", "--max-memory"]);
}

#[test]
fn registering_at_every_tick_is_stopped() {
    let trial = Trial::new(ticking(stream()), PATIENT);
    trial
        .command(&format!("{GRANT} --max-sites 3"))
        .fails(REFUSED, &["tracing ", "--max-sites"]);
}

#[test]
fn a_probe_outside_the_grant_is_refused_later_in_the_run_too() {
    let trial = Trial::new(ticking(trace("vfs_read", &[])), PATIENT);
    let output = trial
        .command(GRANT)
        .fails(REFUSED, &["tracing ", "--allow", "vfs_read"]);
    assert_eq!(output.summary()["sites"], 1, "{output}");
}
