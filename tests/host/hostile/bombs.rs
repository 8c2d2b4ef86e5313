//! Recipes that want too much time, memory or output.

use probebox_tests::guest::steps::*;
use probebox_tests::guest::{File, Guest, component};

use super::{PATIENT, REFUSED, plan, plan_file, plan_under};

const HASTY: &str = "[budgets]\nmax-call-time = '300ms'";
const CALL_TIME: &[&str] = &["call time limit of 300ms", "max-call-time"];

#[track_caller]
fn assert_exceeds(limit: &str, start: impl Into<String>) {
    plan(start).exited(REFUSED).said(&[limit]);
}

fn with_items(items: impl Into<String>, start: impl Into<String>) -> File {
    Guest {
        items: items.into(),
        ..Guest::starting(start)
    }
    .build()
}

#[track_caller]
fn assert_outgrows_16_mib(guest: File) {
    let output = plan_file(&guest, PATIENT, &["--max-memory", "16MiB"]);
    output
        .exited(REFUSED)
        .said(&["memory limit of 16 MiB", "--max-memory"]);
}

#[test]
fn an_endless_loop_in_start_is_stopped() {
    plan_under(HASTY, SPIN).exited(REFUSED).said(CALL_TIME);
}

#[test]
fn an_endless_loop_while_instantiating_is_stopped() {
    let guest = with_items(format!("(func $early {SPIN}) (start $early)"), "");
    plan_file(&guest, HASTY, &[])
        .exited(REFUSED)
        .said(CALL_TIME);
}

#[test]
fn an_endless_loop_after_returning_is_stopped() {
    let name = "cabi_post_probebox:tracing/lifecycle@0.1.0#start";
    let guest = with_items(format!("(func (export {name:?}) (param i32) {SPIN})"), "");
    plan_file(&guest, HASTY, &[])
        .exited(REFUSED)
        .said(CALL_TIME);
}

#[test]
fn questions_in_a_loop_do_not_reset_the_clock() {
    plan_under(HASTY, forever("(drop (call $now))"))
        .exited(REFUSED)
        .said(CALL_TIME);
}

#[test]
fn slow_look_ups_in_a_loop_are_stopped() {
    let misspelt = format!("(call $lines {} (i32.const 16))", text("tcp_v4_rvc"));
    plan_under(HASTY, forever(&misspelt))
        .exited(REFUSED)
        .said(&["time limit", "max-call-time"]);
}

#[test]
fn growing_memory_for_ever_is_stopped() {
    assert_outgrows_16_mib(with_items(
        "",
        forever("(drop (memory.grow (i32.const 1)))"),
    ));
}

#[test]
fn memory_is_limited_by_default() {
    assert_exceeds(
        "memory limit of 256 MiB",
        "(drop (memory.grow (i32.const 4096)))",
    );
}

#[test]
fn memories_that_each_fit_are_added_up() {
    plan_file(
        &with_items("(memory 100)".repeat(2), ""),
        PATIENT,
        &["--max-memory", "16MiB"],
    )
    .exited(0);
    assert_outgrows_16_mib(with_items("(memory 100)".repeat(3), ""));
}

#[test]
fn tables_count_as_memory() {
    let grow = "(drop (table.grow $big (ref.null func) (i32.const 100000)))";
    assert_outgrows_16_mib(with_items("(table $big 1 funcref)", forever(grow)));
    assert_outgrows_16_mib(with_items("(table 5000000 funcref)", ""));
}

#[test]
fn what_resources_hold_counts_as_memory() {
    assert_outgrows_16_mib(with_items(
        "",
        query("vfs_read") + &forever(&narrow("exclude", "")),
    ));
    let large = "(drop (call $query (call $letters (i32.const 100000))))";
    assert_outgrows_16_mib(with_items("", forever(large)));
}

#[test]
fn a_dropped_resource_gives_its_memory_back() {
    let once = "(call $drop-query (call $query (i32.const 0x20000) (i32.const 0x20000)))";
    plan_file(
        &with_items("", once.repeat(200)),
        PATIENT,
        &["--max-memory", "16MiB"],
    )
    .exited(0);
}

#[test]
fn many_small_memories_are_refused() {
    let guest = with_items("(memory 0)".repeat(50), "");
    plan_file(&guest, PATIENT, &[])
        .exited(REFUSED)
        .said(&["instance limit"]);
}

#[test]
fn endless_recursion_is_stopped() {
    assert_exceeds("stack limit", "(drop (call $start))");
}

#[test]
fn making_handles_for_ever_is_stopped() {
    assert_exceeds("handle limit", forever(&query("")));
}

#[test]
fn a_huge_string_is_not_lifted() {
    assert_exceeds(
        "message size limit",
        "(call $print (call $letters (i32.const 40_000_000)))",
    );
}

#[test]
fn a_list_that_points_at_one_string_a_million_times_is_not_lifted() {
    let row = "(call $text-row (call $letters (i32.const 1_000_000)))";
    let print = format!(
        "(call $print-rows (global.get $table) (call $repeat {row} (i32.const 1_000_000)))"
    );
    assert_exceeds("message size limit", table("t", "c", "") + &print);
}

#[test]
fn a_long_name_and_a_long_list_are_refused() {
    assert_exceeds("name length limit", query(&"x".repeat(5000)) + &page());
    assert_exceeds(
        "list length limit",
        query("vfs_read") + &narrow("exclude", "x").repeat(300) + &page(),
    );
}

#[test]
fn printing_for_ever_is_stopped() {
    for words in ["", &"x".repeat(10_000), &"\n".repeat(10_000)] {
        assert_exceeds("output limit", forever(&say("print", words)));
    }
    assert_exceeds("output limit", forever(&say("note", &"x".repeat(10_000))));
}

#[test]
fn one_wide_cell_does_not_pad_every_row() {
    let wide = "(call $text-row (call $letters (i32.const 100_000)))";
    // The second column makes the first one need padding, and the first row is the wide one.
    let guest = with_items(
        format!(
            "(func $wide (local $rows i32) (local $cells i32)
              (local.set $cells (drop {wide})) (drop (call $allocate (i32.const 32)))
              (local.set $rows (drop (call $repeat (i32.add (local.get $cells) (i32.const 16)) (i32.const 2) (i32.const 20_000))))
              (i32.store (local.get $rows) (local.get $cells))
              (call $print-rows (global.get $table) (local.get $rows) (i32.const 20_000)))"
        ),
        table("t", "wide", "") + &format!("(call $column (global.get $table) {} {} (i32.const 0)) (call $wide)", text("other"), text("")),
    );
    let output = plan_file(&guest, PATIENT, &[]).exited(0);
    assert!(output.stdout.len() + output.stderr.len() < 10 << 20);
}

#[test]
fn code_that_is_slow_to_compile_is_stopped() {
    let guest = with_items(wide_calls(5000), "");
    let output = plan_file(&guest, "[budgets]\nmax-compile-time = '100ms'", &[]);
    output
        .exited(REFUSED)
        .said(&["compile time limit of 100ms", "max-compile-time"]);
}

#[test]
fn code_that_takes_gigabytes_to_compile_is_stopped() {
    let output = plan_file(
        &with_items(wide_calls(50_000), ""),
        "",
        &["--max-memory", "1MiB"],
    );
    output.exited(REFUSED).said(&["worker's memory limit"]);
}

/// Each call is two bytes of WebAssembly, and thousands of machine instructions.
fn wide_calls(count: usize) -> String {
    let types = "i64 ".repeat(900);
    let (zeros, calls) = ("(i64.const 0)".repeat(900), "(call $wide)".repeat(count));
    format!(
        "(func $wide (param {types}) (result {types}) unreachable) (func {zeros} {calls} unreachable)"
    )
}

#[test]
fn instances_that_double_at_each_level_are_stopped() {
    let mut nested = "(core module $m) (core instance (instantiate $m))".to_owned();
    for _ in 0..40 {
        nested = format!(
            "(component $c {nested}) (instance (instantiate $c)) (instance (instantiate $c))"
        );
    }
    let output = plan_file(
        &component(&nested),
        "[budgets]\nmax-compile-time = '2s'",
        &["--max-memory", "1MiB"],
    );
    output.exited(REFUSED).said(&["limit"]);
}

#[test]
fn a_file_above_the_size_budget_is_not_compiled() {
    plan_under("[budgets]\nmax-recipe-size = '1KiB'", "")
        .exited(REFUSED)
        .said(&["max-recipe-size"]);
}

#[test]
fn registering_in_a_loop_is_stopped() {
    let guest = with_items("", request("pbtest:pbtest_plain") + &forever(&stream()));
    plan_file(&guest, PATIENT, &["--max-sites", "50"])
        .exited(REFUSED)
        .said(&["--max-sites"]);
}

#[test]
fn registering_and_removing_in_a_loop_is_stopped() {
    let costly = filter(&["$comm~'*a*b*'"; 12].join("&&"));
    let churn = stream() + &ask("remove", "(i32.load (i32.const 20))");
    assert_exceeds(
        "limit of",
        request("pbtest:pbtest_plain") + &costly + &forever(&churn),
    );
}

#[test]
fn searching_in_a_loop_is_stopped() {
    let another =
        query("*") + "(call $exclude (global.get $query) (call $letters (global.get $query)))";
    assert_exceeds("limit of", forever(&(another + &page())));
}
