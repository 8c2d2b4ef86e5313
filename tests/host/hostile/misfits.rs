//! Files that are no recipe, and recipes that crash.

use probebox_tests::guest::steps::*;
use probebox_tests::guest::{File, Guest, component};

use super::{FAILED, plan, plan_file};

#[track_caller]
fn assert_refused(file: File, words: &[&str]) {
    let output = plan_file(&file, "", &[])
        .exited(FAILED)
        .said(words)
        .said(&["help: "]);
    assert_eq!(output.stderr.lines().count(), 2, "{output}");
}

/// A recipe with some of its bytes replaced.
fn altered(start: &str, from: &str, to: &str) -> File {
    let mut bytes = std::fs::read(Guest::starting(start).build().path()).unwrap();
    while let Some(at) = bytes
        .windows(from.len())
        .position(|window| window == from.as_bytes())
    {
        bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    }
    File::new(bytes, ".wasm")
}

#[test]
fn a_file_that_is_no_component_gets_one_message() {
    assert_refused(File::new("#!/bin/sh\n", ".wasm"), &["not a WebAssembly"]);
    assert_refused(
        File::new(wat::parse_str("(module)").unwrap(), ".wasm"),
        &["core WebAssembly module"],
    );
}

#[test]
fn invalid_code_gets_one_message() {
    assert_refused(
        component("(core module (func (result i32)))"),
        &["not valid WebAssembly"],
    );
}

#[test]
fn a_component_for_another_world_gets_one_message() {
    assert_refused(component(""), &["another world", "lifecycle"]);
    let foreign = altered("", "probebox:tracing/run", "stranger:network/run");
    assert_refused(foreign, &["another world", "stranger:network/run"]);
}

#[test]
fn a_recipe_for_a_newer_probebox_gets_one_message() {
    assert_refused(
        altered("", "tick-every", "tick-never"),
        &["newer probebox", "tick-never"],
    );
    assert_refused(
        altered("", "@0.1.0", "@0.9.0"),
        &["newer probebox", "0.9.0"],
    );
}

#[test]
fn a_trap_shows_its_cause_its_backtrace_and_what_was_said_before() {
    let guest = Guest {
        items: "(func $culprit (drop (i32.load (i32.const -4))))".to_owned(),
        ..Guest::starting(say("note", "last words") + "(call $culprit)")
    };
    let words = [
        "last words",
        "crashed: out of bounds memory access",
        "in culprit",
        "in start",
    ];
    plan_file(&guest.build(), "", &[])
        .exited(FAILED)
        .said(&words);
}

#[test]
fn strings_that_are_out_of_bounds_or_not_utf_8_are_traps() {
    let output = plan("(call $print (i32.const -8) (i32.const 100))");
    output.exited(FAILED).said(&["crashed", "out of bounds"]);
    let output = plan(
        "(i32.store (i32.const 32) (i32.const -1)) (call $print (i32.const 32) (i32.const 4))",
    );
    output.exited(FAILED).said(&["crashed", "utf-8"]);
}
