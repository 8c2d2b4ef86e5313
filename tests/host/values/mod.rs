//! Reading values, offline.

mod conventions;
mod corrupt;
mod facts;
mod kernels;
mod listing;
mod perf;

use probebox_tests::{Cmd, probebox};
use serde_json::Value;

/// Plans the bundled `trace`, with kprobes so that fetches are spelt one way.
fn plan(target: &[&str], definitions: &[&str]) -> Cmd {
    probebox(
        [
            &["plan", "--json", "--mechanism", "kprobe"],
            target,
            &["trace"],
            definitions,
        ]
        .concat(),
    )
}

/// The fetches at the one site of a definition, by name.
#[track_caller]
fn fetches(target: &[&str], definition: &str) -> Value {
    let output = plan(target, &[definition]).succeeds();
    let mut sites = output.json("site");
    assert_eq!(sites.len(), 1, "{output}");
    sites[0]["fetch"].take()
}
