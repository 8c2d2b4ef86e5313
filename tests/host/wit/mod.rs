//! The WIT only grows, and its reference is up to date.

mod items;
mod reference;

use std::env;

use probebox_tests::{probebox, read, repository, text, write};
use wit_parser::{Package, Resolve};

const FIRST: &str = "tests/compatibility/0.1.0";

/// A folder's one package.
struct Wit(Resolve);

impl Wit {
    fn read(folder: &str) -> Self {
        let mut resolve = Resolve::default();
        resolve.push_dir(folder).unwrap();
        Self(resolve)
    }

    fn package(&self) -> &Package {
        self.0.packages.iter().next().unwrap().1
    }
}

/// What would break a recipe that was compiled against `old`.
fn breaks(old: &Wit, new: &Wit) -> Vec<String> {
    let (promised, offered) = (items::promises(old), items::promises(new));
    promised.difference(&offered).cloned().collect()
}

#[test]
fn everything_in_the_first_version_is_still_there_unchanged() {
    let old = Wit::read(&repository(&format!("{FIRST}/wit")));
    let broken = breaks(&old, &Wit::read(&repository("wit")));
    assert!(broken.is_empty(), "compiled recipes rely on {broken:#?}");
}

#[test]
fn the_check_allows_additions_and_nothing_else() {
    let original = repository(&format!("{FIRST}/wit"));
    for (from, to, compatible) in [
        ("stop: func();", "stop: func(); pause: func();", true),
        (
            "pair: func();",
            "pair: func(); sample: func(one-in: u32);",
            true,
        ),
        ("0.1.0;", "0.1.1; interface more { f: func(); }", true),
        ("0.1.0;", "0.2.0;", false),
        ("stop: func();", "", false),
        ("stop: func();", "stop: func(code: u8);", false),
        ("size: func() -> u32", "size: func() -> u64", false),
        (
            "with-callees: func(depth",
            "with-callees: func(levels",
            false,
        ),
        ("returns: bool,", "returns: bool, hot: bool,", false),
        ("derived,", "derived, mean,", false),
        ("real(f64)", "real(f32)", false),
        ("type site-id = u32", "type site-id = u64", false),
        ("import target;", "", false),
        ("tick: func()", "pause: func(); tick: func()", false),
        (
            "export lifecycle;",
            "export lifecycle; export more: func();",
            false,
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        for entry in std::fs::read_dir(&original).unwrap() {
            let entry = entry.unwrap();
            write(
                folder.path().join(entry.file_name()),
                read(entry.path()).replace(from, to),
            );
        }
        let broken = breaks(&Wit::read(&original), &Wit::read(text(folder.path())));
        assert_eq!(broken.is_empty(), compatible, "{from} -> {to}: {broken:?}");
    }
}

#[test]
fn a_recipe_compiled_against_the_first_version_still_passes_its_test() {
    let built = repository(FIRST);
    probebox(["test", &built]).succeeds().said(&["passed"]);
}

#[test]
fn the_reference_is_made_from_the_present_wit() {
    let page = reference::page(&Wit::read(&repository("wit")));
    let path = repository("docs/wit.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        write(&path, &page);
    }
    assert!(
        read(path) == page,
        "docs/wit.md is stale; run `UPDATE_DOCS=1 tests/run --host wit::`"
    );
}
