//! The same recipe, `examples/languages`, in each language.

use std::fs;
use std::path::PathBuf;

use probebox_tests::{command, repository, text, vm, write};

use crate::measure::{self, median};
use crate::table::{Row, Unit};
use crate::{Bench, Group, SIZES};

pub const GROUP: Group = Group {
    name: "languages",
    about: "each language's start, its plan at 1, 100 and 4,000 sites, and its replay of many events",
    usual: false,
    emulated: Some(record),
    native: Some(rows),
};

const LANGUAGES: [(&str, &str); 4] = [
    ("Rust", "rust"),
    ("C", "c"),
    ("JavaScript", "js"),
    ("Python", "python"),
];

/// Each makes two events.
const SYNS: [usize; 3] = [1, 30_000, 300_000];

/// `tests/bench/run` builds it.
fn recipe(language: &str) -> String {
    repository(&format!("target/languages/{language}.wasm"))
}

fn record(bench: &Bench) -> Vec<Row> {
    vm::modprobe("nf_conntrack");
    for syns in SYNS {
        let mut probebox = bench.probebox("run");
        probebox.args(["--allow=probe=*", "--allow=values", "--allow=memory=*"]);
        probebox.arg("--record").arg(recording(bench, syns));
        measure::run(probebox.args(["-c", &format!("workload syns {syns}"), &recipe("c")]));
    }
    Vec::new()
}

fn recording(bench: &Bench, syns: usize) -> PathBuf {
    bench.outbox.join(format!("syns-{syns}"))
}

/// Stands in for the module that the recipe looks at, with so many functions to probe.
fn module(bench: &Bench, functions: usize) -> PathBuf {
    let head = r#"struct sk_buff { unsigned len; };
        const char info[] __attribute__((section(".modinfo"))) = "name=nf_conntrack";"#;
    let function = |n| format!("int nf_ct_{n}(struct sk_buff *skb) {{ return skb->len; }}\n");
    let source = bench.outbox.join(format!("module-{functions}.c"));
    write(
        &source,
        head.to_owned() + &String::from_iter((0..functions).map(function)),
    );
    let module = source.with_extension("ko");
    command(
        "gcc",
        "-c -g -O1 -fno-pic -pg -mfentry -mrecord-mcount".split(' '),
    )
    .args([text(&source), "-o", text(&module)])
    .succeeds();
    module
}

fn rows(bench: &Bench) -> Vec<Row> {
    let modules = SIZES.map(|functions| module(bench, functions));
    let time =
        |probebox: &mut _| median((0..bench.rounds(7)).map(|_| measure::run(probebox).seconds));
    let row = |(name, language): (&str, _)| {
        let recipe = recipe(language);
        let replay = |syns| {
            let mut probebox = bench.probebox("replay");
            probebox
                .arg("--json")
                .arg(recording(bench, syns))
                .arg(&recipe);
            probebox
        };
        let first = measure::run(&mut replay(SYNS[0])).seconds;
        let later = time(&mut replay(SYNS[0]));
        let plans = modules.each_ref().map(|module| {
            time(
                bench
                    .offline("plan")
                    .args(["--module", text(module), &recipe]),
            )
        });
        let replays = [SYNS[1], SYNS[2]].map(|syns| {
            let objects = measure::run(&mut replay(syns)).objects();
            let count = |object: &serde_json::Value| object["values"]["count"].as_f64();
            let events: f64 = objects.iter().filter_map(count).sum();
            assert!(
                objects
                    .last()
                    .is_some_and(|summary| summary["hits"].as_f64() == Some(events))
            );
            time(&mut replay(syns))
        });
        let size = fs::metadata(&recipe).expect("it is built").len();
        let mut cells = vec![
            name.to_owned(),
            bench.series.clone(),
            format!("{} KiB", size >> 10),
        ];
        cells.extend(
            [first, later]
                .iter()
                .chain(&plans)
                .chain(&replays)
                .map(|&time| Unit::Seconds.show(time)),
        );
        let header = [
            "Language",
            "Kernel",
            "File",
            "First start",
            "Later starts",
            "Plan of 1 site",
            "100",
            "4,000",
            "Replay of 60,000 events",
            "600,000",
        ];
        Row::new(&header, cells)
    };
    LANGUAGES.map(row).into()
}
