//! Keeps a module's probes firing when it is loaded again.

use std::ops::ControlFlow;

use anyhow::Result;

use super::Session;
use crate::mechanism::plan::{Mechanism, PlanOptions, plan};
use probebox_probe::{Place, Probe, ProbeId};
use probebox_system::LoadedModules;

impl Session {
    /// Turns the probes of a module that has gone into kprobes, which the kernel arms when it is back.
    pub(super) fn await_module(
        &mut self,
        module: &str,
        mut probes: Vec<(ProbeId, Probe)>,
        is_last: bool,
    ) -> Result<()> {
        let all: Vec<ProbeId> = probes.iter().map(|&(id, _)| id).collect();
        let mut waiting = Vec::new();
        if !is_last {
            // Another module may get the same addresses.
            probes.retain(|(_, probe)| !matches!(probe.place, Place::Address(_)));
            let (ids, probes): (Vec<_>, Vec<_>) = probes.into_iter().unzip();
            self.control.0.remove(&|probe| all.contains(&probe))?;
            let options = PlanOptions {
                force: Some(Mechanism::Kprobe),
                ..PlanOptions::default()
            };
            let plan = plan(probes, self.control.0.tracefs.features(), options)?;
            let mut unwatched = |_, _| ControlFlow::Continue(());
            let mut arming = self.arming(&plan, &ids, &mut unwatched);
            arming.keeps_apart = false;
            waiting.extend(arming.arm().into_iter().flatten());
        }
        let is_back = LoadedModules::now().load(module).is_some();
        let is_blind = |probe: &ProbeId| is_back || !is_last && !waiting.contains(probe);
        self.outages.note(
            all.into_iter().filter(is_blind).collect(),
            format!("{module} was unloaded during the run, and hits after it is loaded again are not all seen"),
        );
        Ok(())
    }
}
