//! Sends each event where its probe asked: through the filter, then to the recipe or into a tally.

use anyhow::Result;
use probebox_diagnostic::refused;
use probebox_output::Group;

use crate::event::batch::{Batch, Datum, Head, Row};
use crate::event::fallback::Fallbacks;
use crate::event::shown::{Cell, Event};
use crate::event::tally::Tally;
use crate::event::tap::{Selector, Tap};
use crate::filter::EventFilter;
use crate::request::spec::Spec;

const MAX_UNFINISHED: usize = 1000;

#[derive(Default)]
pub(crate) struct Router {
    /// The streamed events that the recipe is about to get. An event is built on its end, and
    /// `route` takes it off again unless it belongs there.
    pub batch: Batch,
    /// Events that passed their filter.
    pub hits: u64,
    routes: Vec<Route>,
    sinks: Vec<Sink>,
    tally_bytes: usize,
    fallbacks: Fallbacks,
}

struct Route {
    tap: Tap,
    condition: Vec<Selector>,
    keys: Vec<Selector>,
    measure: Option<Selector>,
}

impl Route {
    #[inline]
    fn passes(&self, sink: &Sink, row: Row<'_>) -> bool {
        let get = |field: usize| self.tap.get(row, self.condition[field]);
        sink.condition.as_ref().is_none_or(|it| it.holds(get))
    }
}

struct Sink {
    condition: Option<EventFilter>,
    tallies: Option<Tallies>,
    removed: bool,
    unfinished: Batch,
}

#[derive(Default)]
struct Tallies {
    /// What came since the recipe last looked; a recording stores these steps.
    fresh: Tally,
    settled: Tally,
}

impl Router {
    pub fn next_probe(&self) -> u32 {
        self.sinks.len() as u32
    }

    pub fn next_tap(&self) -> u32 {
        self.routes.len() as u32
    }

    pub fn add(&mut self, spec: &Spec, taps: Vec<Tap>) {
        self.fallbacks.add(self.next_probe(), &spec.request);
        let tally = spec.request.tally.as_ref();
        for tap in taps {
            let select = |names: &[String]| names.iter().map(|name| tap.selector(name)).collect();
            self.routes.push(Route {
                condition: select(
                    spec.condition
                        .as_ref()
                        .map_or(&[], |condition| &condition.fields),
                ),
                keys: select(tally.map_or(&[], |tally| &tally.keys)),
                measure: tally.and_then(|tally| Some(tap.selector(tally.measure.as_ref()?))),
                tap,
            });
        }
        self.sinks.push(Sink {
            condition: spec.condition.clone(),
            tallies: tally.map(|_| Tallies::default()),
            removed: false,
            unfinished: Batch::default(),
        });
    }

    pub fn is_armed(&self, probe: u32) -> bool {
        self.sinks
            .get(probe as usize)
            .is_some_and(|sink| !sink.removed)
    }

    pub fn remove(&mut self, probe: u32) {
        let sink = &mut self.sinks[probe as usize];
        (sink.removed, sink.condition) = (true, None);
    }

    /// Whether every event of a tap goes to the recipe.
    pub fn streams_all(&self, tap: u32) -> bool {
        let sink = &self.sinks[self.tap(tap).probe as usize];
        sink.condition.is_none() && sink.tallies.is_none() && !sink.removed
    }

    /// Takes events that all go to the recipe, in exchange for the empty batch.
    pub fn swap_batch(&mut self, events: &mut Batch) {
        self.hits += events.len() as u64;
        std::mem::swap(&mut self.batch, events);
    }

    /// Deals with the last event of the batch, which stands for `count` like it.
    pub fn route(&mut self, count: u64) {
        let tap_of = |tap: u32| &self.routes[tap as usize].tap;
        if self.fallbacks.take(&mut self.batch, tap_of) {
            return;
        }
        let last = self.batch.len() - 1;
        let row = self.batch.row(last);
        let route = &self.routes[row.head().tap as usize];
        let sink = &mut self.sinks[route.tap.probe as usize];
        let get = |selector: Selector| route.tap.get(row, selector);
        if !sink.removed && route.passes(sink, row) {
            self.hits += count;
            let Some(Tallies { fresh, .. }) = &mut sink.tallies else {
                return;
            };
            let measure = route.measure.map(|selector| get(selector).quantity());
            if measure != Some(None) {
                let measure = measure
                    .flatten()
                    .map(|value| i64::try_from(value).unwrap_or(i64::MAX));
                let before = fresh.bytes();
                fresh.add(
                    route.keys.iter().map(|&key| Cell::from(get(key))),
                    count,
                    measure,
                );
                self.tally_bytes += fresh.bytes() - before;
            }
        }
        self.batch.truncate(last);
    }

    /// Takes the last event off the batch, and says whether it passes its filter.
    pub fn test_last(&mut self) -> bool {
        let last = self.batch.len() - 1;
        let row = self.batch.row(last);
        let route = &self.routes[row.head().tap as usize];
        let passes = route.passes(&self.sinks[route.tap.probe as usize], row);
        self.batch.truncate(last);
        passes
    }

    /// Moves the last event of the batch to its probe's list of calls that are still running.
    pub fn keep_unfinished(&mut self) {
        let last = self.batch.len() - 1;
        let row = self.batch.row(last);
        let sink = &mut self.sinks[self.routes[row.head().tap as usize].tap.probe as usize];
        if !sink.removed && sink.unfinished.len() < MAX_UNFINISHED {
            sink.unfinished.add(row.head(), row.comm(), row.data());
        }
        self.batch.truncate(last);
    }

    /// The oldest calls of a paired probe that were running when the run ended, the oldest first.
    pub fn take_unfinished(&mut self, probe: u32) -> Batch {
        std::mem::take(&mut self.sinks[probe as usize].unfinished)
    }

    /// Adds hits that the kernel counted.
    pub fn route_total(&mut self, tap: u32, count: u64) {
        if count > 0 {
            self.batch.begin(
                Head {
                    tap,
                    ..Head::default()
                },
                "",
            );
            self.route(count);
        }
    }

    pub fn check_memory(&self, limit: u64) -> Result<()> {
        if self.tally_bytes as u64 <= limit {
            return Ok(());
        }
        Err(refused(format!(
            "the recipe's tallies outgrew the memory limit of {} MiB\nhelp: count by fewer distinct keys, or raise --max-memory",
            limit >> 20
        ))
        .into())
    }

    pub fn is_tally(&self, probe: u32) -> bool {
        self.sinks
            .get(probe as usize)
            .is_some_and(|sink| sink.tallies.is_some())
    }

    fn change_tallies<T: Default>(
        &mut self,
        probe: u32,
        change: impl FnOnce(&mut Tallies) -> T,
    ) -> T {
        let Some(tallies) = &mut self.sinks[probe as usize].tallies else {
            return T::default();
        };
        self.tally_bytes -= tallies.fresh.bytes() + tallies.settled.bytes();
        let result = change(tallies);
        self.tally_bytes += tallies.fresh.bytes() + tallies.settled.bytes();
        result
    }

    /// What a tally gained since the last call.
    pub fn take_fresh(&mut self, probe: u32) -> Vec<Group> {
        self.change_tallies(probe, |tallies| std::mem::take(&mut tallies.fresh).groups())
    }

    pub fn settle(&mut self, probe: u32, groups: &[Group]) {
        self.change_tallies(probe, |tallies| {
            groups.iter().for_each(|group| tallies.settled.merge(group))
        });
    }

    pub fn groups(&mut self, probe: u32, take: bool) -> Vec<Group> {
        self.change_tallies(probe, |tallies| match take {
            true => std::mem::take(&mut tallies.settled).groups(),
            false => tallies.settled.groups(),
        })
    }

    pub fn tap(&self, tap: u32) -> &Tap {
        &self.routes[tap as usize].tap
    }

    pub fn event(&self, position: usize) -> Event<'_> {
        let row = self.batch.row(position);
        Event::new(self.tap(row.head().tap), row)
    }

    /// One field of every event in the batch, unless no probe has a field of that name.
    pub fn column<'a, T>(&'a self, name: &str, convert: impl Fn(Datum<'a>) -> T) -> Option<Vec<T>> {
        let (mut exists, mut last) = (false, None);
        let common = Selector::common(name);
        let mut column = Vec::with_capacity(self.batch.len());
        for row in self.batch.rows() {
            let id = row.head().tap;
            let (_, tap, selector) = match last {
                Some(known @ (same, _, _)) if same == id => known,
                _ => {
                    let tap = self.tap(id);
                    let selector = common.unwrap_or_else(|| tap.selector(name));
                    exists |= selector != Selector::Absent;
                    *last.insert((id, tap, selector))
                }
            };
            column.push(convert(tap.get(row, selector)));
        }
        let elsewhere = || {
            self.routes
                .iter()
                .any(|route| route.tap.selector(name) != Selector::Absent)
        };
        (exists || elsewhere()).then_some(column)
    }
}
