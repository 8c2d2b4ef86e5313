//! Look-ups in a large user binary.

use std::process::Command;

use probebox_tests::symbols;

use crate::commands::Subject;
use crate::measure::{self, median, peak_memory};
use crate::queries::{perf_variables, variables};
use crate::table::{Row, Unit, rounded};
use crate::{Bench, Group};

pub const GROUP: Group = Group {
    name: "program",
    about: "each offline command on a large C++ library, and `vars` against perf probe -x",
    usual: false,
    emulated: None,
    native: Some(rows),
};

pub const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/ceph/libceph-common.so.2";

fn rows(bench: &Bench) -> Vec<Row> {
    let functions = symbols::readelf(LIBRARY).into_iter();
    let mut functions: Vec<_> = functions.map(|function| function.name).collect();
    bench.random().shuffle(&mut functions);
    functions.insert(0, "safe_read".into());
    let library = Subject {
        name: "libceph-common",
        start: &|subcommand| bench.probebox(subcommand),
        prefix: &format!("{LIBRARY}:"),
        functions,
    };
    let mut rows = library.rows(bench);
    rows.extend(beside_perf(bench, &library.functions[1..]));
    rows
}

fn beside_perf(bench: &Bench, functions: &[String]) -> Vec<Row> {
    let sample = |function: &String| {
        let tools = || {
            let (mut perf, mut probebox) = (Command::new("perf"), bench.probebox("vars"));
            perf.args(["probe", "-x", LIBRARY, "-V", function]);
            probebox.args(["--json", &format!("{LIBRARY}:{function}")]);
            [perf, probebox]
        };
        let [theirs, ours] = tools().map(|mut tool| measure::attempt(&mut tool));
        let wanted = perf_variables(&theirs);
        if wanted.is_empty() || !wanted.is_subset(&variables(&ours.objects())) {
            eprintln!("set aside `{function}`: perf found nothing, or more");
            return None;
        }
        Some([[theirs.seconds, ours.seconds], tools().map(peak_memory)])
    };
    // perf takes no C++ names.
    let plain = functions.iter().filter(|name| !name.starts_with('_'));
    let samples = plain.filter_map(sample).take(bench.rounds(5));
    let samples: Vec<_> = samples.collect();
    let row = |figure: usize, work: &str, unit: Unit| {
        let [theirs, ours] = [0, 1].map(|side| median(samples.iter().map(|s| s[figure][side])));
        let ratio = format!("{}x", rounded(theirs / ours));
        let cells = vec![work.to_owned(), unit.show(theirs), unit.show(ours), ratio];
        Row::new(
            &[
                "`vars` in libceph-common",
                "perf probe -x",
                "probebox",
                "Ratio",
            ],
            cells,
        )
    };
    vec![row(0, "Time", Unit::Seconds), row(1, "Memory", Unit::Bytes)]
}
