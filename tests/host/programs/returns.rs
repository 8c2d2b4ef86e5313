//! How each function's return is seen.

use std::collections::BTreeSet;

use probebox_debuginfo::{Kind, Placement, Site};
use probebox_tests::symbols::readelf;
use probebox_tests::{program, sh};

use super::*;

fn way(site: &Site) -> &'static str {
    match &site.placement {
        Ok(Placement::File { entry: Some(_), .. }) => "hijack",
        Ok(_) => "instructions",
        Err(skip) => skip.reason.as_str(),
    }
}

#[test]
fn the_return_address_is_swapped_only_for_c_that_leaves_by_a_jump() {
    for (name, function, expected) in [
        ("calls", "work", "instructions"),
        ("calls", "recurse", "instructions"),
        ("calls", "pick", "instructions"),
        ("calls-no-pie", "pick", "instructions"),
        ("calls-clang", "pick", "instructions"),
        ("calls-O0", "pick", "instructions"),
        ("calls", "unlikely", "instructions"),
        ("calls", "tail_caller", "hijack"),
        ("calls", "has_data", "hijack"),
        ("calls", "shares_tail", "hijack"),
        ("calls", "shared_tail", "hijack"),
        ("calls-stripped", "shared_tail", "hijack"),
        ("calls", "_start", "no-return"),
        ("calls", "unlikely.cold", "no-return"),
        ("shapes", "geometry::catches", "instructions"),
        ("shapes", "geometry::passes_through", "instructions"),
        ("shapes-clang", "geometry::catches", "instructions"),
        ("shapes", "geometry::jumps_to_thrower", "no-return"),
        ("stacks", "stacks::panics", "instructions"),
    ] {
        let site = only(&fixture(name), &format!("{function}%return"));
        assert_eq!(way(&site), expected, "{name}: {site:?}");
    }
    let refusal = skip(&only(&fixture("grows"), "main.descend%return"));
    assert!(refusal.contains("Go program"), "{refusal}");
}

#[test]
fn what_depends_on_its_return_address_keeps_it() {
    for target in [try_open(LIBC).unwrap(), alone(LIBC)] {
        for name in [
            "_setjmp",
            "__sigsetjmp",
            "vfork",
            "swapcontext",
            "getcontext",
            "dlopen",
            "dlsym",
            "qsort",
        ] {
            for site in sites(&target, &format!("{name}%return")) {
                assert_ne!(way(&site), "hijack", "{site:?}");
            }
        }
        for name in ["malloc", "free", "read", "memcmp"] {
            let found = sites(&target, &format!("{name}%return"));
            let mut bodies = found
                .iter()
                .filter(|site| site.kind == Kind::Entry)
                .peekable();
            assert!(
                bodies.peek().is_some() && bodies.all(|it| it.placement.is_ok()),
                "{found:#?}"
            );
        }
    }
}

#[test]
fn return_instructions_are_all_of_those_that_objdump_finds_in_functions_that_have_no_other_exit() {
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
            let probed: Vec<_> = found
                .iter()
                .filter(|it| way(it) == "instructions")
                .collect();
            assert!(
                probed.len() * 2 > found.len(),
                "{path}: {} of {}",
                probed.len(),
                found.len()
            );
            for site in probed {
                let own = || functions.iter().filter(|it| it.address == site.address);
                let body = site.address..site.address + own().map(|it| it.size).max().unwrap();
                // Static functions share names, so a cold part is known by its name and a jump.
                let cold: Vec<_> = own().map(|it| format!("{}.cold", it.name)).collect();
                let cold = functions.iter().filter(|it| cold.contains(&it.name));
                let cold: Vec<_> = cold.map(|it| it.address..it.address + it.size).collect();
                let mut parts = vec![body.clone()];
                for to in code
                    .instructions
                    .range(body.clone())
                    .filter_map(|(_, it)| jump_target(it))
                {
                    let part = cold.iter().find(|part| part.contains(&to));
                    assert!(
                        body.contains(&to) || part.is_some(),
                        "a jump to {to:#x}: {site:?}"
                    );
                    parts.extend(part.cloned());
                }
                let all = parts
                    .into_iter()
                    .flat_map(|part| code.instructions.range(part));
                let returns = all.filter(|(_, text)| text.split(' ').any(|word| word == "ret"));
                let expected: BTreeSet<_> = returns.map(|(at, _)| at - code.bias).collect();
                let found = BTreeSet::from_iter(offsets(site).iter().copied());
                assert!(
                    body.is_empty() || found == expected,
                    "{expected:?}: {site:?}"
                );
            }
        }
    }
}

fn jump_target(instruction: &str) -> Option<u64> {
    let operand = instruction.strip_prefix('j')?.split_whitespace().nth(1)?;
    u64::from_str_radix(operand, 16).ok()
}
