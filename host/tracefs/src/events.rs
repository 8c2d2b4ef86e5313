//! The events that a run has armed, the kernel's counters for their sites, and taking sites off.
//!
//! No event is deleted before the run ends, since that would wipe the instance's buffers.

use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;

use crate::decoder::function_at;
use crate::filter;
use crate::instance::Instance;
use crate::mount::{self, Tracefs};
use crate::names::EventName;
use crate::oversize::Twin;
use crate::probe::ProbeId;
use crate::tracer::Tracer;

/// The field in which a kprobe, a uprobe or an event probe records its probe's id.
pub(crate) const ID_FIELD: &str = "id";
pub(crate) const ADDRESS_FIELD: &str = "__probe_ip";

pub(crate) struct Event {
    pub name: EventName,
    pub kind: Kind,
    /// In order of definition.
    pub sites: Vec<Site>,
    /// The hist trigger that counts its hits. Removing one takes the very same text.
    trigger: Option<String>,
    is_enabled: bool,
    /// What was last written to its `filter` file.
    filter: Option<String>,
    pub twin: Option<Box<Twin>>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Kprobes,
    Uprobes,
    /// With its functions, sorted.
    Fprobe(Vec<(u64, ProbeId)>),
    /// A tracepoint or an event probe: every hit is a hit of each of its sites.
    Single,
}

impl Kind {
    /// The file in which the kernel counts each site's hits. Such sites also record their own ids.
    fn profile(&self) -> Option<&'static str> {
        match self {
            Self::Kprobes => Some("kprobe_profile"),
            Self::Uprobes => Some("uprobe_profile"),
            Self::Fprobe(_) | Self::Single => None,
        }
    }
}

pub(crate) struct Site {
    pub probe: ProbeId,
    /// It writes records; otherwise only the hist trigger sees it.
    pub records: bool,
    pub filter: Option<String>,
    pub is_live: bool,
    /// How many definitions it took.
    pub lines: usize,
    /// Each counter's value when recording began, and when it was last read.
    pub tally: Range<u64>,
    calls: Range<u64>,
    missed: Range<u64>,
}

impl Site {
    pub fn new(probe: ProbeId, records: bool, filter: Option<String>) -> Self {
        Self {
            probe,
            records,
            filter,
            is_live: true,
            lines: 1,
            tally: 0..0,
            calls: 0..0,
            missed: 0..0,
        }
    }

    pub fn tallied(&self) -> u64 {
        self.tally.end.saturating_sub(self.tally.start)
    }

    /// Every hit that the kernel's counters know of, wanted or not.
    pub fn load(&self) -> u64 {
        self.tallied()
            .max(self.calls.end.saturating_sub(self.calls.start))
    }

    pub fn missed(&self) -> u64 {
        self.missed.end.saturating_sub(self.missed.start)
    }
}

impl Event {
    pub fn new(name: EventName, kind: Kind, sites: Vec<Site>) -> Self {
        Self {
            name,
            kind,
            sites,
            trigger: None,
            is_enabled: false,
            filter: None,
            twin: None,
        }
    }

    fn live(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().filter(|site| site.is_live)
    }

    /// The first `apply`, with its twin's.
    pub fn arm(&mut self, instance: &Instance, can_tally: bool, own: &[u32]) -> Result<()> {
        self.apply(instance, can_tally, own)?;
        if let Some(twin) = &mut self.twin {
            twin.event.apply(instance, can_tally, own)?;
            self.read_tallies(instance)?;
        }
        self.twin.iter_mut().for_each(|twin| twin.zero());
        Ok(())
    }

    /// Makes the event's switch, filter and trigger fit its live sites. Hits by `own` threads are not tallied.
    pub fn apply(&mut self, instance: &Instance, can_tally: bool, own: &[u32]) -> Result<()> {
        let recording = || self.live().filter(|site| site.records);
        let filter = self.wanted_filter();
        let enable = recording().next().is_some();
        // Hits that a filter rejects still cost time, and only a profile keeps a count of them.
        let hides_hits = filter.is_some() && self.kind.profile().is_none();
        let is_compared = enable && self.twin.is_some();
        let tally =
            can_tally && (hides_hits || is_compared || self.live().any(|site| !site.records));

        if enable && filter != self.filter {
            // A filter that the kernel rejects leaves none, which only passes more.
            let _ = instance.write(&self.name.file("filter"), filter.as_deref().unwrap_or("0"));
            self.filter = filter;
        }
        let trigger_file = self.name.file("trigger");
        if let Some(trigger) = self.trigger.take_if(|_| !tally) {
            instance.write(&trigger_file, &format!("!{trigger}"))?;
        } else if tally && self.trigger.is_none() {
            let others = filter::excluding(own, !matches!(self.kind, Kind::Uprobes));
            let condition = others.map(|others| format!(" if {others}"));
            let trigger = self.histogram() + &condition.unwrap_or_default();
            instance.write(&trigger_file, &trigger)?;
            self.trigger = Some(trigger);
        }
        if enable != self.is_enabled {
            instance.enable(&self.name, enable)?;
            self.is_enabled = enable;
        }
        Ok(())
    }

    /// An enabled event cannot lose a site, so one that is removed before the others is filtered out.
    fn wanted_filter(&self) -> Option<String> {
        let recording = self.live().filter(|site| site.records);
        let mut filters: Vec<_> = recording.map(|site| site.filter.clone()).collect();
        filters.dedup();
        let removed = self.sites.iter().filter(|site| !site.is_live);
        let muted = removed
            .filter(|_| self.kind.profile().is_some())
            .map(|site| format!("{ID_FIELD} != {}", site.probe.0));
        filter::all(filter::any(filters).into_iter().chain(muted))
    }

    /// Takes off the chosen sites. Read the counters first: a site's stop with it.
    pub fn remove(&mut self, instance: &Instance, chosen: &dyn Fn(ProbeId) -> bool) -> Result<()> {
        if let Some(twin) = &mut self.twin {
            twin.event.remove(instance, chosen)?;
        }
        for site in &mut self.sites {
            site.is_live &= !chosen(site.probe);
        }
        self.apply(instance, self.trigger.is_some(), &[])
    }

    fn histogram(&self) -> String {
        match &self.kind {
            Kind::Kprobes | Kind::Uprobes => format!("hist:keys={ID_FIELD}:size=128"),
            Kind::Fprobe(functions) => format!(
                "hist:keys={ADDRESS_FIELD}:size={}",
                functions.len().max(128)
            ),
            Kind::Single => "hist:keys=common_type:size=128".into(),
        }
    }

    pub fn read_tallies(&mut self, instance: &Instance) -> Result<()> {
        if self.trigger.is_none() {
            return Ok(());
        }
        let Some(mut twin) = self.twin.take() else {
            return self.read_own_tallies(instance).map(drop);
        };
        let compared = twin.compare(instance, || self.read_own_tallies(instance));
        self.twin = Some(twin);
        compared
    }

    /// Returns their sum.
    pub fn read_own_tallies(&mut self, instance: &Instance) -> Result<u64> {
        let text = instance.read(&self.name.file("hist"))?;
        let owner = |key: u64| match &self.kind {
            Kind::Kprobes | Kind::Uprobes => Some(ProbeId(key as u32)),
            Kind::Fprobe(functions) => function_at(functions, key),
            Kind::Single => None,
        };
        // Two CPUs that add the same key at once can each get a row.
        let mut totals: HashMap<Option<ProbeId>, u64> = HashMap::default();
        for (key, count) in text.lines().filter_map(hist_row) {
            *totals.entry(owner(key)).or_default() += count;
        }
        for site in self.sites.iter_mut().filter(|site| site.is_live) {
            let key = Some(site.probe).filter(|_| !matches!(self.kind, Kind::Single));
            site.tally.end = totals.get(&key).copied().unwrap_or(0);
        }
        Ok(self.sites.iter().map(|site| site.tally.end).sum())
    }
}

/// `{ id:          3 } hitcount:         12`
fn hist_row(line: &str) -> Option<(u64, u64)> {
    let (key, values) = line.strip_prefix('{')?.split_once('}')?;
    let number = |text: &str| text.split_once(':')?.1.trim().parse().ok();
    Some((number(key)?, number(values)?))
}

/// Everything that is armed.
#[derive(Default)]
pub(crate) struct Armed {
    pub events: Vec<Event>,
    pub tracer: Option<Tracer>,
    /// Recording has stopped, and the counters keep their values from then.
    pub is_frozen: bool,
    /// By probe, the records that the reader has passed so far.
    pub seen: Vec<u64>,
}

impl Armed {
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.events.iter().flat_map(|event| &event.sites)
    }

    pub fn read_tallies(&mut self, instance: &Instance) -> Result<()> {
        if self.is_frozen {
            return Ok(());
        }
        self.events
            .iter_mut()
            .try_for_each(|event| event.read_tallies(instance))
    }

    pub fn read_profile(&mut self, tracefs: &Tracefs) -> Result<()> {
        self.read_rows(tracefs, &Kind::Kprobes, kprobe_row)?;
        self.read_rows(tracefs, &Kind::Uprobes, uprobe_row)
    }

    /// A profile has a row for each definition, in order.
    fn read_rows(
        &mut self,
        tracefs: &Tracefs,
        kind: &Kind,
        parse: fn(&str) -> Option<ProfileRow<'_>>,
    ) -> Result<()> {
        let is_open = |event: &&mut Event| {
            event.kind.profile() == kind.profile() && event.live().next().is_some()
        };
        let mut unread: Vec<&mut Event> = self.events.iter_mut().filter(is_open).collect();
        // The file skips rows when others delete theirs during the read.
        for _ in 0..8 {
            if unread.is_empty() || self.is_frozen {
                break;
            }
            let text = mount::read(&tracefs.path().join(kind.profile().unwrap_or_default()))?;
            let mut rows: HashMap<&str, Vec<(u64, u64)>> = HashMap::default();
            for (name, counts) in text.lines().filter_map(parse) {
                rows.entry(name).or_default().push(counts);
            }
            unread.retain_mut(|event| {
                let lines = event.sites.iter().map(|site| site.lines).sum();
                let rows = rows.get(event.name.name());
                let Some(mut rows) = rows.map(Vec::as_slice).filter(|rows| rows.len() == lines)
                else {
                    return true;
                };
                for site in &mut event.sites {
                    let own = rows.split_off(..site.lines).unwrap_or_default();
                    site.calls.end = own.iter().map(|(calls, _)| calls).sum();
                    if site.is_live {
                        site.missed.end = own.iter().map(|(_, missed)| missed).sum();
                    }
                }
                false
            });
        }
        Ok(())
    }

    pub fn read_counters(&mut self, tracefs: &Tracefs, instance: &Instance) -> Result<()> {
        self.read_tallies(instance)?;
        self.read_profile(tracefs)
    }

    /// Counters run whether or not the instance is recording, so what they hold by then is set aside.
    pub fn zero_counters(&mut self) {
        for site in self.events.iter_mut().flat_map(|event| &mut event.sites) {
            for counter in [&mut site.tally, &mut site.calls, &mut site.missed] {
                counter.start = counter.end;
            }
        }
        let twins = self
            .events
            .iter_mut()
            .filter_map(|event| event.twin.as_mut());
        twins.for_each(|twin| twin.zero());
    }

    /// The hits that were too large to record.
    pub fn dropped(&self) -> u64 {
        let twins = self.events.iter().filter_map(|event| event.twin.as_ref());
        twins.map(|twin| twin.dropped()).sum()
    }
}

/// An event's name, with one site's hits and misses.
type ProfileRow<'a> = (&'a str, (u64, u64));

/// `PATH EVENT HITS`. A uprobe's handler may sleep, so it misses none.
fn uprobe_row(line: &str) -> Option<ProfileRow<'_>> {
    let mut columns = line.split_whitespace().skip(1);
    Some((columns.next()?, (columns.next()?.parse().ok()?, 0)))
}

fn kprobe_row(line: &str) -> Option<ProfileRow<'_>> {
    let mut columns = line.split_whitespace();
    let name = columns.next()?;
    let mut number = || columns.next()?.parse().ok();
    Some((name, (number()?, number()?)))
}
