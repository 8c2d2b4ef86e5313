//! The time that a probe adds to each call of the traced function.

use std::process::Command;

use probebox_tests::tracefs;

use crate::counting::{summarised, with_bpftrace, with_probebox};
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

/// Traces the workload's calls of a function, checks that it saw them all, and returns the workload's seconds.
type Tool<'a> = &'a dyn Fn(&str, &Workload) -> f64;

fn rows(bench: &Bench) -> Vec<Row> {
    let counted = |counted: crate::counting::Counted| {
        assert_eq!(counted.counts.values().sum::<u64>(), CALLS);
        counted.workload_seconds
    };
    let mut rows = vec![compare(
        bench,
        ("counting", "bpftrace", 1.0),
        &|function, workload| counted(with_bpftrace(function, workload)),
        &|function, workload| counted(with_probebox(bench, function, workload)),
    )];
    for (work, value, fetch) in [
        ("streaming a parameter", "regs", "%di:x64"),
        ("streaming a field", "regs->di", "+112(%di):u64"),
    ] {
        rows.push(compare(
            bench,
            (work, "perf record", 2.0),
            &|function, workload| perf_record(&format!("{function} {fetch}"), workload),
            &|function, workload| trace(bench, &format!("{function} {value}"), workload),
        ));
    }
    rows
}

fn compare(
    bench: &Bench,
    (work, peer, target): (&str, &str, f64),
    theirs: Tool,
    ours: Tool,
) -> Row {
    let mut random = bench.random();
    let sample = |_| {
        let (function, workload) = draw_call(&mut random, CALLS);
        let alone = workload.alone();
        [theirs, ours].map(|tool| (tool(&function, &workload) - alone) / CALLS as f64)
    };
    let samples: Vec<_> = (0..bench.rounds(5)).map(sample).collect();
    let [theirs, ours] = [0, 1].map(|side| median(samples.iter().map(|s| s[side])));
    let comparison = Comparison {
        work: &format!("Time added to a call: {work}"),
        unit: Unit::Seconds,
        peer,
        theirs,
        ours,
        target,
    };
    comparison.row(bench)
}

fn perf_record(definition: &str, workload: &Workload) -> f64 {
    tracefs::define(&format!("p:bench/call {definition}")).expect("the kernel takes it");
    let mut perf = Command::new("perf");
    perf.args(
        "record --no-buildid --no-bpf-event -m 32M -o /tmp/perf.data -e bench:call".split(' '),
    );
    let run = measure::run(perf.args(workload.command().split(' ')));
    tracefs::define("-:bench/call").expect("perf has let go of it");
    let all = format!("({CALLS} samples)");
    assert!(run.stderr.contains(&all), "{}", run.stderr);
    workload.seconds()
}

fn trace(bench: &Bench, definition: &str, workload: &Workload) -> f64 {
    let mut probebox = bench.probebox("run");
    probebox.args(["--json", "-c", &workload.command(), "trace", definition]);
    assert_eq!(summarised(&measure::run(&mut probebox), "hits"), CALLS);
    workload.seconds()
}
