//! The system policy, the prompt, and who a run is on behalf of.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::UnixDatagram;

use probebox_tests::{Cmd, PATIENCE, Terminal, probebox, read, repository, vm, write};

const SYSTEM: &str = "/etc/probebox/policy.toml";
const GETSID: &str = "__x64_sys_getsid";

fn count_from_a_file() -> String {
    repository("guests/dist/count.wasm")
}

fn under_sudo(command: Cmd) -> Cmd {
    let id = vm::USER.to_string();
    command.env("SUDO_UID", &id).env("SUDO_GID", &id)
}

#[test]
fn no_flag_or_other_policy_raises_the_system_ceiling() {
    write(
        SYSTEM,
        read(repository("examples/policies/counts-only.toml")),
    );
    let counted =
        probebox(["run", "--json", "-c", "workload getsids 5", "count", GETSID]).succeeds();
    assert_eq!(counted.count(GETSID), 5);
    assert_eq!(
        counted.json("run")[0]["grants"],
        serde_json::json!(["probe=*"])
    );

    let wide = tempfile::NamedTempFile::new().unwrap();
    write(
        wide.path(),
        "format = 1\nceiling = ['probe=*', 'values']\nbudgets.max-sites = 9999",
    );
    let run =
        || probebox(["run", "-c", "true", "--allow", "values", "--policy"]).args([wide.path()]);
    run()
        .args(["trace", "vfs_read count"])
        .fails(3, &["values", SYSTEM]);
    run()
        .args(["--max-sites", "2001", "count", GETSID])
        .fails(3, &["2000", SYSTEM]);
    probebox(["add", "vfs_read count"]).fails(3, &["values", SYSTEM]);
}

#[test]
fn a_system_policy_that_others_could_change_stops_everything() {
    let check = || probebox(["inspect", "count"]);
    let distrusted =
        |path| drop(check().fails(1, &[&format!("other than root can write {path}\n")]));
    let set_mode = |path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();

    set_mode("/etc/probebox", 0o777);
    distrusted("/etc/probebox");
    set_mode("/etc/probebox", 0o755);
    write(SYSTEM, "format = 1");
    check().succeeds();
    set_mode(SYSTEM, 0o664);
    distrusted(SYSTEM);
    set_mode(SYSTEM, 0o644);
    chown(SYSTEM, Some(vm::USER), None).unwrap();
    distrusted(SYSTEM);

    fs::remove_file(SYSTEM).unwrap();
    symlink("site.toml", SYSTEM).unwrap();
    check().fails(1, &["broken link"]);
    write("/etc/probebox/site.toml", "format = 1\ncieling = []");
    check().fails(1, &["line 2: unknown field `cieling`"]);
    fs::remove_file(SYSTEM).unwrap();
    symlink(format!("{}/policy.toml", vm::user_home()), SYSTEM).unwrap();
    distrusted(vm::user_home());
}

#[test]
fn a_recipe_from_a_file_runs_after_a_yes_at_the_prompt_and_not_otherwise() {
    let file = count_from_a_file();
    let args = ["run", "--duration", "10ms", &file, GETSID];
    probebox(args).fails(3, &["--allow 'probe=*'"]);
    for (answer, ending) in [("", "exited 3"), ("y", "exited 0")] {
        let terminal = Terminal::run(100, 24, &format!("probebox {}", args.join(" ")));
        let prompt = terminal.wait_for("[y/N]");
        assert!(prompt.contains("probe any kernel function"), "{prompt}");
        terminal.press(&[answer, "Enter"]);
        let screen = terminal.wait_for(ending);
        assert_eq!(screen.contains("tracing 1 site"), answer == "y", "{screen}");
    }
}

#[test]
fn under_sudo_the_command_is_the_invoking_users_and_the_log_says_who_ran_what() {
    let _ = fs::remove_file("/dev/log");
    let log = UnixDatagram::bind("/dev/log").unwrap();
    log.set_read_timeout(Some(PATIENCE)).unwrap();
    let command = "grep -E '^(Uid|Gid|CapEff)' /proc/self/status";
    let run = probebox(["run", "--json", "-c", command, "--allow", "probe=__x64_*"]);
    let run = under_sudo(run.args([&count_from_a_file(), GETSID])).succeeds();
    fs::remove_file("/dev/log").unwrap();

    let ids = format!("\t{}", vm::USER).repeat(4);
    let run = run.said(&[&format!(
        "Uid:{ids}\nGid:{ids}\nCapEff:\t0000000000000000\n"
    )]);
    let mut line = [0; 4096];
    let length = log.recv(&mut line).unwrap();
    let line = String::from_utf8_lossy(&line[..length]);
    let digest = run.json("run")[0]["digest"].as_str().unwrap().to_owned();
    for part in [&format!("uid={}", vm::USER), &digest, "probe=__x64_*"] {
        assert!(line.contains(part), "{part} is not in {line}");
    }
}

#[test]
fn under_sudo_source_text_is_read_as_the_invoking_user() {
    let tree = tempfile::tempdir().unwrap();
    fs::set_permissions(tree.path(), Permissions::from_mode(0o700)).unwrap();
    fs::create_dir(tree.path().join("fs")).unwrap();
    write(
        tree.path().join("fs/read_write.c"),
        "root's secret\n".repeat(2000),
    );
    let lines = || probebox(["lines", "vfs_read", "--source"]).args([tree.path()]);
    assert!(lines().succeeds().stdout.contains("root's secret"));
    assert!(
        !under_sudo(lines())
            .succeeds()
            .stdout
            .contains("root's secret")
    );
}
