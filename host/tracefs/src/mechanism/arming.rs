//! Carries out a plan. A probe that the kernel refuses never stops the others, and one that a batch
//! mechanism fails on becomes a kprobe.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Result, anyhow, ensure};

use crate::cleanup::run::Run;
use crate::define::copies::Copies;
use crate::define::fetch::Fetches;
use crate::define::syntax::{Argument, Fetch, Head, Line};
use crate::define::{filter, tracepoint};
use crate::fs::names::{EventName, Refusal};
use crate::mechanism::catalog::{Listing, Modules};
use crate::mechanism::events::{ADDRESS_FIELD, Event, ID_FIELD, Kind, Site};
use crate::mechanism::oversize::{Twin, needs_twin};
use crate::mechanism::plan::{Plan, Route, without_registers};
use crate::mechanism::tracer::Tracer;
use crate::read::decoder::{Decoder, Owners, Target};
use crate::read::hit::Layout;
use crate::read::losses::Misses;
use crate::session::control::Shared;
use crate::tasks::scope::Scope;
use probebox_probe::{Half, Place, Probe, ProbeId, Read};

/// Sites share an event to spare the kernel its folders, but it enables or deletes all of an event's
/// sites under one machine-wide lock.
const KPROBES_PER_EVENT: usize = 32;
/// These are quick each, and the kernel waits for every CPU once for their event.
const UPROBES_PER_EVENT: usize = 256;
const RETURN_MEMORY: usize = 32 << 20;

pub(crate) struct Arming<'a> {
    pub run: &'a Run,
    pub shared: &'a Shared,
    pub decoder: &'a mut Decoder,
    pub plan: &'a Plan,
    /// For each of the plan's probes.
    pub ids: &'a [ProbeId],
    pub scope: &'a Scope,
    pub can_start_tracer: bool,
    pub can_tally: bool,
    /// No two sites are to share an event.
    pub keeps_apart: bool,
    pub now: u64,
    pub outcomes: Vec<Option<Result<ProbeId, Refusal>>>,
}

/// A probe made ready for an event of our own.
struct Prepared {
    index: usize,
    reading: Reading,
    arguments: Vec<Argument>,
    filter: Option<String>,
}

/// The field that tells an event's sites apart. It costs every hit, so a lone site goes without.
fn id_argument(id: ProbeId, sites: usize) -> Vec<Argument> {
    let argument = || Argument::new(ID_FIELD, Fetch::number(id.0));
    Vec::from_iter((sites > 1).then(argument))
}

enum Reading {
    Kernel(Fetches),
    Program(Copies),
}

/// What one step arms.
enum Batch {
    Tracer(Vec<(usize, Listing)>),
    Fprobe(usize, Vec<(usize, u64)>),
    Tracepoint(usize),
}

impl Arming<'_> {
    pub fn arm(
        mut self,
        progress: &mut dyn FnMut(usize, usize) -> ControlFlow<()>,
    ) -> Vec<Result<ProbeId, Refusal>> {
        let _ = self.arm_until_cancelled(progress);
        let cancelled = || Err("arming was interrupted".into());
        self.outcomes
            .into_iter()
            .map(|outcome| outcome.unwrap_or_else(cancelled))
            .collect()
    }

    fn arm_until_cancelled(
        &mut self,
        progress: &mut dyn FnMut(usize, usize) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut report =
            |outcomes: &[Option<_>]| progress(outcomes.iter().flatten().count(), outcomes.len());
        for batch in self.batches() {
            report(&self.outcomes)?;
            match batch {
                // What these two leave undone is picked up below.
                Batch::Tracer(listings) => drop(self.tracer(listings)),
                Batch::Fprobe(pattern, functions) => drop(self.fprobe(pattern, &functions)),
                Batch::Tracepoint(index) => {
                    if let Err(error) = self.tracepoint(index) {
                        self.outcomes[index] = Some(Err(format!("{error:#}")));
                    }
                }
            }
        }
        let room = room_for_returns(
            self.plan
                .probes
                .iter()
                .filter(|probe| probe.returns)
                .count(),
            self.shared.instances.hits.cpus().len(),
        );
        for group in self.kprobe_groups() {
            let size = match group[0].reading {
                Reading::Kernel(_) => KPROBES_PER_EVENT,
                Reading::Program(_) => UPROBES_PER_EVENT,
            };
            for sites in group.chunks(size) {
                report(&self.outcomes)?;
                self.kprobes(&Vec::from_iter(sites), room);
            }
        }
        report(&self.outcomes)
    }

    fn batches(&mut self) -> Vec<Batch> {
        let (mut traced, mut batches) = (Vec::new(), Vec::new());
        let mut patterns: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for (index, route) in self.plan.routes.iter().enumerate() {
            match route {
                _ if self.outcomes[index].is_some() => {}
                Err(why) => self.outcomes[index] = Some(Err(why.clone())),
                Ok(Route::Ftrace(listing)) => traced.push((index, listing.clone())),
                Ok(Route::Fprobe { pattern, address }) => patterns
                    .entry(*pattern)
                    .or_default()
                    .push((index, *address)),
                Ok(Route::Tracepoint) => batches.push(Batch::Tracepoint(index)),
                Ok(Route::Kprobe | Route::Uprobe | Route::EventProbe | Route::Provisional(_)) => {}
            }
        }
        batches.extend(
            patterns
                .into_iter()
                .map(|(pattern, functions)| Batch::Fprobe(pattern, functions)),
        );
        if self.can_start_tracer && !traced.is_empty() {
            batches.push(Batch::Tracer(traced));
        }
        batches
    }

    fn id(&self, index: usize) -> ProbeId {
        self.ids[index]
    }

    fn records(&self, probe: &Probe) -> bool {
        !(probe.count_only && self.can_tally && self.scope.is_exact_for(probe))
    }

    fn succeed(&mut self, index: usize, layout: Layout, records: bool) {
        let (probe, id) = (&self.plan.probes[index], self.id(index));
        self.outcomes[index] = Some(Ok(id));
        self.decoder.targets[id.index()] = records.then(|| Target {
            layout: Some(layout).filter(|_| !probe.count_only),
            stack: probe.stack,
            is_unfiltered: false,
            is_return: probe.half == Some(Half::Return),
            is_call: probe.counts_as_call(),
            may_trap: probe.function.is_none() && probe.place.is_in_kernel_code(),
            in_program: matches!(probe.place, Place::File { .. }),
            during: self.now..u64::MAX,
        });
    }

    fn prepare(&self, index: usize, reads: &[Read]) -> Result<Prepared, Refusal> {
        let probe = &self.plan.probes[index];
        let (arguments, filter, reading) = if let Place::File { .. } = probe.place {
            let copies = Copies::new(probe)?;
            let filter = filter::text(probe, &|read| copies.field(read));
            (
                copies.arguments().collect(),
                filter,
                Reading::Program(copies),
            )
        } else {
            let fetches = Fetches::new(reads, self.shared.tracefs.features())?;
            let filter = filter::text(probe, &|read| fetches.field(read));
            (
                fetches.arguments().collect(),
                filter,
                Reading::Kernel(fetches),
            )
        };
        Ok(Prepared {
            index,
            reading,
            arguments,
            filter,
        })
    }

    fn tracer(&mut self, listings: Vec<(usize, Listing)>) -> Result<()> {
        let instance = &self.shared.instances.hits;
        let (_, format) = instance.builtin("ftrace", "function")?;
        let mut addresses: Vec<_> = listings
            .iter()
            .map(|(index, listing)| (listing.address, self.id(*index)))
            .collect();
        addresses.sort_unstable();
        let owners = Owners::ByAddress(format.field("ip")?, addresses);
        let function = |(index, listing): &(usize, Listing)| {
            Some((
                self.id(*index),
                self.plan.probes[*index].function.clone()?,
                listing.clone(),
            ))
        };
        let tracer = Tracer::start(
            instance,
            listings.iter().filter_map(function).collect(),
            self.plan.modules.clone(),
        )?;
        self.shared.armed().tracer = Some(tracer);
        self.decoder.owners.insert(format.id, owners);
        for (index, _) in listings {
            let names = self.plan.probes[index]
                .reads
                .iter()
                .map(|read| (None, read.shape));
            self.succeed(index, Layout::Fields(names.collect()), true);
            if let Some(target) = &mut self.decoder.targets[self.ids[index].index()] {
                target.is_unfiltered = true;
            }
        }
        Ok(())
    }

    fn fprobe(&mut self, pattern: usize, functions: &[(usize, u64)]) -> Result<()> {
        let prepare = |&(index, _): &(usize, u64)| {
            self.prepare(
                index,
                &without_registers(&self.plan.probes[index].reads).ok_or("it reads a register")?,
            )
        };
        let sites: Vec<Prepared> = functions
            .iter()
            .map(prepare)
            .collect::<Result<_, Refusal>>()
            .map_err(anyhow::Error::msg)?;
        let mut addresses: Vec<_> = functions
            .iter()
            .map(|&(index, address)| (address, self.id(index)))
            .collect();
        addresses.sort_unstable();

        // A module that was loaded since planning may have functions that the pattern matches.
        let is_current = || self.plan.modules == Modules::now();
        ensure!(is_current(), "the loaded modules changed");
        let name = self.run.next_event_name();
        let head = &self.plan.patterns[pattern];
        let line = Line::define(&name, head, &sites[0].arguments).map_err(anyhow::Error::msg)?;
        self.shared.tracefs.submit(&line)?;
        let sites: Vec<_> = sites.iter().collect();
        let result = match is_current() {
            true => self.switch_on(name.clone(), Kind::Fprobe(addresses), &sites, &[head]),
            false => Err(anyhow!("the loaded modules changed")),
        };
        result.or_else(|_| Ok(self.shared.tracefs.submit(&Line::delete(&name))?))
    }

    fn tracepoint(&mut self, index: usize) -> Result<()> {
        let probe = &self.plan.probes[index];
        let Place::Tracepoint { group, name } = &probe.place else {
            unreachable!("only a tracepoint is routed here");
        };
        let instance = &self.shared.instances.hits;
        let (name, format) = instance.builtin(group, name)?;
        let (layout, filter) = tracepoint::resolve(probe, &format)?;
        let (id, records) = (self.id(index), self.records(probe));

        let mut armed = self.shared.armed();
        let known = armed.events.iter().position(|event| event.name == name);
        let at = known.unwrap_or_else(|| {
            armed
                .events
                .push(Event::new(instance, name, Kind::Single, Vec::new()));
            armed.events.len() - 1
        });
        let event = &mut armed.events[at];
        event.sites.push(Site::new(id, records, filter));
        // Its trigger may have been counting for another probe.
        let applied = event
            .read_tallies()
            .and_then(|()| event.apply(self.can_tally, &self.decoder.own));
        if let Err(error) = applied {
            event.sites.pop();
            return Err(error);
        }
        if let Some(site) = event.sites.last_mut() {
            site.tally.start = site.tally.end;
        }
        let probes = event.sites.iter().map(|site| site.probe).collect();
        drop(armed);
        self.decoder
            .owners
            .insert(format.id, Owners::Shared(probes));
        self.succeed(index, layout, records);
        Ok(())
    }

    /// Every probe that is not yet settled, among those that it can share an event with.
    fn kprobe_groups(&mut self) -> Vec<Vec<Prepared>> {
        let mut groups: BTreeMap<_, Vec<Prepared>> = BTreeMap::new();
        for (index, probe) in self.plan.probes.iter().enumerate() {
            if self.outcomes[index].is_some() {
                continue;
            }
            match self.prepare(index, &probe.reads) {
                Err(why) => self.outcomes[index] = Some(Err(why)),
                Ok(site) => {
                    let types: Vec<String> = site
                        .arguments
                        .iter()
                        .map(|argument| argument.fetch.kind().into())
                        .collect();
                    // Sites that share an event come off only together, so a run that adds and removes
                    // probes as it goes would pile them up.
                    let is_alone =
                        self.keeps_apart || matches!(probe.place, Place::Tracepoint { .. });
                    let alone = is_alone.then_some(index);
                    // A file that is about to be overwritten must lose all of its probes at once.
                    let file = match &probe.place {
                        Place::File { file, .. } => Some(file.path.clone()),
                        _ => None,
                    };
                    let key = (
                        file,
                        // Of two probes at one instruction, the later runs first. An entry must see
                        // the stack before a return probe has changed it.
                        !probe.returns && probe.half != Some(Half::Return),
                        (probe.half, probe.is_aside),
                        probe.count_only,
                        types,
                        site.filter.clone(),
                        alone,
                    );
                    groups.entry(key).or_default().push(site);
                }
            }
        }
        groups.into_values().collect()
    }

    /// Makes one event of `sites`: kprobes, uprobes, or a single event probe.
    fn kprobes(&mut self, sites: &[&Prepared], room: usize) {
        let name = self.run.next_event_name();
        let (mut defined, mut heads) = (Vec::new(), Vec::new());
        for &site in sites {
            let probe = &self.plan.probes[site.index];
            let define = || {
                let head = Head::at(&probe.place, probe.returns)?.with_room(room);
                let mut arguments = id_argument(self.id(site.index), sites.len());
                arguments.extend_from_slice(&site.arguments);
                self.shared
                    .tracefs
                    .define(&Line::define(&name, &head, &arguments)?)
                    .map(|()| head)
            };
            match define() {
                Ok(head) => {
                    defined.push(site);
                    heads.push(head);
                }
                Err(why) => self.outcomes[site.index] = Some(Err(why)),
            }
        }
        let kind = match defined
            .first()
            .map(|site| &self.plan.probes[site.index].place)
        {
            None => return,
            Some(Place::Tracepoint { .. }) => Kind::Single,
            Some(Place::File { .. }) => Kind::Uprobes,
            Some(_) => Kind::Kprobes,
        };
        let heads = Vec::from_iter(&heads);
        match (
            self.switch_on(name, kind, &defined, &heads),
            defined.as_slice(),
        ) {
            (Ok(()), _) => {}
            (Err(error), [site]) => {
                self.outcomes[site.index] = Some(Err(format!(
                    "the kernel refused it: {}",
                    error.root_cause()
                )));
            }
            // The kernel does not say which site it failed on.
            (Err(_), _) => {
                (defined.chunks(defined.len().isqrt())).for_each(|fewer| self.kprobes(fewer, room))
            }
        }
    }

    /// Defines the twin of an event, if it needs one.
    fn twin(&self, kind: &Kind, sites: &[&Prepared], heads: &[&Head]) -> Result<Option<Twin>> {
        let needs_one = |site: &&Prepared| {
            needs_twin(
                &self.plan.probes[site.index],
                self.shared.tracefs.features(),
            )
        };
        if !sites.iter().any(needs_one) {
            return Ok(None);
        }
        let instances = &self.shared.instances;
        let instance = instances.twins.get().unwrap_or(&instances.hits);
        let name = self.run.next_event_name();
        for (site, head) in sites.iter().zip(heads) {
            let id = id_argument(self.id(site.index), heads.len());
            let line = Line::define(&name, head, &id);
            (self.shared.tracefs).submit(&line.map_err(anyhow::Error::msg)?)?;
        }
        let others = filter::excluding(&self.decoder.own, true);
        let counter =
            |site: &&Prepared| Site::new(self.id(site.index), !self.can_tally, others.clone());
        let sites = sites.iter().map(counter).collect();
        Ok(Some(Twin::new(Event::new(
            instance,
            name,
            kind.clone(),
            sites,
        ))))
    }

    /// Enables an event that has been defined with these sites, on a line for each of `heads`.
    fn switch_on(
        &mut self,
        name: EventName,
        kind: Kind,
        sites: &[&Prepared],
        heads: &[&Head],
    ) -> Result<()> {
        let instance = self.shared.instances.of(&self.plan.probes[sites[0].index]);
        let format = instance.format(&name)?;
        let owners = match (&kind, sites) {
            (Kind::Fprobe(functions), _) => {
                Owners::ByAddress(format.field(ADDRESS_FIELD)?, functions.clone())
            }
            (_, [site]) => Owners::Shared(vec![self.id(site.index)]),
            _ => Owners::Numbered(format.field(ID_FIELD)?),
        };
        let start = match sites[0].arguments.is_empty() {
            true => 0,
            false => format.field(&Argument::number_name(0))?.offset,
        };
        // An event records or tallies as a whole, and a tally must be exact for every site.
        let records = (sites.iter()).any(|site| self.records(&self.plan.probes[site.index]));
        let twin = self.twin(&kind, sites, heads)?;
        // With no trigger to count the hits that a filter rejects, they would pass for dropped ones.
        let counts_records = twin.is_some() && !self.can_tally;
        let site = |prepared: &&Prepared| {
            let filter = prepared.filter.clone().filter(|_| !counts_records);
            let mut site = Site::new(self.id(prepared.index), records, filter);
            let probe = &self.plan.probes[prepared.index];
            site.half = probe.half;
            site.misses = Misses::of(probe, self.shared.tracefs.features());
            if let Place::File { offsets, .. } = &probe.place {
                site.lines = offsets.len();
            }
            site
        };
        let mut event = Event::new(instance, name, kind, sites.iter().map(site).collect());
        event.twin = twin.map(Box::new);
        event.arm(self.can_tally, &self.decoder.own)?;
        self.shared.armed().events.push(event);
        self.decoder.owners.insert(format.id, owners);
        if counts_records {
            self.decoder.twinned.insert(format.id, 0);
        }
        for site in sites {
            let layout = match &site.reading {
                Reading::Kernel(fetches) => Layout::Fetched {
                    fetches: fetches.clone(),
                    start,
                },
                Reading::Program(copies) => Layout::Copied {
                    copies: copies.clone(),
                    start,
                },
            };
            self.succeed(site.index, layout, records);
        }
        Ok(())
    }
}

/// How many calls each return probe can have in progress. The kernel sets aside a record for each, and
/// a pointer to it for every CPU.
fn room_for_returns(probes: usize, cpus: usize) -> usize {
    (RETURN_MEMORY / (probes.max(1) * (64 + 8 * cpus))).clamp(256, 4096)
}
