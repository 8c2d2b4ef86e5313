//! Both ways to install, as `tests/run` left them in `/inbox`, on a machine without the source.

use std::path::Path;

use probebox_tests::{command, read, repository, sh, vm, workload};

const INSTALL: &str = "dpkg --install /inbox/probebox_*.deb";

fn hide_the_source_and_the_cache() {
    std::env::set_current_dir("/").unwrap();
    vm::hide(&repository("."));
    vm::hide("/var/cache");
}

/// Runs the `nf_ct*` job, and gives the user id of its worker.
fn count_packets(program: &str) -> String {
    vm::modprobe("nf_conntrack");
    let job = ["run", "--json", "count", "nf_conntrack:nf_ct*"];
    let run = command(program, job).spawn().armed();
    let status = read(format!("/proc/{}/status", run.child("__worker")));
    workload("syns 137");
    assert_eq!(run.stop().count("nf_ct_l4proto_log_invalid"), 137);
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:\t"));
    ids.unwrap().split('\t').next().unwrap().to_owned()
}

#[test]
fn what_cargo_installs_needs_only_the_c_library_and_counts_packets() {
    const PROGRAM: &str = "/inbox/cargo/bin/probebox";
    hide_the_source_and_the_cache();
    let needed = sh(&format!("readelf -d {PROGRAM} | grep NEEDED"));
    let is_glibc = |line: &str| {
        ["[libc.", "[libm.", "[ld-linux"]
            .iter()
            .any(|name| line.contains(name))
    };
    assert!(needed.lines().all(is_glibc), "{needed}");
    assert_ne!(count_packets(PROGRAM), "0");
}

#[test]
fn the_package_installs_counts_packets_as_its_user_upgrades_and_purges() {
    hide_the_source_and_the_cache();
    // A container's settings leave out man pages.
    vm::hide("/etc/dpkg");
    let accounts = || ["/etc/passwd", "/etc/group"].map(read);
    let before = accounts();
    sh(INSTALL);
    let files = [
        "/usr/bin/probebox",
        "/usr/share/man/man1/probebox-run.1.gz",
        "/usr/share/bash-completion/completions/probebox",
        "/usr/share/zsh/vendor-completions/_probebox",
        "/usr/share/fish/vendor_completions.d/probebox.fish",
        "/usr/share/doc/probebox/examples/counts-only.toml",
    ];
    assert_eq!(files.map(|file| Path::new(file).exists()), [true; 6]);

    sh(&format!("cp {} /etc/probebox/policy.toml", files[5]));
    let user = sh("id -u probebox");
    assert_eq!(count_packets(files[0]), user.trim());
    sh(INSTALL);
    assert_eq!(sh("id -u probebox"), user);

    assert!(Path::new("/var/cache/probebox").exists());
    sh("dpkg --purge probebox");
    assert_eq!(files.map(|file| Path::new(file).exists()), [false; 6]);
    assert!(!Path::new("/var/cache/probebox").exists());
    assert!(Path::new("/etc/probebox/policy.toml").exists());
    assert_eq!(accounts(), before);
}
