//! Recipes that want more of WASI than it gives.

use probebox_tests::Output;
use probebox_tests::guest::Guest;
use probebox_tests::guest::steps::*;

use super::{FAILED, PATIENT, REFUSED, plan_file};

const IMPORTS: &str = r#"
(import "wasi:cli/environment@0.2.0" "get-environment" (func $environment (param i32)))
(import "wasi:cli/environment@0.2.0" "get-arguments" (func $arguments (param i32)))
(import "wasi:cli/environment@0.2.0" "initial-cwd" (func $mistyped (result i32)))
(import "wasi:cli/exit@0.2.0" "exit" (func $exit (param i32)))
(import "wasi:cli/stdin@0.2.0" "get-stdin" (func $stdin (result i32)))
(import "wasi:cli/stdout@0.2.0" "get-stdout" (func $stdout (result i32)))
(import "wasi:cli/stderr@0.2.0" "get-stderr" (func $stderr (result i32)))
(import "wasi:clocks/monotonic-clock@0.2.0" "now" (func $clock (result i64)))
(import "wasi:clocks/monotonic-clock@0.2.0" "subscribe-duration" (func $timer (param i64) (result i32)))
(import "wasi:filesystem/preopens@0.2.0" "get-directories" (func $directories (param i32)))
(import "wasi:filesystem/types@0.2.0" "[method]descriptor.sync" (func $sync (param i32)))
(import "wasi:http/outgoing-handler@0.2.0" "handle" (func $fetch))
(import "wasi:io/poll@0.2.0" "[method]pollable.block" (func $block (param i32)))
(import "wasi:io/streams@0.2.0" "[method]input-stream.blocking-read" (func $input (param i32 i64 i32)))
(import "wasi:io/streams@0.2.0" "[method]output-stream.write" (func $write (param i32 i32 i32 i32)))
(import "wasi:random/random@0.2.0" "get-random-bytes" (func $random-bytes (param i64 i32)))
(import "wasi:random/random@0.2.0" "get-random-u64" (func $random (result i64)))
(import "wasi:sockets/tcp-create-socket@0.2.0" "create-tcp-socket" (func $socket (param i32 i32)))"#;

/// Plans a recipe that takes these steps and then asks for a probe.
fn plan(steps: &str) -> Output {
    let guest = Guest {
        more_imports: Some((include_str!("wasi.wit"), IMPORTS)),
        ..Guest::starting(steps.to_owned() + &trace("vfs_read", &[]))
    };
    plan_file(&guest.build(), PATIENT, &[])
}

fn write(stream: &str, bytes: &str) -> String {
    format!("(call $write (call ${stream}) {bytes} (i32.const 16))")
}

/// Traps unless a byte of the last result, which this fills with ones first, has this value.
fn gives(call: &str, offset: u32, value: u8) -> String {
    format!(
        "(i64.store (i32.const 16) (i64.const -1)) (call {call} (i32.const 16))
        (if (i32.ne (i32.load8_u offset={offset} (i32.const 16)) (i32.const {value})) (then unreachable))"
    )
}

#[test]
fn there_are_no_files_sockets_input_arguments_or_environment() {
    let empty = ["$environment", "$arguments", "$directories"].map(|list| gives(list, 4, 0));
    let closed = gives("$input (call $stdin) (i64.const -1)", 4, 1);
    let denied = gives("$socket (i32.const 0)", 0, 1) + &gives("$socket (i32.const 1)", 4, 1);
    plan(&(empty.concat() + &closed + &denied)).exited(0);
    // The check itself can fail.
    plan(&gives("$environment", 4, 1))
        .exited(FAILED)
        .said(&["unreachable"]);
}

#[test]
fn a_sleep_ends_at_once_and_the_clock_is_the_runs() {
    let sleep = "(call $block (call $timer (i64.const -1)))";
    let same_clock = "(if (i64.ne (call $clock) (call $now)) (then unreachable))";
    let output = plan(&[sleep, sleep, same_clock].concat()).exited(0);
    assert_eq!(
        output.stderr.matches("a sleep ends at once").count(),
        1,
        "{output}"
    );
}

#[test]
fn what_is_not_provided_ends_the_run_and_is_named() {
    for (step, words) in [
        ("(call $fetch)", "`handle` of wasi:http/outgoing-handler"),
        ("(call $exit (i32.const 0))", "it called exit"),
        ("(call $sync (call $stdout))", "handle"),
        ("(drop (call $mistyped))", "type mismatch"),
        (
            "(call $write (call $stdout) (i32.const -8) (i32.const 100) (i32.const 16))",
            "out of bounds",
        ),
    ] {
        plan(step)
            .exited(FAILED)
            .said(&["the recipe crashed", words]);
    }
}

#[test]
fn printing_is_escaped_and_cannot_pass_for_the_host() {
    let words = text("\x1b]0;title\x07\r\nerror: forged\u{202e}");
    let not_utf_8 = "(i32.store (i32.const 32) (i32.const -1)) (i32.const 32) (i32.const 4)";
    let writes =
        ["stdout", "stderr"].map(|stream| write(stream, &words) + &write(stream, not_utf_8));
    let output = plan(&writes.concat()).exited(0);
    for stream in [&output.stdout, &output.stderr] {
        assert!(
            stream.contains("forged") && stream.contains('\u{fffd}'),
            "{output}"
        );
        assert!(
            !stream.contains(['\x1b', '\x07', '\r', '\u{202e}']),
            "{output}"
        );
        assert!(
            !stream.lines().any(|line| line.starts_with("error:")),
            "{output}"
        );
    }
}

#[test]
fn an_unfinished_line_survives_a_crash() {
    let output = plan(&(write("stderr", &text("last words")) + "unreachable"));
    output.exited(FAILED).said(&["recipe: last words"]);
}

#[test]
fn printing_random_bytes_and_handles_are_capped() {
    let unended_line = write("stdout", "(call $letters (i32.const 100_000))");
    let flood = format!("(drop (call $stdout)) {}", forever(&unended_line));
    for (steps, limit) in [
        (&*flood, "limit"),
        (
            &write("stdout", "(call $letters (i32.const 40_000_000))"),
            "message size limit",
        ),
        (
            "(call $random-bytes (i64.const -1) (i32.const 16))",
            "message size limit",
        ),
        (&forever("(drop (call $stdout))"), "handle limit"),
        (
            &forever("(drop (call $timer (i64.const 0)))"),
            "handle limit",
        ),
    ] {
        plan(steps).exited(REFUSED).said(&[limit]);
    }
}

#[test]
fn random_numbers_differ_from_run_to_run() {
    let letters = "(i64.store (i32.const 32)
        (i64.or (i64.and (call $random) (i64.const 0x0f0f0f0f0f0f0f0f)) (i64.const 0x6060606060606060)))
        (call $note (i32.const 32) (i32.const 8))";
    let drawn = || plan(&letters.repeat(2)).exited(0).stderr;
    let both = drawn() + &drawn();
    let notes: std::collections::HashSet<_> = both
        .lines()
        .filter(|line| line.starts_with("recipe: "))
        .collect();
    assert_eq!(notes.len(), 4, "{both}");
}
