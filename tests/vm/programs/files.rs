//! Which file a path means, and what its owner can do about it.

use std::fs;
use std::io::pipe;

use probebox_tests::guest::steps::*;
use probebox_tests::guest::{Guest, policy};
use probebox_tests::{Running, command, probebox, program, read, repository, sh, vm};

use super::{LIBC, is_reading};

const BUILTIN: &str = "echo_builtin";
const THREE_ECHOES: &str = "echo a; echo b; echo c; exit 7";

/// A folder of the ordinary user's, for this test alone.
fn users_folder() -> &'static str {
    fs::create_dir_all("/home").unwrap();
    vm::hide("/home");
    vm::user_home()
}

/// Starts bash, which runs [`THREE_ECHOES`] once the returned pipe is closed.
fn waiting_bash(wrapper: &str) -> (Running, std::io::PipeWriter) {
    let (cue, go) = pipe().unwrap();
    let line = format!("{wrapper} -c 'read; {THREE_ECHOES}'");
    let shell = command("unshare", ["--mount", "sh", "-ec", &line]);
    let mut bash = shell.stdin(cue).spawn();
    bash.wait_for("bash waits", |bash| is_reading(bash.pid()));
    (bash, go)
}

#[track_caller]
fn finish((bash, go): (Running, std::io::PipeWriter)) {
    drop(go);
    assert_eq!(bash.wait().exited(7).stdout, "a\nb\nc\n");
}

#[test]
fn a_container_gets_its_own_file_and_not_the_one_at_that_path_outside() {
    let home = users_folder();
    sh(&format!(
        "cd {home}; cp /bin/dash app; cp /bin/bash inner; cp {LIBC} libc"
    ));
    let inside = format!("cd {home}; mount --bind inner app; mount --bind libc {LIBC}; exec ./app");
    let bash = waiting_bash(&inside);
    let (pid, place) = (bash.0.pid().to_string(), format!("{home}/app:{BUILTIN}"));

    probebox(["funcs", &place]).fails(1, &[BUILTIN]);
    let listed = probebox(["funcs", "--json", "-p", &pid, &place]).succeeds();
    assert_eq!(listed.json("site")[0]["module"], format!("{home}/app"));
    // Seen from outside, that file has a name that is not its own.
    probebox(["run", "count", &format!("/proc/{pid}/root{place}")])
        .fails(1, &["another mount namespace"]);

    let run = probebox(["run", "--json", "-p", &pid, "count", &place, "libc:exit"]);
    let run = run.spawn().armed();
    finish(bash);
    let run = run.wait().exited(0);
    assert_eq!((run.count(BUILTIN), run.count("exit")), (3, 1), "{run}");
}

#[test]
fn a_path_with_spaces_and_a_hash_works_in_another_users_folder() {
    let program = format!("{}/my #1 shell", users_folder());
    fs::copy("/bin/bash", &program).unwrap();
    std::os::unix::fs::chown(&program, Some(vm::USER), Some(vm::USER)).unwrap();
    let line = format!("'{program}' -c '{THREE_ECHOES}'; echo status $?");
    let run = probebox([
        "run",
        "--json",
        "-c",
        &line,
        "count",
        &format!("{program}:{BUILTIN}"),
    ]);
    let run = run.succeeds().said(&["a\nb\nc\nstatus 7\n"]);
    assert_eq!(run.count(BUILTIN), 3, "{run}");
}

#[test]
fn no_link_or_dots_lead_past_a_grant_or_a_denial() {
    let home = users_folder();
    sh(&format!(
        "cd {home}; cp /bin/bash ../secret; ln -s ../secret soft; ln ../secret hard; mkfifo pipe"
    ));
    let count = |path: &str| {
        let (grant, recipe) = (
            format!("probe={home}/**"),
            repository("guests/dist/count.wasm"),
        );
        probebox([
            "run",
            "-c",
            "true",
            "--allow",
            &grant,
            &recipe,
            &format!("{home}/{path}:{BUILTIN}"),
        ])
    };
    for path in ["soft", "../secret"] {
        count(path).fails(3, &["--allow 'probe=/home/secret:*'"]);
    }
    count("../absent").fails(3, &["not granted"]);
    count("absent").fails(1, &["No such file"]);
    count("hard").fails(1, &["other names"]);
    count("pipe").fails(1, &["not a regular file"]);

    let denied = policy("deny = ['probe=/bin/bash']");
    let place = format!("/usr/bin/bash:{BUILTIN}");
    probebox(["run", "--policy", denied.path(), "count", &place]).fails(3, &["denies"]);
}

#[test]
fn a_file_that_is_swapped_after_the_check_is_not_the_one_probed() {
    let home = users_folder();
    sh(&format!("cd {home}; cp /bin/bash app; cp /bin/bash secret"));
    let [first, second] =
        ["app", "secret"].map(|name| waiting_bash(&format!("exec {home}/{name}")));
    // The recipe finds its site at once, and arms it only when it sees the cue.
    let guest = Guest {
        start: trace("__x64_sys_getsid", &[]) + &request(&format!("{home}/app:{BUILTIN}")),
        events: stream() + &say("note", "armed late"),
        ..Guest::default()
    };
    let (guest, grant) = (guest.build(), format!("probe={home}/app"));
    let run = probebox([
        "run",
        "--json",
        "--allow",
        "probe=*",
        "--allow",
        &grant,
        guest.path(),
    ]);
    let mut run = run.spawn().armed();
    sh(&format!("cd {home}; ln -sf secret app; workload getsids 1"));
    run.wait_for("the uprobe is on", |_| {
        !sh("grep -l 1 /sys/kernel/tracing/instances/*/events/probebox_*/*_1/enable || true")
            .is_empty()
    });
    finish(second);
    let hits = || sh("awk 'NR == 1 {print $3}' /sys/kernel/tracing/uprobe_profile");
    assert_eq!(hits(), "0\n");
    finish(first);
    assert_eq!(hits(), "3\n");
    run.stop();
}

#[test]
fn a_parser_has_no_privileges_and_truncation_ends_nothing_else() {
    let library = format!("{}/library.so", users_folder());
    fs::copy(LIBC, &library).unwrap();
    let guest = Guest {
        start: trace("__x64_sys_getsid", &[]) + &trace(&format!("{library}:malloc"), &[]),
        events: query(&format!("{library}:str*")) + &page(),
        ..Guest::default()
    }
    .build();
    let run = probebox([
        "run",
        "--allow",
        "probe=*",
        "--allow",
        "probe=/**",
        guest.path(),
    ]);
    let run = run.spawn().armed();
    let status = read(format!("/proc/{}/status", run.child("__parser")));
    for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"] {
        assert!(status.contains(line), "{status}");
    }
    assert!(!status.contains("Uid:\t0"), "{status}");

    sh(&format!(": >{library}; workload getsids 1"));
    run.wait()
        .exited(1)
        .said(&["cut short while it was being read"]);
}

#[test]
fn a_debug_file_of_another_users_says_nothing_about_roots_program() {
    let home = users_folder();
    let id = sh(&format!(
        "readelf -n {LIBC} | awk '/Build ID/ {{print $3}}'"
    ));
    let (folder, name) = id.trim().split_at(2);
    let folder = format!("/usr/lib/debug/.build-id/{folder}");
    sh(&format!(
        "cp {folder}/{name}.debug {home}; mount --bind {home} {folder}"
    ));
    let hidden = || probebox(["funcs", &format!("{LIBC}:_int_malloc")]);
    hidden().succeeds();
    sh(&format!("chown {} {home}/{name}.debug", vm::USER));
    hidden().fails(1, &["_int_malloc"]);
}

#[test]
fn a_users_program_has_its_debug_files_and_only_the_source_that_the_user_may_read() {
    let (home, user) = (users_folder(), vm::USER);
    let [built, source] = [
        program("calls-split"),
        repository("tests/fixtures/programs/calls.c"),
    ];
    sh(&format!(
        "cp {built} {built}.debug $(dirname {built})/shared.debug {home}; chown -R {user} {home}"
    ));
    let has_text = |options: &[&str]| {
        let listed = probebox(["lines", "--json", &format!("{home}/calls-split:work")]);
        let lines = listed.args(options).succeeds().json("line");
        lines.iter().any(|line| {
            line["text"]
                .as_str()
                .is_some_and(|text| text.contains("work("))
        })
    };
    sh(&format!(
        "cp {source} /home; chmod 600 /home/calls.c; mount --bind /home/calls.c {source}"
    ));
    assert!(!has_text(&[]));
    assert!(has_text(&["--source", "/home"]));
    for path in std::path::Path::new(&source).ancestors() {
        command("chmod", ["o+rX".as_ref(), path.as_os_str()]).succeeds();
    }
    assert!(has_text(&[]));
}

#[test]
fn a_pid_is_that_of_our_own_namespace_though_proc_is_an_outer_ones() {
    // Outside, the number 1 is a process that runs no bash.
    let script = format!("probebox funcs --json -p 1 bash:{BUILTIN}; exit");
    let listed = command("unshare", ["--pid", "--fork", "bash", "-c", &script]).succeeds();
    assert_eq!(listed.json("site")[0]["module"], "/usr/bin/bash");
}
