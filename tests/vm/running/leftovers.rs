//! Nothing stays in the kernel, whichever of a run's processes are killed and when.

use std::time::Instant;
use std::{fs, thread};

use probebox_tests::tracefs::{ForeignProbe, Snapshot};
use probebox_tests::{Signal, wait_until, workload};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, kill_process};

use super::*;

/// Between them they use kprobes, return probes, triggers, the function tracer, event probes and every instance.
const RUNS: [&[&str]; 3] = [
    &["count", GETSID, "__x64_sys_getsid%return"],
    &["count", "tcp_v4_*", "tracepoint:syscalls:sys_enter_getsid"],
    &[
        "trace",
        "__x64_sys_getsid%return $retval",
        "tracepoint:syscalls:sys_enter_chroot filename:ustring",
    ],
];

fn state(pid: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat"))
        .ok()?
        .rsplit_once(") ")?
        .1
        .chars()
        .next()
}

/// Signals the processes, then waits until each is gone or in the state `then`.
fn signal(pids: &[u32], signal: Signal, then: char) {
    for &pid in pids {
        // It may have just ended.
        let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
    }
    let has_settled = |&pid: &u32| state(pid).is_none_or(|state| state == then || state == 'Z');
    wait_until("the signal takes effect", || pids.iter().all(has_settled));
}

/// The supervisor's children whose command line holds `word`.
fn children(run: &Running, word: &str) -> Vec<u32> {
    let text = |path: String| fs::read_to_string(path).unwrap_or_default();
    let all = text(format!("/proc/{0}/task/{0}/children", run.pid()));
    let chosen = all
        .split_whitespace()
        .filter(|pid| text(format!("/proc/{pid}/cmdline")).contains(word));
    chosen.map(|pid| pid.parse().unwrap()).collect()
}

/// Kills all of a run's processes, so that none can clean up after another.
pub fn kill_all(run: Running) {
    signal(&[run.pid()], Signal::STOP, 'T');
    signal(&children(&run, ""), Signal::KILL, 'Z');
    signal(&[run.pid()], Signal::KILL, 'Z');
    run.wait();
}

fn start(recipe: &[&str]) -> Running {
    probebox(["run"]).args(recipe).spawn()
}

#[test]
fn a_killed_run_goes_and_a_live_run_and_another_tools_probe_stay() {
    let foreign = ForeignProbe::arm();
    let live = run(&format!("count {GETSID}")).spawn().armed();
    let before = Snapshot::take();
    for (victim, recipe) in [Some("__janitor"), Some("__worker"), None]
        .into_iter()
        .zip(RUNS)
    {
        let run = start(recipe).armed();
        signal(
            &[victim.map_or(run.pid(), |word| run.child(word))],
            Signal::KILL,
            'Z',
        );
        assert!(!run.wait().status.success());
        before.wait_until_restored();
    }
    for remover in [
        &["clean"][..],
        &["run", "-c", "true", "count", "__x64_sys_chroot"],
    ] {
        kill_all(start(RUNS[0]).armed());
        assert_ne!(Snapshot::take(), before);
        probebox(remover).succeeds();
        before.assert_unchanged();
    }
    workload("getsids 5");
    assert_eq!(live.stop().count(GETSID), 5);
    foreign.assert_working();
}

/// Each kill comes at a random point of a short run's life, from set-up to tear-down.
fn kill_at_random_moments(kills: usize) {
    let before = Snapshot::take();
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let short = |recipe: &[&str]| start(&[&["--duration", "100ms"], recipe].concat());
    let lifetimes = RUNS.map(|recipe| {
        let started = Instant::now();
        short(recipe).wait().exited(0);
        started.elapsed()
    });
    for kill in 0..kills {
        let which = kill % RUNS.len();
        let run = short(RUNS[which]);
        thread::sleep(lifetimes[which] * (random.next_u32() % 1000) / 1000);
        let victims = match random.next_u32() % 6 {
            0 => children(&run, "__worker"),
            1 => children(&run, "__janitor"),
            2 | 3 => vec![run.pid()],
            _ => {
                kill_all(run);
                probebox(["clean"]).succeeds();
                before.assert_unchanged();
                continue;
            }
        };
        signal(&victims, Signal::KILL, 'Z');
        run.wait();
        before.wait_until_restored();
    }
}

#[test]
fn three_kills_at_random_moments_leave_nothing() {
    kill_at_random_moments(3);
}

mod slow {
    #[test]
    fn a_hundred_kills_at_random_moments_leave_nothing() {
        super::kill_at_random_moments(100);
    }
}
