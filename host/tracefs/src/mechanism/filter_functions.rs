//! The kernel's list of functions that ftrace can hook, and which of its lines are ours.

use std::path::Path;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memchr::{memchr_iter, memmem, memrchr};
use probebox_probe::Function;
use probebox_system::LoadedModules;

use crate::fs::{cache, mount};

/// How far past a function's address its ftrace site can be.
pub(crate) const SITE_REACH: u64 = 16;

/// Searching for this many is quicker than parsing every line.
const FEW_NAMES: usize = 4;
const PLAIN: &str = "available_filter_functions";
const WITH_ADDRESSES: &str = "available_filter_functions_addrs";

pub(crate) struct FilterFunctions {
    text: String,
    has_addresses: bool,
    /// The list holds for as long as these stay the same.
    pub modules: LoadedModules,
}

/// A function's line in the list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listing {
    /// From 1, as `set_ftrace_filter` takes it.
    pub number: usize,
    /// `name` or `name [module]`.
    pub label: String,
    /// At most `SITE_REACH` below the address in its records.
    pub address: u64,
}

/// Functions that one pattern matches, and nothing else does.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Prefix {
    pub text: String,
    pub is_prefix: bool,
    /// Indices into what was to be covered.
    pub members: Vec<usize>,
}

impl Prefix {
    pub fn matches(&self, name: &str) -> bool {
        name.strip_prefix(&self.text)
            .is_some_and(|rest| self.is_prefix || rest.is_empty())
    }
}

#[derive(Clone, Copy)]
struct FunctionRow<'a> {
    number: usize,
    label: &'a str,
    name: &'a str,
    module: Option<&'a str>,
    hex_address: &'a str,
}

impl FunctionRow<'_> {
    fn address(&self) -> Option<u64> {
        u64::from_str_radix(self.hex_address, 16).ok()
    }
}

impl FilterFunctions {
    pub fn read(mount: &Path) -> Result<Self> {
        let modules = LoadedModules::now();
        let has_addresses = mount.join(WITH_ADDRESSES).exists();
        let name = if has_addresses { WITH_ADDRESSES } else { PLAIN };
        let text = cache::remembered(name, &|| mount::read(&mount.join(name)))?;
        Ok(Self {
            text,
            has_addresses,
            modules,
        })
    }

    fn rows(&self) -> impl Iterator<Item = FunctionRow<'_>> {
        (self.text.lines().zip(1..)).map(|(line, number)| self.row(line, number))
    }

    /// The lines that have the text in them, found without parsing the others.
    fn rows_with<'a>(&'a self, text: &'a str) -> impl Iterator<Item = FunctionRow<'a>> {
        let (bytes, mut number, mut end) = (self.text.as_bytes(), 1, 0);
        memmem::find_iter(bytes, text).filter_map(move |at| {
            let before = bytes.get(end..at)?;
            number += memchr_iter(b'\n', before).count();
            let start = memrchr(b'\n', before).map_or(end, |newline| end + newline + 1);
            let line = self.text[start..].lines().next()?;
            end = start + line.len();
            Some(self.row(line, number))
        })
    }

    fn row<'a>(&self, line: &'a str, number: usize) -> FunctionRow<'a> {
        let (hex_address, label) = match self.has_addresses {
            true => line.split_once(' ').unwrap_or_default(),
            false => ("", line),
        };
        let (name, module) = match label
            .strip_suffix(']')
            .and_then(|label| label.split_once(" ["))
        {
            Some((name, module)) => (name, Some(module)),
            None => (label, None),
        };
        FunctionRow {
            number,
            label,
            name,
            module,
            hex_address,
        }
    }

    /// Each function's line, where there is no doubt about it. No line is given out twice.
    pub fn find(&self, functions: &[&Function]) -> Vec<Option<Listing>> {
        let mut named: HashMap<(&str, Option<&str>), SameName> = HashMap::default();
        for function in functions {
            for key in keys(function) {
                named
                    .entry(key)
                    .or_default()
                    .addresses
                    .extend(function.address);
            }
        }
        if named.len() <= FEW_NAMES {
            for (&key, namesakes) in &mut named {
                let rows = self.rows_with(key.0);
                (namesakes.rows).extend(rows.filter(|row| (row.name, row.module) == key));
            }
        } else {
            for row in self.rows() {
                if let Some(namesakes) = named.get_mut(&(row.name, row.module)) {
                    namesakes.rows.push(row);
                }
            }
        }
        let mut taken = HashSet::default();
        let mut find = |function: &Function| {
            let known = keys(function).map(|key| &named[&key]);
            let listed: Vec<&SameName> = known
                .filter(|namesakes| !namesakes.rows.is_empty())
                .collect();
            let rows = listed.iter().flat_map(|namesakes| &namesakes.rows);
            let row = match (function.address, listed.as_slice()) {
                (Some(at), _) if self.has_addresses => {
                    let is_near = |row: &&FunctionRow| {
                        row.address()
                            .is_some_and(|site| site.wrapping_sub(at) < SITE_REACH)
                    };
                    rows.filter(is_near).min_by_key(|row| row.address())?
                }
                (address, [namesakes]) => namesakes.pick(address)?,
                _ => return None,
            };
            let address = row.address().or(function.address)?;
            taken.insert(row.number).then(|| Listing {
                number: row.number,
                label: row.label.into(),
                address,
            })
        };
        functions.iter().map(|function| find(function)).collect()
    }

    /// For each group, the fewest patterns that match its functions and no other function in the kernel.
    /// One that shares its name with an outsider is left uncovered.
    pub fn globs(&self, groups: &[Vec<&Listing>]) -> Vec<Vec<Prefix>> {
        let mut sorted: Vec<FunctionRow> = self.rows().collect();
        sorted.sort_unstable_by_key(|row| row.name);
        let place: HashMap<usize, usize> = sorted
            .iter()
            .enumerate()
            .map(|(at, row)| (row.number, at))
            .collect();
        let cover = |wanted: &Vec<&Listing>| {
            let mut places: Vec<(usize, usize)> = wanted
                .iter()
                .map(|listing| place[&listing.number])
                .zip(0..)
                .collect();
            places.sort_unstable();
            places
                .chunk_by(|a, b| a.0 + 1 == b.0)
                .flat_map(|run| cover_run(&sorted, run))
                .collect()
        };
        groups.iter().map(cover).collect()
    }
}

fn keys(function: &Function) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut names: Vec<&str> = function.names.iter().map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    names
        .into_iter()
        .map(|name| (name, function.module.as_deref()))
}

/// The lines and the wanted functions that share a name.
#[derive(Default)]
struct SameName<'a> {
    rows: Vec<FunctionRow<'a>>,
    addresses: std::collections::BTreeSet<u64>,
}

impl<'a> SameName<'a> {
    /// Lines are in order of address, so when every one of them is wanted they can be told apart.
    fn pick(&self, address: Option<u64>) -> Option<&FunctionRow<'a>> {
        match self.rows.as_slice() {
            [only] if self.addresses.len() <= 1 => Some(only),
            rows if rows.len() == self.addresses.len() => {
                rows.get(self.addresses.range(..address?).count())
            }
            _ => None,
        }
    }
}

/// `run` holds neighbours in `sorted`, each with its index among the wanted. The rows on either side are
/// the outsiders that resemble it most, so a prefix that matches neither matches no outsider.
fn cover_run(sorted: &[FunctionRow], mut run: &[(usize, usize)]) -> Vec<Prefix> {
    let shared = |a: &str, b: &str| a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let sides = [run[0].0.checked_sub(1), Some(run[run.len() - 1].0 + 1)];
    let outsiders: Vec<&str> = sides
        .iter()
        .filter_map(|&at| Some(sorted.get(at?)?.name))
        .collect();
    let mut globs = Vec::new();
    while let Some(&(first, _)) = run.first() {
        let name = sorted[first].name;
        let needed = 1 + outsiders
            .iter()
            .map(|outsider| shared(name, outsider))
            .max()
            .unwrap_or(0);
        let is_prefix = needed <= name.len();
        let matches = |other: &str| {
            if is_prefix {
                shared(name, other) >= needed
            } else {
                other == name
            }
        };
        let members;
        (members, run) = run.split_at(
            run.iter()
                .take_while(|(at, _)| matches(sorted[*at].name))
                .count(),
        );
        let common = shared(name, sorted[members[members.len() - 1].0].name);
        if let Some(text) = name.get(..common).filter(|_| !outsiders.contains(&name)) {
            let members = members.iter().map(|&(_, index)| index).collect();
            globs.push(Prefix {
                text: text.into(),
                is_prefix,
                members,
            });
        }
    }
    globs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn list(text: &str, has_addresses: bool) -> FilterFunctions {
        FilterFunctions {
            text: text.into(),
            has_addresses,
            modules: LoadedModules::default(),
        }
    }

    fn numbers(
        list: &FilterFunctions,
        functions: &[(&str, Option<&str>, u64)],
    ) -> Vec<Option<usize>> {
        let function = |&(names, module, address): &(&str, Option<&str>, u64)| Function {
            names: names.split(' ').map(String::from).collect(),
            module: module.map(String::from),
            address: Some(address),
        };
        let functions: Vec<Function> = functions.iter().map(function).collect();
        let found = list.find(&functions.iter().collect::<Vec<_>>());
        found
            .into_iter()
            .map(|listing| Some(listing?.number))
            .collect()
    }

    #[test]
    fn without_addresses_namesakes_are_found_only_when_all_are_wanted() {
        let list = list("show\nreal\nshow\nshow [disk]\n", false);
        assert_eq!(
            numbers(&list, &[("show", None, 300), ("show", None, 100)]),
            [Some(3), Some(1)]
        );
        assert_eq!(
            numbers(&list, &[("show", None, 300), ("show", Some("disk"), 900)]),
            [None, Some(4)]
        );
        assert_eq!(
            numbers(&list, &[("alias real", None, 200), ("real", None, 200)]),
            [Some(2), None]
        );
    }

    #[test]
    fn with_addresses_one_namesake_is_found_alone() {
        let list = list("104 show\n304 show\n", true);
        assert_eq!(
            numbers(&list, &[("show", None, 0x300), ("show", None, 0x200)]),
            [Some(2), None]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_search_finds_the_lines_that_parsing_does(names in prop::collection::vec("[ab]{1,5}", 0..24), text in "[ab]{1,2}") {
            let list = list(&names.join("\n"), false);
            let parsed = list.rows().filter(|row| row.label.contains(&text));
            let known_by = |row: FunctionRow| (row.number, row.label.to_owned());
            prop_assert_eq!(Vec::from_iter(list.rows_with(&text).map(known_by)), Vec::from_iter(parsed.map(known_by)));
        }

        #[test]
        fn patterns_match_exactly_what_was_asked_for(rows in prop::collection::vec(("[ab]{1,4}", any::<bool>()), 1..24)) {
            let names: Vec<&str> = rows.iter().map(|(name, _)| name.as_str()).collect();
            let listing = |at: usize| Listing { number: at + 1, label: String::new(), address: 0 };
            let wanted: Vec<Listing> = (0..rows.len()).filter(|&at| rows[at].1).map(listing).collect();
            let mut covered = Vec::new();
            for glob in list(&names.join("\n"), false).globs(&[wanted.iter().collect()]).remove(0) {
                let matches = |name: &str| if glob.is_prefix { name.starts_with(&glob.text) } else { name == glob.text };
                let matched: Vec<usize> = (0..names.len()).filter(|&at| matches(names[at])).collect();
                let mut members: Vec<usize> = glob.members.iter().map(|&member| wanted[member].number - 1).collect();
                members.sort_unstable();
                prop_assert_eq!(&matched, &members);
                covered.extend(members);
            }
            covered.sort_unstable();
            let is_coverable = |at: &usize| rows.iter().all(|(name, wanted)| *wanted || name != names[*at]);
            prop_assert_eq!(covered, (0..rows.len()).filter(is_coverable).collect::<Vec<_>>());
        }
    }
}
