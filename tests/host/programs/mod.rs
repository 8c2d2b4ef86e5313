//! Places and values in user programs, against what binutils makes of the same files.

mod damage;
mod places;
mod returns;
mod values;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;

use probebox_debuginfo::{Placement, Query, Site, Target};
use probebox_tests::symbols::hex;
use probebox_tests::{command, program};

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

/// The builds of calls.c that have DWARF, in them or beside them.
const CALLS: [&str; 7] = [
    "calls",
    "calls-no-pie",
    "calls-O0",
    "calls-clang",
    "calls-clang-O0",
    "calls-split",
    "calls-split-no-id",
];
const SHAPES: [&str; 3] = ["shapes", "shapes-O0", "shapes-clang"];
const STACKS: [&str; 2] = ["stacks", "stacks-v0"];

fn try_open(path: &str) -> anyhow::Result<Target> {
    Target::program(path, File::open(path)?, Box::new(|path| File::open(path)))
}

#[track_caller]
fn fixture(name: &str) -> Target {
    try_open(&program(name)).unwrap()
}

/// As on a machine with no debug packages.
fn alone(path: &str) -> Target {
    let nothing = Box::new(|_: &_| Err(ErrorKind::NotFound.into()));
    Target::program(path, File::open(path).unwrap(), nothing).unwrap()
}

fn try_sites(target: &Target, place: &str) -> anyhow::Result<Vec<Site>> {
    let query = Query::new(format!("program:{place}").parse()?);
    Ok(target.sites(&query)?.sites)
}

#[track_caller]
fn sites(target: &Target, place: &str) -> Vec<Site> {
    try_sites(target, place).unwrap()
}

#[track_caller]
fn only(target: &Target, place: &str) -> Site {
    let mut found = sites(target, place);
    assert_eq!(found.len(), 1, "{place}: {found:#?}");
    found.remove(0)
}

/// None for a skip.
fn offsets(site: &Site) -> &[u64] {
    match &site.placement {
        Ok(Placement::File { offsets, .. }) => offsets,
        _ => &[],
    }
}

/// The reason and the detail.
#[track_caller]
fn skip(site: &Site) -> String {
    let skip = site.placement.as_ref().expect_err("it is skipped");
    format!("{}: {}", skip.reason.as_str(), skip.detail)
}

/// What objdump finds in a file's code.
struct Disassembly {
    /// By address.
    instructions: BTreeMap<u64, String>,
    /// An address less its offset in the file.
    bias: u64,
}

impl Disassembly {
    fn of(path: &str) -> Self {
        let objdump = |options: &[&str]| command("objdump", options).args([path]).succeeds();
        let instruction = |line: &str| {
            let (address, text) = line.trim_start().split_once(":\t")?;
            Some((u64::from_str_radix(address, 16).ok()?, text.to_owned()))
        };
        let listing = objdump(&["-d", "--no-show-raw-insn"]).stdout;
        let header = objdump(&["-h", "-j", ".text"]).stdout;
        let row = header.lines().find(|row| row.contains(".text")).unwrap();
        let columns: Vec<_> = row.split_whitespace().collect();
        Self {
            instructions: listing.lines().filter_map(instruction).collect(),
            bias: hex(columns[3]) - hex(columns[5]),
        }
    }

    fn at_offset(&self, offset: u64) -> Option<&str> {
        self.instructions.get(&(offset + self.bias)).map(|it| &**it)
    }
}
