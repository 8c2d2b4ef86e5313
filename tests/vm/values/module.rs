//! The test module's functions, whose sources say what each value is in round 0.

use probebox_tests::{Kernel, Output, command, probebox, read, repository, vm, write};
use serde_json::{Value, json};

use super::{assert_hit, hits, trace};

const ACTIONS: &str = "for action in arguments fail item null bad locations unoptimised; do workload call $action 1; done";

/// The place of the line that holds a comment.
fn line(file: &str, comment: &str) -> String {
    let source = read(repository(&format!("tests/modules/{file}")));
    format!(
        "pbtest:{file}:{}",
        source
            .lines()
            .position(|line| line.contains(comment))
            .unwrap()
            + 1
    )
}

fn trace_entries() -> Output {
    let run = trace(
        &[],
        ACTIONS,
        &[
            "pbtest:pbtest_arguments round tiny small negative wide:x64 text:string seventh eighth",
            "pbtest:pbtest_fail%return $retval",
            "pbtest:pbtest_item item->id item->low item->middle item->negative item->colour item->name:string \
             item->label ((u16 *)item->numbers)[2] next=item->next->name:string",
            "pbtest:pbtest_unoptimised round second seventh",
            "pbtest:pbtest_by_value before pair.left pair.right after",
        ],
    );
    let arguments = json!({
        "round": 0, "tiny": -8, "small": 65000, "negative": -5_000_000_000_i64, "wide": "0x1122334455667788",
        "text": "hello", "seventh": true, "eighth": 88,
    });
    assert_hit(&run, "pbtest_arguments", arguments);
    assert_hit(&run, "pbtest_fail", json!({ "retval": -22 }));
    assert_hit(
        &run,
        "pbtest_unoptimised",
        json!({ "round": 0, "second": 200, "seventh": 700 }),
    );

    let item = json!({
        "id": 1, "low": 5, "middle": 100, "negative": -3, "colour": "PBTEST_GREEN", "name": "first",
        "label": "label", "numbers": 30, "next": "second",
    });
    let unread: Value = item
        .as_object()
        .unwrap()
        .keys()
        .map(|name| (name.clone(), Value::Null))
        .collect();
    assert_eq!(
        hits(&run, "pbtest_item", "id"),
        [item, unread.clone(), unread],
        "a null and a bad pointer: {run}"
    );
    run
}

#[test]
fn parameters_results_and_fields_are_right_with_dwarf() {
    vm::load_test_module();
    let run = trace_entries();
    assert_hit(
        &run,
        "pbtest_by_value",
        json!({ "before": 5, "left": 10, "right": 20, "after": 40 }),
    );
    let run = trace(&[], ACTIONS, &["pbtest:pbtest_clone unused scale"]);
    assert_hit(&run, "pbtest_clone", json!({ "unused": null, "scale": 7 }));
}

#[test]
fn with_btf_alone_they_are_right_or_unavailable() {
    vm::load_test_module();
    vm::hide_debug_package();
    let module = Kernel::running().test_module("pbtest");
    command(
        "objcopy",
        ["--strip-debug", &module, "/tmp/pbtest-stripped.ko"],
    )
    .succeeds();
    command("mount", ["--bind", "/tmp/pbtest-stripped.ko", &module]).succeeds();
    let run = trace_entries();
    assert_hit(
        &run,
        "pbtest_by_value",
        json!({ "before": 5, "left": 10, "right": 20, "after": null }),
    );
    probebox(["plan", "trace", "pbtest:pbtest_clone scale"])
        .output()
        .said(&["BTF does not describe pbtest_clone"]);
    probebox(["plan", "trace", "pbtest:pbtest_item item->numbers[2]"])
        .fails(2, &["`numbers` may have several dimensions"]);
}

#[test]
fn locals_are_right_wherever_the_optimiser_put_them() {
    vm::load_test_module();
    let at = |comment, values| format!("{} {values}", line("locations.c", comment));
    let run = trace(
        &[],
        ACTIONS,
        &[
            &at(
                "after the call",
                "kept spent fixed ahead stacked pair.left copy.right",
            ),
            &at("before the change", "before=kept"),
            &at("after the change", "after=kept"),
            "pbtest:pbtest_pass_on amount pbtest_global",
            &format!("{} sum second", line("unoptimised.c", "the sum is known")),
            &format!(
                "{} early=sum",
                line("unoptimised.c", "the sum is not known")
            ),
            "pbtest:pbtest_item item->numbers[2]",
        ],
    );
    // Only the caller has `spent` by then.
    let after_the_call = json!({
        "kept": 1000, "spent": null, "fixed": -77, "ahead": 1003, "stacked": 2000, "left": 10, "right": 9,
    });
    assert_hit(&run, "pbtest_locations", after_the_call);
    // The addition has no instruction of its own, so these two lines share an address.
    assert_hit(&run, "pbtest_locations", json!({ "before": 1000 }));
    assert_hit(&run, "pbtest_locations", json!({ "after": 1100 }));
    assert_hit(
        &run,
        "pbtest_pass_on",
        json!({ "amount": 1100, "pbtest_global": 4242 }),
    );
    assert_hit(
        &run,
        "pbtest_unoptimised",
        json!({ "sum": 200, "second": 200 }),
    );
    assert_hit(&run, "pbtest_unoptimised", json!({ "early": null }));
    assert_hit(&run, "pbtest_item", json!({ "numbers": 30 }));
}

#[test]
fn a_local_with_a_slot_on_the_stack_needs_the_grant_for_what_was_there_before() {
    vm::load_test_module();
    write(
        "/tmp/values.toml",
        "format = 1\nceiling = ['probe=*', 'values']",
    );
    let plan = |value| {
        let definition = format!("{} {value}", line("locations.c", "after the call"));
        probebox(["plan", "--policy", "/tmp/values.toml", "trace", &definition])
    };
    plan("ahead").succeeds();
    plan("stacked").fails(3, &["memory=stack"]);
}

#[test]
fn raw_fetches_read_what_the_typed_ones_do() {
    vm::load_test_module();
    let run = trace(
        &["--allow", "raw"],
        ACTIONS,
        &[
            "pbtest:pbtest_arguments small=%dx:u16 text=$arg6:string eighth=$stack2:s32 letter=text[1]",
            "pbtest:pbtest_item id=+0(%di):s32",
        ],
    );
    assert_hit(
        &run,
        "pbtest_arguments",
        json!({ "small": 65000, "text": "hello", "eighth": 88, "letter": "e" }),
    );
    assert_hit(&run, "pbtest_item", json!({ "id": 1 }));
}
