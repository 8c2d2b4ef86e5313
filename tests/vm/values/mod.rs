//! Values that a real kernel fetches, against what the workload is known to pass.

mod kernel;
mod module;
mod untyped;

use probebox_tests::{Output, probebox};
use serde_json::Value;

/// Traces a command with the bundled recipe.
#[track_caller]
fn trace(options: &[&str], command: &str, definitions: &[&str]) -> Output {
    probebox(
        [
            &["run", "--json", "-c", command],
            options,
            &["trace"],
            definitions,
        ]
        .concat(),
    )
    .succeeds()
}

/// The values of the hits in one function that have a value of this name.
#[track_caller]
fn hits(run: &Output, function: &str, name: &str) -> Vec<Value> {
    let events = run
        .json("event")
        .into_iter()
        .filter(|event| event["function"] == function);
    events
        .map(|mut event| event["values"].take())
        .filter(|values| values.get(name).is_some())
        .collect()
}

/// Checks that some hit in a function has exactly these values.
#[track_caller]
fn assert_hit(run: &Output, function: &str, expected: Value) {
    let name = expected
        .as_object()
        .and_then(|values| values.keys().next())
        .unwrap();
    let hits = hits(run, function, name);
    assert!(
        hits.contains(&expected),
        "no hit in {function} has {expected}, among {}: {run}",
        Value::from(hits)
    );
}
