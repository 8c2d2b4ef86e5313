//! Fills a paired call's null values from a hit that came during the call.
//!
//! This comes before the call's filter, so neither a recipe nor a recording gets the inner hit of
//! a call that the filter excludes.

use foldhash::HashMap;
use probebox_sandbox::protocol::Request;

use crate::event::batch::{Batch, Kind, Row};
use crate::event::tap::{DURATION, Tap};

/// A hit outside any call is never claimed, so the oldest make way.
const MAX_HITS_OF_THREAD: usize = 8;
const MAX_THREADS: usize = 8192;

#[derive(Default)]
pub(crate) struct Fallbacks {
    roles: HashMap<u32, Role>,
    /// By probe and thread, oldest first. Each hit is a batch of one event.
    waiting: HashMap<(u32, u32), Vec<Batch>>,
}

#[derive(Clone, Copy)]
enum Role {
    StandsBy,
    FillsFrom(u32),
}

fn time(hit: &Batch) -> u64 {
    hit.row(0).head().time_ns
}

fn copy(row: Row<'_>) -> Batch {
    let mut hit = Batch::default();
    hit.add(row.head(), row.comm(), row.data());
    hit
}

impl Fallbacks {
    pub fn add(&mut self, probe: u32, request: &Request) {
        let role = (request.stands_by.then_some(Role::StandsBy))
            .or(request.fills_from.map(Role::FillsFrom));
        self.roles.extend(role.map(|role| (probe, role)));
    }

    /// Keeps or fills the batch's last event. Returns whether it has left the batch.
    #[inline]
    pub fn take<'t>(&mut self, batch: &mut Batch, tap_of: impl Fn(u32) -> &'t Tap) -> bool {
        if self.roles.is_empty() {
            return false;
        }
        let last = batch.len() - 1;
        let row = batch.row(last);
        let tap = tap_of(row.head().tap);
        match self.roles.get(&tap.probe) {
            Some(Role::StandsBy) => {
                self.keep(tap.probe, row);
                batch.truncate(last);
                return true;
            }
            Some(&Role::FillsFrom(probe)) => {
                if let Some(inner) = self.claim(probe, tap, row) {
                    let (call, inner) = (copy(row), inner.row(0));
                    let (call, inner_tap) = (call.row(0), tap_of(inner.head().tap));
                    let data =
                        call.data()
                            .zip(&tap.fields)
                            .map(|(datum, field)| match datum.kind {
                                Kind::Null => inner_tap.get(inner, inner_tap.selector(&field.name)),
                                _ => datum,
                            });
                    batch.truncate(last);
                    batch.add(call.head(), call.comm(), data);
                }
            }
            None => {}
        }
        false
    }

    fn keep(&mut self, probe: u32, hit: Row<'_>) {
        // Every CPU's idle task has the id 0, so their hits cannot be told apart.
        if hit.head().tid == 0 {
            return;
        }
        if self.waiting.len() == MAX_THREADS {
            let newest = |hits: &Vec<Batch>| hits.last().map_or(0, time);
            let mut times: Vec<_> = self.waiting.values().map(newest).collect();
            let median = *times.select_nth_unstable(MAX_THREADS / 2).1;
            self.waiting.retain(|_, hits| newest(hits) > median);
        }
        let hits = self.waiting.entry((probe, hit.head().tid)).or_default();
        if hits.len() == MAX_HITS_OF_THREAD {
            hits.remove(0);
        }
        hits.push(copy(hit));
    }

    /// The first hit during a call.
    fn claim(&mut self, probe: u32, tap: &Tap, call: Row<'_>) -> Option<Batch> {
        let duration = tap.get(call, tap.selector(DURATION)).number;
        let began = call.head().time_ns.saturating_sub(duration);
        let hits = self.waiting.remove(&(probe, call.head().tid))?;
        hits.into_iter().find(|hit| time(hit) >= began)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::batch::{Datum, Head};
    use crate::event::tap::Field;

    #[test]
    fn a_null_is_filled_by_the_first_hit_of_the_same_thread_during_the_call() {
        let tap = |probe, names: &[&str]| Tap {
            probe,
            site: 0,
            function: String::new(),
            module: String::new(),
            returns: false,
            fields: Vec::from_iter(names.iter().map(|&name| Field {
                name: name.into(),
                expression: name.into(),
                shown: true,
            })),
        };
        let taps = [tap(0, &["path"]), tap(1, &["path", DURATION])];
        let mut fallbacks = Fallbacks::default();
        fallbacks.add(
            0,
            &Request {
                stands_by: true,
                ..Request::default()
            },
        );
        fallbacks.add(
            1,
            &Request {
                fills_from: Some(0),
                ..Request::default()
            },
        );

        let mut batch = Batch::default();
        // Each call has taken 10 ns.
        for (tap, tid, time_ns, path) in [
            (0, 1, 5, Some("too early")),
            (0, 2, 11, Some("another thread's")),
            (0, 1, 12, Some("first")),
            (0, 1, 13, Some("second")),
            (1, 1, 20, None),
            (1, 2, 20, Some("its own")),
            (1, 1, 21, None),
        ] {
            let path = path.map_or(Datum::NULL, |path| Datum::text(Kind::Text, path));
            let data = [path, Datum::number(Kind::Unsigned, 10)];
            let head = Head {
                tap,
                tid,
                time_ns,
                ..Head::default()
            };
            batch.add(head, "", data.into_iter().take(1 + tap as usize));
            assert_eq!(
                fallbacks.take(&mut batch, |tap| &taps[tap as usize]),
                tap == 0
            );
        }
        let paths: Vec<_> = batch.rows().map(|row| row.datum(0).text).collect();
        assert_eq!(paths, ["first", "its own", ""]);
    }
}
