//! How each function's return is seen.

use std::collections::BTreeSet;

use probebox_debuginfo::{Placement, Site, SiteKind};
use probebox_tests::symbols::{ElfFunction, readelf};
use probebox_tests::{program, sh};

use super::*;

/// Whether the return instructions are the function's own, or else why they are skipped.
fn way(site: &Site) -> &str {
    match &site.placement {
        Ok(Placement::File { entry: Some(_), .. }) => "shared",
        Ok(_) => "own",
        Err(skip) => &skip.detail,
    }
}

#[test]
fn a_return_needs_its_entry_only_if_other_calls_end_there_and_a_skip_says_why() {
    let check = |name, function, expected| {
        let site = only(&fixture(name), &format!("{function}%return"));
        let is_reason = site.placement.is_err() && way(&site).contains(expected);
        assert!(way(&site) == expected || is_reason, "{name}: {site:?}");
    };
    for (name, function, expected) in [
        ("calls", "work", "own"),
        ("calls", "recurse", "own"),
        ("calls", "pick", "own"),
        ("calls-no-pie", "pick", "own"),
        ("calls-clang", "pick", "own"),
        ("calls-O0", "pick", "own"),
        ("calls", "unlikely", "own"),
        ("calls", "has_data", "own"),
        ("calls", "shares_tail", "shared"),
        ("calls", "shared_tail", "shared"),
        ("calls-stripped", "shared_tail", "shared"),
        ("calls", "_start", "never returns"),
        ("calls", "unlikely.cold", "jumped to"),
        ("shapes", "geometry::catches", "own"),
        ("shapes", "geometry::passes_through", "own"),
        ("shapes-clang", "geometry::catches", "own"),
        ("shapes", "geometry::jumps_to_thrower", "shared"),
        ("stacks", "stacks::panics", "own"),
        ("grows", "main.descend", "Go program"),
    ] {
        check(name, function, expected);
    }
    for name in ["jumps", "jumps-stripped", "jumps-clang"] {
        for (function, expected) in [
            ("first", "shared"),
            ("last", "own"),
            ("branches_away", "shared"),
            ("runs_on", "shared"),
            ("run_into", "own"),
            ("to_ifunc", "shared"),
            ("to_library", "`rand_r`, which returns in another file"),
            ("to_pointer", "through a pointer"),
            ("is_even", "back to itself"),
        ] {
            check(name, function, expected);
        }
    }
}

#[test]
fn libcs_usual_functions_have_returns_with_and_without_its_debug_file() {
    for target in [try_open(LIBC).unwrap(), alone(LIBC)] {
        for name in ["malloc", "free", "read", "memcmp", "qsort", "strdup"] {
            let mut found = sites(&target, &format!("{name}%return"));
            found.retain(|site| site.kind == SiteKind::Entry);
            let are_placed = found.iter().all(|it| it.placement.is_ok());
            assert!(!found.is_empty() && are_placed, "{found:#?}");
        }
    }
}

#[test]
fn return_instructions_are_those_that_objdumps_listing_leads_to() {
    let id = sh(&format!(
        "readelf -n {LIBC} | awk '/Build ID/ {{ print $3 }}'"
    ));
    let debug = format!(
        "/usr/lib/debug/.build-id/{}/{}.debug",
        &id[..2],
        id[2..].trim()
    );
    let own = ["shapes", "shapes-clang", "stacks"].map(|name| (program(name), program(name)));
    for (path, symbols) in own.into_iter().chain([(LIBC.to_owned(), debug)]) {
        let (code, functions) = (Disassembly::of(&path), readelf(&symbols));
        for target in [try_open(&path).unwrap(), alone(&path)] {
            let found = sites(&target, "*%return");
            let probed: Vec<_> = found.iter().filter(|it| it.placement.is_ok()).collect();
            assert!(
                probed.len() * 2 > found.len(),
                "{path}: {} of {}",
                probed.len(),
                found.len()
            );
            for site in probed {
                let found = BTreeSet::from_iter(offsets(site).iter().map(|it| it + code.bias));
                assert!(
                    found.iter().all(|at| is_return(&code.instructions[at])),
                    "{site:?}"
                );
                let (reached, is_all) = returns_from(&code, &functions, site.address);
                assert!(reached.is_subset(&found), "{reached:x?}: {site:x?}");
                // Code that catches exceptions is reached by no jump.
                assert!(
                    !is_all || path != LIBC || reached == found,
                    "{reached:x?}: {site:x?}"
                );
            }
        }
    }
}

fn is_return(instruction: &str) -> bool {
    instruction.split(' ').any(|word| word == "ret")
}

/// The return instructions that direct jumps lead to, and whether there is no other jump on the way.
fn returns_from(
    code: &Disassembly,
    functions: &[ElfFunction],
    start: u64,
) -> (BTreeSet<u64>, bool) {
    let (mut found, mut seen, mut is_all) = (BTreeSet::new(), BTreeSet::new(), true);
    let mut pending = vec![start];
    while let Some(start) = pending.pop() {
        // objdump does not show the instruction that a jump over a prefix leads to.
        for (&at, text) in code
            .instructions
            .range(start..)
            .take_while(|(at, _)| seen.insert(**at))
        {
            let text = text
                .trim_start_matches("notrack ")
                .trim_start_matches("bnd ");
            pending.extend(jump_target(text));
            is_all &= !text.starts_with("jmp") || jump_target(text).is_some();
            found.extend(is_return(text).then_some(at));
            let ends_function = || {
                let next = code
                    .instructions
                    .range(at + 1..)
                    .find(|(_, it)| !it.contains("nop") && !it.ends_with("%ax,%ax"));
                let holds = |it: &&ElfFunction| (it.address..it.address + it.size).contains(&at);
                let end = functions.iter().find(holds).map(|it| it.address + it.size);
                next.zip(end).is_none_or(|((next, _), end)| *next >= end)
            };
            let stops = ["jmp", "ud2", "hlt", "int3"]
                .iter()
                .any(|it| text.starts_with(it));
            if stops || is_return(text) || text.starts_with("call") && ends_function() {
                break;
            }
        }
    }
    (found, is_all)
}

fn jump_target(instruction: &str) -> Option<u64> {
    let operand = instruction.strip_prefix('j')?.split_whitespace().nth(1)?;
    u64::from_str_radix(operand, 16).ok()
}

#[test]
fn most_of_libstdcxx_has_returns_though_it_jumps_to_its_own_functions_through_stubs() {
    let target = alone("/usr/lib/x86_64-linux-gnu/libstdc++.so.6");
    let found = sites(&target, "*%return");
    let probed = found.iter().filter(|it| it.placement.is_ok()).count();
    assert!(probed * 5 > found.len() * 4, "{probed} of {}", found.len());
}
