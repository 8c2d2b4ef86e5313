//! Each bundled recipe with more sites and with more hits. Nothing should grow faster than its input.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use probebox_tests::{read, tracefs, write};

use crate::counting::summarised;
use crate::measure::{self, Timed};
use crate::program::LIBRARY;
use crate::table::{Row, Unit};
use crate::workload::Workload;
use crate::{Bench, Group, SIZES};

pub const SITES: Group = Group {
    name: "sites",
    about: "start to exit for each recipe, `add` and `del` at 1, 100 and 4,000 sites; a quarter of an hour for each kernel",
    usual: false,
    emulated: Some(by_sites),
    native: None,
};

pub const HITS: Group = Group {
    name: "hits",
    about: "each recipe at its usual number of hits and at ten times that",
    usual: false,
    emulated: Some(by_hits),
    native: None,
};

/// Families of functions that an idle VM does not call, so that the time is all set-up and removal.
const QUIET: [&str; 14] = [
    "__ia32_",
    "acpi_",
    "devlink_",
    "ethtool_",
    "ext4_",
    "hv_",
    "iommu_",
    "ip6_",
    "jbd2_",
    "pci_",
    "perf_trace_",
    "trace_raw_output_",
    "xen_",
    "xfrm_",
];

fn quiet_functions(bench: &Bench) -> Vec<String> {
    let listed = read(tracefs::path("available_filter_functions"));
    let mut namesakes = BTreeMap::<&str, usize>::new();
    (listed.lines()).for_each(|name| *namesakes.entry(name).or_default() += 1);
    // `trace` fails on a name that it cannot probe.
    for name in read("/sys/kernel/debug/kprobes/blacklist").split_whitespace() {
        namesakes.remove(name);
    }
    namesakes.retain(|name, count| {
        let is_quiet = QUIET.iter().any(|family| name.starts_with(family));
        is_quiet && *count == 1 && !name.contains(['.', ' '])
    });
    let mut names: Vec<_> = namesakes.into_keys().map(str::to_owned).collect();
    bench.random().shuffle(&mut names);
    names
}

fn run(bench: &Bench, command: &str, words: &[&str]) -> Timed {
    let mut probebox = bench.probebox("run");
    probebox.args(["--json", "--max-sites", "10000", "--max-rate", "100000000"]);
    measure::run(probebox.args(["-c", command]).args(words))
}

fn row(header: &[&str], bench: &Bench, work: &str, figures: Vec<String>) -> Row {
    let start = vec![work.to_owned(), format!("{}, emulated", bench.series)];
    let cells = [start, figures].concat();
    eprintln!("{}", cells.join(" | "));
    Row::new(header, cells)
}

/// The time from start to exit, with the number of sites.
fn armed(bench: &Bench, words: &[&str]) -> String {
    let run = run(bench, "true", words);
    let sites = summarised(&run, "sites");
    format!("{} for {sites}", Unit::Seconds.show(run.seconds))
}

fn by_sites(bench: &Bench) -> Vec<Row> {
    let header = ["Start to exit", "Kernel", "1 site", "100", "4,000"];
    let functions = quiet_functions(bench);
    let mut rows = Vec::new();
    // Each with the number of probes that it puts on a function.
    for (recipe, probes) in [
        ("count", 1),
        ("trace", 1),
        ("stacks", 1),
        ("errors", 1),
        ("latency", 2),
    ] {
        let time = |sites: usize| {
            let places = functions.iter().map(String::as_str);
            let mut words = vec![recipe];
            // `errors` passes over functions that return nothing, so one that does not comes first.
            words.push("__x64_sys_getsid");
            words.extend(places.take(sites.div_ceil(probes) - 1));
            armed(bench, &words)
        };
        // This compiles the recipe.
        time(1);
        let work = format!("`{recipe}`");
        rows.push(row(&header, bench, &work, SIZES.map(time).into()));
    }
    let in_library = [
        "_Z22ceph_str_hash_rjenkins*",
        "_ZN12CrushWrapper*",
        "_ZN[1-4]*",
    ];
    let time = |pattern| armed(bench, &["count", &format!("{LIBRARY}:{pattern}")]);
    // This reads the library's files into memory.
    time(in_library[0]);
    let figures = in_library.map(time).into();
    rows.push(row(&header, bench, "`count` in libceph-common", figures));
    let persistent = SIZES.map(persistent);
    for (step, work) in ["`add`", "`list`", "`del`"].into_iter().enumerate() {
        let figures = persistent.iter().map(|steps| steps[step].clone());
        rows.push(row(&header, bench, work, figures.collect()));
    }
    let bare = SIZES.map(|sites| {
        let seconds = bare_kprobes(&functions[..sites]);
        format!("{} for {sites}", Unit::Seconds.show(seconds))
    });
    rows.push(row(&header, bench, "Kprobes by bare writes", bare.into()));
    rows
}

/// `add`, `list` and `del`, which take one place: a function, or a wildcard for about so many.
fn persistent(sites: usize) -> [String; 3] {
    let place = match sites {
        1 => "__x64_sys_getsid",
        100 => "jbd2_journal_*",
        _ => "[bc]*",
    };
    let commands: [&[&str]; 3] = [
        &["add", "--max-sites=10000", place],
        &["list"],
        &["del", "*"],
    ];
    let runs = commands.map(|words| measure::run(Command::new("probebox").args(words)));
    let sites = runs[1].stdout.lines().count() - 1;
    runs.map(|run| format!("{} for {sites}", Unit::Seconds.show(run.seconds)))
}

/// The seconds that the kernel takes to define, enable, disable and delete a kprobe on each function.
fn bare_kprobes(functions: &[String]) -> f64 {
    // A name would have the kernel search all of its symbols.
    let symbols = probebox_tests::symbols::kallsyms();
    let addresses: BTreeMap<_, _> = symbols.iter().map(|s| (&*s.name, s.address)).collect();
    let start = Instant::now();
    for function in functions {
        let offset = addresses[function.as_str()] - addresses["_stext"];
        tracefs::define(&format!("p:bench/all _stext+{offset}")).expect("the kernel takes it");
    }
    for state in ["1", "0"] {
        write(tracefs::path("events/bench/enable"), state);
    }
    tracefs::define("-:bench/all").expect("it is disabled");
    start.elapsed().as_secs_f64()
}

fn by_hits(bench: &Bench) -> Vec<Row> {
    let header = ["Recipe", "Kernel", "Usual", "Ten times as many", "Lost"];
    let getsid = "__x64_sys_getsid";
    let recipes: [(&[&str], &str, u64); 9] = [
        (&["count", getsid], "getsids N", 300_000),
        (&["trace", getsid], "getsids N", 100_000),
        (&["latency", getsid], "getsids N", 100_000),
        (&["stacks", getsid], "getsids N", 20_000),
        (&["calls", getsid], "getsids N", 20_000),
        (&["errors", "do_sys_openat2"], "opens N /nowhere", 5_000),
        (&["opens"], "opens N /dev/null", 5_000),
        (&["drops"], "syns N", 2_000),
        (&["conntrack"], "connections N", 200),
    ];
    Workload::new("syns 1").alone();
    let measure = |(words, workload, usual): (&[&str], &str, u64)| {
        let with = |calls: u64| {
            let workload = workload.replace('N', &calls.to_string());
            run(bench, &format!("workload {workload}"), words)
        };
        // This compiles the recipe.
        with(1);
        let runs = [usual, 10 * usual].map(with);
        let show = |run: &Timed| {
            let hits = summarised(run, "hits");
            format!("{} for {hits}", Unit::Seconds.show(run.seconds))
        };
        let lost = runs.iter().map(|run| summarised(run, "lost")).sum::<u64>();
        let figures = runs.iter().map(show).chain([lost.to_string()]).collect();
        row(&header, bench, &format!("`{}`", words[0]), figures)
    };
    recipes.map(measure).into()
}
