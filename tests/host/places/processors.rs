//! The same small kernel and module, from each compiler and for each processor.

use probebox_tests::listing::{anchor, each};
use probebox_tests::symbols::{hex, readelf};

use super::fixture::*;

/// Checks every case in the kernel and in the module. Calls arrive `entry` bytes into a function.
fn every_case_holds(compiler: &str, entry: u64) -> Fixture {
    let fixture = Fixture::build(compiler);
    for (prefix, file) in [("vmlinux", VMLINUX), ("tiny-module", MODULE)] {
        let funcs = |place: &str| fixture.funcs(&[&format!("{prefix}:{place}")]);
        let symbols = readelf(&fixture.path(file));
        let all = funcs("*");

        for symbol in &symbols {
            // The low bit of a Thumb symbol is a mark.
            let start = symbol.address & if compiler == THUMB { !1 } else { !0 };
            let here: Vec<_> = all
                .iter()
                .filter(|site| {
                    site.section == symbol.section
                        && site.address.unwrap_or(0) - site.offset == start
                })
                .collect();
            let is_padding = symbol.name.starts_with("__");
            assert_eq!(
                here.len(),
                usize::from(!is_padding),
                "{symbol:?} in {all:#?}"
            );
        }
        let verdict = |name: &str| {
            all.iter()
                .find(|site| site.symbol == name)
                .unwrap()
                .verdict
                .as_str()
        };
        let names = [
            "weak_kept",
            "seldom",
            "forbidden",
            "uninstrumented",
            "untraced",
            "at_start",
            "at_exit",
        ];
        assert_eq!(
            names.map(verdict),
            [
                "site",
                "site",
                "blacklisted",
                "blacklisted",
                "notrace",
                "init",
                "exit"
            ]
        );

        let alias = funcs("ordinary_alias");
        assert_eq!((alias.len(), alias[0].offset), (1, entry), "{alias:#?}");
        assert_eq!(
            alias[0].source,
            Some(("first.c".to_owned(), line_of("first.c", "int ordinary(")))
        );
        assert_eq!(
            each(&funcs("cloned"), |site| &site.symbol),
            "cloned cloned.constprop.0 cloned.llvm.12345"
        );
        assert_eq!(each(&funcs("only_a_tail"), |site| &site.kind), "part");
        assert_eq!(
            each(&funcs("weak_overridden"), |site| &site
                .source
                .as_ref()
                .unwrap()
                .0),
            "second.c"
        );

        // Not the copy in the overridden function, whose code follows weak_kept.
        let copies = funcs("note");
        assert_eq!(each(&copies, |site| &site.symbol), "at_start ordinary twin");
        assert_eq!(each(&copies, |site| &site.kind), "inline inline inline");
        let in_header = funcs(&format!(
            "common.h:{}",
            line_of("common.h", "the line in a header")
        ));
        assert_eq!(
            each(&in_header, |site| &site.symbol),
            "at_start ordinary twin"
        );
        let line = line_of("first.c", "the line in a function");
        let at_line = funcs(&format!("first.c:{line}"));
        assert_eq!(
            at_line,
            funcs(&format!(
                "ordinary:{}",
                line - line_of("first.c", "int ordinary(")
            ))
        );
        assert!(
            at_line.len() == 1 && at_line[0].offset >= entry,
            "{at_line:#?}"
        );
    }
    fixture
}

#[test]
fn x86_from_clang() {
    every_case_holds(X86, 0);
}

#[test]
fn x86_from_clang_with_dwarf_4() {
    every_case_holds(&format!("{X86} -gdwarf-4"), 0);
}

#[test]
fn x86_from_gcc() {
    every_case_holds(GCC, 0);
}

#[test]
fn x86_from_gcc_with_dwarf_4() {
    every_case_holds(&format!("{GCC} -gdwarf-4"), 0);
}

#[test]
fn arm64_is_entered_before_its_patchable_instructions() {
    let fixture = every_case_holds(ARM64, 0);
    assert_eq!(fixture.funcs(&["ordinary+2"])[0].verdict, "instruction");
}

#[test]
fn arm() {
    every_case_holds(ARM, 0);
}

#[test]
fn thumb_addresses_lose_their_low_bit() {
    every_case_holds(THUMB, 0);
}

#[test]
fn ppc64le_is_entered_at_the_local_entry() {
    every_case_holds(PPC64, 8);
}

/// The planned sites' link-time addresses, as the kernel would work them out from their definitions.
fn planned(fixture: &Fixture, recipe: &str, place: &str) -> Vec<u64> {
    let stext = hex(fixture
        .sh(&format!(
            "readelf -sW {VMLINUX} | awk '$8 == \"_stext\" {{ print $2 }}'"
        ))
        .trim());
    let plan = fixture
        .probebox("plan", &["--json", "--mechanism", "kprobe", recipe, place])
        .succeeds();
    let address = |site| {
        let (anchor, offset) = anchor(site);
        assert_eq!(anchor, "_stext", "{plan}");
        stext + offset
    };
    plan.json("site").iter().map(address).collect()
}

fn addresses(fixture: &Fixture, name: &str, entry: u64) -> Vec<u64> {
    let symbols = readelf(&fixture.path(VMLINUX));
    symbols
        .iter()
        .filter(|symbol| symbol.name == name)
        .map(|symbol| symbol.address + entry)
        .collect()
}

#[test]
fn fault_2_functions_are_found_although_etext_is_outside_text() {
    for fixture in [ARM, ARM64].map(Fixture::build) {
        assert_eq!(
            planned(&fixture, "count", "ordinary"),
            addresses(&fixture, "ordinary", 0)
        );
    }
}

#[test]
fn fault_4_same_named_returns_honour_the_local_entry_of_ppc64le() {
    let fixture = Fixture::build(PPC64);
    let twins = addresses(&fixture, "twin", 8);
    assert_eq!(twins.len(), 2);
    assert_eq!(planned(&fixture, "count", "twin%return"), twins);
}

#[test]
fn a_split_function_has_one_site_for_each_call() {
    for (options, has_tail) in [
        ("", true),
        (
            "--param max-inline-insns-auto=1000 --param early-inlining-insns=0",
            false,
        ),
    ] {
        let fixture = Fixture::build(&format!("{GCC} {options}"));
        assert_eq!(!addresses(&fixture, "split.part.0", 0).is_empty(), has_tail);
        // Each call begins with the test of the value, which gcc may repeat on several paths.
        let tests = fixture.sh(&format!(
            "objdump --disassemble=outermost {VMLINUX} | grep -c 'cmp.*$0x63,'"
        ));
        let tests = tests.trim().parse().unwrap();
        assert!(tests >= 3);
        assert_eq!(
            each(&fixture.funcs(&["split"]), |site| &site.symbol),
            vec!["outermost"; tests].join(" ")
        );
    }
}

#[test]
fn fault_3_a_debug_entry_without_code_is_explained() {
    let fixture = Fixture::build(GCC);
    assert_eq!(
        each(&fixture.funcs(&["optimised_away"]), |site| &site.verdict),
        "no-instance"
    );
    fixture
        .probebox("plan", &["count", "optimised_away"])
        .fails(1, &["second.c", "none of its code"]);
}

#[test]
fn namesakes_that_nothing_unique_precedes_are_skipped_offline() {
    // With -ffunction-sections, the two share `.text.twin` and nothing else does.
    let twins = Fixture::build(GCC).funcs(&["tiny_module:twin"]);
    assert_eq!(each(&twins, |site| &site.verdict), "ambiguous ambiguous");
}
