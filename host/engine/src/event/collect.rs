//! Makes events of the kernel's hits.

use probebox_debuginfo::Target;
use probebox_tracefs::{Hit, Value as Raw};

use crate::event::batch::{Batch, Datum, Head, Kind};
use crate::event::decode::Decoder;
use crate::event::kernel_stack::KernelStacks;
use crate::event::pairing::{Frame, Pairing, Thread};
use crate::event::router::Router;
use crate::program::Programs;
use crate::request::check::{Checked, Origin};

pub(crate) struct Collector<'a> {
    decoder: Decoder<'a>,
    stacks: KernelStacks<'a>,
    programs: &'a Programs,
    /// Each open call keeps its entry's values, as a batch of one event.
    pairing: Pairing<Batch>,
    spare: Vec<Batch>,
    /// The kernel's time at which the run's is zero.
    pub zero_ns: u64,
}

impl<'a> Collector<'a> {
    pub fn new(target: &'a Target, programs: &'a Programs) -> Self {
        Self {
            decoder: Decoder::new(target),
            stacks: KernelStacks::new(target),
            programs,
            pairing: Pairing::default(),
            spare: Vec::new(),
            zero_ns: 0,
        }
    }

    /// Calls that were entered, and forgotten before they returned.
    pub fn dropped(&self) -> u64 {
        self.pairing.dropped
    }

    /// Whether an address has been masked since the last call.
    pub fn take_made_token(&mut self) -> bool {
        std::mem::take(&mut self.decoder.made_token)
    }

    pub fn take(
        &mut self,
        hit: &Hit<'_>,
        tap: u32,
        checked: &Checked,
        at_exit: bool,
        router: &mut Router,
    ) {
        if checked.file().is_some() && self.programs.is_parser(hit) {
            return;
        }
        let time_ns = hit.time_ns.saturating_sub(self.zero_ns);
        let head = Head {
            tap,
            time_ns,
            cpu: hit.cpu,
            pid: hit.pid,
            tid: hit.tid,
        };
        if checked.exit().is_none() {
            self.decode(hit, head, checked, &mut router.batch);
            return router.route(1);
        }
        let Some(Raw::Int(stack_pointer)) = hit.value(checked.fetches(at_exit).count()) else {
            return;
        };
        let thread = Thread::new(router.tap(tap).probe, hit.tid, hit.cpu);
        if !at_exit {
            let mut saved = self.spare.pop().unwrap_or_default();
            self.decode(hit, head, checked, &mut saved);
            return self.pairing.enter(
                thread,
                Frame {
                    tap,
                    time_ns: hit.time_ns,
                    stack_pointer,
                    saved,
                },
            );
        }
        let Some((mut entry, depth)) = self.pairing.leave(thread, tap, stack_pointer) else {
            return;
        };
        // Across a loss, this may be the return of a later call whose entry was lost.
        if entry.time_ns > hit.gap_until_ns {
            router.batch.begin(head, hit.comm);
            let mut reads = 0..;
            for ((_, origin), at_entry) in checked.slots().iter().zip(entry.saved.row(0).data()) {
                let unsigned = |number| Datum::number(Kind::Unsigned, number);
                match origin {
                    Origin::Fetch(fetch) if fetch.at_exit => {
                        self.decoder.value(
                            fetch,
                            reads.next().and_then(|read| hit.value(read)),
                            &mut router.batch,
                        );
                    }
                    Origin::Duration => router
                        .batch
                        .push(unsigned(hit.time_ns.saturating_sub(entry.time_ns))),
                    Origin::Depth => router.batch.push(unsigned(depth as u64)),
                    _ => router.batch.push(at_entry),
                }
            }
            router.route(1);
        }
        entry.saved.clear();
        self.spare.push(entry.saved);
    }

    /// Adds the event to `batch`, with null for what only a return can tell.
    fn decode(&mut self, hit: &Hit<'_>, head: Head, checked: &Checked, batch: &mut Batch) {
        batch.begin(head, hit.comm);
        let mut reads = 0..;
        for (_, origin) in checked.slots() {
            match origin {
                Origin::Fetch(fetch) if !fetch.at_exit => {
                    self.decoder
                        .value(fetch, reads.next().and_then(|read| hit.value(read)), batch);
                }
                Origin::Comm => batch.push(Datum::text(Kind::Text, hit.comm)),
                Origin::Callers if checked.file().is_some() => {
                    let stack = self.programs.stack(hit, checked.site());
                    batch.push(
                        stack
                            .as_ref()
                            .map_or(Datum::NULL, |it| Datum::text(Kind::Stack, it)),
                    );
                }
                Origin::Callers => batch.push(self.stacks.name(checked.site(), hit.stack)),
                _ => batch.push(Datum::NULL),
            }
        }
    }
}
