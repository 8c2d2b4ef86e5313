//! However a run ends, its own probes go and another tool's stay.

use std::io::{self, BufRead, BufReader};

use probebox_tests::guest::{Guest, steps};
use probebox_tests::tracefs::{ForeignProbe, Snapshot};
use probebox_tests::{Cmd, Running, Signal, probebox, workload};

use super::{GETSID, count_getsids};

/// Arms `run` beside another tool's probe on the same function, and lets `end` end it.
#[track_caller]
fn assert_cleans_up(run: Cmd, end: impl FnOnce(Running, &Snapshot)) {
    let foreign = ForeignProbe::arm();
    let before = Snapshot::take();
    let run = run.spawn().armed();
    assert_ne!(Snapshot::take(), before, "the run has armed nothing");
    end(run, &before);
    before.assert_unchanged();
    foreign.assert_working();
}

/// Entries and a return, so that the run has more than one kind of thing to remove.
fn mixed_probes() -> Cmd {
    count_getsids(&[]).args(["__x64_sys_getpgid%return"])
}

#[track_caller]
fn assert_ends_normally_on(signal: Signal) {
    assert_cleans_up(mixed_probes(), |run, _| {
        workload("getsids 5");
        run.signal_group(signal);
        let run = run.wait().exited(0);
        assert_eq!(run.count(GETSID), 5, "{run}");
        assert_eq!(run.summary()["stopped"], "signal");
    });
}

#[test]
fn sigint() {
    assert_ends_normally_on(Signal::INT);
}

#[test]
fn sigterm() {
    assert_ends_normally_on(Signal::TERM);
}

#[test]
fn sighup() {
    assert_ends_normally_on(Signal::HUP);
}

#[test]
fn sigkill_of_the_whole_process_group() {
    assert_cleans_up(mixed_probes(), |run, before| {
        run.signal_group(Signal::KILL);
        before.wait_until_restored();
    });
}

#[test]
fn the_end_of_the_command() {
    let (cue, give_cue) = io::pipe().unwrap();
    let run = count_getsids(&["-c", "workload on-cue getsids 5"]).stdin(cue);
    assert_cleans_up(run, |run, _| {
        drop(give_cue);
        let run = run.wait().exited(0);
        assert_eq!(run.count(GETSID), 5, "{run}");
        assert_eq!(run.summary()["stopped"], "command");
    });
}

#[test]
fn a_trap_in_the_recipe() {
    let recipe = Guest {
        events: "unreachable".into(),
        ..Guest::starting(steps::trace(GETSID, &[]))
    }
    .build();
    let run = probebox(["run", "--allow", "probe=*", recipe.path()]);
    assert_cleans_up(run, |run, _| {
        workload("getsids 1");
        run.wait().exited(1).said(&["unreachable"]);
    });
}

#[test]
fn a_closed_pipe() {
    let (reader, writer) = io::pipe().unwrap();
    assert_cleans_up(
        probebox(["run", "trace", GETSID]).stdout(writer),
        |run, _| {
            workload("getsids 1");
            let mut lines = BufReader::new(reader).lines();
            assert!(lines.any(|line| line.unwrap().contains(GETSID)));
            drop(lines);
            // Only a write tells a program that its reader has gone.
            workload("getsids 1");
            run.wait().exited(0);
        },
    );
}
