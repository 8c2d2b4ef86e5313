//! Why a machine cannot be traced.

use std::fmt;
use std::path::PathBuf;

use probebox_diagnostic::{Diagnostic, failed};

/// What [`Tracefs::open`](crate::Tracefs::open) found in its way.
#[derive(Debug)]
pub enum Obstacle {
    /// Only root may open it.
    NotRoot,
    /// It is mounted nowhere.
    NotMounted,
    /// This mount is read-only.
    ReadOnly(PathBuf),
    /// The kernel's lockdown forbids tracing.
    LockedDown,
    /// This mount has no kprobe events.
    NoKprobes(PathBuf),
    /// Its kernel lacks what Linux 5.10 has.
    OldKernel,
}

impl Obstacle {
    /// What to tell the operator.
    pub fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::NotRoot => failed("tracing needs root").help("run the same command with sudo"),
            Self::NotMounted => failed("tracefs is not mounted").command("mount -t tracefs tracefs /sys/kernel/tracing"),
            Self::ReadOnly(mount) => failed(format!("{} is read-only", mount.display())).command(format!("mount -o remount,rw {}", mount.display())),
            Self::LockedDown => failed("the kernel is locked down and forbids tracing").help("boot with lockdown=integrity in place of lockdown=confidentiality"),
            Self::NoKprobes(mount) => failed(format!("this kernel offers no kprobes: {}/kprobe_events is missing", mount.display())).help("boot a kernel built with CONFIG_KPROBE_EVENTS, and without lockdown=confidentiality"),
            Self::OldKernel => failed("this kernel's probe events lack immediate values").help("probebox needs Linux 5.10 or later"),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.diagnostic().fmt(f)
    }
}

impl std::error::Error for Obstacle {}
