//! `merge` reads what real runs write.

use probebox_tests::{probebox, write};

#[test]
fn the_calls_and_histograms_of_two_runs_add_up() {
    let files = [30, 12].map(|calls| {
        let run = probebox(["run", "--json", "-c", &format!("workload getsids {calls}")]);
        let file = format!("/tmp/latency-{calls}.jsonl");
        write(
            &file,
            run.args(["latency", "__x64_sys_getsid"]).succeeds().stdout,
        );
        file
    });
    let merged = probebox(["merge", "--json", "--strict"])
        .args(files)
        .succeeds();
    assert_eq!(merged.rows("latency")[0]["calls"], 42, "{merged}");
    assert_eq!(merged.json("histogram")[0]["count"], 42, "{merged}");
}
