//! Keeps a module's probes firing when it is loaded again.

use std::ops::ControlFlow;

use anyhow::Result;
use probebox_probe::{Place, Probe, ProbeId};
use probebox_system::LoadedModules;

use super::TracefsSession;
use crate::mechanism::plan::{Mechanism, PlanOptions, plan};

impl TracefsSession {
    /// Turns the probes of a module that has gone into kprobes, which the kernel arms when it is back.
    pub(super) fn await_module(
        &mut self,
        module: &str,
        mut probes: Vec<Probe>,
        is_last: bool,
    ) -> Result<()> {
        let all: Vec<ProbeId> = probes.iter().map(|probe| probe.id).collect();
        let mut waiting = Vec::new();
        if !is_last {
            // Another module may get the same addresses.
            probes.retain(|probe| !matches!(probe.place, Place::Address(_)));
            self.shared.remove(&|probe| all.contains(&probe))?;
            let options = PlanOptions {
                force: Some(Mechanism::Kprobe),
                ..PlanOptions::default()
            };
            let plan = plan(probes, self.shared.tracefs.features(), options)?;
            let mut unwatched = |_, _| ControlFlow::Continue(());
            let mut arming = self.arming(&plan, &mut unwatched);
            arming.keeps_apart = false;
            let armed = plan
                .probes
                .iter()
                .zip(arming.arm())
                .filter(|(_, it)| it.is_ok());
            waiting.extend(armed.map(|(probe, _)| probe.id));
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
