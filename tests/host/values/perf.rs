//! Random functions and their parameters, against `perf probe -D`.
//!
//! Where the two differ, llvm-dwarfdump's listing of the DWARF must bear out a known cause.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use probebox_debuginfo::{Query, SiteKind, Target, TargetOptions};
use probebox_tests::symbols::{hex, readelf};
use probebox_tests::{Kernel, command, read, write};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::listing::{Listing, Location};
use super::plan;

/// A site's symbol and offset.
type Point = (String, u64);
/// Each parameter's fetch, without its type.
type Fetches = BTreeMap<String, String>;

/// Names of functions that the kernel lets one probe.
fn sample(kernel: &Kernel, count: usize) -> Vec<String> {
    let target = Target::open(TargetOptions {
        root: Some(kernel.root.clone().into()),
        ..TargetOptions::default()
    })
    .unwrap();
    let sites = target
        .sites(&Query::new("*".parse().unwrap()))
        .unwrap()
        .sites
        .into_iter();
    let sites = sites.filter(|site| {
        site.placement.is_ok() && matches!(site.kind, SiteKind::Entry | SiteKind::Clone)
    });
    let names: BTreeSet<_> = sites
        .map(|site| site.symbol.split('.').next().unwrap().to_owned())
        .collect();
    let names: Vec<_> = names.into_iter().collect();
    let shuffled = Just(names)
        .prop_shuffle()
        .new_tree(&mut TestRunner::deterministic())
        .unwrap();
    shuffled.current()[..count].to_vec()
}

fn kept(kernel: &Kernel, function: &str) -> PathBuf {
    let folder = Path::new(&kernel.root).with_file_name(format!("perf-{}", kernel.release));
    fs::create_dir_all(&folder).unwrap();
    folder.join(function)
}

/// Keeps what perf prints for each function. It is quicker by the batch, but one failure spoils a batch.
fn ask_perf(kernel: &Kernel, functions: &[&String]) {
    let definitions = functions
        .iter()
        .enumerate()
        .map(|(at, function)| format!("--definition=e{at}={function} $params"));
    let output = command(
        "perf",
        ["probe", "-k", &kernel.vmlinux(), "--max-probes=9999"],
    )
    .args(definitions)
    .output();
    if !output.status.success() && functions.len() > 1 {
        return functions
            .chunks(1)
            .for_each(|function| ask_perf(kernel, function));
    }
    assert!(
        output.status.success() || output.stderr.contains("Failed to add events"),
        "{output}"
    );
    for (at, function) in functions.iter().enumerate() {
        let lines = output
            .stdout
            .split_inclusive('\n')
            .filter(|line| line.starts_with(&format!("p:probe/e{at} ")));
        write(kept(kernel, function), lines.collect::<String>());
    }
}

/// perf's definitions, or `None` if it failed.
fn perf(kernel: &Kernel, function: &str) -> Option<Vec<(Point, Fetches)>> {
    let printed = read(kept(kernel, function));
    let definition = |line: &str| {
        let mut words = line.split(' ').skip(1);
        let (symbol, offset) = words.next().unwrap().split_once('+').unwrap();
        let fetch = |word: &str| {
            word.split_once('=')
                .map(|(name, fetch)| (name.into(), place_of(fetch)))
        };
        (
            (symbol.into(), offset.parse().unwrap()),
            words.filter_map(fetch).collect(),
        )
    };
    (!printed.is_empty()).then(|| printed.lines().map(definition).collect())
}

fn place_of(fetch: &str) -> String {
    fetch.split(':').next().unwrap().into()
}

fn point(site: &Value) -> Point {
    (
        site["symbol"].as_str().unwrap_or_default().into(),
        site["offset"].as_u64().unwrap_or(0),
    )
}

/// Why a parameter's fetches differ, or `None` if nothing excuses it.
fn cause(
    site: &Value,
    name: &str,
    ours: Option<&str>,
    perfs: Option<&str>,
    locations: &[Location],
) -> Option<&'static str> {
    let pc = hex(site["address"].as_str().unwrap());
    let touching: Vec<_> = locations
        .iter()
        .filter(|it| it.range.start <= pc && pc <= it.range.end)
        .collect();
    let current = touching.iter().find(|it| it.range.contains(&pc));
    let excuse = site["unavailable"][name].as_str().unwrap_or_default();
    let function = site["function"].as_str().unwrap();
    let borne_out = |fetch| touching.iter().any(|it| it.allows(fetch));
    // The plan shows an address as `%sp:u64 +48`, where perf reads `+48(%sp)`.
    let is_address_in_frame = |location: &Location| {
        let sum = site["fetch"][name]
            .as_str()
            .and_then(|fetch| fetch.split_once(":u64"));
        let read = sum
            .map(|(base, addend)| format!("{}({base})", addend.strip_prefix(' ').unwrap_or("+0")));
        location.code.starts_with("DW_OP_fbreg")
            && location.code.ends_with("stack_value")
            && read.as_deref() == perfs
    };
    Some(match (ours, current) {
        (_, None)
            if locations.is_empty() && perfs.is_none() && function.starts_with("__x64_sys_") =>
        {
            "a system call's argument, which perf does not name"
        }
        (None, _) if excuse.contains("cannot be read as one value") => {
            "a struct, of which perf takes the first word"
        }
        (Some(_), Some(current)) if is_address_in_frame(current) => {
            "a computed value or a constant, which perf reads as memory or leaves out"
        }
        (Some(fetch), _) if !borne_out(fetch) => return None,
        (Some(_), None) => "it has a location only for the views at the entry, which perf skips",
        (Some(fetch), Some(current)) if !current.allows(fetch) => {
            "it changes between views, and perf takes the last"
        }
        (Some(_), Some(current))
            if current.code.ends_with("DW_OP_stack_value") || current.code.starts_with("const") =>
        {
            "a computed value or a constant, which perf reads as memory or leaves out"
        }
        (Some(_), Some(_)) if perfs.is_none() => "perf leaves it out, though the DWARF locates it",
        (None, None) if site["fetch"].get(name).is_none() && locations.is_empty() => {
            "perf adds a parameter of another function that is inlined there"
        }
        (None, None) => "the DWARF has no location for it here, and perf takes one from elsewhere",
        (None, Some(current)) if !current.is_fetchable() => {
            "a formula, of which perf reads the first operation"
        }
        _ => return None,
    })
}

/// Prints how often each cause came up.
fn compare(kernel: &Kernel, count: usize) {
    let functions = sample(kernel, count);
    let definitions: Vec<_> = functions
        .iter()
        .map(|function| format!("{function} $params"))
        .collect();
    let definitions: Vec<_> = definitions.iter().map(String::as_str).collect();
    let planned = plan(
        &["--root", &kernel.root, "--max-sites", "100000"],
        &definitions,
    )
    .succeeds();
    let (sites, skips) = (planned.json("site"), planned.json("skip"));
    let new: Vec<_> = functions
        .iter()
        .filter(|function| !kept(kernel, function).exists())
        .collect();
    // perf mostly fails where there are no parameters, so those go alone.
    let takes_some = |function: &&String| {
        sites
            .iter()
            .any(|site| site["function"] == **function && site["fetch"] != json!({}))
    };
    let (usual, doubtful): (Vec<_>, Vec<_>) = new.into_iter().partition(takes_some);
    usual
        .chunks(15)
        .chain(doubtful.chunks(1))
        .for_each(|batch| ask_perf(kernel, batch));
    let listing = Listing::of(&kernel.vmlinux(), &functions);
    let symbols = readelf(&kernel.vmlinux());

    let (mut tally, mut unexplained) = (BTreeMap::<&str, usize>::new(), Vec::new());
    let mut count = |cause: Option<&'static str>, what: String| match cause {
        Some(cause) => *tally.entry(cause).or_default() += 1,
        None => unexplained.push(what),
    };
    for function in &functions {
        let Some(mut theirs) = perf(kernel, function) else {
            let own: Vec<_> = sites
                .iter()
                .filter(|site| site["function"] == **function)
                .collect();
            let has_none = |site: &&Value| {
                site["fetch"]
                    .as_object()
                    .unwrap()
                    .values()
                    .all(Value::is_null)
            };
            let has_body =
                |site: &&Value| listing.enters(function, hex(site["address"].as_str().unwrap()));
            let cause = match () {
                () if !own.iter().any(has_body) => {
                    Some("functions: perf fails on an alias or a folded function")
                }
                () if own.iter().any(has_none) => {
                    Some("functions: perf fails, and a site has no parameter to read")
                }
                () if skips.iter().any(|skip| skip["function"] == **function) => {
                    Some("functions: perf fails, and a site is skipped with a reason")
                }
                () => None,
            };
            count(cause, format!("perf fails on {function}"));
            continue;
        };
        for site in sites.iter().filter(|site| site["function"] == **function) {
            let address = hex(site["address"].as_str().unwrap());
            // perf spells namesakes alike, so they are paired by their parameters' names.
            let in_common = |fetches: &Fetches| {
                fetches
                    .keys()
                    .filter(|name| site["fetch"].get(name).is_some())
                    .count()
            };
            let Some(at) = (0..theirs.len())
                .filter(|&at| theirs[at].0 == point(site))
                .max_by_key(|&at| in_common(&theirs[at].1))
            else {
                let cause = listing
                    .enters(function, address)
                    .then_some("sites: perf misses an entry that the DWARF has");
                count(cause, format!("only probebox has {site}"));
                continue;
            };
            let (_, perfs) = theirs.remove(at);
            let fetches = site["fetch"].as_object().unwrap().iter();
            let ours: Fetches = fetches
                .filter_map(|(name, fetch)| Some((name.clone(), place_of(fetch.as_str()?))))
                .collect();
            for name in ours.keys().chain(perfs.keys()).collect::<BTreeSet<_>>() {
                let (ours, perfs) = (
                    ours.get(name).map(String::as_str),
                    perfs.get(name).map(String::as_str),
                );
                let locations = listing.locations(function, address, name);
                let cause = if ours == perfs {
                    Some("the same fetch")
                } else {
                    cause(site, name, ours, perfs, &locations)
                };
                count(
                    cause,
                    format!(
                        "{function} at {address:#x}: {name} is {ours:?}, to perf {perfs:?}; {locations:x?}"
                    ),
                );
            }
        }
        for (at, _) in theirs {
            let mut named = symbols
                .iter()
                .filter(|symbol| symbol.name == at.0)
                .peekable();
            let is_entry = named.peek().is_none()
                || named.any(|it| listing.enters(function, it.address + at.1));
            let among = |list: &[Value]| list.iter().any(|site| point(site) == at);
            let cause = match () {
                () if among(&skips) => Some("sites: skipped with a reason, where perf offers one"),
                () if among(&sites) => Some("sites: perf has a second definition for one address"),
                () if at.0.contains(".part.") => {
                    Some("sites: perf also probes a split-off tail, and so counts a call twice")
                }
                () if !is_entry => {
                    Some("sites: perf's is no entry, as when a weak function is overridden")
                }
                () => None,
            };
            count(cause, format!("only perf has {function} at {at:?}"));
        }
    }
    println!("{}: {tally:#?}", kernel.release);
    assert!(unexplained.is_empty(), "{}", unexplained.join("\n"));
    assert!(tally["the same fetch"] > functions.len());
}

#[test]
fn a_few_random_functions_have_the_parameters_that_perf_finds() {
    compare(&Kernel::get("6.1"), 15);
}

mod slow {
    use super::*;

    #[test]
    fn five_hundred_random_functions_have_the_parameters_that_perf_finds() {
        compare(&Kernel::get("6.1"), 500);
    }
}
