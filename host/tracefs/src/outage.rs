//! Notices what makes armed probes stop firing, since the kernel neither tells nor counts it.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify;

use crate::armed::Armed;
use crate::catalog::Modules;
use crate::plan::Route;
use crate::probe::{Place, Probe, ProbeId};

/// With either off, the kernel accepts probes in its code and never fires them.
const SWITCHES: [&str; 2] = [
    "/proc/sys/kernel/ftrace_enabled",
    "/sys/kernel/debug/kprobes/enabled",
];
const INTERVAL_NS: u64 = 100_000_000;

/// Probes that did not fire for a while, and so lack an unknown number of hits.
#[derive(Debug)]
pub struct Outage {
    pub probes: Vec<ProbeId>,
    pub why: String,
}

/// The file of a switch that keeps probes in the kernel's code from firing, if one does.
pub fn switched_off() -> Option<&'static str> {
    let is_off = |switch: &&str| fs::read(switch).is_ok_and(|state| state.starts_with(b"0"));
    SWITCHES.into_iter().find(is_off)
}

/// Why a probe would never fire, if `switch` is off.
pub(crate) fn silenced(probe: &Probe, switch: Option<&str>) -> Option<String> {
    let switch = switch.filter(|_| probe.place.is_in_kernel_code())?;
    Some(format!(
        "probes in the kernel's code are switched off\nhelp: echo 1 > {switch}"
    ))
}

#[derive(Default)]
pub(crate) struct Outages {
    found: Vec<Outage>,
    /// The probes that need the switches.
    in_code: Vec<ProbeId>,
    /// Tells of a write to a switch, so that a short time off is seen too.
    writes: Option<OwnedFd>,
    /// By module, the probes that do not come back when it is loaded again.
    tied: BTreeMap<String, Vec<(ProbeId, Probe)>>,
    /// Unset until some probe may depend on them.
    modules: Option<Modules>,
    next_look: u64,
}

/// What has become of the loaded modules.
pub(crate) struct Change {
    /// Each module that has gone, with the probes that were tied to it.
    pub unloaded: Vec<(String, Vec<(ProbeId, Probe)>)>,
}

impl Outages {
    /// Takes note of what an armed probe depends on.
    pub fn watch(&mut self, id: ProbeId, probe: &Probe, route: &Route) {
        if probe.place.is_in_kernel_code() {
            self.watch_switches(id);
        }
        let is_by_address = matches!(route, Route::Ftrace(_) | Route::Fprobe { .. })
            || matches!(probe.place, Place::Address(_));
        let module = probe.function.as_ref().and_then(|it| it.module.clone());
        let module = module.filter(|_| is_by_address);
        if module.is_some() || matches!(probe.place, Place::Tracepoint { .. }) {
            self.modules.get_or_insert_with(Modules::now);
        }
        if let Some(module) = module {
            (self.tied.entry(module).or_default()).push((id, probe.clone()));
        }
    }

    fn watch_switches(&mut self, probe: ProbeId) {
        self.in_code.push(probe);
        if self.writes.is_none() {
            // Without it, they are still looked at from time to time.
            let flags = inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK;
            self.writes = inotify::init(flags).ok().inspect(|writes| {
                for switch in SWITCHES {
                    let _ = inotify::add_watch(writes, switch, inotify::WatchFlags::MODIFY);
                }
            });
        }
    }

    pub fn note(&mut self, probes: Vec<ProbeId>, why: String) {
        if !probes.is_empty() {
            self.found.push(Outage { probes, why });
        }
    }

    pub fn take(&mut self) -> Vec<Outage> {
        std::mem::take(&mut self.found)
    }

    /// Gives up the tracepoints that went with their module.
    pub fn note_vanished(&mut self, armed: &mut Armed) {
        let vanished = armed.events.iter_mut().filter(|event| event.has_vanished());
        let probes = vanished.flat_map(|event| event.abandon()).collect();
        self.note(
            probes,
            "its module was unloaded during the run, and no later hit is seen".into(),
        );
    }

    pub fn forget(&mut self, is_removed: impl Fn(ProbeId) -> bool) {
        self.in_code.retain(|&probe| !is_removed(probe));
        for probes in self.tied.values_mut() {
            probes.retain(|&(probe, _)| !is_removed(probe));
        }
    }

    /// Becomes readable when it is time to look.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.writes.as_ref().map(AsFd::as_fd)
    }

    /// Looks at the switches and the modules, if it is time to.
    pub fn look(&mut self, now: u64, is_last: bool) -> Option<Change> {
        let was_written = |writes| rustix::io::read(writes, &mut [0; 256]).is_ok();
        if !(self.writes.as_ref().is_some_and(was_written) || is_last || now >= self.next_look) {
            return None;
        }
        self.next_look = now + INTERVAL_NS;
        if !self.in_code.is_empty()
            && let Some(switch) = switched_off()
        {
            let why =
                format!("{switch} was set to 0 during the run, and no hit is seen while it is");
            let probes = std::mem::take(&mut self.in_code);
            self.note(probes, why);
        }
        let modules = self.modules.as_mut()?;
        let before = std::mem::replace(modules, Modules::now());
        let has_gone = |name: &String, _: &mut _| before.load(name) != modules.load(name);
        (before != *modules).then(|| Change {
            unloaded: self.tied.extract_if(.., has_gone).collect(),
        })
    }
}
