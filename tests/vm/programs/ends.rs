//! Processes that end just after a hit, or whose first thread has ended before it.

use std::io::{PipeWriter, pipe};

use probebox_tests::{Running, Signal, command, probebox, program};

/// Starts `ends` in a mount namespace of its own. It calls `work` once the pipe is closed.
fn waiting(arguments: &[&str]) -> (Running, PipeWriter) {
    let (cue, go) = pipe().unwrap();
    // Outside, there is no libc at that path.
    let script = format!(
        "mkdir -p /tmp/files; mount -t tmpfs none /tmp/files; cp {} /tmp/files; LD_LIBRARY_PATH=/tmp/files exec {} \"$@\"",
        super::LIBC,
        program("ends")
    );
    let shell = command("unshare", ["--mount", "sh", "-ec", &script, "sh"]);
    let mut process = shell.args(arguments).stdin(cue).spawn();
    process.wait_for("it waits", |it| it.stdout() == "waiting\n");
    (process, go)
}

/// The stacks at `work`, which are read only when the process is gone.
fn folded(arguments: &[&str], with_pid: bool) -> String {
    let (process, go) = waiting(arguments);
    let (pid, place) = (
        process.pid().to_string(),
        format!("{}:work", program("ends")),
    );
    let scope = if with_pid { &["-p", &pid][..] } else { &[] };
    let run = probebox(["run"])
        .args(scope)
        .args(["stacks", "--format", "folded", &place]);
    let run = run.spawn().armed();
    run.signal(Signal::STOP);
    drop(go);
    process.wait().exited(0);
    run.signal(Signal::CONT);
    if with_pid { run.wait() } else { run.stop() }
        .exited(0)
        .stdout
}

#[test]
fn a_stack_is_whole_though_its_container_has_just_ended() {
    for with_pid in [true, false] {
        assert_eq!(
            folded(&[], with_pid),
            "_start;__libc_start_main;__libc_start_call_main;main;wait_and_work;work 1\n"
        );
    }
}

#[test]
fn a_process_whose_first_thread_has_ended_has_its_files_and_its_stacks() {
    for with_pid in [true, false] {
        assert_eq!(
            folded(&["second"], with_pid),
            "clone3;start_thread;wait_and_work;work 1\n"
        );
    }
}

#[test]
fn a_stack_is_whole_if_the_first_thread_ends_during_the_run() {
    let (line, place) = (
        format!("{} second </dev/null >&2", program("ends")),
        format!("{}:work", program("ends")),
    );
    let run = probebox(["run", "-c", &line, "stacks", "--format", "folded", &place]).succeeds();
    assert_eq!(run.stdout, "clone3;start_thread;wait_and_work;work 1\n");
}
