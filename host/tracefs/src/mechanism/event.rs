//! One armed event: its switch, filter and trigger, its sites' counters, and taking sites off.
//!
//! No event is deleted before the run ends, since that would wipe the instance's buffers.

use std::ops::Range;

use anyhow::Result;
use foldhash::HashMap;
use probebox_probe::{Pairing, ProbeId};

use crate::define::filter;
use crate::fs::instance::Instance;
use crate::fs::names::EventName;
use crate::mechanism::hist;
use crate::mechanism::oversize::Twin;
use crate::read::decoder::function_at;
use crate::read::losses::Misses;

/// The field in which a kprobe or a uprobe that shares its event records its probe's id.
pub(crate) const ID_FIELD: &str = "id";
pub(crate) const ADDRESS_FIELD: &str = "__probe_ip";

pub(crate) struct TraceEvent {
    pub name: EventName,
    instance: Instance,
    pub kind: EventKind,
    /// In order of definition.
    pub sites: Vec<EventSite>,
    /// The hist trigger that counts its hits.
    trigger: Option<String>,
    is_enabled: bool,
    /// What was last written to its `filter` file.
    filter: Option<String>,
    pub twin: Option<Box<Twin>>,
    /// Hits that the trigger dropped, of which site no one knows.
    pub untallied: Range<u64>,
}

#[derive(Clone)]
pub(crate) enum EventKind {
    Kprobes,
    Uprobes,
    /// With its functions, sorted.
    Fprobe(Vec<(u64, ProbeId)>),
    /// A tracepoint or an event probe: every hit is a hit of each of its sites.
    Single,
}

impl EventKind {
    /// The file in which the kernel counts each site's hits.
    pub fn profile(&self) -> Option<&'static str> {
        match self {
            Self::Kprobes => Some("kprobe_profile"),
            Self::Uprobes => Some("uprobe_profile"),
            Self::Fprobe(_) | Self::Single => None,
        }
    }
}

pub(crate) struct EventSite {
    pub probe: ProbeId,
    /// It writes records; otherwise only the hist trigger sees it.
    pub records: bool,
    pub filter: Option<String>,
    pub is_live: bool,
    pub pairing: Option<Pairing>,
    pub misses: Misses,
    /// How many definitions it took.
    pub lines: usize,
    /// Each counter's value when recording began, and when it was last read.
    pub tally: Range<u64>,
    pub calls: Range<u64>,
    pub missed: Range<u64>,
}

impl EventSite {
    pub fn new(probe: ProbeId, records: bool, filter: Option<String>) -> Self {
        Self {
            probe,
            records,
            filter,
            is_live: true,
            pairing: None,
            misses: Misses::Real,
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

impl TraceEvent {
    pub fn new(
        instance: &Instance,
        name: EventName,
        kind: EventKind,
        sites: Vec<EventSite>,
    ) -> Self {
        Self {
            name,
            instance: instance.clone(),
            kind,
            sites,
            trigger: None,
            is_enabled: false,
            filter: None,
            twin: None,
            untallied: 0..0,
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &EventSite> {
        self.sites.iter().filter(|site| site.is_live)
    }

    /// The kernel takes a module's tracepoints away with it, and they come back switched off.
    pub fn has_vanished(&self) -> bool {
        let is_off = |state: String| state == "0\n";
        matches!(self.kind, EventKind::Single)
            && self.live().next().is_some()
            && self
                .instance
                .read(&self.name.file("enable"))
                .map_or(true, is_off)
    }

    /// Forgets an event that has vanished, and returns its probes.
    pub fn abandon(&mut self) -> Vec<ProbeId> {
        let probes = self.live().map(|site| site.probe).collect();
        self.sites.iter_mut().for_each(|site| site.is_live = false);
        (self.trigger, self.is_enabled) = (None, false);
        probes
    }

    /// Whether its records have [`ID_FIELD`].
    fn is_numbered(&self) -> bool {
        matches!(self.kind, EventKind::Kprobes | EventKind::Uprobes) && self.sites.len() > 1
    }

    /// The first `apply`, with its twin's.
    pub fn arm(&mut self, has_triggers: bool, own: &[u32]) -> Result<()> {
        self.apply(has_triggers, own)?;
        if let Some(twin) = &mut self.twin {
            twin.event.apply(has_triggers, own)?;
            self.read_tallies()?;
        }
        self.twin.iter_mut().for_each(|twin| twin.zero());
        Ok(())
    }

    /// Makes the event's switch, filter and trigger fit its live sites. Hits by `own` threads are not tallied.
    pub fn apply(&mut self, has_triggers: bool, own: &[u32]) -> Result<()> {
        let recording = || self.live().filter(|site| site.records);
        let filter = self.wanted_filter();
        let enable = recording().next().is_some();
        // Hits that a filter rejects still cost time, and only a profile keeps a count of them.
        let hides_hits = filter.is_some() && self.kind.profile().is_none();
        let is_compared = enable && self.twin.is_some();
        let tally =
            has_triggers && (hides_hits || is_compared || self.live().any(|site| !site.records));

        if enable && filter != self.filter {
            // A filter that the kernel rejects leaves none, which only passes more.
            let _ = self.instance.set_filter(&self.name, filter.as_deref());
            self.filter = filter;
        }
        if let Some(trigger) = self.trigger.take_if(|_| !tally) {
            self.instance.set_trigger(&self.name, &trigger, false)?;
        } else if tally && self.trigger.is_none() {
            let others = filter::excluding(own, !matches!(self.kind, EventKind::Uprobes));
            let condition = others.map(|others| format!(" if {others}"));
            let trigger = self.histogram() + &condition.unwrap_or_default();
            self.instance.set_trigger(&self.name, &trigger, true)?;
            self.trigger = Some(trigger);
        }
        if enable != self.is_enabled {
            self.instance.enable(&self.name, enable)?;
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
            .filter(|_| self.is_numbered())
            .map(|site| format!("{ID_FIELD} != {}", site.probe.0));
        filter::all(filter::any(filters).into_iter().chain(muted))
    }

    /// Takes off the chosen sites. Read the counters first: a site's stop with it.
    pub fn remove(&mut self, chosen: &dyn Fn(ProbeId) -> bool) -> Result<()> {
        if let Some(twin) = &mut self.twin {
            twin.event.remove(chosen)?;
        }
        for site in &mut self.sites {
            site.is_live &= !chosen(site.probe);
        }
        self.apply(self.trigger.is_some(), &[])
    }

    fn histogram(&self) -> String {
        match &self.kind {
            EventKind::Fprobe(functions) => format!(
                "hist:keys={ADDRESS_FIELD}:size={}",
                functions.len().max(128)
            ),
            _ if self.is_numbered() => {
                // A key can take more than one row.
                let rows = (4 * self.sites.len()).max(128);
                format!("hist:keys={ID_FIELD}:size={rows}")
            }
            _ => "hist:keys=common_type:size=128".into(),
        }
    }

    pub fn read_tallies(&mut self) -> Result<()> {
        if self.trigger.is_none() {
            return Ok(());
        }
        let Some(mut twin) = self.twin.take() else {
            return self.read_own_tallies().map(drop);
        };
        let compared = twin.compare(|| self.read_own_tallies());
        self.twin = Some(twin);
        compared
    }

    /// Returns their sum.
    pub fn read_own_tallies(&mut self) -> Result<u64> {
        let text = self.instance.read(&self.name.file("hist"))?;
        let owner = |key: u64| match &self.kind {
            EventKind::Fprobe(functions) => function_at(functions, key),
            _ => self.is_numbered().then_some(ProbeId(key as u32)),
        };
        // Two CPUs that add the same key at once can each get a row.
        let mut totals: HashMap<Option<ProbeId>, u64> = HashMap::default();
        for (key, count) in hist::rows(&text) {
            *totals.entry(owner(key)).or_default() += count;
        }
        let is_keyed = self.is_numbered() || matches!(self.kind, EventKind::Fprobe(_));
        match is_keyed {
            true => self.untallied.end = hist::dropped(&text),
            false => *totals.entry(None).or_default() += hist::dropped(&text),
        }
        for site in self.sites.iter_mut().filter(|site| site.is_live) {
            let key = is_keyed.then_some(site.probe);
            site.tally.end = totals.get(&key).copied().unwrap_or(0);
        }
        Ok(self.untallied.end + self.sites.iter().map(|site| site.tally.end).sum::<u64>())
    }
}
