//! The time that a probe adds to each call of the traced function.

use std::fs;
use std::process::Command;

use probebox_tests::{sh, tracefs, write};

use crate::counting::{Counted, with_bpftrace, with_probebox};
use crate::measure::{self, median};
use crate::table::{Comparison, Row, Unit};
use crate::workload::{Workload, draw_call};
use crate::{Bench, Group};

pub const GROUP: Group = Group {
    name: "overhead",
    about: "time added to each call, against bpftrace's count() and perf record",
    usual: true,
    emulated: Some(rows),
    native: None,
};

const CALLS: u64 = 200_000;
/// Within 25% of it.
const NEAR_FLOOR: f64 = 0.8;

/// Traces the workload's calls of a function, checks that it saw them all, and returns the workload's seconds.
type Tool<'a> = &'a dyn Fn(&str, &Workload) -> f64;

fn rows(bench: &Bench) -> Vec<Row> {
    let row = |work, peer, [theirs, ours]: [f64; 2], target| {
        let comparison = Comparison {
            work: &format!("Time added to a call: {work}"),
            unit: Unit::Seconds,
            peer,
            theirs,
            ours,
            target,
        };
        comparison.row(bench)
    };
    let checked = |counted: Counted| {
        assert_eq!(counted.counts.values().sum::<u64>(), CALLS);
        counted.workload_seconds
    };
    let [theirs, ours, floor] = added(
        bench,
        [
            &|function, workload| checked(with_bpftrace(function, workload)),
            &|function, workload| checked(with_probebox(bench, function, workload)),
            &bare_tracer,
        ],
    );
    let streaming = |value: &'static str| {
        move |function: &str, workload: &Workload| {
            trace(bench, &format!("{function} {value}"), workload)
        }
    };
    let recording = |fetch: &'static str| {
        move |function: &str, workload: &Workload| {
            perf_record(&format!("{function} {fetch}"), workload)
        }
    };
    let parameter = added(bench, [&recording("%di:x64"), &streaming("regs")]);
    let [perf, field, checked_field] = added(
        bench,
        [
            &recording("+112(%di):u64"),
            &streaming("regs->di"),
            &bare_kprobe,
        ],
    );
    vec![
        row("counting", "bpftrace", [theirs, ours], 1.0),
        row(
            "counting, beside the floor",
            "bare writes",
            [floor, ours],
            NEAR_FLOOR,
        ),
        row("streaming a parameter", "perf record", parameter, 2.0),
        row("streaming a field", "perf record", [perf, field], 2.0),
        row(
            "streaming a field, beside the floor",
            "bare writes",
            [checked_field, field],
            NEAR_FLOOR,
        ),
    ]
}

/// The seconds that each tool adds to a call.
fn added<const N: usize>(bench: &Bench, tools: [Tool; N]) -> [f64; N] {
    let mut random = bench.random();
    let sample = |_| {
        let (function, workload) = draw_call(&mut random, CALLS);
        let alone = workload.alone();
        tools.map(|tool| (tool(&function, &workload) - alone) / CALLS as f64)
    };
    let samples: Vec<_> = (0..bench.rounds(5)).map(sample).collect();
    std::array::from_fn(|tool| median(samples.iter().map(|sample| sample[tool])))
}

/// The function tracer with no reader: the cheapest way in tracefs that tells whose call it was.
fn bare_tracer(function: &str, workload: &Workload) -> f64 {
    let writes = [
        ("set_ftrace_filter", function),
        ("current_tracer", "function"),
    ];
    in_an_instance(&writes, workload)
}

/// A kprobe with no reader. It fetches the field, and the pointer and string that show the read to have worked.
fn bare_kprobe(function: &str, workload: &Workload) -> f64 {
    let fetches = "+119(%di):string +112(%di):u64 %di:u64";
    with_kprobe(&format!("{function} {fetches}"), || {
        in_an_instance(&[("events/bench/call/enable", "1")], workload)
    })
}

fn in_an_instance(writes: &[(&str, &str)], workload: &Workload) -> f64 {
    let instance = tracefs::path("instances/bench");
    fs::create_dir(&instance).expect("the name is free");
    for (file, text) in writes {
        write(format!("{instance}/{file}"), text);
    }
    let seconds = workload.alone();
    fs::remove_dir(&instance).expect("nothing has it open");
    seconds
}

fn with_kprobe<T>(definition: &str, action: impl FnOnce() -> T) -> T {
    tracefs::define(&format!("p:bench/call {definition}")).expect("the kernel takes it");
    let result = action();
    tracefs::define("-:bench/call").expect("nothing uses it");
    result
}

fn perf_record(definition: &str, workload: &Workload) -> f64 {
    let mut perf = Command::new("perf");
    perf.args(
        "record --no-buildid --no-bpf-event -m 32M -o /tmp/perf.data -e bench:call".split(' '),
    );
    perf.args(workload.command().split(' '));
    with_kprobe(definition, || measure::run(&mut perf));
    let stats = sh("perf report --stats -i /tmp/perf.data");
    let samples = stats.split("SAMPLE events:").nth(1);
    let samples = samples.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    assert_eq!(samples, Some(CALLS), "{stats}");
    workload.seconds()
}

fn trace(bench: &Bench, definition: &str, workload: &Workload) -> f64 {
    let mut probebox = bench.probebox("run");
    probebox.args(["-c", &workload.command(), "trace", definition]);
    let printed = measure::run(&mut probebox).stdout;
    assert_eq!(printed.matches(" __x64_sys_").count() as u64, CALLS);
    workload.seconds()
}
