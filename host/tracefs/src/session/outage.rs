//! Notices what makes armed probes stop firing, since the kernel neither tells nor counts it.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use probebox_probe::{Outage, Place, Probe, ProbeId};
use probebox_system::LoadedModules;

use crate::fs::switches::{Writes, switched_off};
use crate::mechanism::armed::Armed;
use crate::mechanism::plan::Route;

const INTERVAL_NS: u64 = 100_000_000;

#[derive(Default)]
pub(crate) struct Outages {
    found: Vec<Outage>,
    /// The probes that need the switches.
    in_code: Vec<ProbeId>,
    writes: Option<Writes>,
    /// By module, the probes that do not come back when it is loaded again.
    tied: BTreeMap<String, Vec<Probe>>,
    /// Unset until some probe may depend on them.
    modules: Option<LoadedModules>,
    next_look: u64,
}

/// A module that has gone, with the probes that were tied to it.
pub(crate) type Unloaded = (String, Vec<Probe>);

impl Outages {
    /// Takes note of what an armed probe depends on.
    pub fn watch(&mut self, probe: &Probe, route: &Route) {
        if probe.place.is_in_kernel_code() {
            self.watch_switches(probe.id);
        }
        let is_by_address = matches!(route, Route::Ftrace(_) | Route::Fprobe { .. })
            || matches!(probe.place, Place::Address(_));
        let module = probe.function.as_ref().and_then(|it| it.module.clone());
        let module = module.filter(|_| is_by_address);
        if module.is_some() || matches!(probe.place, Place::Tracepoint { .. }) {
            self.modules.get_or_insert_with(LoadedModules::now);
        }
        if let Some(module) = module {
            (self.tied.entry(module).or_default()).push(probe.clone());
        }
    }

    fn watch_switches(&mut self, probe: ProbeId) {
        self.in_code.push(probe);
        if self.writes.is_none() {
            // Without it, they are still looked at from time to time.
            self.writes = Writes::watch().ok();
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
            probes.retain(|probe| !is_removed(probe.id));
        }
    }

    /// Becomes readable when it is time to look.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.writes.as_ref().map(AsFd::as_fd)
    }

    pub fn look_soon(&mut self) {
        self.next_look = 0;
    }

    /// Looks at the switches and the modules, if it is time to. `None` says that no module has changed.
    pub fn look(&mut self, now: u64, is_last: bool) -> Option<Vec<Unloaded>> {
        if !is_last && now < self.next_look {
            return None;
        }
        let rewritten = self.writes.as_ref().and_then(Writes::take);
        self.next_look = now + INTERVAL_NS;
        if !self.in_code.is_empty()
            && let Some(switch) = switched_off().or(rewritten)
        {
            let why =
                format!("{switch} was switched during the run, and no hit is seen while it is 0");
            let probes = std::mem::take(&mut self.in_code);
            self.note(probes, why);
        }
        let modules = self.modules.as_mut()?;
        let before = std::mem::replace(modules, LoadedModules::now());
        let has_gone = |name: &String, _: &mut _| before.load(name) != modules.load(name);
        (before != *modules).then(|| self.tied.extract_if(.., has_gone).collect())
    }
}
