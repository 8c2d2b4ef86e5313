//! Picks, for each probe, the cheapest mechanism that gives the same answer. Changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, ensure};

use crate::define::copies::Copies;
use crate::define::fetch::Fetches;
use crate::define::filter;
use crate::define::syntax::{Argument, Fetch, Head, Line};
use crate::fs::mount::Features;
use crate::fs::names::{EventName, Refusal};
use crate::mechanism::catalog::{Catalog, Glob, Listing, Modules};
use probebox_probe::{Base, Function, Place, Probe, Read};

/// Switching on the function tracer, or one fprobe pattern, walks every function in the kernel. That
/// costs about as much as arming and removing this many kprobes.
const WORTH_A_BATCH: usize = 16;

/// The registers that `$arg1`, `$arg2`... stand for at a function's entry.
const ARGUMENT_REGISTERS: [&[&str]; 2] = [
    &["di", "si", "dx", "cx", "r8", "r9"],
    &["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Kprobe,
    Fprobe,
    /// The function tracer.
    Ftrace,
    Tracepoint,
    Uprobe,
}

impl Mechanism {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kprobe => "kprobe",
            Self::Fprobe => "fprobe",
            Self::Ftrace => "ftrace",
            Self::Tracepoint => "tracepoint",
            Self::Uprobe => "uprobe",
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PlanOptions {
    /// Takes every probe for which it gives the right answer, and kprobes take the rest. It is an error
    /// if that leaves it none.
    pub force: Option<Mechanism>,
    /// Only one process and its children will be traced.
    pub for_process: bool,
}

/// Probes, each with the way that it will be armed.
#[derive(Debug)]
pub struct Plan {
    pub(crate) probes: Vec<Probe>,
    pub(crate) routes: Vec<Result<Route, Refusal>>,
    /// The fprobe patterns that routes refer to.
    pub(crate) patterns: Vec<Head>,
    /// Listings hold only while these are loaded.
    pub(crate) modules: Modules,
}

#[derive(Clone, Debug)]
pub(crate) enum Route {
    Kprobe,
    Fprobe {
        pattern: usize,
        address: u64,
    },
    Ftrace(Listing),
    /// Chosen without the kernel at hand, to be shown and not armed.
    Provisional(Mechanism),
    Tracepoint,
    /// A tracepoint with values behind its pointers.
    EventProbe,
    Uprobe,
}

/// One probe of a plan, for people.
#[derive(Clone, Debug)]
pub struct Description {
    pub mechanism: Mechanism,
    /// Defines this probe alone in `dynamic_events`, whatever the mechanism: a line for each instruction.
    pub definition: String,
    /// For each read, such as `+112(%di):u32`.
    pub fetch: Vec<String>,
    /// Why it cannot be armed, if that is already known.
    pub refusal: Option<String>,
}

pub fn plan(probes: Vec<Probe>, features: &Features, options: PlanOptions) -> Result<Plan> {
    let force = options.force;
    let routes = probes
        .iter()
        .map(|probe| plain_route(probe, features))
        .collect();
    let mut plan = Plan {
        probes,
        routes,
        patterns: Vec::new(),
        modules: Modules::default(),
    };
    let forced = force.filter(|force| matches!(force, Mechanism::Ftrace | Mechanism::Fprobe));
    let at_code = plan.candidates(|_| true);
    let worth = if force.is_some() { 1 } else { WORTH_A_BATCH };
    let offered = |mechanism, present| present && force.is_none_or(|force| force == mechanism);

    // With stacks on, losses are counted in pairs of records, and the function tracer writes single ones.
    let has_stacks = plan.probes.iter().any(|probe| probe.stack);
    let has_tracer = offered(Mechanism::Ftrace, features.function_tracer) && !has_stacks;
    let has_fprobes = offered(Mechanism::Fprobe, features.fprobes);
    // Only kprobes come back by themselves when their module is loaded again.
    let idle_modules = (features.mount.is_some() && force.is_none()).then(|| plan.idle_modules());
    let may_batch = |probe: &Probe| {
        let module = entered(probe).and_then(|function| function.module.as_ref());
        !(idle_modules.as_ref().zip(module)).is_some_and(|(idle, module)| idle.contains(module))
    };
    let mut traced = plan
        .candidates(|probe| has_tracer && may_batch(probe) && suits_tracer(probe, force.is_some()));
    if traced.len() < worth {
        // The tracer would record every process.
        traced.retain(|&index| is_worth_tracing_alone(&plan.probes[index]) && !options.for_process);
    }
    let mut batches = plan.fprobe_batches(features, |index| {
        has_fprobes && may_batch(&plan.probes[index]) && traced.binary_search(&index).is_err()
    });
    batches.retain(|batch| batch.len() >= worth);

    match &features.mount {
        _ if traced.is_empty() && batches.is_empty() => {}
        Some(mount) => {
            let catalog = Catalog::read(mount)?;
            plan.use_tracer(&catalog, &traced);
            plan.use_fprobes(&catalog, &batches, worth);
            plan.modules = catalog.modules;
        }
        None => {
            // Most kernels have the function tracer; whether this one has fprobes is anyone's guess.
            let batched = batches.concat().into_iter().filter(|_| force.is_some());
            for index in traced.into_iter().chain(batched) {
                plan.routes[index] = Ok(Route::Provisional(force.unwrap_or(Mechanism::Ftrace)));
            }
        }
    }
    if let Some(mechanism) = forced {
        let (present, limits) = match mechanism {
            Mechanism::Ftrace => (
                features.function_tracer,
                "calls of whole functions, without returns, values or stacks",
            ),
            _ => (
                features.fprobes,
                "calls of whole functions and their arguments; it would miss returns without saying so",
            ),
        };
        let help = "help: leave out --mechanism";
        ensure!(
            present,
            "this kernel does not have the {mechanism} mechanism\n{help}"
        );
        ensure!(
            at_code.is_empty()
                || at_code
                    .iter()
                    .any(|&index| plan.mechanism(index) == mechanism),
            "{mechanism} suits none of these probes: it sees only {limits}\n{help}"
        );
    }
    Ok(plan)
}

/// The route that every kernel has, if the probe can be written down at all.
fn plain_route(probe: &Probe, features: &Features) -> Result<Route, Refusal> {
    if probe.count_only && (probe.stack || probe.filter.is_some() || !probe.reads.is_empty()) {
        return Err("a probe that only counts can have no values, filter or stack".into());
    }
    let head = Head::at(&probe.place, probe.returns)?;
    let is_own_field = |read: &Read| {
        read.derefs.is_empty() && matches!(read.base, Base::Field { .. } | Base::Comm)
    };
    let route = match probe.place {
        Place::Tracepoint { .. } if probe.reads.iter().all(is_own_field) => {
            return Ok(Route::Tracepoint);
        }
        Place::Tracepoint { .. } if features.event_probes => Route::EventProbe,
        Place::Tracepoint { .. } => {
            return Err("following a tracepoint's pointers needs Linux 5.15 or later".into());
        }
        Place::File { .. } if features.uprobes => Route::Uprobe,
        Place::File { .. } => {
            return Err("this kernel was built without CONFIG_UPROBE_EVENTS".into());
        }
        _ => Route::Kprobe,
    };
    let arguments: Vec<Argument> = match route {
        Route::Uprobe => Copies::new(probe)?.arguments().collect(),
        _ => Fetches::new(&probe.reads, features)?.arguments().collect(),
    };
    Line::define(&EventName::lasting("", 0), &head, &arguments).map(|_| route)
}

/// Neither batch mechanism is given returns: the tracer has none, and fprobes hide the ones they miss.
fn entered(probe: &Probe) -> Option<&Function> {
    probe.function.as_ref().filter(|_| !probe.returns)
}

/// The tracer cannot filter, which makes it dearer for each hit, though never wrong.
fn suits_tracer(probe: &Probe, is_forced: bool) -> bool {
    let has_values = probe.reads.iter().any(|read| read.base != Base::Comm);
    entered(probe).is_some()
        && probe.counts_as_call()
        && !has_values
        && (is_forced || probe.filter.is_none())
}

/// A record costs the traced code half of what a kprobe's hist trigger does.
fn is_worth_tracing_alone(probe: &Probe) -> bool {
    probe.count_only && entered(probe).is_some_and(|function| function.module.is_none())
}

/// Newer kernels hook a function once for each of its names that a pattern matches.
fn fires_twice(probe: &Probe, glob: &Glob) -> bool {
    let names = entered(probe).into_iter().flat_map(|it| &it.names);
    BTreeSet::from_iter(names.filter(|name| glob.matches(name))).len() > 1
}

/// The reads in the terms of an fprobe, which knows arguments and no registers.
pub(crate) fn without_registers(reads: &[Read]) -> Option<Vec<Read>> {
    let translate = |read: &Read| {
        let base = match read.base {
            Base::Register("sp") => Base::Stack,
            Base::Register(name) => {
                let number = ARGUMENT_REGISTERS
                    .iter()
                    .find_map(|set| set.iter().position(|known| *known == name))?;
                Base::Argument(number as u8 + 1)
            }
            ref other => other.clone(),
        };
        Some(Read {
            base,
            ..read.clone()
        })
    };
    reads.iter().map(translate).collect()
}

impl Plan {
    /// The probes that are still kprobes and pass `test`, in order.
    fn candidates(&self, test: impl Fn(&Probe) -> bool) -> Vec<usize> {
        let is_open = |index: &usize| {
            matches!(self.routes[*index], Ok(Route::Kprobe)) && test(&self.probes[*index])
        };
        (0..self.probes.len()).filter(is_open).collect()
    }

    /// The probes' modules that nothing keeps from being unloaded.
    fn idle_modules(&self) -> BTreeSet<String> {
        let modules = self
            .probes
            .iter()
            .filter_map(|it| entered(it)?.module.as_ref());
        let idle = BTreeSet::from_iter(modules)
            .into_iter()
            .filter(|it| !Modules::is_in_use(it));
        idle.cloned().collect()
    }

    /// One pattern has one list of arguments and one filter, so only probes that agree on both can share it.
    fn fprobe_batches(
        &self,
        features: &Features,
        include: impl Fn(usize) -> bool,
    ) -> Vec<Vec<usize>> {
        let likeness = |probe: &Probe| {
            let fetches = Fetches::new(&without_registers(&probe.reads)?, features).ok()?;
            let arguments: Vec<Argument> = fetches.arguments().collect();
            let line = Line::define(
                &EventName::lasting("", 0),
                &Head::functions("f", false).ok()?,
                &arguments,
            )
            .ok()?;
            Some((
                line.to_string(),
                filter::text(probe, &|read| fetches.field(read)),
                probe.count_only,
                (probe.half, probe.is_aside),
            ))
        };
        let mut batches: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for index in self.candidates(|probe| entered(probe).is_some()) {
            if include(index)
                && let Some(key) = likeness(&self.probes[index])
            {
                batches.entry(key).or_default().push(index);
            }
        }
        batches.into_values().collect()
    }

    fn listed(&self, catalog: &Catalog, indices: &[usize]) -> Vec<(usize, Listing)> {
        let functions: Vec<&Function> = indices
            .iter()
            .filter_map(|&index| entered(&self.probes[index]))
            .collect();
        let found = indices.iter().zip(catalog.find(&functions));
        found
            .filter_map(|(&index, listing)| Some((index, listing?)))
            .collect()
    }

    fn use_tracer(&mut self, catalog: &Catalog, indices: &[usize]) {
        for (index, listing) in self.listed(catalog, indices) {
            self.routes[index] = Ok(Route::Ftrace(listing));
        }
    }

    fn use_fprobes(&mut self, catalog: &Catalog, batches: &[Vec<usize>], worth: usize) {
        if batches.is_empty() {
            return;
        }
        let mut listed: Vec<_> = batches
            .iter()
            .map(|batch| self.listed(catalog, batch))
            .collect();
        let globs = loop {
            let groups = listed
                .iter()
                .map(|batch| batch.iter().map(|(_, listing)| listing).collect());
            let globs = catalog.globs(&Vec::from_iter(groups));
            let doubled: BTreeSet<usize> = (listed.iter().zip(&globs))
                .flat_map(|(batch, globs)| globs.iter().map(move |glob| (batch, glob)))
                .flat_map(|(batch, glob)| {
                    glob.members
                        .iter()
                        .map(move |&member| (batch[member].0, glob))
                })
                .filter_map(|(index, glob)| fires_twice(&self.probes[index], glob).then_some(index))
                .collect();
            if doubled.is_empty() {
                break globs;
            }
            for batch in &mut listed {
                batch.retain(|(index, _)| !doubled.contains(index));
            }
        };
        for (batch, globs) in listed.iter().zip(globs) {
            for glob in globs.iter().filter(|glob| glob.members.len() >= worth) {
                let Ok(head) = Head::functions(&glob.text, glob.is_prefix) else {
                    continue;
                };
                for (index, listing) in glob.members.iter().map(|&member| &batch[member]) {
                    self.routes[*index] = Ok(Route::Fprobe {
                        pattern: self.patterns.len(),
                        address: listing.address,
                    });
                }
                self.patterns.push(head);
            }
        }
    }

    fn mechanism(&self, probe: usize) -> Mechanism {
        match (&self.routes[probe], &self.probes[probe].place) {
            (_, Place::Tracepoint { .. }) => Mechanism::Tracepoint,
            (_, Place::File { .. }) => Mechanism::Uprobe,
            (Ok(Route::Fprobe { .. }), _) => Mechanism::Fprobe,
            (Ok(Route::Ftrace(_)), _) => Mechanism::Ftrace,
            (Ok(Route::Provisional(mechanism)), _) => *mechanism,
            _ => Mechanism::Kprobe,
        }
    }

    /// By the probe's index in what was planned.
    pub fn describe(&self, probe: usize) -> Description {
        let text = |read: &Read| match (Fetch::of(read), &read.base) {
            (Ok(fetch), _) => fetch.to_string(),
            (_, Base::Field { name, offset }) => format!("${name}+{offset}"),
            (Err(why), _) => why,
        };
        let definition = match (self.stand_alone(probe), &self.probes[probe].place) {
            (Ok(line), Place::File { file, .. }) => {
                crate::define::syntax::by_path(file, line.as_str())
            }
            (Ok(line), _) => line.to_string(),
            (Err(_), _) => String::new(),
        };
        Description {
            mechanism: self.mechanism(probe),
            definition,
            fetch: self.probes[probe].reads.iter().map(text).collect(),
            refusal: self.routes[probe].as_ref().err().cloned(),
        }
    }

    fn stand_alone(&self, index: usize) -> Result<Line, Refusal> {
        let probe = &self.probes[index];
        // Numbering every name is the one way to keep them all apart.
        let number = if self.probes.len() > 1 { index + 1 } else { 0 };
        crate::persistent::line(probe, &EventName::lasting(&probe.name, number))
    }
}
