//! Every offline command with more sites. Nothing should grow faster than its input.

use std::collections::BTreeMap;
use std::process::Command;

use probebox_tests::{symbols, write};
use serde_json::json;

use crate::table::Row;
use crate::{Bench, Group, SIZES};

pub const GROUP: Group = Group {
    name: "commands",
    about: "each offline command, and each recipe's plan, at 1, 100 and 4,000 functions",
    usual: false,
    emulated: None,
    native: Some(of_kernel),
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
/// These have no input that grows.
const FIXED_COMMANDS: [&[&str]; 3] = [
    &["recipes"],
    &["inspect", "count"],
    &["completions", "bash"],
];
const HOSTS: usize = 100;

/// A kernel or a program.
pub struct Subject<'a> {
    pub name: &'a str,
    /// Gives `probebox SUBCOMMAND`.
    pub start: &'a dyn Fn(&str) -> Command,
    /// What its places start with.
    pub prefix: &'a str,
    /// The first of them is the one function.
    pub functions: Vec<String>,
}

impl Subject<'_> {
    /// Each command on one function and on two wildcards, and a plan of that many names.
    pub fn rows(&self, bench: &Bench) -> Vec<Row> {
        let place = |size| match size {
            1 => format!("{}{}", self.prefix, self.functions[0]),
            _ => format!("{}{}", self.prefix, self.wildcard(size)),
        };
        let places = SIZES.map(place);
        let by_pattern = |words: &[&str]| {
            let cost = |place: &String| {
                let words: Vec<_> = words.iter().map(|it| it.replace("PLACE", place)).collect();
                self.cost(bench, &words)
            };
            row(&words.join(" "), self.name, &places.each_ref().map(cost))
        };
        let by_name = SIZES.map(|size| {
            let places = self.functions[..size].iter();
            let places = places.map(|function| format!("{}{function}", self.prefix));
            let words: Vec<_> = ["plan".into(), "count".into()]
                .into_iter()
                .chain(places)
                .collect();
            self.cost(bench, &words)
        });
        let mut rows = Vec::from(COMMAND_LINES.map(by_pattern));
        rows.push(row("plan count NAME...", self.name, &by_name));
        rows
    }

    fn cost(&self, bench: &Bench, words: &[String]) -> String {
        bench.cost(|| {
            let mut probebox = (self.start)(&words[0]);
            if words[0] == "plan" {
                probebox.arg("--max-sites=500000");
            }
            probebox.args(&words[1..]);
            probebox
        })
    }

    /// The wildcard that matches most nearly so many functions.
    fn wildcard(&self, wanted: usize) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for function in &self.functions {
            for start in (1..8).filter_map(|length| function.get(..length)) {
                *counts.entry(start).or_default() += 1;
            }
        }
        let nearest = counts
            .iter()
            .min_by_key(|(_, count)| count.abs_diff(wanted));
        format!("{}*", nearest.expect("there are functions").0)
    }
}

fn row(words: &str, of: &str, costs: &[String]) -> Row {
    let header = ["Command", "Of", "1 function", "100", "4,000"];
    let mut cells = [&[format!("`{words}`"), of.to_owned()], costs].concat();
    cells.resize(header.len(), String::new());
    eprintln!("{}", cells.join(" | "));
    Row::new(&header, cells)
}

fn of_kernel(bench: &Bench) -> Vec<Row> {
    let functions = symbols::readelf(&bench.kernel.vmlinux()).into_iter();
    let mut functions: Vec<_> = functions.map(|function| function.name).collect();
    // The tracer's own functions, and much else that cannot be probed, start so.
    functions.retain(|name| !name.starts_with(['_', 't', 'p']));
    bench.random().shuffle(&mut functions);
    functions.insert(0, "vfs_read".into());
    let kernel = Subject {
        name: &bench.series,
        start: &|subcommand| bench.offline(subcommand),
        prefix: "",
        functions,
    };
    let mut rows = kernel.rows(bench);
    rows.extend(FIXED_RECIPES.map(|recipe| {
        let words = ["plan", recipe].map(String::from);
        row(&words.join(" "), kernel.name, &[kernel.cost(bench, &words)])
    }));
    let merges = SIZES.map(|size| merge(bench, &kernel.functions[..size]));
    rows.push(row("merge", &format!("{HOSTS} hosts"), &merges));
    rows.extend(FIXED_COMMANDS.map(|words| row(&words.join(" "), "", &[plain(bench, words)])));
    rows
}

fn plain(bench: &Bench, words: &[&str]) -> String {
    bench.cost(|| {
        let mut probebox = Command::new(crate::program("probebox"));
        probebox.args(words);
        probebox
    })
}

/// Of results in which every host has counted each function.
fn merge(bench: &Bench, functions: &[String]) -> String {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let column = |name, role| json!({ "name": name, "unit": "", "role": role });
    let columns = [column("function", "key"), column("count", "sum")];
    let file = |host: usize| {
        let run = json!({
            "type": "run", "host": host.to_string(), "kernel": bench.kernel.release, "recipe": "count",
            "digest": "", "args": [], "grants": [], "start_unix_ns": 0, "launch_unix_ns": 0,
        });
        let table = json!({ "type": "table", "name": "calls", "columns": columns });
        let rows = functions.iter().map(|function| {
            json!({ "type": "row", "table": "calls", "values": { "function": function, "count": 1 } })
        });
        let summary = json!({
            "type": "summary", "sites": functions.len(), "skipped": 0, "hits": functions.len(),
            "missed": 0, "lost": 0, "stopped": "duration",
        });
        let objects = [run, table].into_iter().chain(rows).chain([summary]);
        let path = format!("{}/{host}", folder.path().display());
        write(
            &path,
            objects.map(|it| format!("{it}\n")).collect::<String>(),
        );
        path
    };
    let files: Vec<_> = (0..HOSTS).map(file).collect();
    let words: Vec<_> = ["merge"]
        .into_iter()
        .chain(files.iter().map(String::as_str))
        .collect();
    plain(bench, &words)
}
