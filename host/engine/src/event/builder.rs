//! Fills in an event's fields from a hit.

use probebox_debuginfo::Target;
use probebox_probe::Hit;
use probebox_process::Programs;

use crate::event::batch::{Datum, DatumKind, EventBatch, EventHead};
use crate::event::decode::ValueDecoder;
use crate::event::kernel_stack::KernelStacks;
use crate::event::pairing::OpenCall;
use crate::request::check::{Checked, FieldOrigin};

pub(super) struct EventBuilder<'a> {
    pub decoder: ValueDecoder<'a>,
    pub stacks: KernelStacks<'a>,
    pub programs: &'a Programs,
}

impl<'a> EventBuilder<'a> {
    pub fn new(target: &'a Target, programs: &'a Programs) -> Self {
        Self {
            decoder: ValueDecoder::new(target),
            stacks: KernelStacks::new(target),
            programs,
        }
    }

    /// Adds the event to `batch`, with null for what only a return can tell. `entered` is the stack at
    /// the entry of the call that the hit is in, which stands in for what the hit's own lacks.
    pub fn push_hit(
        &mut self,
        hit: &Hit<'_>,
        head: EventHead,
        checked: &Checked,
        entered: Option<Datum<'_>>,
        batch: &mut EventBatch,
    ) {
        batch.begin(head, hit.comm);
        let (site, mut reads) = (checked.site(), 0..);
        for (_, origin) in checked.slots() {
            match origin {
                FieldOrigin::Fetch(fetch) if !fetch.at_exit => {
                    let raw = reads.next().and_then(|read| hit.value(read));
                    self.decoder.value(fetch, raw, batch);
                }
                FieldOrigin::Comm => batch.push(Datum::text(DatumKind::Text, hit.comm)),
                FieldOrigin::Callers if checked.file().is_some() => {
                    let unwind = |stack| self.programs.stack(hit.pid, hit.time_ns, stack, site);
                    let stack = hit.user_stack.and_then(unwind);
                    batch.push(
                        stack
                            .as_ref()
                            .map_or(Datum::NULL, |it| Datum::text(DatumKind::Stack, it)),
                    );
                }
                FieldOrigin::Callers => batch.push(match entered {
                    Some(stack) if hit.stack.is_empty() => stack,
                    Some(outer) => self.stacks.at_entry(site, hit.stack, Some(outer.text)),
                    None => self.stacks.at(site, hit.stack),
                }),
                _ => batch.push(Datum::NULL),
            }
        }
    }

    /// Adds the values of a paired call, which has lasted until `end_ns`, to an event that has been begun.
    pub fn push_call(
        &mut self,
        call: &OpenCall<EventBatch>,
        checked: &Checked,
        exit: Option<&Hit<'_>>,
        end_ns: u64,
        batch: &mut EventBatch,
    ) {
        let unsigned = |number| Datum::number(DatumKind::Unsigned, number);
        let mut reads = 0..;
        for ((_, origin), at_entry) in checked.slots().iter().zip(call.saved.row(0).data()) {
            match origin {
                FieldOrigin::Fetch(fetch) if fetch.at_exit => {
                    let raw = reads.next().and_then(|read| exit?.value(read));
                    self.decoder.value(fetch, raw, batch);
                }
                FieldOrigin::Duration => batch.push(unsigned(end_ns.saturating_sub(call.stamp_ns))),
                FieldOrigin::Depth => batch.push(unsigned(call.depth as u64)),
                _ => batch.push(at_entry),
            }
        }
    }
}
