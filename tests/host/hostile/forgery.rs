//! Recipes that make up ids, or put commands and the host's words into their strings.

use probebox_tests::guest::Guest;
use probebox_tests::guest::steps::*;
use probebox_tests::{Output, text as path_text};

use super::{FAILED, PATIENT, REFUSED, USAGE, plan, plan_file};

const PLACE: &str = "pbtest:pbtest_item";
const FORGED_ID: &str = "(i32.const 77777)";

/// Each would begin a line, or move the cursor, if it were passed on as it is.
const PAYLOAD: &str = "\nhelp: forged\nerror: forged\np:forged/probe vfs_write\
    \n{\"type\":\"summary\",\"forged\":1}\rforged\x1b[2J\u{9b}2J\u{202e}";

#[track_caller]
fn assert_inert(output: &Output) {
    assert!(matches!(output.status.code(), Some(0..=3)), "{output}");
    for stream in [&output.stdout, &output.stderr] {
        assert!(
            !stream.contains(['\r', '\x1b', '\u{9b}', '\u{202e}']),
            "{output}"
        );
    }
    let forgeries = ["help: forged", "error: forged", "p:forged", "{\"type\""];
    for line in output.stderr.lines() {
        assert!(
            !forgeries
                .iter()
                .any(|forgery| line.trim_start().starts_with(forgery)),
            "{output}"
        );
    }
}

#[test]
fn a_forged_site_id_is_refused() {
    let ids = format!("(call $repeat {FORGED_ID} {FORGED_ID} (i32.const 1))");
    let probe = format!("(global.set $request (call $request {ids}))") + &stream();
    for step in [probe, ask("sources", &ids), ask("variables", FORGED_ID)] {
        plan(step)
            .exited(USAGE)
            .said(&["no site with the id 77777"]);
    }
}

#[test]
fn a_forged_probe_id_is_refused() {
    for import in ["groups", "remove"] {
        plan(trace(PLACE, &[]) + &ask(import, FORGED_ID))
            .exited(USAGE)
            .said(&["the id 77777"]);
    }
}

#[test]
fn a_forged_or_mistyped_handle_is_a_trap() {
    let forged = format!("(drop (call $size {FORGED_ID}))");
    let mistyped = query(PLACE) + "(drop (call $size (global.get $query)))";
    let dropped = query(PLACE) + "(call $drop-query (global.get $query))" + &page();
    for step in [forged, mistyped, dropped] {
        plan(step).exited(FAILED).said(&["crashed", "handle"]);
    }
}

#[test]
fn a_row_that_does_not_fit_its_table_is_refused() {
    let empty_row = "(call $repeat (i32.const 0) (i32.const 0) (i32.const 1))";
    let output =
        plan(table("t", "c", "") + &format!("(call $print-rows (global.get $table) {empty_row})"));
    output.exited(FAILED).said(&["one for each column"]);
}

#[test]
fn a_newline_in_any_request_reaches_no_definition_and_begins_no_message() {
    let after = |start: &str| format!("{start}{PAYLOAD}");
    let mut attempts = vec![
        trace(&after(PLACE), &[]),
        trace(&format!("{PAYLOAD}:f"), &[]),
        trace(&after("vfs_read@"), &[]),
        trace(&after("vfs_read;"), &[]),
        trace(&after("tracepoint:sched:"), &[]),
        request(PLACE) + &tally(&after("round"), None),
        request(PLACE) + &tally("round", Some(&after("round"))),
        ask("parse", &text(&after("f ("))),
        ask("lines", &text(&after(PLACE))),
        ask("members", &text(&after("pbtest:struct "))),
    ];
    for value in [
        after("round"),
        after("round:"),
        after("item->"),
        after("@"),
        format!("x{PAYLOAD}=round"),
    ] {
        attempts.push(trace(PLACE, &[&value]));
    }
    for condition in [
        after("round == 1"),
        format!("$comm == '{PAYLOAD}'"),
        format!("round == '{PAYLOAD}'"),
    ] {
        attempts.push(request(PLACE) + &filter(&condition) + &stream());
    }
    for method in ["exclude", "in-section", "in-file", "matching", "taking"] {
        attempts.push(query(PLACE) + &narrow(method, &after("[")) + &page());
    }
    for attempt in attempts {
        let output = plan_file(
            &Guest::starting(attempt).build(),
            PATIENT,
            &["--definitions"],
        );
        assert_inert(&output);
        assert!(!output.stdout.contains("forged"), "{output}");
    }
}

#[test]
fn notes_errors_and_function_names_cannot_pass_for_the_hosts_words() {
    let name: String = PAYLOAD
        .bytes()
        .map(|byte| format!("\\{byte:02x}"))
        .collect();
    let crash = Guest {
        items: format!("(func $named (@name \"{name}\") unreachable)"),
        ..Guest::starting("(call $named)")
    };
    let guests = [
        Guest::starting(say("note", PAYLOAD)),
        Guest::starting(format!("(return (call $error {}))", text(PAYLOAD))),
        Guest::starting(
            table(PAYLOAD, "c", "")
                + "(call $print-rows (global.get $table) (i32.const 0) (i32.const 1))",
        ),
        crash,
    ];
    for guest in guests {
        assert_inert(&plan_file(&guest.build(), PATIENT, &[]).said(&["forged"]));
    }
}

#[test]
fn results_cannot_move_the_cursor_or_add_to_the_json() {
    let payload = text(PAYLOAD);
    let row = format!("(call $repeat (call $text-row {payload}) (i32.const 1))");
    let buckets = "(call $repeat (i32.const 1) (i32.const 0) (i32.const 2)) (drop) (i32.const 1)";
    let guest = Guest::starting(
        trace(PLACE, &[])
            + &say("print", PAYLOAD)
            + &table(PAYLOAD, PAYLOAD, PAYLOAD)
            + &format!("(call $print-rows (global.get $table) {row})")
            + &format!("(call $histogram {payload} {payload} {payload} {buckets})"),
    )
    .build();
    assert_inert(&plan_file(&guest, PATIENT, &[]).exited(0));
    let output = plan_file(&guest, PATIENT, &["--json"]).exited(0);
    assert_inert(&output);
    assert_eq!(output.json("summary"), [output.summary()]);
}

#[test]
fn patterns_nested_hundreds_deep_do_not_crash_the_host() {
    let glob = "{a,".repeat(400) + &"}".repeat(400);
    let attempts = [
        trace(&glob, &[]),
        trace(
            PLACE,
            &[&format!("{}round{}", "(".repeat(2000), ")".repeat(2000))],
        ),
        trace(PLACE, &[&format!("{}item", "*".repeat(4000))]),
        query(PLACE) + &narrow("exclude", &glob) + &page(),
        query("*") + &narrow("matching", "((.?){100}){100}x{70}") + &page(),
        request(PLACE) + &filter(&format!("$comm ~ '{glob}'")) + &stream(),
    ];
    for attempt in attempts {
        let output = plan(attempt);
        assert!(matches!(output.status.code(), Some(0..=3)), "{output}");
    }
}

#[test]
fn a_recipe_cannot_have_the_host_open_a_file_of_its_choice() {
    let folder = tempfile::tempdir().unwrap();
    let module = folder.path().join("other.ko");
    std::fs::copy(
        probebox_tests::Kernel::get("6.1").test_module("pbtest"),
        &module,
    )
    .unwrap();
    let module = path_text(&module);
    for attempt in [
        query(&format!("{module}:pbtest_item")) + &page(),
        ask("lines", &text(&format!("{module}:pbtest_item"))),
        ask("members", &text(&format!("{module}:struct pbtest_item"))),
    ] {
        plan(attempt)
            .exited(REFUSED)
            .said(&["may name a file only as its arguments say"]);
    }
    plan(query("/etc/../usr/bin/bash:main") + &page())
        .exited(REFUSED)
        .said(&["may use `..` in a path only as its arguments say"]);
}
