//! What a live run shows, in a pipe and on a terminal.

use std::os::unix::fs::symlink;

use probebox_tests::{Terminal, command, probebox, text, workload, write};

#[test]
fn names_from_the_kernel_cannot_act_on_a_terminal() {
    const NAME: &str = "\x1b[2J\n\u{202e}\"x";
    let folder = tempfile::tempdir().unwrap();
    let (program, file) = (
        folder.path().join(NAME),
        folder.path().join(format!("{NAME}.txt")),
    );
    symlink("/bin/cat", &program).unwrap();
    write(&file, "text");
    let trace = [
        "trace",
        "vfs_read name=file->f_path.dentry->d_name.name:string",
        "-f",
        "name ~ \"*x.txt\"",
    ];
    let runs = [&["run"][..], &["run", "--json"]].map(|run| probebox(run).args(trace).spawn());
    let runs = runs.map(|run| run.armed());
    command(text(&program), [&file]).succeeds();
    let [plain, json] = runs.map(|run| run.stop());

    for words in [
        r#"  \x1b[2J\n\u{202e}"x "#,
        r#" name="\x1b[2J\n\u{202e}\"x.txt""#,
    ] {
        assert!(plain.stdout.contains(words), "{plain}");
    }
    let event = &json.json("event")[0];
    assert_eq!(
        [&event["comm"], &event["values"]["name"]],
        [NAME, &format!("{NAME}.txt")]
    );
    assert!(
        ![plain.stdout, json.stdout]
            .concat()
            .contains(['\x1b', '\u{202e}'])
    );
}

#[test]
fn a_run_sums_up_many_skips_and_strict_ends_it_at_once() {
    let recipe = ["count", "__x64_sys_getsid", "exc_*"];
    let all = probebox(["run", "--json", "-c", "true"])
        .args(recipe)
        .succeeds();
    let skipped = all.json("skip").len();
    assert_eq!(all.summary()["skipped"], skipped);

    let strict = probebox(["run", "--strict"]).args(recipe);
    let strict = strict.fails(
        1,
        &[
            " more as blacklisted",
            &format!("--strict: {skipped} sites skipped"),
        ],
    );
    assert!(
        strict.stderr.matches("\nskipped ").count() < skipped / 2,
        "{strict}"
    );
}

#[test]
fn the_live_table_stays_within_a_small_terminal_and_leaves_no_trace() {
    let terminal = Terminal::run(24, 7, "probebox run count '__x64_sys_*e*'");
    terminal.wait_for("Ctrl-C stops");
    workload("getsids 3");
    let live = terminal.wait_for("... and ");
    assert_eq!(live.matches("FUNCTION").count(), 1, "{live}");
    assert!(terminal.has_colour());

    terminal.press(&["Enter", "C-c"]);
    let end = terminal.wait_for("exited 0");
    assert_eq!(end.matches("FUNCTION").count(), 1, "{end}");
    assert!(
        !end.contains("... and ") && !end.contains("removing"),
        "{end}"
    );
    assert!(end.contains("interrupted\nexited 0"), "{end}");
}

#[test]
fn no_color_turns_colour_off() {
    let terminal = Terminal::run(
        80,
        24,
        "NO_COLOR=1 probebox recipes; NO_COLOR=1 probebox run nothing",
    );
    let screen = terminal.wait_for("exited 2");
    assert!(
        screen.contains("RECIPE") && !terminal.has_colour(),
        "{screen}"
    );
}
