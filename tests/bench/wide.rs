//! Every offline command with more sites, and every replay with more events. Nothing should grow
//! faster than its input.

use std::collections::BTreeMap;
use std::process::Command;

use probebox_tests::{Kernel, symbols, vm};

use crate::measure::{self, median, peak_memory};
use crate::table::{Row, Unit};
use crate::{Bench, Group};

pub const COMMANDS: Group = Group {
    name: "commands",
    about: "each offline command, and each recipe's plan, at 1, 100 and 4,000 functions",
    usual: false,
    emulated: None,
    native: Some(commands),
};

pub const REPLAYS: Group = Group {
    name: "replays",
    about: "each recipe's replay, of a workload and of ten times that",
    usual: false,
    emulated: Some(record),
    native: Some(replays),
};

/// `PLACE` stands for the functions.
const COMMAND_LINES: [&[&str]; 12] = [
    &["funcs", "PLACE"],
    &["funcs", "--inlines", "PLACE"],
    &["vars", "PLACE"],
    &["lines", "PLACE"],
    &["plan", "count", "PLACE"],
    &["plan", "trace", "PLACE $params"],
    &["plan", "latency", "PLACE"],
    &["plan", "stacks", "PLACE"],
    &["plan", "errors", "PLACE"],
    &["plan", "calls", "PLACE"],
    &["plan", "--json", "count", "PLACE"],
    &["plan", "--json", "count", "--inlines", "PLACE"],
];

/// These choose their own sites.
const FIXED_RECIPES: [&str; 3] = ["opens", "drops", "conntrack"];

/// A recipe's words, and the workload that it watches with its usual size for `N`.
const RUNS: [(&[&str], &str, usize); 10] = [
    (&["trace", "vfs_read count"], "reads N 7", 100_000),
    (&["trace", "PLACE"], "opens N /nowhere", 3_000),
    (&["count", "PLACE"], "opens N /nowhere", 3_000),
    (&["latency", "vfs_read"], "reads N 7", 10_000),
    (&["stacks", "vfs_read"], "reads N 7", 10_000),
    (&["calls", "vfs_read"], "reads N 7", 3_000),
    (&["errors", "do_sys_openat2"], "opens N /nowhere", 3_000),
    (&["opens"], "opens N /nowhere", 10_000),
    (&["drops"], "syns N", 3_000),
    (&["conntrack"], "connections N", 300),
];

/// The wildcard that matches most nearly so many of the kernel's functions.
fn wildcard(kernel: &Kernel, wanted: usize) -> String {
    let functions = symbols::readelf(&kernel.vmlinux());
    let mut counts = BTreeMap::<_, usize>::new();
    // The tracer's own functions, and much else that cannot be probed, start so.
    for function in functions
        .iter()
        .filter(|it| !it.name.starts_with(['_', 't', 'p']))
    {
        for start in (1..5).filter_map(|length| function.name.get(..length)) {
            *counts.entry(start).or_default() += 1;
        }
    }
    let nearest = counts
        .iter()
        .min_by_key(|(_, count)| count.abs_diff(wanted));
    format!("{}*", nearest.expect("a kernel has functions").0)
}

/// The median time and the peak memory, with the cache warm.
fn cost(bench: &Bench, command: impl Fn() -> Command) -> String {
    measure::run(&mut command());
    let seconds = median((0..bench.rounds(3)).map(|_| measure::run(&mut command()).seconds));
    let memory = Unit::Bytes.show(peak_memory(command()));
    format!("{}, {memory}", Unit::Seconds.show(seconds))
}

fn commands(bench: &Bench) -> Vec<Row> {
    let at = |words: &[&str], place: &str| {
        cost(bench, || {
            let mut probebox = bench.offline(words[0]);
            if words[0] == "plan" {
                probebox.arg("--max-sites=100000");
            }
            probebox.args(words[1..].iter().map(|word| word.replace("PLACE", place)));
            probebox
        })
    };
    let row = |words: &[&str], costs: [String; 3]| {
        let work = [format!("`{}`", words.join(" ")), bench.series.clone()];
        let header = ["Command", "Kernel", "1 function", "100", "4,000"];
        Row::new(&header, [&work[..], &costs].concat())
    };
    let [some, many] = [100, 4000].map(|wanted| wildcard(&bench.kernel, wanted));
    let places = ["vfs_read", &some, &many];
    let open = COMMAND_LINES.map(|words| row(words, places.map(|place| at(words, place))));
    let fixed = FIXED_RECIPES.map(|recipe| {
        let words = ["plan", recipe];
        row(&words, [at(&words, ""), String::new(), String::new()])
    });
    open.into_iter().chain(fixed).collect()
}

fn record(bench: &Bench) -> Vec<Row> {
    vm::modprobe("nf_conntrack");
    for (number, (words, workload, usual)) in RUNS.iter().enumerate() {
        for times in [1, 10] {
            let workload = workload.replace('N', &(usual * times).to_string());
            let mut probebox = bench.probebox("run");
            probebox.arg("--record");
            probebox.arg(bench.outbox.join(format!("{number}x{times}")));
            probebox.args(["--max-sites=10000", "-c", &format!("workload {workload}")]);
            measure::run(probebox.args(words.iter().map(|word| word.replace("PLACE", "[ds]*"))));
        }
    }
    Vec::new()
}

fn replays(bench: &Bench) -> Vec<Row> {
    let row = |(number, (words, ..)): (usize, &(&[&str], _, _))| {
        let work = format!("`{}`", words.join(" ").replace("PLACE", "[ds]*"));
        let mut cells = vec![work, bench.series.clone()];
        for times in [1, 10] {
            let replay = || {
                let mut probebox = bench.probebox("replay");
                probebox.arg(bench.outbox.join(format!("{number}x{times}")));
                probebox
            };
            let objects = measure::run(replay().arg("--json")).objects();
            let summary = objects.last().expect("there is a summary");
            if times == 1 {
                cells.push(summary["sites"].to_string());
            }
            cells.extend([summary["hits"].to_string(), cost(bench, replay)]);
        }
        let header = ["Replay", "Kernel", "Sites", "Hits", "Cost", "Hits", "Cost"];
        Row::new(&header, cells)
    };
    RUNS.iter().enumerate().map(row).collect()
}
