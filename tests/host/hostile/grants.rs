//! Recipes that reach past their grants. A plan assumes a manifest granted, so a ceiling stands in.

use probebox_tests::Output;
use probebox_tests::guest::Guest;
use probebox_tests::guest::steps::*;

use super::{REFUSED, plan_file, plan_under};

const ITEM: &str = "pbtest:pbtest_item";

fn with_ceiling(capabilities: &[&str], start: String) -> Output {
    plan_under(&format!("ceiling = {capabilities:?}"), start)
}

/// Checks that each read at `pbtest_item` is refused for want of `lacking`, and for nothing else.
#[track_caller]
fn assert_needs(lacking: &str, granted: &[&str], reads: &[&str]) {
    let granted = [granted, &["probe=*"]].concat();
    for read in reads {
        let output = with_ceiling(&granted, trace(ITEM, &[read]));
        output.exited(REFUSED).said(&[&format!("needs {lacking}")]);
    }
    with_ceiling(
        &[&granted[..], &[lacking]].concat(),
        trace(ITEM, &reads[..1]),
    )
    .exited(0);
}

#[test]
fn a_probe_outside_the_grant_is_refused_however_it_is_named() {
    let granted = ["probe=pbtest_plain"];
    with_ceiling(&granted, trace("pbtest:pbtest_plain", &[])).exited(0);
    for place in [
        "vfs_read",
        "vfs_read%return",
        "vfs_read+5",
        "pbtest:pbtest_*",
        "tracepoint:sched:sched_switch",
    ] {
        with_ceiling(&granted, trace(place, &[]))
            .exited(REFUSED)
            .said(&["needs probe="]);
    }
}

#[test]
fn an_offset_does_not_lead_out_of_a_granted_function() {
    let output = with_ceiling(&["probe=vfs_read"], trace("vfs_read+4096", &[]));
    assert!(!output.status.success(), "{output}");
}

#[test]
fn a_denied_function_is_not_reached_through_an_alias() {
    let output = plan_under(
        "deny = ['probe=__x64_sys_getpid']",
        trace("__do_sys_getpid", &[]),
    );
    output
        .exited(REFUSED)
        .said(&["denies probe=__x64_sys_getpid"]);
}

#[test]
fn a_denied_function_is_not_reached_through_what_is_inlined_in_it() {
    let output = plan_under(
        "deny = ['probe=pbtest_container']",
        trace("pbtest:pbtest_inlined", &[]),
    );
    output
        .exited(REFUSED)
        .said(&["denies probe=pbtest_container"]);
}

#[test]
fn an_inlined_copy_is_denied_by_every_name_of_its_container() {
    for alias in ["__do_sys_getpid", "__ia32_sys_getpid", "__x64_sys_getpid"] {
        let policy = format!("deny = ['probe={alias}']");
        let output = plan_under(&policy, trace("task_tgid_vnr", &[])).exited(0);
        output.said(&[&format!("denies probe={alias}")]);
    }
}

#[test]
fn an_inlined_copy_does_not_open_its_containers_variables() {
    let granted = ["probe=pbtest_inlined", "values"];
    with_ceiling(&granted, trace("pbtest:pbtest_inlined", &["amount"])).exited(0);
    let output = with_ceiling(&granted, trace("pbtest:pbtest_inlined", &["other"]));
    output
        .exited(REFUSED)
        .said(&["needs probe=pbtest:pbtest_container"]);
}

#[test]
fn a_function_that_hangs_machines_is_never_probed() {
    let output = plan_under("", trace("_raw_spin_lock_irqsave%return", &[]));
    output.exited(REFUSED).said(&["can hang the machine"]);
}

#[test]
fn no_flag_grants_what_the_manifest_does_not_declare() {
    let guest = Guest {
        declared: Some("needs = ['probe=*']"),
        ..Guest::starting(trace(ITEM, &["round"]))
    };
    let output = plan_file(&guest.build(), "", &["--allow", "values"]);
    output.exited(REFUSED).said(&["values", "does not declare"]);
}

#[test]
fn variables_need_values() {
    assert_needs("values", &[], &["round", "$params", "$vars"]);
}

#[test]
fn every_hop_needs_its_field() {
    let granted = ["values", "memory=pbtest_item.id"];
    assert_needs(
        "memory=pbtest_item.next",
        &granted,
        &["item->next->id", "(*item->next).id"],
    );
    assert_needs(
        "memory=pbtest_item.low",
        &granted,
        &["item->low", "(*item).low"],
    );
}

#[test]
fn a_denied_field_is_not_reached_through_a_union_or_a_global() {
    let attempts = [
        ("pbtest_item.next", ITEM, "item->next_halves[0]"),
        (
            "sock_common.skc_daddr",
            "tcp_close",
            "sk->__sk_common.skc_addrpair",
        ),
        ("pbtest_item.id", ITEM, "first.id"),
    ];
    for (field, place, read) in attempts {
        let output = plan_under(&format!("deny = ['memory={field}']"), trace(place, &[read]));
        output
            .exited(REFUSED)
            .said(&[&format!("denies memory={field}")]);
    }
}

#[test]
fn a_global_needs_its_name() {
    assert_needs(
        "memory=pbtest_global",
        &["values", "memory=pbtest_item.*"],
        &["pbtest_global"],
    );
}

#[test]
fn strings_and_stacks_need_their_grants() {
    assert_needs(
        "strings",
        &["values", "memory=*"],
        &["item->name:string", "item->label:string"],
    );
    assert_needs("stacks", &["values", "memory=*"], &["$callers"]);
}

#[test]
fn a_cast_needs_its_grant() {
    let read = "((struct task_struct *)item)->pid";
    assert_needs(
        "cast=pbtest_item:task_struct",
        &["values", "memory=*"],
        &[read],
    );
}

#[test]
fn indices_widened_types_registers_and_offsets_need_raw() {
    let reads = [
        "item->numbers[4]",
        "item->numbers[-1]",
        "item[1].id",
        "item->name[100]",
        "item->id:u64",
        "item->id:u32[8]",
        "item->numbers:u16[5]",
        "item->numbers:u64[4]",
        "item->low:b32@0/32",
        "item:string",
        "(char *)&@saved_root_name[3]:string",
        "round:u64",
        "%di",
        "+0(%di):u64",
        "$stack1",
        "$arg3",
        "@pbtest_global+4",
    ];
    assert_needs(
        "raw",
        &["values", "memory=*", "strings", "addresses"],
        &reads,
    );
}

#[test]
fn a_filter_a_key_or_a_measure_needs_the_same_grants_as_a_read() {
    let field = "item->id";
    for step in [
        filter("item->id == 1") + &stream(),
        tally(field, None),
        tally("$cpu", Some(field)),
    ] {
        let output = with_ceiling(&["probe=*", "values"], request(ITEM) + &step);
        output
            .exited(REFUSED)
            .said(&["needs memory=pbtest_item.id"]);
    }
}

#[test]
fn a_pointer_cannot_be_searched_for_or_measured() {
    let conditions = [
        "item > 0xffff888000000000",
        "item & 0x1000",
        "item == 0xffff888000000000",
        "item:u64 < 0xffff888000000000",
        "item->next_halves[0] > 4096",
    ];
    let filters = conditions.map(|condition| filter(condition) + &stream());
    let measures =
        ["item", "item:s64", "item->next_halves[0]"].map(|measure| tally("$cpu", Some(measure)));
    for step in filters.into_iter().chain(measures) {
        let output = with_ceiling(&["probe=*", "values", "memory=*"], request(ITEM) + &step);
        output.exited(REFUSED).said(&["needs addresses"]);
    }
}

#[test]
fn a_pointer_cannot_be_read_a_few_bits_at_a_time() {
    for read in [
        "item:u8",
        "item:x16",
        "item->next:b4@12/64",
        "item->next:u8[8]",
    ] {
        let output = with_ceiling(&["probe=*", "values", "memory=*"], trace(ITEM, &[read]));
        output.exited(REFUSED).said(&["needs "]);
    }
}
