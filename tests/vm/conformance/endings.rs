//! However a run is ended, it stops costing the machine anything.

use probebox_tests::tracefs::Snapshot;
use probebox_tests::vm;

use super::*;
use crate::running::leftovers::kill_all;

#[test]
fn killing_the_whole_cgroup_leaves_nothing() {
    let (before, service) = (Snapshot::take(), cgroup("service"));
    let script = format!("echo 0 >{service}/cgroup.procs; exec probebox run latency {TEE}");
    let run = command("sh", ["-c", &script]).spawn().armed();
    write(format!("{service}/cgroup.freeze"), "1");
    wait_until("the cgroup is empty", || vm::kill_cgroup(&service));
    write(format!("{service}/cgroup.freeze"), "0");
    run.wait();
    before.wait_until_restored();
}

#[test]
fn when_the_janitor_is_killed_too_the_kernel_stops_recording() {
    kill_all(run(&format!("latency {TEE}")).spawn().armed());
    let instances = tracefs::instances();
    assert_eq!(instances.len(), 3);
    for instance in instances {
        let file = |name| read(tracefs::path(&format!("instances/{instance}/{name}")));
        let is_small = || {
            file("buffer_size_kb")
                .trim()
                .parse::<u64>()
                .is_ok_and(|kb| kb < 64)
        };
        wait_until("its buffers are off and freed", || {
            file("tracing_on") == "0\n" && is_small()
        });
    }
    probebox(["clean"]).succeeds();
}

#[test]
fn one_sigterm_ends_a_run_whose_output_is_blocked() {
    let before = Snapshot::take();
    let (_unread, output) = std::io::pipe().unwrap();
    let run = probebox(["run", "trace", TEE])
        .stdout(output)
        .spawn()
        .armed();
    workload("tees 20000");
    run.signal(Signal::TERM);
    run.wait()
        .exited(1)
        .said(&["nothing was reading the output"]);
    before.assert_unchanged();
}

#[test]
fn a_persistent_probe_in_a_program_fetches_no_string() {
    probebox([
        "add",
        "--name",
        "lookup",
        &format!("{LIBC}:getenv name=$arg1:string"),
    ])
    .succeeds();
    let definitions = tracefs::definitions();
    probebox(["del", "lookup"]).succeeds();
    assert!(
        definitions.len() == 1 && definitions[0].ends_with("name=+0(%di):u8[64]"),
        "{definitions:?}"
    );
}
