//! The benchmark. `tests/bench/run` builds and starts it, and `docs/performance.md` gives the method.

mod commands;
mod counting;
mod cpus;
mod events;
mod languages;
mod measure;
mod overhead;
mod program;
mod queries;
mod replays;
mod scale;
mod table;
mod workload;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs, io};

use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};
use probebox_tests::{Kernel, command, read, repository, text, vm, write};

use measure::{median, peak_memory};
use table::{Row, Unit};

/// Rows that can be asked for by name.
struct Group {
    name: &'static str,
    about: &'static str,
    /// Whether it runs when no group is named.
    usual: bool,
    /// Runs first, in the kernel's VM. One boot serves all groups.
    emulated: Option<fn(&Bench) -> Vec<Row>>,
    /// Runs afterwards, on this machine.
    native: Option<fn(&Bench) -> Vec<Row>>,
}

/// The numbers of sites at which things are timed.
const SIZES: [usize; 3] = [1, 100, 4000];

const GROUPS: &[Group] = &[
    queries::GROUP,
    counting::ONE,
    counting::MANY,
    overhead::GROUP,
    events::PRINT,
    events::REPLAY,
    scale::SITES,
    scale::HITS,
    cpus::GROUP,
    commands::GROUP,
    replays::GROUP,
    languages::GROUP,
    program::GROUP,
];

#[derive(Parser)]
#[command(name = "tests/bench/run")]
struct Options {
    /// Only this kernel
    #[arg(long, value_parser = ["6.1", "6.12"], default_values = ["6.1", "6.12"])]
    kernel: Vec<String>,
    /// Draw the same functions as the run that printed this seed
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    /// How many figures each median is taken of, in place of each group's own number
    #[arg(long)]
    rounds: Option<usize>,
    #[arg(value_parser = group_names())]
    groups: Vec<String>,
}

fn group_names() -> PossibleValuesParser {
    let name = |group: &Group| PossibleValue::new(group.name).help(group.about);
    PossibleValuesParser::new(GROUPS.iter().map(name))
}

/// What a group works with, on one kernel.
pub struct Bench {
    /// `6.1` or `6.12`.
    pub series: String,
    pub kernel: Kernel,
    /// Files that the emulated part leaves here reach the native part.
    pub outbox: PathBuf,
    /// probebox's cache, with the kernel indexed.
    pub cache: PathBuf,
    seed: u64,
    rounds: Option<usize>,
}

impl Bench {
    /// Gives the same numbers for the same seed, whichever other groups run.
    pub fn random(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed)
    }

    pub fn rounds(&self, usual: usize) -> usize {
        self.rounds.unwrap_or(usual)
    }

    /// The median time and the peak memory, with the cache warm.
    pub fn cost(&self, command: impl Fn() -> Command) -> String {
        measure::run(&mut command());
        let seconds = median((0..self.rounds(3)).map(|_| measure::run(&mut command()).seconds));
        let memory = Unit::Bytes.show(peak_memory(command()));
        format!("{}, {memory}", Unit::Seconds.show(seconds))
    }

    /// `probebox SUBCOMMAND`, with its cache.
    pub fn probebox(&self, subcommand: &str) -> Command {
        let mut probebox = Command::new(program("probebox"));
        probebox.args([subcommand, "--cache-dir", text(&self.cache)]);
        probebox
    }

    /// The same, looking at the kernel's files.
    pub fn offline(&self, subcommand: &str) -> Command {
        let mut probebox = self.probebox(subcommand);
        probebox.args(["--root", &self.kernel.root]);
        probebox
    }
}

/// A program that was built with this one.
fn program(name: &str) -> PathBuf {
    let own = env::current_exe().expect("the benchmark knows its path");
    own.with_file_name(name)
}

fn main() {
    let options = Options::parse();
    let wanted = |group: &&Group| match &options.groups[..] {
        [] => group.usual,
        names => names.iter().any(|name| name == group.name),
    };
    let groups: Vec<_> = GROUPS.iter().filter(wanted).collect();
    if vm::inside() {
        return inside(&options, &groups);
    }

    let start = Instant::now();
    let (mut rows, mut releases) = (Vec::new(), Vec::new());
    for series in &options.kernel {
        let scratch = tempfile::tempdir().expect("there is a temporary folder");
        let bench = Bench {
            series: series.clone(),
            kernel: Kernel::get(series),
            outbox: scratch.path().join("outbox"),
            cache: scratch.path().join("cache"),
            seed: options.seed,
            rounds: options.rounds,
        };
        fs::create_dir(&bench.outbox).expect("the folder is writable");
        // Indexing and compiling take far longer under emulation, and no row there is about them.
        for recipe in ["count", "trace"] {
            measure::run(bench.offline("plan").args([recipe, "vfs_read"]));
        }
        rows.extend(emulate(&bench, &groups));
        for native in groups.iter().filter_map(|group| group.native) {
            rows.extend(native(&bench));
        }
        releases.push(bench.kernel.release);
    }
    table::print(rows);
    println!("{}", circumstances(options.seed, &releases));
    eprintln!("took {} s", start.elapsed().as_secs());
}

/// Starts this program again in a VM, and takes the rows that it leaves.
fn emulate(bench: &Bench, groups: &[&Group]) -> Vec<Row> {
    if groups.iter().all(|group| group.emulated.is_none()) {
        return Vec::new();
    }
    let mut vm = Command::new(repository("tests/harness/vm"));
    for name in ["bench", "probebox", "workload"] {
        vm.arg("--program").arg(program(name));
    }
    vm.args(["--cache", text(&bench.cache)])
        .args(["--outbox", text(&bench.outbox)])
        // Rows go to the other port, so the console is silent throughout.
        .args(["--patience", "3600"])
        .args([&bench.series, "bench", "--kernel", &bench.series])
        .arg(format!("--seed={}", bench.seed))
        .args(bench.rounds.map(|rounds| format!("--rounds={rounds}")))
        .args(groups.iter().map(|group| group.name));
    let status = vm.stdout(Stdio::from(io::stderr())).status();
    assert!(status.is_ok_and(|status| status.success()), "{vm:?} failed");
    serde_json::from_str(&read(bench.outbox.join("rows"))).expect("the VM left rows")
}

fn inside(options: &Options, groups: &[&Group]) {
    let bench = Bench {
        series: options.kernel[0].clone(),
        kernel: Kernel::running(),
        outbox: "/outbox".into(),
        cache: "/var/cache/probebox".into(),
        seed: options.seed,
        rounds: options.rounds,
    };
    let parts = groups.iter().filter_map(|group| group.emulated);
    let rows: Vec<_> = parts.flat_map(|part| part(&bench)).collect();
    let rows = serde_json::to_string(&rows).expect("rows are plain data");
    write(bench.outbox.join("rows"), rows);
}

/// What a reader needs to repeat the run.
fn circumstances(seed: u64, releases: &[String]) -> String {
    let version = |program: &Path| {
        // trace-cmd takes the request for a mistake, and answers it all the same.
        let said = command(program, ["--version"]).output().stdout;
        let mut words = said.split_whitespace().map(|word| word.trim_matches('v'));
        let number = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        let name = program.file_name().unwrap_or_default().display();
        format!("{name} {}", number.expect("it has a version"))
    };
    let programs = [
        program("probebox"),
        "perf".into(),
        "bpftrace".into(),
        "trace-cmd".into(),
    ];
    let processors = read("/proc/cpuinfo");
    let models: Vec<_> = (processors.lines())
        .filter_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1))
        .collect();
    format!(
        "Seed {seed}; {}; Linux {}; {} cores of {}.",
        programs.map(|program| version(&program)).join(", "),
        releases.join(" and "),
        models.len(),
        models[0],
    )
}
