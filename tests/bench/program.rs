//! Look-ups in a large user binary, against `perf probe -x`.

use std::process::Command;

use probebox_tests::symbols;

use crate::measure::{self, median, peak_memory};
use crate::queries::{perf_variables, variables};
use crate::table::{Row, Unit, rounded};
use crate::{Bench, Group};

pub const GROUP: Group = Group {
    name: "program",
    about: "a function's variables in a large C++ library, against perf probe -x",
    usual: false,
    emulated: None,
    native: Some(rows),
};

const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/ceph/libceph-common.so.2";

fn rows(bench: &Bench) -> Vec<Row> {
    let mut functions = symbols::readelf(LIBRARY);
    // perf takes no C++ names.
    functions.retain(|function| !function.name.starts_with('_'));
    bench.random().shuffle(&mut functions);
    let sample = |function: &symbols::ElfFunction| {
        let tools = || {
            let (mut perf, mut probebox) = (Command::new("perf"), bench.probebox("vars"));
            perf.args(["probe", "-x", LIBRARY, "-V", &function.name]);
            probebox.args(["--json", &format!("{LIBRARY}:{}", function.name)]);
            [perf, probebox]
        };
        let [theirs, ours] = tools().map(|mut tool| measure::attempt(&mut tool));
        let wanted = perf_variables(&theirs);
        if wanted.is_empty() || !wanted.is_subset(&variables(&ours.objects())) {
            eprintln!("set aside `{}`: perf found nothing, or more", function.name);
            return None;
        }
        Some([[theirs.seconds, ours.seconds], tools().map(peak_memory)])
    };
    let samples = functions.iter().filter_map(sample).take(bench.rounds(5));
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
