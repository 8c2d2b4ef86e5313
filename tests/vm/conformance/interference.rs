//! What others do to the machine leaves a count right, or else the summary says that it is not.

use probebox_tests::vm;

use super::*;

const SWITCHES: [&str; 2] = [
    "/proc/sys/kernel/ftrace_enabled",
    "/sys/kernel/debug/kprobes/enabled",
];

/// The newest kernels refuse to switch ftrace off.
fn switches() -> Vec<&'static str> {
    let works = |switch: &&str| {
        fs::write(switch, "0")
            .and_then(|()| fs::write(switch, "1"))
            .is_ok()
    };
    let switches: Vec<_> = SWITCHES.into_iter().filter(works).collect();
    assert!(!switches.is_empty());
    switches
}

#[test]
fn with_a_switch_off_only_the_kernels_code_is_refused() {
    for switch in switches() {
        write(switch, "0");
        let count = |places: &[&str]| run("-c").args(["workload tees 3", "count"]).args(places);
        let others = count(&["libc:tee", "tracepoint:syscalls:sys_enter_tee"]).succeeds();
        assert_eq!(account(&others), [6, 0, 0], "{others}");
        count(&[TEE]).fails(1, &["switched off", switch]);
        write(switch, "1");
    }
}

#[test]
fn a_switch_that_goes_off_during_a_run_fails_a_strict_one() {
    for switch in switches() {
        let script = format!("workload tees 10; echo 0 >{switch}; workload tees 100");
        let output = run("--strict -c").args([&script, "count", TEE]).output();
        write(switch, "1");
        let output = output
            .exited(1)
            .said(&[switch, "1 site skipped during the run"]);
        assert_eq!(output.count(TEE), 10, "{output}");
    }
}

#[test]
fn a_switch_that_went_off_and_on_unseen_is_reported() {
    for switch in switches() {
        let run = run(&format!("count {TEE}")).spawn().armed();
        run.signal(Signal::STOP);
        ["0", "1"]
            .into_iter()
            .for_each(|state| write(switch, state));
        run.signal(Signal::CONT);
        assert_eq!(run.stop().json("skip")[0]["reason"], "silenced");
    }
}

#[test]
fn options_that_another_tracer_left_set_change_no_count() {
    let options =
        ["func-no-repeats", "func_stack_trace"].map(|it| tracefs::path(&format!("options/{it}")));
    let options: Vec<_> = options
        .iter()
        .filter(|it| fs::exists(it).unwrap())
        .collect();
    assert!(!options.is_empty());
    for option in options {
        write(option, "1");
        let output = run("--strict -a -c")
            .args(["workload tees 1000", "count", TEE])
            .output();
        let afterwards = read(option);
        write(option, "0");
        assert_eq!(
            (account(&output.exited(0)), &*afterwards),
            ([1000, 0, 0], "1\n")
        );
    }
}

/// Linux 5.10 remembers the addresses of an unloaded module's kprobes, and hooks what is loaded there next.
mod last {
    use super::*;

    /// Loading it calls `loop_add` once for each device.
    fn load_loop(devices: u32) {
        command("modprobe", ["loop", &format!("max_loop={devices}")]).succeeds();
    }

    #[test]
    fn a_module_that_is_loaded_again_is_still_counted() {
        load_loop(1);
        let runs = arm_all(["count loop:lo*".to_owned()]);
        command("rmmod", ["loop"]).succeeds();
        load_loop(3);
        assert_eq!(stop_all(runs)[0].count("loop_add"), 3);

        // The function tracer is replaced by kprobes once the module has gone.
        let mut run = run("--strict --mechanism ftrace count loop:loop_add")
            .spawn()
            .armed();
        command("rmmod", ["loop"]).succeeds();
        let supervisor = format!("/proc/{}/syscall", run.pid());
        run.wait_for("a kprobe waits for the module", |_| {
            !tracefs::definitions().is_empty()
                && read(&supervisor).starts_with(&format!("{} ", libc::SYS_ppoll))
        });
        load_loop(5);
        assert_eq!(run.stop().count("loop_add"), 5);
        command("rmmod", ["loop"]).succeeds();
    }

    #[test]
    fn a_module_that_came_back_unseen_is_reported() {
        vm::modprobe("loop");
        let run = run("--mechanism ftrace count loop:loop_add")
            .spawn()
            .armed();
        run.signal(Signal::STOP);
        command("rmmod", ["loop"]).succeeds();
        load_loop(3);
        run.signal(Signal::CONT);
        assert_eq!(
            run.stop().said(&["loop was unloaded"]).summary()["skipped"],
            1
        );
        command("rmmod", ["loop"]).succeeds();
    }
}
