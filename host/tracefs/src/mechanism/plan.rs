//! Picks, for each probe, the cheapest mechanism that gives the same answer. Changes nothing.

use std::collections::BTreeSet;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use probebox_diagnostic::failed;
use probebox_probe::{Base, Description, Function, Place, Probe, Read};
use probebox_system::LoadedModules;

use super::arming::Prepared;
use super::ftrace::{is_worth_tracing_alone, suits_tracer};
use crate::define::syntax::{DynamicEvent, FetchArg, Probed, by_path};
use crate::fs::mount::Features;
use crate::fs::names::{EventName, WhyNot};
use crate::mechanism::filter_functions::{FilterFunctions, Listing};

/// Switching on the function tracer, or one fprobe pattern, walks every function in the kernel. That
/// costs about as much as arming and removing this many kprobes.
const WORTH_A_BATCH: usize = 16;

/// A way in which the kernel can watch a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// A patch at any instruction.
    Kprobe,
    /// A hook at the entries of many functions.
    Fprobe,
    /// The function tracer.
    Ftrace,
    /// An event that is built into the kernel.
    Tracepoint,
    /// A breakpoint in a program.
    Uprobe,
}

impl Mechanism {
    fn as_str(self) -> &'static str {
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

/// What the operator has said about mechanisms.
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
    pub(crate) routes: Vec<Result<Route, WhyNot>>,
    /// The fprobe patterns that routes refer to.
    pub(crate) patterns: Vec<Probed>,
    /// Listings hold only while these are loaded.
    pub(crate) modules: LoadedModules,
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

pub(crate) fn plan(probes: Vec<Probe>, features: &Features, options: PlanOptions) -> Result<Plan> {
    let force = options.force;
    let routes = probes
        .iter()
        .map(|probe| plain_route(probe, features))
        .collect();
    let mut plan = Plan {
        probes,
        routes,
        patterns: Vec::new(),
        modules: LoadedModules::default(),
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
            let list = FilterFunctions::read(mount)?;
            plan.use_tracer(&list, &traced);
            plan.use_fprobes(&list, &batches, worth);
            plan.modules = list.modules;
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
        let unsuited = |why: String| failed(why).help("leave out --mechanism");
        ensure!(
            present,
            unsuited(format!(
                "this kernel does not have the {mechanism} mechanism"
            ))
        );
        ensure!(
            at_code.is_empty()
                || at_code
                    .iter()
                    .any(|&index| plan.mechanism(index) == mechanism),
            unsuited(format!(
                "{mechanism} suits none of these probes: it sees only {limits}"
            ))
        );
    }
    Ok(plan)
}

/// The route that every kernel has, if the probe can be written down at all.
fn plain_route(probe: &Probe, features: &Features) -> Result<Route, WhyNot> {
    let head = Probed::at(&probe.place, probe.returns)?;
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
    let arguments = Prepared::new(0, probe, features)?.arguments;
    DynamicEvent::define(&EventName::persistent("", 0), &head, &arguments).map(|_| route)
}

/// Neither batch mechanism is given returns: the tracer has none, and fprobes hide the ones they miss.
pub(super) fn entered(probe: &Probe) -> Option<&Function> {
    probe.function.as_ref().filter(|_| !probe.returns)
}

impl Plan {
    /// The probes that are still kprobes and pass `test`, in order.
    pub(super) fn candidates(&self, test: impl Fn(&Probe) -> bool) -> Vec<usize> {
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
        let idle = BTreeSet::from_iter(modules).into_iter().filter(|it| {
            fs::read(format!("/sys/module/{it}/refcnt")).is_ok_and(|users| users == b"0\n")
        });
        idle.cloned().collect()
    }

    pub(super) fn listed(
        &self,
        list: &FilterFunctions,
        indices: &[usize],
    ) -> Vec<(usize, Listing)> {
        let functions: Vec<&Function> = indices
            .iter()
            .filter_map(|&index| entered(&self.probes[index]))
            .collect();
        let found = indices.iter().zip(list.find(&functions));
        found
            .filter_map(|(&index, listing)| Some((index, listing?)))
            .collect()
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
    pub(crate) fn describe(&self, probe: usize) -> Result<Description, WhyNot> {
        self.routes[probe].as_ref().map_err(Clone::clone)?;
        let text = |read: &Read| match (FetchArg::of(read), &read.base) {
            (Ok(fetch), _) => fetch.to_string(),
            (_, Base::Field { name, offset }) => format!("${name}+{offset}"),
            (Err(why), _) => why,
        };
        let definition = match (self.stand_alone(probe), &self.probes[probe].place) {
            (Ok(line), Place::File { file, .. }) => by_path(file, line.as_str()),
            (Ok(line), _) => line.to_string(),
            (Err(_), _) => String::new(),
        };
        Ok(Description {
            mechanism: self.mechanism(probe).as_str(),
            definition,
            fetch: self.probes[probe].reads.iter().map(text).collect(),
        })
    }

    fn stand_alone(&self, index: usize) -> Result<DynamicEvent, WhyNot> {
        let probe = &self.probes[index];
        // Numbering every name is the one way to keep them all apart.
        let number = if self.probes.len() > 1 { index + 1 } else { 0 };
        crate::persistent::line(probe, &EventName::persistent(&probe.name, number))
    }
}

#[cfg(test)]
mod tests {
    use probebox_probe::{FetchType, Sink};
    use proptest::prelude::*;

    use super::*;

    fn entry() -> Probe {
        let function = Function {
            names: vec!["f".into()],
            module: None,
            address: None,
        };
        let place = Place::Code {
            module: None,
            anchor: "f".into(),
            offset: 0,
        };
        Probe {
            function: Some(function),
            ..Probe::new("f", place)
        }
    }

    fn mechanisms(
        probes: &[Probe],
        force: Option<Mechanism>,
        for_process: bool,
    ) -> Result<Vec<Mechanism>> {
        let plan = plan(
            probes.into(),
            &Features::assumed(),
            PlanOptions { force, for_process },
        )?;
        Ok((0..probes.len()).map(|it| plan.mechanism(it)).collect())
    }

    #[test]
    fn the_function_tracer_takes_many_entries_or_a_plain_count_of_the_whole_machine() {
        let first =
            |probes: &[Probe], for_process| mechanisms(probes, None, for_process).unwrap()[0];
        assert_eq!(first(&vec![entry(); 15], false), Mechanism::Kprobe);
        assert_eq!(first(&vec![entry(); 16], true), Mechanism::Ftrace);
        let count = [Probe {
            sink: Sink::COUNT,
            ..entry()
        }];
        assert_eq!(first(&count, false), Mechanism::Ftrace);
        assert_eq!(first(&count, true), Mechanism::Kprobe);
    }

    fn probe() -> impl Strategy<Value = Probe> {
        let seldom = || prop::bool::weighted(0.1);
        ([seldom(), seldom(), seldom()], prop::bool::weighted(0.02)).prop_map(
            |([returns, reads, is_inside], stack)| {
                let read = Read {
                    name: "value".into(),
                    base: Base::Register("di"),
                    derefs: Vec::new(),
                    shape: FetchType::POINTER,
                    user_too: false,
                };
                let function = entry().function.filter(|_| !is_inside);
                Probe {
                    returns,
                    stack,
                    function,
                    reads: Vec::from_iter(reads.then_some(read)),
                    ..entry()
                }
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_probe_gets_a_mechanism_that_cannot_answer_it(
            probes in prop::collection::vec(probe(), 1..40),
            force in prop::sample::select(&[None, Some(Mechanism::Kprobe), Some(Mechanism::Fprobe), Some(Mechanism::Ftrace)]),
            for_process: bool,
        ) {
            let suits = |probe: &Probe, mechanism| {
                let is_entry = probe.function.is_some() && !probe.returns;
                match mechanism {
                    Mechanism::Ftrace => is_entry && probe.reads.is_empty() && probes.iter().all(|it| !it.stack),
                    Mechanism::Fprobe => is_entry,
                    other => other == Mechanism::Kprobe,
                }
            };
            let Ok(chosen) = mechanisms(&probes, force, for_process) else {
                prop_assert!(probes.iter().all(|probe| !suits(probe, force.unwrap())));
                return Ok(());
            };
            for (probe, mechanism) in probes.iter().zip(chosen) {
                prop_assert!(suits(probe, mechanism));
                prop_assert!(force.is_none_or(|it| mechanism == it || mechanism == Mechanism::Kprobe && !suits(probe, it)));
            }
        }
    }
}
