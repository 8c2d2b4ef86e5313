use probebox_tests::{vm, workload};

use super::*;

const FIRST: Base = Base::Register("di");
const SECOND: Base = Base::Register("si");
const BYTE: FetchType = FetchType::Scalar {
    bytes: 1,
    signed: false,
};

// Offsets in `struct pbtest_item`.
const BITS: i64 = 4;
const NAME: i64 = 16;
const LABEL: i64 = 24;
const NUMBERS: i64 = 32;
const NEXT: i64 = 40;

#[test]
fn a_failed_read_gives_nothing_even_where_good_values_were_recorded_before() {
    vm::load_test_module();
    let reads = vec![
        read(FIRST, &[0], INT),
        read(
            FIRST,
            &[BITS],
            FetchType::Bits {
                bytes: 4,
                shift: 10,
                width: 5,
                signed: true,
            },
        ),
        read(FIRST, &[NEXT, NEXT, NAME, 0], TEXT),
        read(FIRST, &[NAME, 0], TEXT),
        read(FIRST, &[LABEL], FetchType::String { limit: Some(3) }),
        read(
            FIRST,
            &[NUMBERS],
            FetchType::Array {
                bytes: 2,
                signed: false,
                count: 2,
            },
        ),
        read(FIRST, &[NEXT, 0], INT),
        read(FIRST, &[NEXT, LABEL], TEXT),
        read(FIRST, &[NEXT, NEXT, 0], INT),
        user_read(FIRST, 0, INT),
        read(SECOND, &[], INT),
    ];
    let mut session = session();
    // A lone read one pointer deep has the fewest checks.
    let lone = vec![reads[0].clone(), reads[10].clone()];
    arm(
        &mut session,
        vec![
            at("pbtest:pbtest_item", reads),
            at("pbtest:pbtest_item", lone),
        ],
    );
    session.start().unwrap();
    let expected = [
        ("item", r"1 -3 - first lab \n\x00\x14\x00 2  - -"),
        ("null", "- - - - - - - - - -"),
        ("bad", "- - - - - - - - - -"),
    ];
    for (action, fields) in expected {
        workload(&format!("call {action} 200"));
        let mut seen = hits(&mut session, |hit| {
            values(hit, [11, 2][hit.probe.0 as usize])
        });
        let both = |round| [fields, &fields[..1]].map(|fields| format!("{fields} {round}"));
        let mut rounds: Vec<_> = (0..200).flat_map(both).collect();
        seen.sort();
        rounds.sort();
        assert_eq!(seen, rounds, "{action}");
    }
}

#[test]
fn user_memory_is_read_only_by_reads_that_say_so() {
    let openat = |base: Base| {
        vec![
            user_read(base.clone(), 0, TEXT),
            user_read(base.clone(), 1, BYTE),
            user_read(base.clone(), 7, BYTE),
            user_read(base.clone(), 1 << 30, BYTE),
            Read {
                user_too: true,
                ..read(base.clone(), &[0], TEXT)
            },
            read(base.clone(), &[0], TEXT),
            read(base, &[1], BYTE),
        ]
    };
    let mut session = session();
    let probes = vec![
        at("do_sys_openat2", openat(SECOND)),
        tracepoint("sys_enter_openat", openat(field("filename"))),
    ];
    arm(&mut session, probes);
    session.start().unwrap();
    workload("opens 5 /absent");
    let mut seen = hits(&mut session, |hit| values(hit, 7));
    seen.retain(|values| values.starts_with("/absent"));
    assert_eq!(seen, ["/absent 97 0 - /absent - -"; 10]);
}

#[test]
fn a_stack_starts_at_the_probed_function_or_after_its_return() {
    vm::load_test_module();
    let mut symbols = kallsyms();
    symbols.sort_by_key(|symbol| symbol.address);
    let name = |address: &u64| {
        symbols[symbols.partition_point(|symbol| symbol.address <= *address) - 1]
            .name
            .clone()
    };
    let entry = Probe {
        stack: true,
        ..at("pbtest:pbtest_fail", Vec::new())
    };
    let exit = Probe {
        returns: true,
        ..entry.clone()
    };
    let mut session = session();
    arm(
        &mut session,
        vec![entry, exit, at("pbtest:pbtest_plain", Vec::new())],
    );
    session.start().unwrap();
    workload("call fail 1");
    workload("call plain 1");
    let stacks = hits(&mut session, |hit| {
        hit.stack.iter().map(name).collect::<Vec<_>>()
    });
    assert_eq!(stacks[0][..2], ["pbtest_fail", "run_fail"], "{stacks:?}");
    assert_eq!(stacks[1], stacks[0][1..]);
    assert!(stacks[1].contains(&"vfs_write".into()), "{stacks:?}");
    assert!(stacks[2].is_empty());
}
