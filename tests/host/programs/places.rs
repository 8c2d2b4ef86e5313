//! Names, and the instructions that they lead to.

use std::collections::BTreeSet;

use probebox_debuginfo::{Placement, Query, SiteKind, Target};
use probebox_tests::listing::{each, funcs};
use probebox_tests::symbols::{hex, readelf};
use probebox_tests::{probebox, program, read, repository, sh, text, write};
use tempfile::TempDir;

use super::*;

/// The symbols that a name finds, not counting inlined copies.
#[track_caller]
fn bodies(target: &Target, place: &str) -> Vec<String> {
    let found = sites(target, place).into_iter();
    let bodies = found.filter(|site| site.kind != SiteKind::Inline);
    bodies.map(|site| site.symbol).collect()
}

fn address_of(path: &str, symbol: &str) -> u64 {
    let listing = sh(&format!(
        "nm '{path}' | awk '$3 == \"{symbol}\" {{ print $1 }}'"
    ));
    hex(listing.trim())
}

#[test]
fn a_wildcard_finds_each_function_that_readelf_lists_at_its_offset_in_the_file() {
    let mut biases = BTreeSet::new();
    for name in [
        "calls",
        "calls-no-pie",
        "calls-clang",
        "shapes",
        "shapes-clang",
    ] {
        let (path, found) = (program(name), sites(&fixture(name), "*"));
        let expected: BTreeSet<_> = readelf(&path).iter().map(|it| it.address).collect();
        let addresses: BTreeSet<_> = found.iter().map(|site| site.address).collect();
        assert_eq!(addresses, expected, "{name}");
        let bias = Disassembly::of(&path).bias;
        for site in found
            .iter()
            .filter(|it| it.function != "starts_with_vector")
        {
            assert!(
                offsets(site).iter().all(|it| it + bias == site.address),
                "{site:?}"
            );
            assert_eq!(site.module, path);
        }
        biases.insert(bias);
    }
    assert!(biases.len() >= 3, "the layouts differ");
}

#[test]
fn stripped_files_are_searched_by_what_they_have_left() {
    let address = address_of(&program("calls"), "work");
    assert_eq!(only(&fixture("calls-mini"), "work").address, address);
    only(&fixture("calls-stripped"), "work");
    let error = try_sites(&alone(&program("calls-split")), "work").unwrap_err();
    assert!(
        error.to_string().contains("install the debug package"),
        "{error}"
    );
    // Its stubs and undefined symbols are no functions.
    assert!(try_sites(&fixture("calls-no-pie"), "memcmp").is_err());
}

#[test]
fn a_function_that_the_debug_info_leaves_out_gets_a_warning() {
    let folder = TempDir::new().unwrap();
    let (path, source) = (
        text(folder.path()),
        repository("tests/fixtures/programs/shapes.cpp"),
    );
    sh(&format!(
        "cd {path}; g++ -g -gsplit-dwarf '{source}' -o split"
    ));
    let warning = "no debug info for hidden, so inlined copies cannot be seen";
    probebox(["funcs", &format!("{path}/split:hidden")])
        .succeeds()
        .said(&[warning]);
    let whole = probebox(["funcs", &format!("{}:hidden", program("shapes"))]).succeeds();
    assert!(!whole.stderr.contains("warning"), "{whole}");
}

#[test]
fn another_builds_debug_file_is_refused_by_name() {
    for (name, why) in [
        ("calls-split", "another build"),
        ("calls-split-no-id", "checksum"),
    ] {
        let folder = TempDir::new().unwrap();
        let (copy, other) = (
            format!("{}/{name}", text(folder.path())),
            program("calls-O0"),
        );
        sh(&format!(
            "cp '{}' {copy}; objcopy --only-keep-debug '{other}' {copy}.debug",
            program(name)
        ));
        probebox(["funcs", &format!("{copy}:work")]).fails(1, &[&format!("{name}.debug"), why]);
    }
}

#[test]
fn what_no_process_runs_as_x86_64_code_is_refused_with_the_cause() {
    let folder = TempDir::new().unwrap();
    let path = |name| format!("{}/{name}", text(folder.path()));
    write(path("script"), "#!/bin/sh\n");
    write(path("empty"), "");
    write(path("f.c"), "int f(void) { return 1; }");
    let link = "-shared -nostdlib -fuse-ld=lld f.c -o";
    sh(&format!(
        "cd {}; gcc -c f.c; clang-19 -m32 {link} i386; clang-19 -mx32 {link} x32; clang-19 -target aarch64-linux {link} arm64",
        path("")
    ));
    for (file, cause) in [
        (program("calls-split.debug"), "it is a debug file"),
        (path("script"), "it is a script"),
        (path("empty"), "not an ELF file"),
        (path("f.c"), "not an ELF file"),
        (path("f.o"), "an object file"),
        (path("i386"), "32-bit"),
        (path("x32"), "32-bit"),
        (path("arm64"), "another processor"),
    ] {
        probebox(["funcs", &format!("{file}:f")]).fails(1, &[&file, cause]);
    }
}

#[test]
fn a_cpp_name_matches_whole_and_a_bare_one_finds_every_overload() {
    for name in SHAPES {
        let target = fixture(name);
        for (place, count) in [
            ("main", 1),
            ("main_test", 1),
            ("main_test(int)", 1),
            ("hidden", 1),
            ("geometry::measure", 3),
            ("geometry::measure(int)", 1),
            ("geometry::measure(char const*)", 1),
            ("_ZN8geometry7measureEi", 1),
            ("geometry::meas*", 3),
            ("geometry::larger", 2),
            ("geometry::larger<long>", 1),
            ("geometry::larger<*>", 2),
            ("geometry::Square::area(int)", 1),
            ("geometry::Square::area(int) const", 1),
            ("geometry::Square::operator*", 1),
            ("geometry::Square::~Square", 1),
            ("*::area", 1),
        ] {
            assert_eq!(bodies(&target, place).len(), count, "{name}:{place}");
        }
        assert_eq!(bodies(&target, "main"), ["main"]);
        assert_eq!(
            bodies(&target, "geometry::measure(int)"),
            ["_ZN8geometry7measureEi"]
        );
        let copy = only(&target, "geometry::Square::inlined");
        assert_eq!(copy.container.as_deref(), Some("main"));
        assert!(
            copy.aliases
                .contains(&"geometry::Square::inlined(int)".into()),
            "{copy:?}"
        );
        let error = try_sites(&target, "area").unwrap_err().to_string();
        assert!(
            error.contains("did you mean `geometry::Square::area(int)`"),
            "{error}"
        );
    }
}

#[test]
fn a_rust_path_is_the_same_in_both_manglings() {
    for name in STACKS {
        let target = fixture(name);
        for (place, count) in [
            ("stacks::main", 1),
            ("stacks::store::Stack::push", 1),
            ("stacks::store::larger", 2),
            (
                "<stacks::store::Stack as stacks::store::Measure>::measure",
                1,
            ),
        ] {
            let found = bodies(&target, place);
            assert_eq!(found.len(), count, "{name}:{place}");
            assert_eq!(bodies(&target, &found[0]), found[..1]);
        }
        assert_eq!(bodies(&target, "main"), ["main"]);
        assert_eq!(
            only(&target, "stacks::store::inlined").kind,
            SiteKind::Inline
        );
    }
}

#[test]
fn a_bare_name_is_the_default_version_and_either_can_be_named() {
    let library = program("libfixture.so");
    let [first, second] = ["first_version", "second_version"].map(|it| address_of(&library, it));
    for target in ["libfixture.so", "libfixture-stripped.so"].map(fixture) {
        for (place, function, address) in [
            ("versioned", "versioned", second),
            ("versioned@@V2", "versioned", second),
            ("versioned@V2", "versioned", second),
            ("versioned@V1", "versioned@V1", first),
        ] {
            let site = only(&target, place);
            assert_eq!(
                (&*site.function, site.address),
                (function, address),
                "{place}"
            );
        }
        assert!(
            only(&target, "versioned@V1")
                .aliases
                .contains(&"versioned".into())
        );
        assert!(try_sites(&target, "versioned@@V1").is_err());
    }
    only(&fixture("libfixture.so"), "library_work@library.c");
}

#[test]
fn an_ifunc_is_its_implementations_with_or_without_symbols() {
    let addresses = |target: &Target, place| -> BTreeSet<_> {
        sites(target, place)
            .iter()
            .map(|site| site.address)
            .collect()
    };
    let library = program("libfixture.so");
    let expected = ["chosen_first", "chosen_second"].map(|it| address_of(&library, it));
    for target in ["libfixture.so", "libfixture-stripped.so"].map(fixture) {
        assert_eq!(addresses(&target, "chosen"), expected.into());
        assert!(!addresses(&target, "*").contains(&address_of(&library, "choose")));
    }

    let (full, stripped) = (try_open(LIBC).unwrap(), alone(LIBC));
    for name in ["memcmp", "strlen", "strchr", "memset", "strcmp"] {
        let found = sites(&full, name);
        let is_implementation = |alias: &String| alias.starts_with(&format!("__{name}_"));
        for site in found.iter().filter(|site| site.kind != SiteKind::Inline) {
            assert!(site.aliases.iter().any(is_implementation), "{site:?}");
            assert!(site.placement.is_ok(), "{site:?}");
        }
        assert!(found.len() >= 3, "{name}");
        assert_eq!(addresses(&stripped, name), addresses(&full, name));
    }
    assert!(skip(&only(&stripped, "time")).contains("vDSO"));
}

#[test]
fn hand_written_code_is_probed_only_where_that_is_safe_and_exact() {
    for target in ["calls", "calls-stripped"].map(fixture) {
        for (place, why) in [
            ("has_data+2", "may be data"),
            ("has_data+4", "may be data"),
            ("has_data+7", "middle of an instruction"),
            ("spins", "jumps back"),
            ("starts_with_lock", "lock"),
            ("jumps_over_lock+6", "middle of an instruction"),
            ("starts_with_vector+0", "refuse this vector"),
            ("starts_with_vector+4", "corrupt"),
        ] {
            let skip = skip(&only(&target, place));
            assert!(
                skip.starts_with("instruction") && skip.contains(why),
                "{place}: {skip}"
            );
        }
        for place in [
            "has_data+6",
            "spins+0",
            "starts_with_vector",
            "starts_with_lock%return",
        ] {
            assert!(only(&target, place).placement.is_ok(), "{place}");
        }
        let past_both = only(&target, "starts_with_vector+8");
        assert_eq!(
            only(&target, "starts_with_vector").placement,
            past_both.placement
        );
    }
}

#[test]
fn every_site_is_the_start_of_an_instruction_that_objdump_finds() {
    let libc = ["*", "*:4", "*+17"];
    let own = ["*", "*@calls.c;*", "*+3", "usdt:*:*"];
    let mut cases = vec![(LIBC.to_owned(), &libc[..])];
    cases.extend(CALLS.map(|name| (program(name), &own[..])));
    for (path, places) in cases {
        let (target, code) = (try_open(&path).unwrap(), Disassembly::of(&path));
        for place in places {
            let mut query = Query::new(format!("program:{place}").parse().unwrap());
            query.inlines = true;
            let found = target.sites(&query).unwrap().sites;
            // objdump takes that one's data for code.
            for site in found.iter().filter(|site| site.function != "has_data") {
                for offset in offsets(site) {
                    let text = code
                        .at_offset(*offset)
                        .unwrap_or_else(|| panic!("{site:?}"));
                    let refused = [
                        "lock",
                        "rep st",
                        "rep mov",
                        "cs ",
                        "notrack",
                        "hlt",
                        "int3",
                        "ud2",
                        "syscall",
                        "vmovdqu ",
                        "vpxor",
                        "vzeroupper",
                    ];
                    assert!(
                        !refused.iter().any(|it| text.starts_with(it)),
                        "{text}: {site:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_line_is_where_the_line_table_has_it_in_each_language() {
    let all = [
        (&CALLS[..], "calls.c", "work"),
        (&SHAPES, "shapes.cpp", "geometry::Square::area"),
        (&STACKS, "stacks.rs", "stacks::store::Stack::push"),
    ];
    for (names, file, function) in all {
        let source = read(repository(&format!("tests/fixtures/programs/{file}")));
        let line = source
            .lines()
            .position(|it| it.contains("the marked line"))
            .unwrap()
            + 1;
        for name in names {
            let path = program(name);
            let [site] = &funcs(&[&format!("{path}:{file}:{line}")])[..] else {
                panic!("{name} has several sites at line {line}");
            };
            assert_eq!(
                (&*site.function, &*site.verdict),
                (function, "site"),
                "{name}"
            );
            let by_pattern = funcs(&[&format!("{path}:{function};*the marked line*")]);
            assert_eq!(by_pattern, std::slice::from_ref(site), "{name}");
            let table = if name.contains("split") {
                format!("{path}.debug")
            } else {
                path.clone()
            };
            let rows = sh(&format!(
                "readelf -W --debug-dump=decodedline,no-follow-links '{table}' | awk '$1 == \"{file}\" && $2 == {line} {{ print $3 }}'"
            ));
            assert!(
                rows.lines().any(|row| Some(hex(row)) == site.address),
                "{name}: {rows}"
            );

            let listed = probebox(["lines", "--json", &format!("{path}:{function}")]).succeeds();
            let listed = listed.json("line");
            let marked = listed.iter().find(|it| it["line"] == line).unwrap();
            assert_eq!(marked["probeable"], true, "{name}");
        }
    }
}

#[test]
fn inlined_copies_are_found_through_every_kind_of_debug_file() {
    for name in CALLS {
        let found = funcs(&[&format!("{}:inlined", program(name))]);
        assert_eq!(each(&found, |it| &it.kind), "inline inline", "{name}");
        assert_eq!(each(&found, |it| &it.symbol), "container container");
    }
    // The source calls it `__libc_malloc`.
    let lines = probebox(["lines", "--json", &format!("{LIBC}:malloc")]).succeeds();
    assert!(
        lines.json("line").iter().any(|it| it["probeable"] == true),
        "{lines}"
    );
}

#[test]
fn a_marker_is_at_its_notes_address_with_its_semaphore() {
    for name in ["calls", "calls-no-pie", "calls-clang", "calls-stripped"] {
        let (path, target) = (program(name), fixture(name));
        let note = sh(&format!(
            "readelf -n '{path}' | grep -A1 'Name: guarded' | tail -n 1"
        ));
        let words: Vec<_> = note
            .split([' ', ',', '\n'])
            .filter(|it| it.starts_with("0x"))
            .collect();
        let row = sh(&format!(
            "objdump -h '{path}' | awk '$2 == \".probes\" {{ print $4, $6 }}'"
        ));
        let [start, in_file] = [0, 1].map(|at| hex(row.split_whitespace().nth(at).unwrap()));
        let site = only(&target, "usdt:calls:g*");
        assert_eq!(
            (&*site.function, site.kind),
            ("usdt:calls:guarded", SiteKind::Marker)
        );
        let expected = Placement::File {
            offsets: vec![hex(words[0]) - Disassembly::of(&path).bias],
            semaphore: Some(hex(words[2]) - start + in_file),
            entry: None,
        };
        assert_eq!(site.placement, Ok(expected), "{name}");
        assert_eq!(sites(&target, "usdt:*:*").len(), 2);
    }
    // lld's own layout maps the page of the semaphores twice.
    let shared_page = only(&fixture("calls-lld"), "usdt:calls:guarded");
    assert!(skip(&shared_page).contains("separate-loadable-segments"));
}

#[test]
fn an_offset_in_the_file_is_named_after_its_function() {
    let target = fixture("shapes-clang");
    let entry = offsets(&only(&target, "geometry::Square::area"))[0];
    let frame = target.symbolize_offset(entry + 1).unwrap();
    assert_eq!(
        (&*frame.symbol, frame.offset),
        ("geometry::Square::area", 1)
    );
    assert_eq!(target.symbolize_offset(0), None);
    let linking = fixture("calls").libraries();
    assert_eq!(linking.needed, ["libfixture.so", "libc.so.6"]);
    assert_eq!(linking.runpath, ["$ORIGIN"]);
}
