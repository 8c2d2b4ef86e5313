//! Calls = hits + lost + missed + unfinished, whatever keeps a call from being a hit.

use super::*;

/// Makes `calls` calls on one CPU while the run cannot read, and none afterwards.
fn overrun(words: &str, calls: u64) {
    let run = run(&format!("--max-rate 1000000000 {words} {TEE}"))
        .spawn()
        .armed();
    run.signal(Signal::STOP);
    command("taskset", ["1", "workload", "tees", &calls.to_string()]).succeeds();
    run.signal(Signal::CONT);
    let output = run.stop();
    let [hits, lost, missed, unfinished] = whole_account(&output);
    assert!(hits > 0 && lost > 0, "{output}");
    assert_eq!([hits + lost, missed, unfinished], [calls, 0, 0], "{output}");
}

#[test]
fn an_overrun_of_the_function_tracer() {
    overrun("--mechanism ftrace count", 500_000);
}

#[test]
fn an_overrun_of_paired_calls() {
    // It asks for the same calls twice.
    overrun("latency --slower-than 1h", 600_001);
}

#[test]
fn calls_still_running_at_the_end() {
    let gate = Gate::closed();
    let early = gate.spawn("true");
    wait_for_sleepers(1);
    let runs = ["latency", "latency --slower-than 1h"];
    let runs = arm_all(runs.map(|recipe| format!("--strict {recipe} __x64_sys_flock")));
    let late: Vec<_> = (0..5).map(|_| gate.spawn("true")).collect();
    wait_for_sleepers(6);
    for output in stop_all(runs) {
        assert_eq!(whole_account(&output), [0, 0, 0, 5], "{output}");
    }
    drop((early, late));
}

#[test]
fn a_recorded_run_has_the_same_account() {
    let gate = Gate::closed();
    let run = run("--record /tmp/paired.recording latency __x64_sys_flock")
        .spawn()
        .armed();
    let sleepers: Vec<_> = (0..2).map(|_| gate.spawn("true")).collect();
    wait_for_sleepers(2);
    // The calls must be open while the recording notes its progress.
    let size = || fs::metadata("/tmp/paired.recording").unwrap().len();
    for _ in 0..2 {
        let before = size();
        wait_until("the recording grows", || size() > before);
    }
    drop(gate);
    sleepers.into_iter().for_each(|it| drop(it.wait()));
    let output = run.stop();
    assert_eq!(whole_account(&output), [2, 0, 0, 0], "{output}");
}

#[test]
fn calls_that_end_with_their_thread() {
    let output = run("--strict -c")
        .args(["exec workload forks 7", "latency", "do_exit"])
        .succeeds();
    assert_eq!(whole_account(&output), [0, 0, 0, 8], "{output}");
    // Threads that come one after another get the same stack.
    let words = format!("--strict -p {} latency do_exit", std::process::id());
    let run = run(&words).spawn().armed();
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    let before = threads();
    for _ in 0..20 {
        std::thread::spawn(|| ()).join().unwrap();
        wait_until("it has gone", || threads() == before);
    }
    assert_eq!(whole_account(&run.stop()), [0, 0, 0, 20]);
}

#[test]
fn hits_whose_strings_are_too_long_for_the_buffer() {
    let [short, long] = [100, 4090].map(|length| "/".repeat(length));
    let user = "do_sys_openat2 path=filename:ustring";
    let mut cases = vec![("auto", user)];
    cases.extend(has_fprobes().then_some(("fprobe", user)));
    if read(tracefs::path("README")).contains(" e[:") {
        cases.push((
            "auto",
            "tracepoint:syscalls:sys_enter_openat path=filename:ustring",
        ));
    }
    let gate = Gate::closed();
    let subject = gate.spawn(&format!(
        "workload opens 3 {short}; workload opens 5 {long}"
    ));
    let start = |(mechanism, definition): &(&str, &str)| {
        let words = format!("--mechanism {mechanism} -p {} trace", subject.pid());
        run(&words).args([definition]).spawn().armed()
    };
    let runs: Vec<_> = cases.iter().map(start).collect();
    workload(&format!("opens 7 {long}"));
    gate.open();
    for run in runs {
        let output = run.wait().exited(0);
        let events = output.json("event");
        let whole = |path: &str| {
            events
                .iter()
                .filter(|it| it["values"]["path"] == path)
                .count() as u64
        };
        let [_, lost, missed] = account(&output);
        assert_eq!(
            [whole(&short), whole(&long) + lost, missed],
            [3, 5, 0],
            "{output}"
        );
    }
}

#[test]
fn hits_that_are_filtered_out_or_probeboxs_own_are_not_taken_for_too_long() {
    let run = run("trace --filter path==\"/nowhere\"")
        .args(["do_sys_openat2 path=filename:ustring"])
        .spawn()
        .armed();
    workload("opens 3 /nowhere");
    workload("opens 50 /elsewhere");
    workload(&format!("opens 2 {}", "/".repeat(4090)));
    assert_eq!(account(&run.stop()), [3, 2, 0]);
}

#[test]
fn what_a_recipe_leaves_unread_is_not_lost() {
    let gate = Gate::closed();
    let mut subject = gate.spawn("workload opens 20000 /nowhere; echo done; exec sleep 1000");
    let run = run(&format!("--strict -p {} opens --limit 5", subject.pid()))
        .spawn()
        .armed();
    run.signal(Signal::STOP);
    gate.open();
    wait_until_quiet(&mut subject);
    run.signal(Signal::CONT);
    let output = run.wait().exited(0);
    assert_eq!(account(&output)[1..], [0, 0], "{output}");
}

mod slow {
    use super::*;

    #[test]
    fn an_overrun_of_opens_counts_each_open_once() {
        let words = format!("--max-rate 1000000000 -p {} opens", std::process::id());
        let run = run(&words).spawn().armed();
        run.signal(Signal::STOP);
        (0..600_000).for_each(|_| drop(fs::File::open("/nowhere")));
        run.signal(Signal::CONT);
        let [hits, lost, missed, _] = whole_account(&run.stop());
        assert!(hits > 0 && lost > 0);
        assert_eq!(hits + lost + missed, 600_000);
    }

    #[test]
    fn more_births_than_the_buffer_for_tasks_holds() {
        let traced = cgroup("traced");
        let run = run(&format!("--cgroup {traced} count {TEE}"))
            .spawn()
            .armed();
        run.signal(Signal::STOP);
        // Each shell is born on one CPU, and its move is among the events that the other loses.
        let script = format!("echo 0 >{traced}/cgroup.procs; exec workload forks 1000");
        for _ in 0..10 {
            sh(&format!(
                "taskset 2 sh -c 'taskset 1 sh -c \"{script}\"; true'"
            ));
        }
        run.signal(Signal::CONT);
        let [hits, lost, ..] = whole_account(&run.stop());
        assert!(hits > 0 && lost > 0);
        assert_eq!(hits + lost, 10_000);
    }

    #[test]
    fn returns_past_the_probes_room_are_missed_and_not_unfinished_too() {
        let output = crate::running::accounting::sleepers("latency __x64_sys_flock", 4200);
        let [hits, lost, missed, unfinished] = whole_account(&output);
        assert!(missed > 0, "{output}");
        assert_eq!([hits + missed, lost, unfinished], [4200, 0, 0], "{output}");
    }
}
