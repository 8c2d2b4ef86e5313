//! One file under several paths, and several files under one.

use probebox_tests::{Cmd, Output, probebox, program, sh, vm};

/// Puts `jumps` in /tmp/files as `lower/app`, with the overlays `one` and `two` on that folder.
fn set_up() {
    vm::modprobe("overlay");
    sh(&format!(
        "mkdir -p /tmp/files; mount -t tmpfs -o mode=755 none /tmp/files; cd /tmp/files; mkdir lower; cp {} lower/app
         for name in one two; do
           mkdir $name $name.upper $name.work
           mount -t overlay none $name -o lowerdir=lower,upperdir=$name.upper,workdir=$name.work
         done",
        program("jumps")
    ));
}

/// Counts `first`, which `app N` calls N times, in each of the files.
fn count(line: &str, paths: &[&str]) -> Cmd {
    let places = paths.iter().map(|path| format!("/tmp/files/{path}:first"));
    let line = format!("cd /tmp/files; {line}; echo status $?");
    probebox(["run", "--json", "-c", &line, "count"]).args(places)
}

#[test]
fn hard_links_and_overlays_of_one_file_are_one_site_and_a_copy_is_another() {
    set_up();
    sh("cd /tmp/files; ln lower/app link; cp -p lower/app copy");
    let paths = ["one/app", "two/app", "lower/app", "link", "copy"];
    let run = count("two/app 3; ./copy 4", &paths).succeeds();
    assert_eq!(
        (run.count("first"), &run.summary()["sites"]),
        (7, &2.into()),
        "{run}"
    );
    // Each overlay now has a copy of its own, under the same inode number.
    sh("cd /tmp/files; chmod 700 one/app two/app");
    let run = count("one/app 1; two/app 3", &paths[..2]).succeeds();
    assert_eq!(
        (run.count("first"), &run.summary()["sites"]),
        (4, &2.into()),
        "{run}"
    );
}

#[track_caller]
fn assert_reported(run: &Output, why: &str) {
    let skips = run.json("skip");
    assert_eq!(run.summary()["skipped"], 1, "{run}");
    assert!(
        skips[0]["reason"] == "replaced" && skips[0]["detail"].as_str().unwrap().contains(why),
        "{run}"
    );
    assert!(
        run.count("first") == 3 && run.stderr.contains("status 3"),
        "{run}"
    );
}

#[test]
fn a_program_that_is_replaced_during_the_run_is_in_the_summary() {
    set_up();
    sh("cd /tmp/files; cp lower/app app; ln -s lower current");
    for (path, change) in [
        ("app", "cp app new; mv new app"),
        ("one/app", "chmod 700 one/app"),
        ("current/app", "ln -sfn . current"),
    ] {
        let run = count(&format!("./{path} 3; {change}; ./{path} 4"), &[path]).succeeds();
        assert_reported(&run, &format!("/tmp/files/{path} was replaced"));
    }
    let run = count("./app 3; chmod 700 app; ln app link; ./app 4", &["app"]).succeeds();
    assert_eq!(
        (run.count("first"), run.json("skip").len()),
        (7, 0),
        "{run}"
    );
}

#[test]
fn a_program_that_is_overwritten_in_place_gets_none_of_the_old_breakpoints() {
    set_up();
    let line = format!(
        "lower/app 3; cp {} lower/app; lower/app 4",
        program("jumps-clang")
    );
    assert_reported(
        &count(&line, &["lower/app"]).succeeds(),
        "opened for writing",
    );
}
