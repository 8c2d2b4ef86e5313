//! Function symbols according to readelf and to the kernel, which share no code with probebox.

use std::collections::HashMap;

use crate::{command, read};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ElfFunction {
    pub name: String,
    pub section: String,
    /// From the section's start in a module.
    pub address: u64,
    pub size: u64,
}

/// The defined function symbols of an uncompressed ELF file.
#[track_caller]
pub fn readelf(file: &str) -> Vec<ElfFunction> {
    let listing = command("readelf", ["--wide", "--sections", "--syms", file])
        .succeeds()
        .stdout;
    // [ 1] .text PROGBITS ...
    let sections: HashMap<&str, &str> = listing
        .lines()
        .filter_map(|line| {
            let (index, rest) = line.trim_start().strip_prefix('[')?.split_once(']')?;
            Some((index.trim(), rest.split_whitespace().next()?))
        })
        .collect();
    // 7: 0000000000000040 26 FUNC LOCAL DEFAULT [ppc64's local entry] 1 name
    let function = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [_, address, size, "FUNC", .., section, name] = words[..] else {
            return None;
        };
        Some(ElfFunction {
            name: name.to_owned(),
            section: (*sections.get(section)?).to_owned(),
            address: hex(address),
            size: if size.starts_with("0x") {
                hex(size)
            } else {
                size.parse().ok()?
            },
        })
    };
    listing.lines().filter_map(function).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveFunction {
    pub name: String,
    /// `vmlinux` for the kernel itself.
    pub module: String,
    pub address: u64,
}

/// The text symbols of the running kernel and its modules.
pub fn kallsyms() -> Vec<LiveFunction> {
    let function = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        let (address, kind, name) = (words.next()?, words.next()?, words.next()?);
        matches!(kind, "t" | "T" | "w" | "W").then(|| LiveFunction {
            name: name.to_owned(),
            module: words
                .next()
                .unwrap_or("vmlinux")
                .trim_matches(['[', ']'])
                .to_owned(),
            address: hex(address),
        })
    };
    read("/proc/kallsyms")
        .lines()
        .filter_map(function)
        .collect()
}

/// Parses hexadecimal, with or without `0x`.
#[track_caller]
pub fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).expect("a hexadecimal number")
}
