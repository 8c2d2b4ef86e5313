//! Counting calls, against bpftrace: the time from start to exit, and the memory.

use std::collections::BTreeMap;
use std::process::Command;

use crate::measure::{self, Timed, median, peak_memory};
use crate::table::{Comparison, Row, Unit};
use crate::workload::{Workload, draw_call};
use crate::{Bench, Group};

pub const ONE: Group = Group {
    name: "start",
    about: "start to exit and memory when counting one function, against bpftrace",
    usual: true,
    emulated: Some(|bench| vec![one_function(bench), memory(bench)]),
    native: None,
};

pub const MANY: Group = Group {
    name: "wildcards",
    about: "start to exit when counting nf_ct* and tcp_*, against bpftrace",
    usual: true,
    emulated: Some(wildcards),
    native: None,
};

const CALLS: u64 = 50;

/// What one run counted, and how long it took apart from its workload.
pub struct Counted {
    pub seconds: f64,
    pub workload_seconds: f64,
    pub sites: u64,
    pub counts: BTreeMap<String, u64>,
}

fn wildcards(bench: &Bench) -> Vec<Row> {
    // On 6.1 bpftrace attaches to each function in turn, which takes too long to repeat.
    let ([few, many], rounds) = match bench.series.as_str() {
        "6.1" => ([5.0, 10.0], 1),
        _ => ([2.0, 2.0], 3),
    };
    let rounds = bench.rounds(rounds);
    let syns = (format!("syns {CALLS}"), "nf_ct_l4proto_log_invalid");
    let connections = (format!("connections {CALLS}"), "tcp_v4_connect");
    vec![
        wildcard(bench, "nf_ct*", syns, rounds, few),
        wildcard(bench, "tcp_*", connections, rounds, many),
    ]
}

fn one_function(bench: &Bench) -> Row {
    let mut random = bench.random();
    let sample = |_| {
        let (function, workload) = draw_call(&mut random, CALLS);
        let both = [
            with_bpftrace(&function, &workload),
            with_probebox(bench, &function, &workload),
        ];
        both.map(|counted| {
            assert_eq!(counted.counts.values().sum::<u64>(), CALLS, "{function}");
            counted.seconds
        })
    };
    // The first round fills the caches of both.
    let samples: Vec<_> = (0..=bench.rounds(11)).map(sample).collect();
    let [theirs, ours] = [0, 1].map(|side| median(samples[1..].iter().map(|s| s[side])));
    let comparison = Comparison {
        work: "Start to exit, one probe",
        unit: Unit::Seconds,
        peer: "bpftrace",
        theirs,
        ours,
        target: 2.0,
    };
    comparison.row(bench)
}

/// Timers call some of the functions, so the counts are compared for one that only the workload calls.
fn wildcard(
    bench: &Bench,
    pattern: &str,
    (workload, witness): (String, &str),
    rounds: usize,
    target: f64,
) -> Row {
    let workload = Workload::new(&workload);
    // It loads the firewall's modules, after which the first run fills the caches.
    workload.alone();
    with_probebox(bench, pattern, &workload);
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let peer = with_bpftrace(pattern, &workload);
        for _ in 0..3 / rounds.min(3) {
            let own = with_probebox(bench, pattern, &workload);
            assert_eq!([peer.counts[witness], own.counts[witness]], [CALLS; 2]);
            assert!(own.sites >= peer.sites, "probebox armed fewer functions");
            ours.push(own.seconds);
        }
        theirs.push(peer.seconds);
    }
    let comparison = Comparison {
        work: &format!("Start to exit, counting `{pattern}`"),
        unit: Unit::Seconds,
        peer: "bpftrace",
        theirs: median(theirs),
        ours: median(ours),
        target,
    };
    comparison.row(bench)
}

fn memory(bench: &Bench) -> Row {
    let (function, workload) = draw_call(&mut bench.random(), 0);
    // A real machine has modules, and the first run after they load indexes them.
    Workload::new("syns 1").alone();
    with_probebox(bench, &function, &workload);
    let mut bpftrace = Command::new("bpftrace");
    let program = format!("kprobe:{function} {{ @ = count() }} interval:ms:500 {{ exit() }}");
    bpftrace.args(["-e", &program]);
    let mut probebox = bench.probebox("run");
    probebox.args(["--duration", "500ms", "count", &function]);
    let comparison = Comparison {
        work: "A counting run's memory, all processes",
        unit: Unit::Bytes,
        peer: "bpftrace",
        theirs: peak_memory(bpftrace),
        ours: peak_memory(probebox),
        target: 2.0,
    };
    comparison.row(bench)
}

/// Counts on the whole machine. One function needs no key, which spares bpftrace some work.
pub fn with_bpftrace(pattern: &str, workload: &Workload) -> Counted {
    let map = if pattern.contains('*') {
        "@[func]"
    } else {
        "@"
    };
    let program = format!("kprobe:{pattern} {{ {map} = count() }}");
    let mut bpftrace = Command::new("bpftrace");
    let run = measure::run(bpftrace.args(["-e", &program, "-c", &workload.command()]));
    // @[tcp_v4_connect]: 50
    let entry = |line: &str| {
        let (key, count) = line.strip_prefix('@')?.split_once(": ")?;
        Some((key.trim_matches(['[', ']']).to_owned(), count.parse().ok()?))
    };
    // Attaching 72 probes...
    let announced = run.stdout.split(' ').nth(1).and_then(|n| n.parse().ok());
    let announced: u64 = announced.expect("it says how many probes it attaches");
    let workload_seconds = workload.seconds();
    Counted {
        seconds: run.seconds - workload_seconds,
        workload_seconds,
        sites: announced - run.stderr.matches("could not attach").count() as u64,
        counts: run.stdout.lines().filter_map(entry).collect(),
    }
}

pub fn with_probebox(bench: &Bench, pattern: &str, workload: &Workload) -> Counted {
    let mut probebox = bench.probebox("run");
    probebox.args(["--json", "-a", "-c", &workload.command(), "count", pattern]);
    let run = measure::run(&mut probebox);
    let entry = |object: &serde_json::Value| {
        let row = &object["values"];
        Some((row["function"].as_str()?.to_owned(), row["count"].as_u64()?))
    };
    let workload_seconds = workload.seconds();
    Counted {
        seconds: run.seconds - workload_seconds,
        workload_seconds,
        sites: summarised(&run, "sites"),
        counts: run.objects().iter().filter_map(entry).collect(),
    }
}

/// A figure of probebox's closing account.
pub fn summarised(run: &Timed, field: &str) -> u64 {
    let last = run.stdout.lines().next_back().unwrap_or_default();
    let summary: serde_json::Value = serde_json::from_str(last).expect("the last line is JSON");
    summary[field].as_u64().expect("it is the summary")
}
