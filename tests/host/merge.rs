//! Joining the results of many hosts.

use std::collections::BTreeMap;

use probebox_tests::{Output, probebox, text, write};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

/// A call of a function, and how long it took. Below 16, each duration has its own bucket.
type Call<'a> = (&'a str, i64);

/// What a recipe like `latency` writes on a host, with a row and a histogram for each call.
fn results(host: &str, calls: &[Call]) -> String {
    let roles = ["key", "sum", "min", "derived", "max"];
    let columns = roles.map(|role| json!({ "name": role, "unit": "", "role": role }));
    let mut lines = vec![
        json!({ "type": "run", "host": host, "kernel": "6.1", "recipe": "r", "digest": "sha256:1",
                "args": ["f*"], "grants": [], "start_unix_ns": calls.len() }),
        json!({ "type": "table", "name": "t", "columns": columns }),
    ];
    for (key, time) in calls {
        let values = json!({ "key": key, "sum": time, "min": time, "derived": 0.5, "max": time });
        lines.push(json!({ "type": "row", "table": "t", "values": values }));
        lines.push(
            json!({ "type": "histogram", "name": "h", "key": key, "unit": "",
                           "buckets": [{ "low": time, "count": 1 }] }),
        );
    }
    lines.push(
        json!({ "type": "summary", "sites": 1, "skipped": 0, "hits": calls.len(),
                       "missed": 0, "lost": 0, "stopped": "duration" }),
    );
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// Merges the contents, as the files `0.jsonl`, `1.jsonl` and so on.
fn merge(options: &[&str], contents: &[impl AsRef<[u8]>]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let files = contents.iter().enumerate().map(|(number, content)| {
        let name = format!("{number}.jsonl");
        write(text(&folder.path().join(&name)), content);
        name
    });
    let merge = probebox(["merge"]).args(options).args(files);
    merge.current_dir(&folder).output()
}

fn states(merged: &Output) -> Vec<String> {
    let state = |host: &Value| format!("{} {}", host["host"], host["state"]).replace('"', "");
    merged.json("host").iter().map(state).collect()
}

#[test]
fn totals_come_largest_first_and_a_view_per_host_keeps_every_column() {
    let files = [
        results("b", &[("f", 1), ("g", 9)]),
        results("a", &[("f", 2)]),
    ];
    let totals = merge(&[], &files).exited(0).stdout;
    let table = "KEY  SUM  MIN  MAX\ng      9    9    9\nf      3    1    2\n";
    assert!(totals.contains(table), "{totals}");

    let apart = merge(&["--json", "--per-host"], &files).exited(0);
    let first = json!({ "host": "a", "key": "f", "sum": 2, "min": 2, "derived": 0.5, "max": 2 });
    assert_eq!((apart.rows("t").len(), &apart.rows("t")[0]), (3, &first));
    assert_eq!(apart.json("histogram")[1]["host"], "b");
}

#[test]
fn the_equal_rows_of_a_log_all_stay() {
    let log = results("a", &[("f", 1), ("f", 1)]);
    let log = ["sum", "min", "max"].iter().fold(log, |log, role| {
        log.replace(&format!(r#""role":"{role}""#), r#""role":"key""#)
    });
    let merged = merge(&["--json"], &[log]).exited(0);
    assert_eq!(merged.rows("t").len(), 2, "{merged}");
}

#[test]
fn a_host_whose_site_fell_silent_is_lossy() {
    let skipping = |host, reason| {
        let skip = format!("\n{{\"type\":\"skip\",\"reason\":\"{reason}\"}}\n");
        results(host, &[("f", 1)]).replacen('\n', &skip, 1)
    };
    let files = [skipping("early", "blacklist"), skipping("late", "silenced")];
    let merged = merge(&["--json"], &files).exited(0);
    assert_eq!(states(&merged), ["early ok", "late lossy"]);
}

#[test]
fn failed_truncated_and_lossy_hosts_are_named_and_fail_a_strict_merge() {
    let of = |host| results(host, &[("f", 1)]);
    let files = [
        of("whole"),
        String::new(),
        of("cut").split("\"stopped").next().unwrap().to_owned(),
        of("leaky").replace(r#""lost":0"#, r#""lost":5"#),
        of("stopped").replace("duration", "max-rate"),
    ];
    let warnings = [
        "1: failed",
        "cut: truncated",
        "leaky: lossy: 0 missed, 5 lost",
        "`max-rate`",
    ];
    let merged = merge(&["--json"], &files).exited(0).said(&warnings);
    let expected = [
        "1 failed",
        "cut truncated",
        "leaky lossy",
        "stopped failed",
        "whole ok",
    ];
    assert_eq!(states(&merged), expected);
    assert_eq!(merged.rows("t")[0]["sum"], 4);
    merge(&["--strict"], &files).exited(1).said(&["4 hosts"]);
    merge(&["--strict"], &files[..1]).exited(0);
}

#[test]
fn hosts_of_one_name_are_told_apart_by_their_files() {
    let merged = merge(&["--json"], &[results("a", &[]), results("a", &[("f", 1)])]);
    assert_eq!(states(&merged), ["a (0.jsonl) ok", "a (1.jsonl) ok"]);
}

#[test]
fn what_cannot_be_merged_is_refused_with_its_cause() {
    let (first, second) = (results("a", &[("f", 1)]), results("b", &[("f", 1)]));
    let with_sum = |sum: &str| second.replace(r#""sum":1"#, &format!(r#""sum":{sum}"#));
    for (other, cause) in [
        (second.replace("sha256:1", "sha256:2"), "different recipes"),
        (second.replace("f*", "g*"), "different arguments"),
        (
            second.replace(r#""role":"max""#, r#""role":"min""#),
            "different columns",
        ),
        (
            second.replace(r#""low":1"#, r#""low":1001"#),
            "line 4: its buckets",
        ),
        (first.clone(), "count twice"),
        (second.repeat(2), "a file of its own"),
        (with_sum(&u64::MAX.to_string()), "64 bits"),
        (with_sum(r#""many""#), "not a number"),
        (with_sum("[]"), "line 3: it has no plain value"),
        (
            format!("tracing 1 site\n{second}"),
            "line 1: it is not a JSON",
        ),
        (second.split_once('\n').unwrap().1.into(), "no `run` line"),
    ] {
        let refused = merge(&[], &[&first, &other]).exited(1);
        assert_eq!(refused.said(&["1.jsonl", cause, "help: "]).stdout, "");
    }
    merge(&[], &[""]).exited(1).said(&["no file holds a run"]);
    merge(&[], &[b"\xff\xfe{\0"]).exited(1).said(&["UTF-8"]);
    probebox(["merge", "/dev/zero"]).fails(1, &["longer than"]);
}

#[test]
fn a_file_saved_on_windows_gives_the_same_report() {
    let clean = results("a", &[("f", 1)]);
    let saved = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
    assert_eq!(
        merge(&[], &[saved]).exited(0).stdout,
        merge(&[], &[clean]).stdout
    );
}

#[test]
fn hostile_text_stays_text() {
    let hostile = "\x1b[2J\u{202e}\nerror: forged";
    let lossy = results(hostile, &[(hostile, 1)]).replace(r#""lost":0"#, r#""lost":5"#);
    for options in [&[][..], &["--per-host"], &["--json"]] {
        let merged = merge(options, &[&lossy]).exited(0);
        let all = format!("{}{}", merged.stdout, merged.stderr);
        assert!(all.contains("forged") && !all.contains(['\x1b', '\u{202e}']));
        assert!(
            !all.lines()
                .any(|line| line.trim_start().starts_with("error:"))
        );
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_merge_says_what_one_host_with_all_the_calls_would(
        hosts in prop::collection::vec(
            prop::collection::vec((prop::sample::select(&["f", "g", "h"][..]), -15..16i64), 0..20),
            1..5,
        ),
    ) {
        let files: Vec<_> = (0..).zip(&hosts).map(|(n, calls)| results(&format!("h{n}"), calls)).collect();
        let merged = merge(&["--json"], &files).exited(0);
        let mut times = BTreeMap::<_, Vec<_>>::new();
        for (key, time) in hosts.concat() {
            times.entry(key).or_default().push(time);
        }
        let (rows, histograms) = (merged.rows("t"), merged.json("histogram"));
        prop_assert_eq!([rows.len(), histograms.len()], [times.len(); 2]);
        for ((key, mut times), histogram) in times.into_iter().zip(histograms) {
            times.sort();
            let sum: i64 = times.iter().sum();
            let row = json!({ "key": key, "sum": sum, "min": times[0], "max": times.last() });
            prop_assert!(rows.contains(&row), "{row}: {merged}");
            for percent in [50, 90, 99] {
                let rank = (times.len() * percent).div_ceil(100);
                prop_assert_eq!(&histogram[format!("p{percent}")], times[rank - 1]);
            }
        }
    }

    #[test]
    fn a_file_cut_anywhere_is_named_and_never_taken_for_whole(at in any::<prop::sample::Index>()) {
        let whole = results("cut", &[("é\u{1b}", -3), ("g", 2)]).into_bytes();
        let files = [results("whole", &[]).into_bytes(), whole[..at.index(whole.len() - 1)].to_vec()];
        merge(&[], &files).exited(0).said(&["2 hosts, 1 incomplete"]);
    }

    #[test]
    fn a_damaged_file_is_merged_or_refused(at in any::<prop::sample::Index>(), byte: u8) {
        let mut damaged = results("a", &[("f", 1), ("f", -2)]).into_bytes();
        *at.get_mut(&mut damaged) = byte;
        let merged = merge(&[], &[damaged]);
        prop_assert!(matches!(merged.status.code(), Some(0 | 1)), "{merged}");
    }
}
