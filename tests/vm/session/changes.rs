use probebox_probe::{Filter, Literal, Op, Operand, Sink};
use probebox_tests::tracefs::Snapshot;
use probebox_tests::{command, vm, wait_until, workload};

use super::*;

const PLACES: [&str; 3] = [
    "pbtest:pbtest_plain",
    "pbtest:pbtest_fail",
    "__x64_sys_getsid",
];

fn call_each(times: u32) {
    for action in ["call plain", "call fail", "getsids"] {
        workload(&format!("{action} {times}"));
    }
}

fn counting(probe: Probe) -> Probe {
    Probe {
        sink: Sink::COUNT,
        ..probe
    }
}

fn mechanisms() -> Vec<Mechanism> {
    let fprobe = Tracefs::open()
        .unwrap()
        .features()
        .fprobes
        .then_some(Mechanism::Fprobe);
    [Mechanism::Kprobe, Mechanism::Ftrace]
        .into_iter()
        .chain(fprobe)
        .collect()
}

#[test]
fn probes_come_and_go_during_a_run_without_disturbing_the_others() {
    vm::load_test_module();
    let probes = entries(&PLACES);
    let before = Snapshot::take();
    for mechanism in mechanisms() {
        let mut session = session();
        let first = vec![
            probes[0].clone(),
            probes[1].clone(),
            counting(probes[2].clone()),
        ];
        let ids = try_arm(&mut session, first, Some(mechanism));
        call_each(1000);
        session.start().unwrap();
        call_each(1);
        session
            .remove(&[ids[0].clone().unwrap(), ids[2].clone().unwrap()])
            .unwrap();
        // An fprobe stays hooked, doing nothing, until it is deleted.
        let unhooks = mechanism != Mechanism::Fprobe;
        let is_hooked = Snapshot::take().patched.concat().contains("getsid");
        assert!(!(unhooks && is_hooked), "{mechanism}");
        call_each(10);
        arm(
            &mut session,
            vec![probes[0].clone(), counting(probes[1].clone())],
        );
        call_each(100);
        session.control().stop();
        call_each(1000);

        let mut totals = [0; 5];
        hits(&mut session, |hit| totals[hit.probe.0 as usize] += 1);
        for (probe, count) in session.counts().unwrap() {
            totals[probe.0 as usize] += count;
        }
        assert_eq!(totals, [1, 111, 1, 100, 100], "{mechanism}");
        assert_eq!(session.control().hottest().unwrap()[0].1, 111);
        session.control().disarm().unwrap();
        assert!(
            !unhooks || Snapshot::take().patched == before.patched,
            "{mechanism}"
        );
        session.close(&mut |_, _| {}).unwrap();
        before.assert_unchanged();
    }
}

#[test]
fn a_count_stays_exact_while_the_first_probe_with_hits_is_added() {
    let probes = entries(&["__x64_sys_getsid", "__x64_sys_getpgid"]);
    let mut session = session();
    let ids = arm(&mut session, vec![counting(probes[0].clone())]);
    session.start().unwrap();
    let calls = command("workload", ["getsids", "200000"]).spawn();
    wait_until("it has begun", || {
        hits(&mut session, |_| ());
        session.counts().unwrap()[0].1 > 0
    });
    arm(&mut session, vec![probes[1].clone()]);
    calls.wait().exited(0);
    session.control().stop();
    hits(&mut session, |_| ());
    assert_eq!(session.counts().unwrap(), [(ids[0], 200_000)]);
}

#[test]
fn probes_share_a_tracepoint_and_its_filter_passes_what_any_of_them_wants() {
    let sized = |size| {
        let filter = Filter::Compare(Operand::Read(0), Op::Eq, Literal::Int(size));
        let count = read(
            field("count"),
            &[],
            FetchType::Scalar {
                bytes: 8,
                signed: false,
            },
        );
        Probe {
            filter: Some(filter),
            ..tracepoint("sys_enter_pread64", vec![count])
        }
    };
    let getsid = || tracepoint("sys_enter_getsid", Vec::new());
    let mut session = session();
    arm(
        &mut session,
        vec![sized(11), sized(22), getsid(), counting(getsid())],
    );
    session.start().unwrap();
    for call in ["reads 1 11", "reads 1 22", "reads 1 33", "getsids 1"] {
        workload(call);
    }
    arm(&mut session, vec![counting(getsid())]);
    session.remove(&[ProbeId(0), ProbeId(2)]).unwrap();
    for call in ["reads 1 11", "reads 1 22", "getsids 2"] {
        workload(call);
    }
    let seen = hits(&mut session, |hit| {
        format!("{}:{}", hit.probe.0, values(hit, 1))
    });
    assert_eq!(seen, ["0:11", "1:11", "0:22", "1:22", "2:-", "1:22"]);
    assert_eq!(
        session.counts().unwrap(),
        [(ProbeId(3), 3), (ProbeId(4), 2)]
    );
}

#[test]
fn a_refused_site_has_the_kernels_reason_and_the_rest_are_armed() {
    let mut session = session();
    let places = [
        "no_such_function",
        "notify_die",
        "vfs_read\n-:other/foreign",
        "__x64_sys_getsid",
    ];
    let outcomes = try_arm(
        &mut session,
        places.map(|place| at(place, Vec::new())).into(),
        None,
    );
    for (outcome, words) in outcomes
        .iter()
        .zip(["symbol", "robe", "cannot be the name"])
    {
        assert!(
            outcome
                .as_ref()
                .is_err_and(|why| why.contains(words) && !why.contains("os error")),
            "{outcomes:?}"
        );
    }
    session.start().unwrap();
    workload("getsids 2");
    assert_eq!(
        hits(&mut session, |hit| (hit.probe, hit.comm.to_owned())),
        vec![(ProbeId(3), "workload".into()); 2]
    );
}
