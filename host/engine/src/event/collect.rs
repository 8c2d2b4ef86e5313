//! Makes events of the kernel's hits.

mod unpaired;

use foldhash::HashMap;
use probebox_debuginfo::Target;
use probebox_probe::{Hit, Pairing, RawValue};
use probebox_process::Programs;

use crate::event::batch::{Datum, DatumKind, EventBatch, EventHead};
use crate::event::builder::EventBuilder;
use crate::event::pairing::{CallFrame, CallNest, OpenCall, OpenCalls};
use crate::event::router::Router;
use crate::ids::AttachmentId;
use crate::request::check::Checked;
use crate::request::probes::ProbeUse;
use unpaired::Unpaired;
pub(crate) use unpaired::{Ending, Settled};

pub(crate) struct Collector<'a> {
    builder: EventBuilder<'a>,
    /// Each keeps its entry's values, as a batch of one event.
    calls: OpenCalls<EventBatch>,
    spare: Vec<EventBatch>,
    unpaired: HashMap<AttachmentId, Unpaired>,
    /// The kernel's time at which the run's is zero.
    pub zero_ns: u64,
}

impl<'a> Collector<'a> {
    pub fn new(target: &'a Target, programs: &'a Programs) -> Self {
        Self {
            builder: EventBuilder::new(target, programs),
            calls: OpenCalls::default(),
            spare: Vec::new(),
            unpaired: HashMap::default(),
            zero_ns: 0,
        }
    }

    /// Whether an address has been masked since the last call.
    pub fn take_made_token(&mut self) -> bool {
        std::mem::take(&mut self.builder.decoder.made_token)
    }

    /// Says whether the hit made an event that was wanted.
    pub fn take(
        &mut self,
        hit: &Hit<'_>,
        probe: &ProbeUse,
        attachment: AttachmentId,
        checked: &Checked,
        router: &mut Router,
    ) -> bool {
        let in_program = checked.file().is_some();
        if in_program && self.builder.programs.is_parser(hit.pid, hit.comm) {
            return false;
        }
        let head = EventHead {
            attachment,
            time_ns: hit.time_ns.saturating_sub(self.zero_ns),
            cpu: hit.cpu,
            pid: hit.pid,
            tid: hit.tid,
        };
        let Some(pairing) = probe.pairing else {
            self.builder
                .push_hit(hit, head, checked, None, &mut router.batch);
            return router.route(hit.count.into());
        };
        let word = |read| match hit.value(read) {
            Some(RawValue::Int(word)) => Some(word),
            _ => None,
        };
        let Some(stack_pointer) = word(probe.frame_read) else {
            return false;
        };
        let frame = CallFrame {
            attachment,
            pid: hit.pid,
            stack_pointer,
            in_program,
            return_address: word(probe.frame_read + 1).unwrap_or(0),
        };
        if pairing == Pairing::Entry {
            self.enter(hit, head, frame, checked, router);
            return false;
        }
        let Some(call) = self.calls.leave(frame) else {
            return false;
        };
        // After a gap this may be the return of a later call, whose entry was lost.
        let is_sure = call.stamp_ns > hit.gaps.hits;
        if !is_sure {
            self.unpaired_of(&call).lost += 1;
        } else if checked.exit().is_some() {
            router.batch.begin(head, hit.comm);
            (self.builder).push_call(&call, checked, Some(hit), hit.stamp_ns, &mut router.batch);
        } else {
            (self.builder).push_hit(hit, head, checked, stack_of(&call.saved), &mut router.batch);
        }
        self.recycle(call);
        is_sure && router.route(1)
    }

    fn enter(
        &mut self,
        hit: &Hit<'_>,
        head: EventHead,
        frame: CallFrame,
        checked: &Checked,
        router: &mut Router,
    ) {
        let nest = CallNest::new(router.attachment(head.attachment).request, hit.tid, hit.cpu);
        let mut saved = self.spare.pop().unwrap_or_default();
        let outer = (!hit.stack.is_empty()).then(|| stack_of(&self.calls.innermost(nest)?.saved));
        if checked.exit().is_some() {
            (self.builder).push_hit(hit, head, checked, outer.flatten(), &mut saved);
        } else {
            saved.begin(head, "");
            if let Some(outer) = outer {
                saved.push((self.builder.stacks).at_entry(
                    checked.site(),
                    hit.stack,
                    outer.map(|it| it.text),
                ));
            }
        }
        if let Some(over) = self.calls.enter(nest, frame, hit.stamp_ns, saved) {
            let is_wanted =
                self.is_unfinished(&over, checked, hit.gaps.returns, hit.stamp_ns, router);
            self.unpaired_of(&over).left += u64::from(is_wanted);
            self.recycle(over);
        }
    }

    fn recycle(&mut self, mut call: OpenCall<EventBatch>) {
        call.saved.clear();
        self.spare.push(call.saved);
    }
}

fn stack_of(saved: &EventBatch) -> Option<Datum<'_>> {
    saved
        .row(0)
        .data()
        .find(|datum| datum.kind == DatumKind::Stack)
}
