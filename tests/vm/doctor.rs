//! `doctor` names each lack, and its commands mend them.

use std::collections::BTreeMap;

use probebox_tests::tracefs::{self, Snapshot};
use probebox_tests::{Cmd, Kernel, probebox, sh, vm, write};
use serde_json::Value;

/// Each check by name.
struct Checks(BTreeMap<String, Value>);

#[track_caller]
fn examine_as(user: fn(Cmd) -> Cmd, status: i32) -> Checks {
    let output = user(probebox(["doctor", "--json"])).output().exited(status);
    let named = |check: Value| (check["name"].as_str().unwrap().to_owned(), check);
    Checks(output.json("check").into_iter().map(named).collect())
}

#[track_caller]
fn examine(status: i32) -> Checks {
    examine_as(|root| root, status)
}

impl Checks {
    fn that_are(&self, state: &str) -> Vec<&str> {
        let chosen = self.0.iter().filter(|(_, check)| check["state"] == state);
        chosen.map(|(name, _)| name.as_str()).collect()
    }

    fn command(&self, check: &str, distribution: &str) -> &str {
        self.0[check]["mend"][distribution].as_str().unwrap()
    }

    fn mend(&self, check: &str) {
        sh(&self.command(check, "debian").replace("sudo ", ""));
    }
}

#[test]
fn a_sound_machine_lacks_only_what_its_kernel_lacks_and_is_not_changed() {
    vm::hide("/var/cache");
    vm::hide("/run");
    let before = Snapshot::take();
    let checks = examine(0);
    let lacking: &[&str] = match Kernel::running().is("6.1") {
        true => &["fprobes"],
        false => &[],
    };
    assert_eq!(checks.that_are("limited"), lacking);
    assert_eq!(checks.that_are("ok").len() + lacking.len(), checks.0.len());
    before.assert_unchanged();
    assert_eq!(sh("find /var/cache /run -mindepth 1"), "");
}

#[test]
fn without_root_it_asks_for_sudo_and_still_examines_the_rest() {
    let checks = examine_as(Cmd::unprivileged, 1);
    assert_eq!(checks.that_are("blocked"), ["privileges"]);
    assert!(checks.that_are("unknown").contains(&"kprobes"));
    assert!(checks.that_are("ok").contains(&"debug-info"));
    let command = checks.command("privileges", "fedora");
    assert_eq!(command, "sudo /usr/local/bin/probebox doctor");
    let confinement = checks.0["confinement"]["detail"].as_str().unwrap();
    assert!(confinement.contains(&format!("uid {}", vm::USER)));
}

#[test]
fn its_commands_mend_an_unmounted_tracefs_a_loose_policy_hidden_addresses_and_leftovers() {
    let before = Snapshot::take();
    sh(&format!(
        "mkdir {}",
        tracefs::path("instances/probebox_0000000000ff")
    ));
    sh("umount --lazy /sys/kernel/tracing /sys/kernel/debug");
    sh("install -m 666 examples/policies/counts-only.toml /etc/probebox/policy.toml");
    write("/proc/sys/kernel/kptr_restrict", "2");
    let checks = examine(1);
    assert_eq!(checks.that_are("blocked"), ["policy", "tracefs"]);
    assert_eq!(checks.that_are("limited"), ["symbols"]);
    for check in ["policy", "tracefs", "symbols"] {
        checks.mend(check);
    }

    let checks = examine(0);
    assert!(checks.that_are("ok").contains(&"symbols"));
    checks.mend("leftovers");
    before.assert_unchanged();
}

#[test]
fn without_the_debug_package_it_gives_each_distributions_command() {
    vm::hide_debug_package();
    let output = probebox(["doctor"]).succeeds();
    for words in [
        "debug-info       limited",
        "btf              ok",
        "Debian  sudo apt install linux-image-$(uname -r)-dbg\n",
        "linux-image-$(uname -r)-dbgsym\n",
        "Fedora  sudo dnf debuginfo-install",
    ] {
        assert!(output.stdout.contains(words), "{words}: {output}");
    }
}

/// Only a reboot lifts a lockdown.
mod last {
    use super::*;

    #[test]
    fn integrity_lockdown_allows_runs_and_confidentiality_is_named() {
        sh("mount -t securityfs securityfs /sys/kernel/security");
        write("/sys/kernel/security/lockdown", "integrity");
        assert_eq!(examine(0).0["lockdown"]["detail"], "integrity");
        let job = ["-c", "workload getsids 7", "count", "__x64_sys_getsid"];
        let run = probebox(["run", "--json"]).args(job).succeeds();
        assert_eq!(run.count("__x64_sys_getsid"), 7);

        write("/sys/kernel/security/lockdown", "confidentiality");
        // Without securityfs, the refusal of tracefs tells.
        sh("umount /sys/kernel/security");
        let checks = examine(1);
        assert_eq!(checks.that_are("blocked"), ["lockdown"]);
        assert!(checks.command("lockdown", "ubuntu").contains("update-grub"));
        assert!(checks.command("lockdown", "fedora").contains("grubby"));
    }
}

#[test]
fn it_says_what_a_pid_namespace_limits() {
    let checks = sh("unshare --pid --fork --mount-proc probebox doctor");
    let line = checks
        .lines()
        .find(|line| line.starts_with("pid-namespace"));
    assert!(
        line.is_some_and(|it| it.contains("limited") && it.contains("-p, -c")),
        "{checks}"
    );
}
