//! The time that a probe adds to each call of the traced function.

use std::fs;
use std::process::Command;

use fastrand::Rng;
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

/// Within 25% of it.
const NEAR_FLOOR: f64 = 0.8;

/// A function, and a workload that calls it.
struct Calls {
    draw: fn(&mut Rng, u64) -> (String, Workload),
    count: u64,
    /// The most calls that the workload adds by starting.
    at_start: u64,
}

const IDLE: Calls = Calls {
    draw: draw_call,
    count: 200_000,
    at_start: 0,
};

const OPENS: Calls = Calls {
    draw: |_, count| {
        let workload = Workload::new(&format!("opens {count} /nowhere"));
        ("do_filp_open".into(), workload)
    },
    count: 50_000,
    at_start: 50,
};

/// Something to stream, in each tool's words.
struct Stream {
    name: &'static str,
    calls: Calls,
    value: &'static str,
    /// What each of the workload's calls has in its line.
    printed: &'static str,
    for_perf: &'static str,
    /// The same, with what shows the read to have worked.
    checked: &'static str,
    /// The kernel may drop a hit for its size, and only a second probe shows that.
    has_twin: bool,
}

const STREAMS: [Stream; 3] = [
    Stream {
        name: "a parameter",
        calls: IDLE,
        value: "regs",
        printed: " __x64_sys_",
        for_perf: "%di:x64",
        checked: "%di:u64",
        has_twin: false,
    },
    Stream {
        name: "a field",
        calls: IDLE,
        value: "regs->di",
        printed: " __x64_sys_",
        for_perf: "+112(%di):u64",
        checked: "+119(%di):string +112(%di):u64 %di:u64",
        has_twin: false,
    },
    Stream {
        name: "a string",
        calls: OPENS,
        value: "pathname->name:string",
        printed: "/nowhere",
        for_perf: "+0(+0(%si)):string",
        checked: r#"+0(+0(%si)):string \".":string %si:u64"#,
        has_twin: true,
    },
];

/// Traces the workload's calls of a function, checks that it saw them all, and returns the workload's seconds.
type Tool<'a> = &'a dyn Fn(&str, &Workload) -> f64;

fn rows(bench: &Bench) -> Vec<Row> {
    let rows = |work: &str, peer, target, [theirs, ours, floor]: [f64; 3]| {
        let row = |end, peer, theirs, target| {
            let comparison = Comparison {
                work: &format!("Time added to a call: {work}{end}"),
                unit: Unit::Seconds,
                peer,
                theirs,
                ours,
                target,
            };
            comparison.row(bench)
        };
        [
            row("", peer, theirs, target),
            row(", beside the floor", "bare writes", floor, NEAR_FLOOR),
        ]
    };
    let checked = |counted: Counted| {
        assert_eq!(counted.counts.values().sum::<u64>(), IDLE.count);
        counted.workload_seconds
    };
    let counters: [Tool; 3] = [
        &|function, workload| checked(with_bpftrace(function, workload)),
        &|function, workload| checked(with_probebox(bench, function, workload)),
        &bare_tracer,
    ];
    let counting = rows("counting", "bpftrace", 1.0, added(bench, &IDLE, counters));
    let streaming = STREAMS.iter().flat_map(|stream| {
        let tools: [Tool; 3] = [
            &|function, workload| stream.with_perf(function, workload),
            &|function, workload| stream.with_probebox(bench, function, workload),
            &|function, workload| stream.bare(function, workload),
        ];
        let work = format!("streaming {}", stream.name);
        rows(
            &work,
            "perf record",
            2.0,
            added(bench, &stream.calls, tools),
        )
    });
    counting.into_iter().chain(streaming).collect()
}

/// The seconds that each tool adds to a call.
fn added(bench: &Bench, calls: &Calls, tools: [Tool; 3]) -> [f64; 3] {
    let mut random = bench.random();
    let sample = |_| {
        let (function, workload) = (calls.draw)(&mut random, calls.count);
        let alone = workload.alone();
        tools.map(|tool| (tool(&function, &workload) - alone) / calls.count as f64)
    };
    let samples: Vec<_> = (0..bench.rounds(7)).map(sample).collect();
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

impl Stream {
    /// With no reader.
    fn bare(&self, function: &str, workload: &Workload) -> f64 {
        let mut writes = vec![("events/bench/call/enable", "1")];
        with_kprobe("call", &format!("{function} {}", self.checked), || {
            if !self.has_twin {
                return in_an_instance(&writes, workload);
            }
            let triggers = ["events/bench/call/trigger", "events/bench/twin/trigger"];
            writes.extend(triggers.map(|file| (file, "hist:keys=common_type")));
            with_kprobe("twin", function, || in_an_instance(&writes, workload))
        })
    }

    fn with_perf(&self, function: &str, workload: &Workload) -> f64 {
        let mut perf = Command::new("perf");
        perf.args(
            "record --no-buildid --no-bpf-event -m 32M -o /tmp/perf.data -e bench:call".split(' '),
        );
        perf.args(workload.command().split(' '));
        let definition = format!("{function} {}", self.for_perf);
        with_kprobe("call", &definition, || measure::run(&mut perf));
        let stats = sh("perf report --stats -i /tmp/perf.data");
        let samples = stats.split("SAMPLE events:").nth(1);
        let samples = samples.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        let expected = self.calls.count..=self.calls.count + self.calls.at_start;
        assert!(samples.is_some_and(|n| expected.contains(&n)), "{stats}");
        workload.seconds()
    }

    fn with_probebox(&self, bench: &Bench, function: &str, workload: &Workload) -> f64 {
        let definition = format!("{function} {}", self.value);
        let mut probebox = bench.probebox("run");
        probebox.args(["-c", &workload.command(), "trace", &definition]);
        let printed = measure::run(&mut probebox).stdout;
        let calls = printed.matches(self.printed).count();
        assert_eq!(calls as u64, self.calls.count);
        workload.seconds()
    }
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

fn with_kprobe<T>(name: &str, definition: &str, action: impl FnOnce() -> T) -> T {
    tracefs::define(&format!("p:bench/{name} {definition}")).expect("the kernel takes it");
    let result = action();
    tracefs::define(&format!("-:bench/{name}")).expect("nothing uses it");
    result
}
