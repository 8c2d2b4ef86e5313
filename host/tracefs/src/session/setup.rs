//! The instances, buffers and options that a plan's probes need.

use std::sync::atomic::Ordering;

use anyhow::Result;
use probebox_probe::{Probe, Scope};

use super::TracefsSession;
use crate::cleanup::run::InstanceRole;
use crate::fs::instance::Instance;
use crate::mechanism::oversize::needs_twin;
use crate::mechanism::plan::{Plan, Route};
use crate::read::buffer::Stacks;
use crate::read::decoder::StackFormat;
use crate::read::merge::BufferKind;
use crate::read::queue::Tallied;
use crate::tasks::scope::is_exact;

/// For each CPU: room for some 400,000 hits with a few values, or 300,000 that are only counted.
const STREAM_BUFFER_KB: u64 = 32 << 10;
pub(super) const COUNT_BUFFER_KB: u64 = 9 << 10;

impl TracefsSession {
    /// Sets up what the plan's probes need, and says whether the function tracer is among it.
    pub(super) fn prepare_for(&mut self, plan: &Plan) -> Result<bool> {
        let any = |test: &dyn Fn(&Probe) -> bool| plan.probes.iter().any(test);
        let streams = any(&|probe| !probe.only_counts());
        let has_returns = any(&|probe| !probe.counts_as_call());
        let is_traced = |route: &_| matches!(route, Ok(Route::Ftrace(_)));
        // The kernel changes an instance's tracer only while nothing has its buffers open.
        let starts_tracer = !self.is_started
            && plan.routes.iter().any(is_traced)
            && self.stacks.is_none()
            && self.shared.armed().tracer.is_none();
        let scope = &self.watch.scope;
        let checks_scope = *scope != Scope::Everything
            && (starts_tracer || !self.has_triggers() || any(&|probe| !is_exact(scope, probe)));

        // The kernel drops what is written during a resize, and counts none of it.
        let is_recording = self.is_started && self.decoder.probes.values().any(Option::is_some);
        if streams && !self.has_streamed && !is_recording {
            self.instance()
                .resize(STREAM_BUFFER_KB, 1 + u64::from(has_returns))?;
            self.has_streamed = true;
        }
        let shared = self.shared.clone();
        if has_returns && shared.instances.returns.get().is_none() {
            let instance = self.add_instance(InstanceRole::Returns, STREAM_BUFFER_KB)?;
            self.open_buffers(&instance, BufferKind::Returns)?;
            let _ = shared.instances.returns.set(instance);
        }
        if any(&|probe| needs_twin(probe, shared.tracefs.features()))
            && !self.has_triggers()
            && shared.instances.twins.get().is_none()
        {
            let _ = shared
                .instances
                .twins
                .set(self.add_instance(InstanceRole::Twins, 0)?);
        }
        // Switching recording on again makes the tracer wait twice for every CPU. It alone is armed so
        // quickly that its early records can be passed over instead.
        if !(self.is_started || starts_tracer && plan.routes.iter().all(is_traced)) {
            shared.instances.record(false)?;
        }
        if (streams || checks_scope) && self.decoder.tasks.is_none() {
            let (tasks, instance) = self.watch.follow_tasks(&self.guard.run)?;
            self.decoder.tasks = Some(tasks);
            self.open_buffers(&instance, BufferKind::Tasks)?;
        }
        if any(&|probe| probe.stack) {
            self.record_stacks()?;
        }
        self.decoder.own = self.watch.own_threads()?;
        Ok(starts_tracer)
    }

    fn add_instance(&mut self, role: InstanceRole, wanted_kb: u64) -> Result<Instance> {
        let instance = self.guard.run.create_instance(role)?;
        instance.resize(wanted_kb, 2)?;
        self.watch.confine(&instance)?;
        Ok(instance)
    }

    pub(super) fn open_buffers(&mut self, instance: &Instance, kind: BufferKind) -> Result<()> {
        for (cpu, mut buffer) in instance.open_buffers()? {
            buffer.stacks = self.stacks.filter(|_| kind == BufferKind::Hits);
            (self.merge).add(
                kind,
                cpu,
                self.readers.add(cpu, buffer, Tallied::default())?,
            );
        }
        Ok(())
    }

    /// The option applies to every event, but unlike a trigger it starts a stack at the probed code.
    fn record_stacks(&mut self) -> Result<()> {
        if self.stacks.is_some() {
            return Ok(());
        }
        let (_, format) = self.instance().builtin("ftrace", "kernel_stack")?;
        self.decoder.stack_format = Some(StackFormat {
            depth: format.field("size")?,
            frames_at: format.field("caller")?.offset,
        });
        let function_event = self
            .instance()
            .builtin("ftrace", "function")
            .ok()
            .map(|(_, format)| format.id);
        self.lost_before_stacks = Some(self.instance().totals()?.lost);
        self.instance().set_option("stacktrace")?;
        self.stacks = Some(Stacks {
            since: self.now(),
            stack_event: format.id,
            function_event,
        });
        self.shared.has_stacks.store(true, Ordering::Relaxed);
        (self.merge.queues(BufferKind::Hits)).for_each(|it| it.lock().buffer.stacks = self.stacks);
        Ok(())
    }
}
