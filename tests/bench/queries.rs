//! Look-ups in a kernel's debug info, against `perf probe`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use fastrand::Rng;
use probebox_tests::symbols;
use serde_json::Value;

use crate::measure::{self, Timed, median, peak_memory};
use crate::table::{Comparison, Row, Unit};
use crate::{Bench, Group};

pub const GROUP: Group = Group {
    name: "queries",
    about: "five kinds of look-up, first and repeated, against perf probe",
    usual: true,
    emulated: None,
    native: Some(rows),
};

/// Common structs, each with a field that both kernels have.
const FIELDS: [(&str, &str); 10] = [
    ("dentry", "d_flags"),
    ("device", "id"),
    ("file", "f_flags"),
    ("inode", "i_ino"),
    ("net_device", "mtu"),
    ("pci_dev", "vendor"),
    ("seq_file", "count"),
    ("sk_buff", "len"),
    ("sock", "sk_mark"),
    ("task_struct", "pid"),
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Field,
    Inlined,
    Line,
    Variables,
    Wildcard,
}

const KINDS: [(Kind, &str); 5] = [
    (Kind::Field, "a function with a field"),
    (Kind::Inlined, "an inlined function"),
    (Kind::Line, "a line"),
    (Kind::Variables, "`vars`"),
    (Kind::Wildcard, "a wildcard with inlined copies"),
];

struct Query<'a> {
    bench: &'a Bench,
    kind: Kind,
    text: String,
}

/// The figures of one query.
struct Sample {
    perf: f64,
    first: f64,
    again: f64,
    perf_memory: f64,
    first_memory: f64,
}

fn rows(bench: &Bench) -> Vec<Row> {
    let mut functions = symbols::readelf(&bench.kernel.vmlinux());
    functions.retain(|function| function.section == ".text" && !function.name.contains('.'));
    // The padding before each function is a symbol too.
    functions.retain(|function| !function.name.starts_with("__pfx_"));
    let mut random = bench.random();
    let (mut firsts, mut memories, mut repeats) = (Vec::new(), Vec::new(), Vec::new());
    for (kind, name) in KINDS {
        let rounds = bench.rounds(5);
        let draws = std::iter::repeat_with(|| {
            let function = &functions[random.usize(..functions.len())];
            Query::draw(bench, kind, &function.name, &mut random)
        });
        let queries = draws.flatten().take(5 * rounds + 10);
        let samples: Vec<_> = queries.filter_map(Query::sample).take(rounds).collect();
        assert!(samples.len() == rounds, "perf and probebox seldom agree");

        let row = |work: &str, unit, target, pair: fn(&Sample) -> [f64; 2]| {
            let [theirs, ours] = [0, 1].map(|side| median(samples.iter().map(|s| pair(s)[side])));
            let comparison = Comparison {
                work: &format!("{work}: {name}"),
                unit,
                peer: "perf probe",
                theirs,
                ours,
                target,
            };
            comparison.row(bench)
        };
        let (time, size) = (Unit::Seconds, Unit::Bytes);
        firsts.push(row("First query", time, 3.0, |s| [s.perf, s.first]));
        memories.push(row("Its memory", size, 1.0, |s| {
            [s.perf_memory, s.first_memory]
        }));
        repeats.push(row("Repeated query", time, 20.0, |s| [s.perf, s.again]));
    }
    [firsts, memories, repeats].into_iter().flatten().collect()
}

impl<'a> Query<'a> {
    /// A query that has to do with this function, if it lends itself to one.
    fn draw(bench: &'a Bench, kind: Kind, function: &str, random: &mut Rng) -> Option<Self> {
        let ask = |subcommand, args: &[&str]| {
            measure::attempt(bench.offline(subcommand).arg("--json").args(args)).objects()
        };
        let word = function.trim_start_matches('_').split_once('_');
        let family = word.map(|(_, rest)| format!("{}*", &function[..function.len() - rest.len()]));
        let text = match kind {
            Kind::Field => {
                let sites = ask("vars", &[function]);
                let variables = sites.first()?["variables"].as_array()?;
                variables.iter().find_map(|variable| {
                    let has = |(name, _): &&_| variable["type"] == format!("struct {name} *");
                    let (_, field) = FIELDS.iter().find(has)?;
                    let name = variable["name"].as_str()?;
                    (variable["available"] == true).then(|| format!("{function} {name}->{field}"))
                })?
            }
            // Drawing among the copies favours the functions that have many.
            Kind::Inlined => {
                let mut sites = ask("funcs", &["--inlines", &family?]);
                sites.retain(|site| site["kind"] == "inline");
                random.choice(sites)?["function"].as_str()?.to_owned()
            }
            Kind::Line => {
                let line = random.choice(ask("lines", &[function]))?;
                format!("{}:{}", line["file"].as_str()?, line["line"])
            }
            Kind::Variables => function.to_owned(),
            Kind::Wildcard => family?,
        };
        let query = Self { bench, kind, text };
        // It fails if every site is forbidden, or if there are more than a run may have.
        let answered = measure::attempt(&mut query.ours()).succeeded;
        answered.then_some(query)
    }

    fn ours(&self) -> Command {
        let (subcommand, words): (_, &[_]) = match self.kind {
            Kind::Variables => ("vars", &[]),
            Kind::Wildcard => ("plan", &["trace", "--inlines"]),
            _ => ("plan", &["trace"]),
        };
        let mut probebox = self.bench.offline(subcommand);
        probebox.arg("--json").args(words).arg(&self.text);
        probebox
    }

    fn theirs(&self) -> Command {
        let mut perf = Command::new("perf");
        perf.args(["probe", "--max-probes=9999", "-k"]);
        perf.arg(self.bench.kernel.vmlinux());
        match self.kind {
            Kind::Variables => perf.arg("-V").arg(&self.text),
            _ => perf.arg("-D").arg(&self.text),
        };
        perf
    }

    /// `None` if the two did not do the same work.
    fn sample(self) -> Option<Sample> {
        let forget = || fs::remove_dir_all(self.bench.cache.join("index")).expect("it was indexed");
        let theirs = measure::attempt(&mut self.theirs());
        forget();
        let first = measure::run(&mut self.ours());
        if let Err(why) = self.compare(&theirs, &first) {
            eprintln!("set aside `{}`: {why}", self.text);
            return None;
        }
        let again = median((0..3).map(|_| {
            let again = measure::run(&mut self.ours());
            assert!(again.stdout == first.stdout, "the index changed an answer");
            again.seconds
        }));
        let times = [theirs.seconds, first.seconds, again].map(|time| Unit::Seconds.show(time));
        eprintln!("`{}`: {}", self.text, times.join(", "));
        forget();
        Some(Sample {
            perf: theirs.seconds,
            first: first.seconds,
            again,
            first_memory: peak_memory(self.ours()),
            perf_memory: peak_memory(self.theirs()),
        })
    }

    /// probebox must have found all that perf did.
    fn compare(&self, theirs: &Timed, ours: &Timed) -> Result<(), String> {
        let ours = ours.objects();
        let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (theirs, ours): (BTreeSet<_>, BTreeSet<_>) = match self.kind {
            Kind::Variables => (perf_variables(theirs), variables(&ours)),
            // p:probe/tcp_v4_rcv tcp_v4_rcv+0 len=+112(%di):x32
            Kind::Field => (
                (theirs.stdout.lines())
                    .filter_map(|line| Some(untyped(line.split_once('=')?.1)))
                    .collect(),
                (ours.iter().filter_map(|site| site["fetch"].as_object()))
                    .flatten()
                    .map(|(_, fetch)| untyped(&word(fetch)))
                    .collect(),
            ),
            // The two may pick different instructions of one copy, so its container is compared.
            _ => (
                (theirs.stdout.lines())
                    .filter_map(|line| Some(line.split([' ', '+']).nth(1)?.into()))
                    .collect(),
                ours.iter().map(|site| word(&site["symbol"])).collect(),
            ),
        };
        match theirs.difference(&ours).next() {
            Some(missing) => Err(format!("only perf found {missing}")),
            None if theirs.is_empty() => Err("perf found nothing".to_owned()),
            None => Ok(()),
        }
    }
}

/// From lines such as `\t\tstruct sk_buff*\tskb`.
pub fn perf_variables(listing: &Timed) -> BTreeSet<String> {
    let name = |line: &str| Some(line.strip_prefix("\t\t")?.split_once('\t')?.1.to_owned());
    listing.stdout.lines().filter_map(name).collect()
}

pub fn variables(sites: &[Value]) -> BTreeSet<String> {
    let all = sites.iter().filter_map(|site| site["variables"].as_array());
    let name = |variable: &Value| Some(variable["name"].as_str()?.to_owned());
    all.flatten().filter_map(name).collect()
}

fn untyped(fetch: &str) -> String {
    fetch.split(':').next().unwrap_or_default().to_owned()
}
