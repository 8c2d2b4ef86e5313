//! Every recipe's replay with more events. Nothing should grow faster than its input.

use probebox_tests::vm;

use crate::measure;
use crate::table::Row;
use crate::{Bench, Group};

pub const GROUP: Group = Group {
    name: "replays",
    about: "each recipe's replay, of a workload and of ten times that",
    usual: false,
    emulated: Some(record),
    native: Some(replays),
};

/// A recipe's words, and the workload that it watches with its usual size for `N`.
const RUNS: [(&[&str], &str, usize); 10] = [
    (&["trace", "vfs_read count"], "reads N 7", 100_000),
    (&["trace", "[ds]*"], "opens N /nowhere", 3_000),
    (&["count", "[ds]*"], "opens N /nowhere", 3_000),
    (&["latency", "vfs_read"], "reads N 7", 10_000),
    (&["stacks", "vfs_read"], "reads N 7", 10_000),
    (&["calls", "vfs_read"], "reads N 7", 3_000),
    (&["errors", "do_sys_openat2"], "opens N /nowhere", 3_000),
    (&["opens"], "opens N /nowhere", 10_000),
    (&["drops"], "syns N", 3_000),
    (&["conntrack"], "connections N", 300),
];

fn record(bench: &Bench) -> Vec<Row> {
    vm::modprobe("nf_conntrack");
    for (number, (words, workload, usual)) in RUNS.iter().enumerate() {
        for times in [1, 10] {
            let workload = workload.replace('N', &(usual * times).to_string());
            let mut probebox = bench.probebox("run");
            probebox.arg("--record");
            probebox.arg(bench.outbox.join(format!("{number}x{times}")));
            probebox.args(["--max-sites=10000", "-c", &format!("workload {workload}")]);
            measure::run(probebox.args(*words));
        }
    }
    Vec::new()
}

fn replays(bench: &Bench) -> Vec<Row> {
    let row = |(number, (words, ..)): (usize, &(&[&str], _, _))| {
        let work = format!("`{}`", words.join(" "));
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
            cells.extend([summary["hits"].to_string(), bench.cost(replay)]);
        }
        let header = ["Replay", "Kernel", "Sites", "Hits", "Cost", "Hits", "Cost"];
        Row::new(&header, cells)
    };
    RUNS.iter().enumerate().map(row).collect()
}
