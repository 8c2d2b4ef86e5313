//! The function tracer, pointed at functions by their line numbers in the kernel's list.
//!
//! An empty filter means every function in the kernel, and line numbers shift when a module loads. So
//! the tracer is switched on only after its filter has been read back, and is never edited afterwards.

use anyhow::{Result, ensure};
use probebox_probe::{Base, Function, Probe, ProbeId, Scope};
use probebox_system::LoadedModules;

use super::arming::Arming;
use super::filter_functions::{FilterFunctions, Listing};
use super::plan::{Plan, Route, entered};
use crate::fs::instance::{Instance, List};
use crate::fs::mount::Tracefs;
use crate::read::decoder::Demux;
use crate::read::layout::RecordLayout;

/// The tracer cannot filter, which makes it dearer for each hit, though never wrong.
pub(super) fn suits_tracer(probe: &Probe, is_forced: bool) -> bool {
    let has_values = probe.reads.iter().any(|read| read.base != Base::Comm);
    entered(probe).is_some()
        && probe.counts_as_call()
        && !has_values
        && (is_forced || probe.filter.is_none())
}

/// A record costs the traced code half of what a kprobe's hist trigger does.
pub(super) fn is_worth_tracing_alone(probe: &Probe) -> bool {
    probe.only_counts() && entered(probe).is_some_and(|function| function.module.is_none())
}

impl Plan {
    pub(super) fn use_tracer(&mut self, list: &FilterFunctions, indices: &[usize]) {
        for (index, listing) in self.listed(list, indices) {
            self.routes[index] = Ok(Route::Ftrace(listing));
        }
    }
}

impl Arming<'_> {
    pub(super) fn arm_tracer(&mut self, listings: Vec<(usize, Listing)>) -> Result<()> {
        let instance = &self.shared.instances.hits;
        let (_, format) = instance.builtin("ftrace", "function")?;
        let mut addresses: Vec<_> = listings
            .iter()
            .map(|(index, listing)| (listing.address, self.id(*index)))
            .collect();
        addresses.sort_unstable();
        let demux = Demux::ByAddress(format.field("ip")?, addresses);
        let function = |(index, listing): &(usize, Listing)| {
            Some((
                self.id(*index),
                self.plan.probes[*index].function.clone()?,
                listing.clone(),
            ))
        };
        let tracer = FunctionTracer::start(
            instance,
            listings.iter().filter_map(function).collect(),
            self.plan.modules.clone(),
        )?;
        self.shared.armed().tracer = Some(tracer);
        self.decoder.demux.insert(format.id, demux);
        for (index, _) in listings {
            let names = self.plan.probes[index]
                .reads
                .iter()
                .map(|read| (None, read.shape));
            self.succeed(
                index,
                format.id,
                RecordLayout::Fields(names.collect()),
                0,
                true,
            );
            if let Some(decoding) = &mut self.decoder.probes[self.plan.probes[index].id] {
                decoding.is_unfiltered = true;
            }
        }
        if *self.scope != Scope::Everything {
            self.decoder.ordered.insert(format.id);
        }
        Ok(())
    }
}

pub(crate) struct FunctionTracer {
    /// Those that are still traced.
    functions: Vec<(ProbeId, Function, Listing)>,
    modules: LoadedModules,
}

impl FunctionTracer {
    /// On failure, nothing is traced. The instance's buffers must not be open yet.
    pub fn start(
        instance: &Instance,
        functions: Vec<(ProbeId, Function, Listing)>,
        modules: LoadedModules,
    ) -> Result<Self> {
        // These are shared by all instances, so they are not ours to change.
        for option in ["func-no-repeats", "func_stack_trace"] {
            let state = instance.read(&format!("options/{option}"));
            ensure!(
                !state.is_ok_and(|it| it.starts_with('1')),
                "{option} is set"
            );
        }
        let listings = || functions.iter().map(|(_, _, listing)| listing);
        instance.extend(List::TracedFunctions, listings().map(|it| it.number))?;
        let selected = instance.read(List::TracedFunctions.file())?;
        let mut selected: Vec<&str> = selected.lines().collect();
        let mut wanted: Vec<&str> = listings().map(|listing| listing.label.as_str()).collect();
        selected.sort_unstable();
        wanted.sort_unstable();
        ensure!(
            !wanted.is_empty() && selected == wanted && modules == LoadedModules::now(),
            "the kernel's list of functions changed"
        );
        instance.start_function_tracer()?;
        Ok(Self { functions, modules })
    }

    /// Unhooks the functions whose probes `chosen` picks, by adding them to the tracer's exceptions.
    pub fn remove(
        &mut self,
        tracefs: &Tracefs,
        instance: &Instance,
        chosen: impl Fn(ProbeId) -> bool,
    ) -> Result<()> {
        let gone: Vec<_> = self
            .functions
            .extract_if(.., |(probe, ..)| chosen(*probe))
            .collect();
        if gone.is_empty() {
            return Ok(());
        }
        let numbers: Vec<_> = if self.modules == LoadedModules::now() {
            gone.iter().map(|(.., listing)| listing.number).collect()
        } else {
            // Namesakes are told apart by knowing all of them.
            let all: Vec<&Function> = gone
                .iter()
                .chain(&self.functions)
                .map(|(_, function, _)| function)
                .collect();
            let found = FilterFunctions::read(tracefs.path())?.find(&all);
            found[..gone.len()]
                .iter()
                .flatten()
                .map(|it| it.number)
                .collect()
        };
        instance.extend(List::UntracedFunctions, numbers)
    }
}
