//! Recorded events: printing them, and replaying them through a recipe.
//!
//! Each tool records the same workload in the VM, and reads its own file on this machine.

use std::process::Command;

use probebox_tests::{read, repository, sh, text, tracefs, write};

use crate::measure::{self, median};
use crate::table::{Comparison, Row, Unit, judged, rounded};
use crate::{Bench, Group};

pub const PRINT: Group = Group {
    name: "print",
    about: "printing 300,000 recorded events, against perf script and trace-cmd report",
    usual: true,
    emulated: Some(record_with_each),
    native: Some(print),
};

pub const REPLAY: Group = Group {
    name: "replay",
    about: "replaying 3,000,000 events through a Rust recipe",
    usual: true,
    emulated: Some(record_sum),
    native: Some(replay),
};

const PRINTED: usize = 300_000;
const REPLAYED: usize = 10 * PRINTED;
const DEFINITION: &str = "vfs_read count";

/// Reads of a size that nothing else asks for.
fn workload(reads: usize) -> String {
    format!("workload reads {reads} 7")
}

/// `tests/bench/run` builds it.
fn sum_recipe() -> String {
    repository("target/bench/sum.wasm")
}

fn record_with_each(bench: &Bench) -> Vec<Row> {
    let (outbox, workload) = (text(&bench.outbox), workload(PRINTED));
    let mut probebox = bench.probebox("run");
    probebox.args(["--strict", "--record", &format!("{outbox}/printed")]);
    measure::run(probebox.args(["-c", &workload, "trace", DEFINITION]));

    tracefs::define("p:bench/vfs_read vfs_read count=%dx:u64").expect("the kernel takes it");
    sh(&format!(
        "cd /tmp
         perf record --quiet --no-buildid -m 64M -o perf.data -e bench:vfs_read {workload}
         trace-cmd record -b 30000 -e bench:vfs_read -F {workload}
         mv perf.data trace.dat {outbox}"
    ));
    tracefs::define("-:bench/vfs_read").expect("the peers have let go of it");
    Vec::new()
}

fn print(bench: &Bench) -> Vec<Row> {
    let mut perf = Command::new("perf");
    perf.args(["script", "-F", "comm,pid,tid,cpu,time,event,trace"]);
    let mut trace_cmd = Command::new("trace-cmd");
    trace_cmd.arg("report");
    let mut probebox = bench.probebox("replay");
    probebox.arg("printed");

    let mut tools = [perf, trace_cmd, probebox].map(|tool| (tool, Vec::new()));
    for _ in 0..bench.rounds(7) {
        for (tool, times) in &mut tools {
            let printed = measure::run(tool.current_dir(&bench.outbox));
            let lines = printed.stdout.matches(" count=7\n").count();
            assert!(lines == PRINTED, "{tool:?} printed {lines} of the events");
            times.push(printed.seconds);
        }
    }
    let [perf, trace_cmd, ours] = tools.map(|(_, times)| median(times));
    let comparison = Comparison {
        work: "Printing 300,000 recorded events",
        unit: Unit::Seconds,
        peer: if perf < trace_cmd {
            "perf script"
        } else {
            "trace-cmd report"
        },
        theirs: perf.min(trace_cmd),
        ours,
        target: 5.0,
    };
    vec![comparison.row(bench)]
}

fn record_sum(bench: &Bench) -> Vec<Row> {
    let mut probebox = bench.probebox("run");
    probebox.args(["--json", "--allow", "probe=*", "--allow", "values"]);
    probebox.arg("--record").arg(bench.outbox.join("summed"));
    probebox.args(["-c", &workload(REPLAYED), &sum_recipe(), DEFINITION]);
    let live = measure::run(&mut probebox);
    write(bench.outbox.join("summed.json"), live.stdout);
    Vec::new()
}

fn replay(bench: &Bench) -> Vec<Row> {
    let live = read(bench.outbox.join("summed.json"));
    let mut probebox = bench.probebox("replay");
    probebox.arg("--json").arg(bench.outbox.join("summed"));
    // This one compiles the recipe.
    let objects = measure::run(&mut probebox).objects();
    let totals = objects.iter().find(|object| object["type"] == "row");
    let totals = &totals.expect("the recipe prints a row")["values"];
    let [events, sum] =
        ["events", "sum"].map(|name| totals[name].as_f64().expect("it is a number"));
    // Emulation may lose some, and the loader makes a few reads of its own.
    assert!(events > REPLAYED as f64 / 2.0 && (sum / events - 7.0).abs() < 0.01);

    let seconds = median((0..bench.rounds(11)).map(|_| {
        let replayed = measure::run(&mut probebox);
        assert!(replayed.stdout == live, "the replay differs from its run");
        replayed.seconds
    }));
    let millions = events / seconds / 1e6;
    let rate = format!("{} million", rounded(millions));
    let cells = ["none", &rate, "", "20 million"].map(String::from);
    let work = "Events a second, replayed through a Rust recipe";
    vec![judged(bench, work, cells, millions >= 20.0)]
}
