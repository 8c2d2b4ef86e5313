//! Recipes in each language, which `tests/harness/languages` has built from source.

use probebox_tests::{probebox, repository, vm, workload};
use serde_json::json;

const GRANTS: [&str; 6] = [
    "--allow",
    "probe=*",
    "--allow",
    "values",
    "--allow",
    "memory=sk_buff.len",
];

#[test]
fn the_nf_ct_example_gives_the_same_results_in_every_language() {
    vm::modprobe("nf_conntrack");
    // Switches connection tracking on, so that nothing that does is traced.
    workload("syns 1");
    let recipes = ["rust", "c", "python", "js"]
        .map(|name| repository(&format!("target/languages/{name}.wasm")));
    // The kernel's timers call some of these functions too, so one run's events go to all four.
    let recording = "/tmp/nf_ct.recording";
    let run = |recipe: &str, options: &[&str]| {
        let run = probebox(["run", "--json", "-c", "workload syns 25"]).args(GRANTS);
        run.args(options).args([recipe]).succeeds().rows("calls")
    };
    let recorded = run(&recipes[0], &["--record", recording]);
    assert!(recorded.len() > 5, "{recorded:?}");

    // Each of the bare SYNs has 20 bytes of IP and 20 of TCP.
    let certain =
        json!({ "function": "nf_ct_l4proto_log_invalid", "count": 25, "packets": 25 * 40 });
    assert!(recorded.contains(&certain), "{recorded:?}");
    for recipe in &recipes[1..] {
        let live = run(recipe, &[]);
        assert!(live.contains(&certain), "{recipe}: {live:?}");
        let replayed = probebox(["replay", "--json", recording, recipe]).succeeds();
        assert_eq!(replayed.rows("calls"), recorded, "{recipe}");
    }
}

#[test]
fn a_recipe_of_the_first_version_runs_and_its_clock_and_chance_replay_exactly() {
    let (recipe, recording) = (
        repository("tests/compatibility/0.1.0/tour.wasm"),
        "/tmp/tour.recording",
    );
    let unix_time = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = unix_time();
    let run = probebox(["run", "--json", "--record", recording]).args(GRANTS);
    let run = run.args([&recipe, "4321"]).spawn().armed();
    workload("reads 3 4321");
    let live = run.wait().exited(0);
    assert_eq!(
        live.rows("log"),
        vec![json!({ "command": "workload", "count": 4321, "bits": "0x10e1" }); 3]
    );

    let drawn = live
        .stderr
        .lines()
        .find(|line| line.contains(" chance "))
        .unwrap();
    let time: u64 = drawn.split(' ').nth(2).unwrap().parse().unwrap();
    assert!((before..=unix_time()).contains(&time), "{live}");
    let replayed = probebox(["replay", "--json", recording])
        .succeeds()
        .said(&[drawn]);
    assert_eq!(replayed.json("text"), live.json("text"));
}
