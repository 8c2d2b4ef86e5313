//! Narrowing and widening what a place matches.

use probebox_tests::listing::{each, funcs};
use probebox_tests::{Kernel, repository};

use super::fixture::*;

#[test]
fn functions_are_selected_by_file_section_and_name() {
    let fixture = Fixture::build(GCC);
    let symbols = |args: &[&str]| each(&fixture.funcs(args), |site| &site.symbol);
    assert_eq!(
        symbols(&["--file", "sec*.c", "-x", "split", "*"]),
        "outermost threaded twin weak_overridden"
    );
    assert_eq!(symbols(&["--section", ".init*", "*"]), "at_start");
    assert_eq!(
        symbols(&["--regex", "^(un|weak_k)", "-x", "*traced", "*"]),
        "uninstrumented weak_kept"
    );
    assert_eq!(
        symbols(&["clon*"]),
        "cloned cloned.cold cloned.constprop.0 cloned.llvm.12345 cloned.part.0"
    );
    assert_eq!(symbols(&["--inlines", "not?"]), "at_start ordinary twin");
    assert_eq!(symbols(&["note@second.c"]), "twin");
    fixture
        .probebox("funcs", &["not?"])
        .fails(1, &["no function", "not?"]);
    fixture
        .probebox("funcs", &["--regex", "(", "*"])
        .fails(2, &["regular expression"]);
}

#[test]
fn callees_are_followed_to_the_depth_asked() {
    for fixture in [GCC, X86, &format!("{GCC} -gdwarf-4")].map(Fixture::build) {
        let sites = fixture.funcs(&["--callees", "1", "caller"]);
        assert_eq!(
            each(&sites, |site| &site.source.as_ref().unwrap().0),
            "first.c first.c first.c"
        );
        assert_eq!(each(&sites, |site| &site.symbol), "caller ordinary twin");
        let all = fixture.funcs(&[
            "--callees",
            "4000000000",
            "-x",
            "split",
            "-x",
            "twin",
            "outermost",
        ]);
        assert!(!each(&all, |site| &site.symbol).contains("twin"));
        assert!(
            each(&fixture.funcs(&["--callees", "9", "outermost"]), |site| {
                &site.symbol
            })
            .contains("ordinary")
        );
    }
}

#[test]
fn a_source_pattern_finds_its_lines_however_the_file_was_saved() {
    let fixture = Fixture::build(&format!("{GCC} -fdebug-prefix-map=$PWD=/nowhere"));
    let place = "ordinary;*sink=value * 3;*";
    fixture
        .probebox("funcs", &[place])
        .fails(1, &["first.c", "--source"]);
    let source = repository("tests/fixtures/places/first.c");
    fixture.sh(&format!(
        "sed -e '1s/^/\\xef\\xbb\\xbf/' -e 's/$/\\r/' '{source}' > first.c"
    ));
    let line = format!("first.c:{}", line_of("first.c", "the line in a function"));
    assert_eq!(
        fixture.funcs(&["--source", fixture.root(), place]),
        fixture.funcs(&[&line])
    );
}

#[test]
fn lines_marks_exactly_the_lines_that_resolve() {
    let fixture = Fixture::build(GCC);
    let lines = fixture
        .probebox("lines", &["--json", "ordinary"])
        .succeeds()
        .json("line");
    assert!(
        lines
            .iter()
            .filter(|line| line["probeable"] == true)
            .count()
            >= 4,
        "{lines:#?}"
    );
    for line in lines {
        let output = fixture
            .probebox("funcs", &[&format!("ordinary:{}", line["relative"])])
            .output();
        output.exited(if line["probeable"] == true { 0 } else { 1 });
    }
    fixture
        .probebox("funcs", &["ordinary:40"])
        .fails(1, &["no statement", "the nearest"]);
}

#[test]
fn a_line_has_one_site_on_each_path() {
    let fixture = Fixture::build(GCC);
    let at = |text| fixture.funcs(&[&format!("second.c:{}", line_of("second.c", text))]);
    let listing = fixture.sh(&format!("objdump --disassemble=threaded {VMLINUX}"));
    let stores = listing.lines().filter(|line| line.contains("$0x222"));
    let stores: Vec<_> = stores
        .map(|line| u64::from_str_radix(line.split(':').next().unwrap().trim(), 16).ok())
        .collect();
    assert_eq!(stores.len(), 2, "{listing}");
    assert_eq!(
        at("the duplicated line")
            .iter()
            .map(|site| site.address)
            .collect::<Vec<_>>(),
        stores
    );
    assert_eq!(at("THREE_STATEMENTS(value);").len(), 1);
}

#[test]
fn an_offset_is_a_site_only_where_objdump_sees_an_instruction() {
    let fixture = Fixture::build(GCC);
    let listing = fixture.sh(&format!(
        "objdump --disassemble=ordinary --no-show-raw-insn {VMLINUX}"
    ));
    let starts: Vec<_> = listing
        .lines()
        .filter_map(|line| u64::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok())
        .collect();
    for offset in 0..=starts[starts.len() - 1] - starts[0] {
        let expected = if starts.contains(&(starts[0] + offset)) {
            "site"
        } else {
            "instruction"
        };
        assert_eq!(
            fixture.funcs(&[&format!("ordinary+{offset}")])[0].verdict,
            expected,
            "+{offset}"
        );
    }
    fixture
        .probebox("funcs", &["ordinary+4096"])
        .fails(2, &["past the end"]);
}

#[test]
fn a_misspelling_gets_a_suggestion() {
    let fixture = Fixture::build(GCC);
    for (place, meant) in [
        ("ordnary", "`ordinary`"),
        ("noet", "`note`"),
        ("tiny_modul:twin", "`tiny_module`"),
    ] {
        fixture
            .probebox("funcs", &[place])
            .fails(1, &["did you mean", meant]);
    }
    fixture
        .probebox("funcs", &["twin@third.c"])
        .fails(1, &["twin", "third.c"]);
}

#[test]
fn functions_are_selected_by_what_they_take() {
    let kernel = Kernel::get("6.12");
    let found = funcs(&[
        "--root",
        &kernel.root,
        "--taking",
        "struct sk_buff *",
        "tcp_v4_*",
    ]);
    let has = |name| found.iter().any(|site| site.function == name);
    assert!(has("tcp_v4_rcv") && !has("tcp_v4_connect"), "{found:#?}");
}
