//! The worker process as the kernel sees it, and the cache of compiled code between users.

use std::fs;
use std::os::unix::fs::MetadataExt;

use probebox_tests::guest::steps::*;
use probebox_tests::guest::{File, Guest, policy};
use probebox_tests::{Cmd, Running, Signal, command, probebox, read, sh, vm, wait_until};

use super::PATIENT;

/// A plan whose recipe spins, and the worker in which it does.
struct Spinning {
    plan: Running,
    worker: u32,
    _files: [File; 2],
}

impl Spinning {
    fn start(probebox: Cmd) -> Self {
        let files = [policy(PATIENT), Guest::starting(SPIN).build()];
        let mut plan = probebox.args(["plan", "--policy"]).args(&files).spawn();
        let mut worker = String::new();
        plan.wait_for("the worker is confined", |plan| {
            worker = sh(&format!(
                "pgrep -P {} -x probebox-worker || true",
                plan.pid()
            ))
            .trim()
            .to_owned();
            !worker.is_empty() && read(format!("/proc/{worker}/status")).contains("Seccomp:\t2")
        });
        Self {
            plan,
            worker: worker.parse().unwrap(),
            _files: files,
        }
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.worker)
    }

    fn status(&self, name: &str) -> Vec<String> {
        let status = read(self.proc("status"));
        let values = status
            .lines()
            .find_map(|line| line.strip_prefix(&format!("{name}:")));
        values
            .unwrap()
            .split_whitespace()
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    fn assert_confined(&self) {
        for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
            assert_eq!(self.status(set), ["0000000000000000"], "{set}");
        }
        assert_eq!(self.status("NoNewPrivs"), ["1"]);
        assert_eq!(self.status("NSsid"), [self.worker.to_string()]);
        assert_eq!(read(self.proc("environ")), "");
        assert_eq!(sh(&format!("ls {}", self.proc("fd"))), "0\n1\n2\n");
        // The kernel gives a process's files to root when it is not dumpable.
        assert_eq!(fs::metadata(self.proc("mem")).unwrap().uid(), 0);
    }
}

#[test]
fn roots_worker_has_nothing_and_dies_with_its_parent() {
    // The binary is in a folder that only root can enter, and inherits a descriptor and a group.
    sh(
        "mkdir -p /run/closed; mount -t tmpfs -o mode=700 closed /run/closed
        touch /run/closed/probebox; mount --bind $(which probebox) /run/closed/probebox",
    );
    let script = r#"exec setpriv --groups 5 /run/closed/probebox "$@" 7</etc/passwd"#;
    let spinning = Spinning::start(command("bash", ["-c", script, "bash"]).env("SECRET", "1"));
    spinning.assert_confined();
    let uid = spinning.status("Uid");
    assert!(uid.iter().all(|id| *id == uid[0] && id != "0"), "{uid:?}");
    assert!(!spinning.status("Gid").contains(&"0".to_owned()));
    assert!(spinning.status("Groups").is_empty());

    spinning.plan.signal(Signal::KILL);
    wait_until("the worker is dead", || {
        fs::read_to_string(spinning.proc("status")).map_or(true, |status| status.contains("zombie"))
    });
}

#[test]
fn the_worker_is_the_system_user_if_there_is_one() {
    let passwd = File::new(
        "root:x:0:0::/:/bin/sh\nprobebox:x:901:902::/:/bin/false\n",
        "",
    );
    sh(&format!("mount --bind {} /etc/passwd", passwd.path()));
    let spinning = Spinning::start(probebox([""; 0]));
    assert_eq!(
        [spinning.status("Uid"), spinning.status("Gid")],
        [["901"; 4], ["902"; 4]]
    );
}

#[test]
fn an_ordinary_users_worker_is_confined_too() {
    Spinning::start(probebox([""; 0]).unprivileged()).assert_confined();
}

#[test]
fn root_neither_reads_nor_writes_compiled_code_in_a_users_folder() {
    let folder = format!("{}/planted", vm::user_home());
    let [honest, planted] =
        ["honest", "planted"].map(|name| Guest::starting(say("note", name)).build());
    let plan = |recipe: &File| probebox(["plan", "--cache-dir", &folder, recipe.path()]);
    let entries = || sh(&format!("ls -tr {folder}/compiled/*"));
    plan(&honest).unprivileged().succeeds();
    plan(&planted).unprivileged().succeeds();
    let before = entries();
    let [first, second] = before.lines().collect::<Vec<_>>().try_into().unwrap();

    sh(&format!("cat {second} > {first}"));
    plan(&honest).unprivileged().succeeds().said(&["planted"]);
    // Not even if root owns all but the folder above, where the user could swap it.
    sh(&format!("chown -R root {folder}"));
    plan(&honest).succeeds().said(&["honest"]);
    sh(&format!("cmp {first} {second}"));
}
