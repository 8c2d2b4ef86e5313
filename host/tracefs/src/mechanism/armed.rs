//! All that a run has armed, and the readings of the kernel's counters for it.

use anyhow::Result;
use cranelift_entity::SecondaryMap;
use foldhash::HashMap;
use probebox_probe::ProbeId;

use crate::fs::mount::{self, Tracefs};
use crate::mechanism::event::{EventKind, EventSite, TraceEvent};
use crate::mechanism::ftrace::FunctionTracer;
use crate::mechanism::kprobe::kprobe_row;
use crate::mechanism::uprobe::uprobe_row;

/// Everything that is armed.
#[derive(Default)]
pub(crate) struct Armed {
    pub events: Vec<TraceEvent>,
    pub tracer: Option<FunctionTracer>,
    /// Recording has stopped, and the counters keep their values from then.
    pub is_frozen: bool,
    /// The records that have been decoded so far.
    pub seen: SecondaryMap<ProbeId, u64>,
}

impl Armed {
    pub fn sites(&self) -> impl Iterator<Item = &EventSite> {
        self.events.iter().flat_map(|event| &event.sites)
    }

    pub fn read_tallies(&mut self) -> Result<()> {
        if self.is_frozen {
            return Ok(());
        }
        self.events
            .iter_mut()
            .try_for_each(TraceEvent::read_tallies)
    }

    pub fn read_profile(&mut self, tracefs: &Tracefs) -> Result<()> {
        self.read_rows(tracefs, &EventKind::Kprobes, kprobe_row)?;
        self.read_rows(tracefs, &EventKind::Uprobes, uprobe_row)
    }

    /// A profile has a row for each definition, in order.
    fn read_rows(
        &mut self,
        tracefs: &Tracefs,
        kind: &EventKind,
        parse: fn(&str) -> Option<ProfileRow<'_>>,
    ) -> Result<()> {
        let is_open = |event: &&mut TraceEvent| {
            event.kind.profile() == kind.profile() && event.live().next().is_some()
        };
        let mut unread: Vec<&mut TraceEvent> = self.events.iter_mut().filter(is_open).collect();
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

    pub fn read_counters(&mut self, tracefs: &Tracefs) -> Result<()> {
        self.read_tallies()?;
        self.read_profile(tracefs)
    }

    /// Counters run whether or not the instance is recording, so what they hold by then is set aside.
    pub fn zero_counters(&mut self) {
        for site in self.events.iter_mut().flat_map(|event| &mut event.sites) {
            for counter in [&mut site.tally, &mut site.calls, &mut site.missed] {
                counter.start = counter.end;
            }
        }
        for event in &mut self.events {
            event.untallied.start = event.untallied.end;
            event.twin.iter_mut().for_each(|twin| twin.zero());
        }
    }

    /// The hits that were too large to record, or that a trigger failed to count.
    pub fn dropped(&self) -> u64 {
        let of_event = |event: &TraceEvent| {
            let is_tally = event.sites.iter().any(|site| !site.records);
            let untallied = event.untallied.end.saturating_sub(event.untallied.start);
            event.twin.as_ref().map_or(0, |twin| twin.dropped()) + untallied * u64::from(is_tally)
        };
        self.events.iter().map(of_event).sum()
    }
}

/// An event's name, with one site's hits and misses.
pub(super) type ProfileRow<'a> = (&'a str, (u64, u64));
