//! A kernel stack has the code's own functions, and none of a tracer's.

use super::*;

/// From the kernel's source. Between these two and the system call, some kernels have a dispatcher.
const WAY_IN: [&str; 2] = ["do_syscall_64", "entry_SYSCALL_64_after_hwframe"];
const WRITE: [&str; 2] = ["vfs_write", "ksys_write"];

/// The stack of each event that one `write` gives, innermost first.
fn stacks(options: &str, definitions: &[&str]) -> Vec<Vec<String>> {
    let traced = run(options).args(["-c", "echo >/dev/null", "trace"]);
    let output = traced
        .args(definitions.iter().map(|it| format!("{it} $callers")))
        .succeeds();
    let frames = |event: &serde_json::Value| {
        let stack = event["values"]["$callers"]
            .as_array()
            .unwrap_or_else(|| panic!("{output}"));
        let names = stack.iter().map(|it| it.as_str().unwrap().to_owned());
        names
            .filter(|it| !["__x64_sys_write", "x64_sys_call"].contains(&&**it))
            .collect()
    };
    output.json("event").iter().map(frames).collect()
}

#[test]
fn an_entrys_stack_starts_at_its_function() {
    for mechanism in ["kprobe"]
        .into_iter()
        .chain(has_fprobes().then_some("fprobe"))
    {
        let found = stacks(&format!("--mechanism {mechanism}"), &["vfs_write"]);
        assert_eq!(found, [[WRITE, WAY_IN].concat()], "{mechanism}");
    }
}

#[test]
fn a_returns_stack_has_the_real_callers() {
    let found = stacks("--strict", &["vfs_write%return"]);
    assert_eq!(found, [[WRITE, WAY_IN].concat()]);
}

#[test]
fn a_stack_goes_on_through_a_function_that_has_a_return_probe() {
    let found = stacks("--strict", &["[vk][fs][sy]*_write%return"]);
    let whole = [WRITE, WAY_IN].concat();
    assert_eq!(found, [&whole[..], &whole[1..]]);
}

#[test]
fn a_tracepoints_stack_starts_at_the_code_that_has_it() {
    let traced = run("-c").args(["exec workload forks 1", "stacks", "--format", "table"]);
    let output = traced
        .args(["tracepoint:sched:sched_process_fork"])
        .succeeds();
    let stack = output.rows("stacks")[0]["stack"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        stack.contains(";kernel_clone") && !stack.contains("trace"),
        "{stack}"
    );
}
