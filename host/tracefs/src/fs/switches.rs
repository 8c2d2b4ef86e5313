//! The machine-wide switches that keep probes in the kernel's code from firing.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fs, io};

use probebox_diagnostic::failed;
use probebox_probe::Probe;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// With either off, the kernel accepts probes and never fires them.
const SWITCHES: [&str; 2] = [
    "/proc/sys/kernel/ftrace_enabled",
    "/sys/kernel/debug/kprobes/enabled",
];

/// The file of a switch that keeps probes in the kernel's code from firing, if one does.
pub fn switched_off() -> Option<&'static str> {
    let is_off = |switch: &&str| fs::read(switch).is_ok_and(|state| state.starts_with(b"0"));
    SWITCHES.into_iter().find(is_off)
}

/// Why a probe would never fire, if `switch` is off.
pub(crate) fn silenced(probe: &Probe, switch: Option<&str>) -> Option<String> {
    let switch = switch.filter(|_| probe.place.is_in_kernel_code())?;
    let why = failed("probes in the kernel's code are switched off");
    Some(why.command(format!("echo 1 > {switch}")).to_string())
}

/// Tells of writes to the switches, so that a short time off is seen too.
pub(crate) struct Writes {
    queue: OwnedFd,
    watches: [Option<i32>; SWITCHES.len()],
}

impl Writes {
    pub fn watch() -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // Without the closes between them, two writes would be told as one.
        let events = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let watches = SWITCHES.map(|switch| inotify::add_watch(&queue, switch, events).ok());
        Ok(Self { queue, watches })
    }

    /// A switch that may have gone off and on again since the last call.
    pub fn take(&self) -> Option<&'static str> {
        let mut room = [MaybeUninit::uninit(); 512];
        let mut reader = inotify::Reader::new(&self.queue, &mut room);
        let mut counts = [0; SWITCHES.len()];
        while let Ok(event) = reader.next() {
            let switch = self.watches.iter().position(|it| *it == Some(event.wd()));
            if let Some(switch) = switch.filter(|_| event.events().contains(ReadFlags::MODIFY)) {
                counts[switch] += 1;
            }
        }
        Some(SWITCHES[counts.iter().position(|&writes| writes > 1)?])
    }
}

impl AsFd for Writes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
