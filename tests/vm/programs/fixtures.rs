//! Runs the test programs under probes, and checks that they do just as they do without.

use probebox_tests::{Output, probebox, program, sh};
use serde_json::Value;

pub const ROUNDS: i64 = 6;

/// Runs the programs in turn under one recipe, with each place in each of them.
/// A place that starts with `/` has its own file.
#[track_caller]
pub fn probed(names: &[&str], recipe: &[&str], places: &[&str]) -> Output {
    let line = |name: &&str| format!("{} {ROUNDS} 2>&1 || echo status $?;", program(name));
    let line: String = names.iter().map(line).collect();
    let mut run = probebox(["run", "--json", "-c", &line]).args(recipe);
    for place in places {
        run = match place.starts_with('/') {
            true => run.args([place]),
            false => run.args(
                names
                    .iter()
                    .map(|name| format!("{}:{place}", program(name))),
            ),
        };
    }
    let untraced = sh(&line);
    assert_eq!(untraced.matches("status 3\n").count(), names.len());
    // Under `--json`, a command's output goes to standard error.
    let run = run.succeeds().said(&[&untraced]);
    let summary = run.summary();
    assert!(summary["lost"] == 0 && summary["missed"] == 0, "{run}");
    run
}

/// The values of one program's hits in a function, of those that have `key` among them.
pub fn hits(run: &Output, name: &str, function: &str, key: &str) -> Vec<Value> {
    let comm = &name[..name.len().min(15)];
    let events = run.json("event").into_iter();
    events
        .filter(|event| event["comm"] == comm && event["function"] == function)
        .map(|mut event| event["values"].take())
        .filter(|values| values.get(key).is_some())
        .collect()
}

/// Checks that each program has one hit in each round, with just these values.
#[track_caller]
pub fn assert_rounds(run: &Output, names: &[&str], function: &str, values: impl Fn(i64) -> Value) {
    let expected: Vec<_> = (0..ROUNDS).map(values).collect();
    let key = expected[0].as_object().unwrap().keys().next().unwrap();
    for name in names {
        assert_eq!(
            hits(run, name, function, key),
            expected,
            "{name}:{function}: {run}"
        );
    }
}
