//! Makes events of the kernel's hits.

mod unpaired;

use foldhash::HashMap;
use probebox_debuginfo::Target;
use probebox_probe::Half;
use probebox_process::Programs;
use probebox_tracefs::{Hit, Value as Raw};

use crate::event::batch::{Batch, Datum, Head, Kind};
use crate::event::decode::Decoder;
use crate::event::kernel_stack::KernelStacks;
use crate::event::pairing::{Call, Frame, Pairing, Thread};
use crate::event::router::Router;
use crate::request::check::{Checked, Origin};
use unpaired::Unpaired;
pub(crate) use unpaired::{Ending, Settled};

pub(crate) struct Collector<'a> {
    decoder: Decoder<'a>,
    stacks: KernelStacks<'a>,
    programs: &'a Programs,
    /// Each open call keeps its entry's values, as a batch of one event.
    pairing: Pairing<Batch>,
    spare: Vec<Batch>,
    /// By tap.
    unpaired: HashMap<u32, Unpaired>,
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
            unpaired: HashMap::default(),
            zero_ns: 0,
        }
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
        half: Option<Half>,
        router: &mut Router,
    ) {
        if checked.file().is_some() && self.programs.is_parser(hit.pid, hit.comm) {
            return;
        }
        let head = Head {
            tap,
            time_ns: hit.time_ns.saturating_sub(self.zero_ns),
            cpu: hit.cpu,
            pid: hit.pid,
            tid: hit.tid,
        };
        let Some(half) = half else {
            self.decode(hit, head, checked, None, &mut router.batch);
            return router.route(1);
        };
        let reads = match (checked.exit(), half) {
            (Some(_), _) => checked.fetches(half == Half::Return).count(),
            (None, Half::Entry) => 0,
            (None, Half::Return) => checked.fetches(false).count(),
        };
        let Some(Raw::Int(stack_pointer)) = hit.value(reads) else {
            return;
        };
        let frame = Frame {
            tap,
            pid: hit.pid,
            stack_pointer,
            in_program: checked.file().is_some(),
            return_address: match hit.value(reads + 1) {
                Some(Raw::Int(address)) => address,
                _ => 0,
            },
        };
        match half {
            Half::Entry => self.enter(hit, head, frame, checked, router),
            Half::Return => self.leave(hit, head, frame, checked, router),
        }
    }

    fn enter(
        &mut self,
        hit: &Hit<'_>,
        head: Head,
        frame: Frame,
        checked: &Checked,
        router: &mut Router,
    ) {
        let thread = Thread::new(router.tap(head.tap).probe, hit.tid, hit.cpu);
        let mut saved = self.spare.pop().unwrap_or_default();
        let stack = (!hit.stack.is_empty()).then(|| {
            let outer = self
                .pairing
                .innermost(thread)
                .and_then(|call| stack_of(&call.saved));
            self.stacks
                .at_entry(checked.site(), hit.stack, outer.map(|it| it.text))
        });
        if checked.exit().is_some() {
            let stack = stack.map(|it| it.text.to_owned());
            let stack = stack.as_deref().map(|it| Datum::text(Kind::Stack, it));
            self.decode(hit, head, checked, stack, &mut saved);
        } else {
            saved.begin(head, "");
            stack.into_iter().for_each(|stack| saved.push(stack));
        }
        if let Some(over) = self.pairing.enter(thread, frame, hit.stamp_ns, saved) {
            let is_wanted =
                self.is_unfinished(&over, checked, hit.gaps.returns, hit.stamp_ns, router);
            self.unpaired_of(&over).left += u64::from(is_wanted);
            self.recycle(over);
        }
    }

    fn leave(
        &mut self,
        hit: &Hit<'_>,
        head: Head,
        frame: Frame,
        checked: &Checked,
        router: &mut Router,
    ) {
        let Some(call) = self.pairing.leave(frame) else {
            return;
        };
        if call.stamp_ns <= hit.gaps.hits {
            // This may be the return of a later call, whose entry was lost.
            self.unpaired_of(&call).lost += 1;
        } else {
            if checked.exit().is_some() {
                router.batch.begin(head, hit.comm);
                self.push_call(&call, checked, Some(hit), hit.stamp_ns, &mut router.batch);
            } else {
                self.decode(hit, head, checked, stack_of(&call.saved), &mut router.batch);
            }
            router.route(1);
        }
        self.recycle(call);
    }

    fn recycle(&mut self, mut call: Call<Batch>) {
        call.saved.clear();
        self.spare.push(call.saved);
    }

    /// Adds the values of a paired call, which has lasted until `end_ns`, to an event that has been begun.
    fn push_call(
        &mut self,
        call: &Call<Batch>,
        checked: &Checked,
        exit: Option<&Hit<'_>>,
        end_ns: u64,
        batch: &mut Batch,
    ) {
        let unsigned = |number| Datum::number(Kind::Unsigned, number);
        let mut reads = 0..;
        for ((_, origin), at_entry) in checked.slots().iter().zip(call.saved.row(0).data()) {
            match origin {
                Origin::Fetch(fetch) if fetch.at_exit => {
                    let raw = reads.next().and_then(|read| exit?.value(read));
                    self.decoder.value(fetch, raw, batch);
                }
                Origin::Duration => batch.push(unsigned(end_ns.saturating_sub(call.stamp_ns))),
                Origin::Depth => batch.push(unsigned(call.depth as u64)),
                _ => batch.push(at_entry),
            }
        }
    }

    /// Adds the event to `batch`, with null for what only a return can tell. `stack` stands in for the hit's own.
    fn decode(
        &mut self,
        hit: &Hit<'_>,
        head: Head,
        checked: &Checked,
        stack: Option<Datum<'_>>,
        batch: &mut Batch,
    ) {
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
                    let stack = hit.user_stack().and_then(|stack| {
                        self.programs
                            .stack(hit.pid, hit.time_ns, stack, checked.site())
                    });
                    batch.push(
                        stack
                            .as_ref()
                            .map_or(Datum::NULL, |it| Datum::text(Kind::Stack, it)),
                    );
                }
                Origin::Callers => {
                    batch.push(stack.unwrap_or_else(|| self.stacks.at(checked.site(), hit.stack)))
                }
                _ => batch.push(Datum::NULL),
            }
        }
    }
}

fn stack_of(saved: &Batch) -> Option<Datum<'_>> {
    saved.row(0).data().find(|datum| datum.kind == Kind::Stack)
}
