//! Whatever happens, hits + lost + missed = calls.

use std::thread;

use probebox_tests::{Signal, read, vm, wait_until, workload};

use super::*;

fn returns_of_sleepers(threads: usize) -> [u64; 3] {
    account(&sleepers("count __x64_sys_flock%return", threads))
}

/// Makes a run while `threads` threads come to be asleep inside flock at once.
pub fn sleepers(words: &str, threads: usize) -> Output {
    let gate = Gate::closed();
    let waiting = gate.reopen();
    let run = run(words).spawn().armed();
    thread::scope(|scope| {
        for _ in 0..threads {
            let small = thread::Builder::new().stack_size(1 << 16);
            small
                .spawn_scoped(scope, || waiting.lock_shared().unwrap())
                .unwrap();
        }
        wait_until("every thread is asleep", || {
            read("/proc/locks").matches("-> FLOCK").count() == threads
        });
        // Closing unlocks it with no further call of flock.
        drop(gate);
    });
    run.stop()
}

/// Makes `calls` calls on one CPU while the run cannot read, and none afterwards.
fn overrun(words: &str, calls: u64) {
    vm::load_test_module();
    let run = run(&format!(
        "--max-rate 1000000000 {words} pbtest:pbtest_plain"
    ))
    .spawn()
    .armed();
    run.signal(Signal::STOP);
    command(
        "taskset",
        ["1", "workload", "call", "plain", &calls.to_string()],
    )
    .succeeds();
    run.signal(Signal::CONT);
    let output = run.stop();
    let [hits, lost, missed] = account(&output);
    assert!(hits > 0 && lost > 0, "{output}");
    assert_eq!(hits + lost + missed, calls, "{output}");
}

#[test]
fn a_return_probe_has_room_for_hundreds_of_sleepers() {
    assert_eq!(returns_of_sleepers(300), [300, 0, 0]);
}

#[test]
fn an_entry_comes_before_its_return_on_another_cpu() {
    let function = "__x64_sys_sched_setaffinity";
    let output = probebox([
        "run",
        "--json",
        "-c",
        "workload migrations 200",
        "trace",
        function,
    ])
    .args([format!("{function}%return result=$retval")])
    .succeeds();
    let events = output.json("event");
    assert_eq!(account(&output), [2 * 201, 0, 0]);
    assert!(
        events.is_sorted_by_key(|event| number(&event["time_ns"])),
        "{output}"
    );
    for call in events[2..].chunks(2) {
        assert!(
            call[0]["values"]["result"].is_null() && call[1]["values"]["result"] == 0,
            "{call:?}"
        );
        assert_ne!(call[0]["cpu"], call[1]["cpu"]);
    }
}

#[test]
fn a_wildcard_arms_the_rest_when_some_of_its_matches_cannot_be_probed() {
    vm::load_test_module();
    let run = run("count pbtest:pbtest_*").spawn().armed();
    workload("call plain 7");
    workload("call unlikely 9");
    let output = run.stop();
    assert!(
        output
            .json("skip")
            .iter()
            .any(|skip| skip["function"] == "pbtest_init"),
        "{output}"
    );
    assert_eq!(
        [
            output.count("pbtest_plain"),
            output.count("pbtest_unlikely")
        ],
        [7, 9]
    );
}

mod slow {
    use super::*;

    #[test]
    fn returns_past_the_probes_room_are_reported_missed() {
        let [hits, lost, missed] = returns_of_sleepers(4200);
        assert!(missed > 0);
        assert_eq!([hits + missed, lost], [4200, 0]);
    }

    #[test]
    fn an_overrun_of_hits_with_values_adds_up() {
        overrun("count --filter round>=0", 1_500_000);
    }

    #[test]
    fn an_overrun_of_hits_with_stacks_adds_up() {
        overrun("stacks", 400_000);
    }
}
