//! Accounts for the calls that were entered and gave no event.

use foldhash::HashMap;

use super::Collector;
use crate::event::batch::EventBatch;
use crate::event::pairing::OpenCall;
use crate::event::router::Router;
use crate::ids::AttachmentId;
use crate::request::check::Checked;
use crate::request::probes::ProbeTable;

/// Those of one attachment.
#[derive(Default)]
pub(super) struct Unpaired {
    /// Records were lost while they ran.
    pub lost: u64,
    /// They are over, and the kernel did not report it.
    unreported: u64,
    /// They ended without returning, by an exception or with their thread.
    pub left: u64,
    /// At the end, the oldest first.
    running: Vec<OpenCall<EventBatch>>,
}

impl Unpaired {
    /// Which calls the kernel missed is not known, so the likeliest go first.
    fn leave_out_missed(&mut self, mut missed: u64, is_scoped: bool) {
        let mut running = self.running.len() as u64;
        // Other tasks' misses must not hide a call that hangs.
        let unless_scoped = (!is_scoped).then_some(&mut running);
        let likeliest = [&mut self.unreported, &mut self.left, &mut self.lost];
        for calls in likeliest.into_iter().chain(unless_scoped) {
            let part = missed.min(*calls);
            (missed, *calls) = (missed - part, *calls - part);
        }
        // It is the newest that find no room.
        self.running.truncate(running as usize);
    }
}

/// How a run has ended.
pub(crate) struct Ending<'a> {
    pub time_ns: u64,
    /// When returns were last lost, or 0.
    pub returns_gap: u64,
    /// The calls that the kernel has counted as missed, though their entry was seen.
    pub missed_returns: HashMap<AttachmentId, u64>,
    /// Those may be other tasks' calls.
    pub is_scoped: bool,
    pub is_alive: &'a dyn Fn(u32) -> bool,
}

/// What became of the calls that gave no event.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settled {
    pub lost: u64,
    pub unfinished: u64,
}

impl Collector<'_> {
    pub(super) fn unpaired_of(&mut self, call: &OpenCall<EventBatch>) -> &mut Unpaired {
        self.unpaired.entry(call.frame.attachment).or_default()
    }

    /// Adds a call that has not returned to the batch, as an event at its entry.
    fn push_open(
        &mut self,
        call: &OpenCall<EventBatch>,
        checked: &Checked,
        end_ns: u64,
        batch: &mut EventBatch,
    ) {
        let entry = call.saved.row(0);
        batch.begin(entry.head(), entry.comm());
        self.builder.push_call(call, checked, None, end_ns, batch);
    }

    /// Whether a call without a return counts as unfinished. If it is lost instead, it is counted here.
    pub(super) fn is_unfinished(
        &mut self,
        call: &OpenCall<EventBatch>,
        checked: &Checked,
        returns_gap: u64,
        end_ns: u64,
        router: &mut Router,
    ) -> bool {
        if call.stamp_ns <= returns_gap {
            self.unpaired_of(call).lost += 1;
        } else if call.is_replaced && !call.frame.in_program {
            self.unpaired_of(call).unreported += 1;
        } else if checked.exit().is_some() {
            self.push_open(call, checked, end_ns, &mut router.batch);
            return router.test_last();
        } else {
            // It may have left by a way that no probe sees, so even a plain return must account for it.
            return call.frame.in_program;
        }
        false
    }

    /// Accounts for the calls that are open at the end of a run, and lists those that are still running.
    pub fn settle(
        &mut self,
        probes: &ProbeTable,
        end: &Ending<'_>,
        router: &mut Router,
    ) -> Settled {
        for (call, is_inside) in self.calls.take_open() {
            let checked = probes.checked(call.frame.attachment);
            let is_running = is_inside
                && checked.exit().is_some()
                && (end.is_alive)(call.saved.row(0).head().tid);
            match self.is_unfinished(&call, checked, end.returns_gap, end.time_ns, router) {
                true if is_running => self.unpaired_of(&call).running.push(call),
                is_wanted => self.unpaired_of(&call).left += u64::from(is_wanted),
            }
        }
        let mut settled = Settled {
            lost: self.calls.dropped,
            unfinished: 0,
        };
        let mut running = Vec::new();
        for (attachment, mut calls) in std::mem::take(&mut self.unpaired) {
            calls.leave_out_missed(
                end.missed_returns.get(&attachment).copied().unwrap_or(0),
                end.is_scoped,
            );
            if !probes.is_second(attachment) {
                settled.lost += calls.lost + calls.unreported;
                settled.unfinished += calls.left + calls.running.len() as u64;
            }
            running.append(&mut calls.running);
        }
        running.sort_by_key(|call| call.stamp_ns);
        for call in running {
            self.push_open(
                &call,
                probes.checked(call.frame.attachment),
                end.time_ns,
                &mut router.batch,
            );
            router.keep_unfinished();
        }
        settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_return_is_counted_once_and_takes_the_likeliest_call() {
        let mut calls = Unpaired {
            lost: 4,
            unreported: 2,
            left: 3,
            running: Vec::new(),
        };
        calls.leave_out_missed(6, false);
        assert_eq!([calls.unreported, calls.left, calls.lost], [0, 0, 3]);
    }
}
