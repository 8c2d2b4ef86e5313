//! The function tracer, pointed at functions by their line numbers in the catalog.
//!
//! An empty filter means every function in the kernel, and line numbers shift when a module loads. So
//! the tracer is switched on only after its filter has been read back, and is never edited afterwards.

use anyhow::{Result, ensure};

use crate::fs::instance::Instance;
use crate::fs::mount::Tracefs;
use crate::mechanism::catalog::{Catalog, Listing, Modules};
use probebox_probe::{Function, ProbeId};

pub(crate) struct Tracer {
    /// Those that are still traced.
    functions: Vec<(ProbeId, Function, Listing)>,
    modules: Modules,
}

impl Tracer {
    /// On failure, nothing is traced. The instance's buffers must not be open yet.
    pub fn start(
        instance: &Instance,
        functions: Vec<(ProbeId, Function, Listing)>,
        modules: Modules,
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
        instance.write("set_ftrace_filter", &numbers(listings()))?;
        let selected = instance.read("set_ftrace_filter")?;
        let mut selected: Vec<&str> = selected.lines().collect();
        let mut wanted: Vec<&str> = listings().map(|listing| listing.label.as_str()).collect();
        selected.sort_unstable();
        wanted.sort_unstable();
        ensure!(
            !wanted.is_empty() && selected == wanted && modules == Modules::now(),
            "the kernel's list of functions changed"
        );
        instance.write("current_tracer", "function")?;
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
        let text = if self.modules == Modules::now() {
            numbers(gone.iter().map(|(_, _, listing)| listing))
        } else {
            // Namesakes are told apart by knowing all of them.
            let all: Vec<&Function> = gone
                .iter()
                .chain(&self.functions)
                .map(|(_, function, _)| function)
                .collect();
            numbers(
                Catalog::read(tracefs.path())?.find(&all)[..gone.len()]
                    .iter()
                    .flatten(),
            )
        };
        instance.write("set_ftrace_notrace", &text)
    }
}

fn numbers<'a>(listings: impl Iterator<Item = &'a Listing>) -> String {
    listings
        .map(|listing| format!("{}\n", listing.number))
        .collect()
}
