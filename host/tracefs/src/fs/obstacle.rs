//! Why a machine cannot be traced.

use std::fmt;
use std::path::PathBuf;

/// What [`Tracefs::open`](crate::Tracefs::open) found in its way.
#[derive(Debug)]
pub enum Obstacle {
    NotRoot,
    NotMounted,
    ReadOnly(PathBuf),
    LockedDown,
    NoKprobes(PathBuf),
    OldKernel,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotRoot => {
                f.write_str("tracing needs root\nhelp: run the same command with sudo")
            }
            Self::NotMounted => f.write_str(
                "tracefs is not mounted\nhelp: mount -t tracefs tracefs /sys/kernel/tracing",
            ),
            Self::ReadOnly(mount) => write!(
                f,
                "{0} is read-only\nhelp: mount -o remount,rw {0}",
                mount.display()
            ),
            Self::LockedDown => f.write_str(
                "the kernel is locked down and forbids tracing\n\
                 help: boot with lockdown=integrity in place of lockdown=confidentiality",
            ),
            Self::NoKprobes(mount) => write!(
                f,
                "this kernel offers no kprobes: {}/kprobe_events is missing\n\
                 help: boot a kernel built with CONFIG_KPROBE_EVENTS, and without lockdown=confidentiality",
                mount.display()
            ),
            Self::OldKernel => f.write_str(
                "this kernel's probe events lack immediate values\n\
                 help: probebox needs Linux 5.10 or later",
            ),
        }
    }
}

impl std::error::Error for Obstacle {}
