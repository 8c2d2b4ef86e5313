//! Code that the compiler has copied counts once for each time that the source runs.

use probebox_tests::{probebox, program, read, repository};
use serde_json::{Value, json};

use super::fixtures::{ROUNDS, hits, probed};

#[test]
fn a_virtual_call_counts_once_through_any_base_class() {
    let methods = ["All::small", "All::large", "All::self", "All::common"];
    let run = probed(&["bases", "bases-O0", "bases-clang"], &["count"], &methods);
    for method in methods {
        assert_eq!(run.count(method) as i64, 3 * 2 * ROUNDS, "{method}: {run}");
    }
    // gcc's thunk has no DWARF, and its `this` points to a base class.
    let run = probed(&["bases"], &["trace"], &["All::small round this->left"]);
    let expected = (0..ROUNDS).flat_map(|round| {
        [
            json!({"round": round, "left": 1}),
            json!({"round": round, "left": null}),
        ]
    });
    assert_eq!(
        hits(&run, "bases", "All::small", "round"),
        Vec::from_iter(expected),
        "{run}"
    );
}

#[test]
fn a_line_that_cannot_be_counted_is_skipped() {
    for (name, place, why) in [
        ("bases", "All::small;*the copied line*", "thunk"),
        ("repeats-clang", "unrolled;other*", "spread or repeated"),
        ("repeats", "cases;NOTE*", "spread or repeated"),
        ("repeats", "vectorised;*numbers*", "vectorised its loop"),
        (
            "repeats-clang",
            "vectorised;*numbers*",
            "vectorised its loop",
        ),
    ] {
        let listed = probebox(["funcs", "--json", &format!("{}:{place}", program(name))]).output();
        let skips = listed.json("skip");
        assert!(
            skips.len() == 1 && skips[0]["detail"].as_str().unwrap().contains(why),
            "{listed}"
        );
    }
}

#[test]
fn each_pass_of_a_duplicated_line_counts_once() {
    let source = read(repository("tests/fixtures/programs/repeats.c"));
    let passes = |text: &str| {
        text.strip_suffix(" passes */")?
            .rsplit(' ')
            .next()?
            .parse::<i64>()
            .ok()
    };
    let lines: Vec<_> = (1..)
        .zip(source.lines())
        .filter_map(|(line, text)| Some((line, passes(text)? * ROUNDS)))
        .collect();
    assert_eq!(lines.len(), 6);
    let names = ["repeats", "repeats-O0", "repeats-clang", "repeats-clang-O0"];
    // gcc's copies of that macro jump into each other.
    let shared = source
        .lines()
        .position(|it| it.contains("NOTE(value); /*"))
        .unwrap()
        + 1;
    let lines_of = |name| {
        lines
            .iter()
            .filter(move |(line, _)| (name, *line) != ("repeats", shared))
    };
    let places = |name| {
        lines_of(name)
            .map(move |(line, _)| format!("{}:repeats.c:{line} at{line}=@total", program(name)))
    };
    let places: Vec<_> = names.into_iter().flat_map(places).collect();
    let run = probed(
        &names,
        &["trace"],
        &places.iter().map(|it| &**it).collect::<Vec<_>>(),
    );
    let events = run.json("event");
    for name in names {
        for &(line, passes) in lines_of(name) {
            let is_it = |it: &&Value| {
                it["comm"] == name[..name.len().min(15)]
                    && it["values"].get(format!("at{line}")).is_some()
            };
            assert_eq!(
                events.iter().filter(is_it).count() as i64,
                passes,
                "{name}:{line}"
            );
        }
    }
}

#[test]
fn each_call_of_a_duplicated_inlined_copy_counts_once_with_its_parameter() {
    let names = ["repeats", "repeats-O0", "repeats-clang"];
    let run = probed(&names, &["trace"], &["inlined value"]);
    let of_round = |round| [round].into_iter().chain(0..5).cycle().take(12).chain(0..4);
    let expected: Vec<_> = (0..ROUNDS).flat_map(of_round).collect();
    for name in names {
        let found = hits(&run, name, "inlined", "value");
        assert_eq!(found.len(), expected.len(), "{name}: {run}");
        // Compilers do not say where the parameter is in every duplicate.
        let known = found
            .iter()
            .zip(&expected)
            .filter(|(it, _)| !it["value"].is_null());
        let are_right: Vec<_> = known
            .map(|(it, expected)| it["value"] == *expected)
            .collect();
        assert!(
            !are_right.contains(&false) && are_right.len() * 2 > found.len(),
            "{name}: {found:?}"
        );
    }
}
