//! Changing the VM for one test.
//!
//! Each test has a mount namespace of its own, and vm-runner unloads the test modules after it.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;

use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Kernel, command, wait_until, write};

/// The uid and gid of an ordinary user.
pub const USER: u32 = 4321;

/// Reads 1 while the test live patch is being applied or reverted.
const PATCH_TRANSITION: &str = "/sys/kernel/livepatch/pbpatch/transition";

/// Whether this is the harness's VM.
pub fn inside() -> bool {
    // Tests may hide any file, so go by the name that tests/harness/init sets.
    rustix::system::uname().nodename() == c"probebox-vm"
}

/// [`USER`]'s home folder, made on first use.
pub fn user_home() -> &'static str {
    const HOME: &str = "/home/user";
    assert!(inside(), "the ordinary user exists only in the VM");
    fs::create_dir_all(HOME).expect("the VM's root is writable");
    chown(HOME, Some(USER), Some(USER)).expect("tests run as root");
    HOME
}

/// Covers a folder or a file with an empty one for the rest of this test.
#[track_caller]
pub fn hide(path: &str) {
    assert!(inside(), "mounts are for the VM only");
    let covered = if Path::new(path).is_dir() {
        mount("hidden", path, "tmpfs", MountFlags::empty(), c"mode=755")
    } else {
        mount_bind("/dev/null", path)
    };
    covered.expect("the path can be covered");
}

/// Kills the processes of a cgroup as systemd does, and says whether there were none.
pub fn kill_cgroup(folder: &str) -> bool {
    for pid in crate::read(format!("{folder}/cgroup.procs")).lines() {
        let pid = pid.parse().ok().and_then(Pid::from_raw);
        // It may have just ended.
        let _ = pid.map(|pid| kill_process(pid, Signal::KILL));
    }
    crate::read(format!("{folder}/cgroup.events")).contains("populated 0")
}

/// As if the kernel's debug package were not installed. Symbols and BTF remain.
#[track_caller]
pub fn hide_debug_package() {
    hide("/usr/lib/debug");
}

/// Loads one of Debian's modules. It stays loaded for later tests.
#[track_caller]
pub fn modprobe(module: &str) {
    assert!(inside(), "modules are for the VM only");
    command("modprobe", [module]).succeeds();
}

/// Loads `pbtest`, whose functions [`call`] runs.
#[track_caller]
pub fn load_test_module() {
    insmod("pbtest");
}

/// Loads `pbpatch`, and waits until every task runs the replacements.
#[track_caller]
pub fn load_live_patch() {
    insmod("pbpatch");
    wait_until("the patch applies", || {
        crate::read(PATCH_TRANSITION).trim() == "0"
    });
}

/// Makes `rounds` rounds of one of the test module's actions, in this thread.
#[track_caller]
pub fn call(action: &str, rounds: u32) {
    write("/proc/pbtest", format!("{action} {rounds}"));
}

#[track_caller]
fn insmod(module: &str) {
    assert!(inside(), "modules are for the VM only");
    command("insmod", [Kernel::running().test_module(module)]).succeeds();
}
