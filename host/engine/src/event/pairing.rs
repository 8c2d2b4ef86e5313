//! Matches each return with its entry.
//!
//! A call is known by its process and its stack pointer, and not by its thread. So recursion, interrupts,
//! coroutines and an exec that renumbers the thread cannot join a return to the wrong entry.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::ids::{AttachmentId, RequestId};

/// How far the stack pointer has risen when the kernel reports a return, the likeliest first.
const KERNEL_RETURNS: [u64; 3] = [8, 0, 16];
/// Two of the kernel's stacks have at least a guard page between them.
const SAME_STACK: u64 = 4096;
/// How many enclosing calls an entry checks for being over.
const LOOK_BACK: usize = 64;
/// How many calls can wait at one stack pointer, each having come back to the function by a tail call.
const MAX_TAIL_CALLS: usize = 16;
const MAX_OPEN: usize = 1 << 18;

/// Whose calls nest: one probe's, in one thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CallNest {
    request: RequestId,
    tid: u32,
    idle_cpu: u32,
}

impl CallNest {
    pub fn new(request: RequestId, tid: u32, cpu: u32) -> Self {
        // Every CPU's idle task has the id 0.
        Self {
            request,
            tid,
            idle_cpu: if tid == 0 { cpu } else { 0 },
        }
    }
}

/// Where a call is, or a return.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CallFrame {
    pub attachment: AttachmentId,
    pub pid: u32,
    pub stack_pointer: u64,
    pub in_program: bool,
    /// 0 in the kernel, whose return probe has replaced it.
    pub return_address: u64,
}

pub(crate) struct OpenCall<T> {
    pub frame: CallFrame,
    pub stamp_ns: u64,
    /// How many calls enclose it.
    pub depth: usize,
    /// Its thread has entered another call in its place.
    pub is_replaced: bool,
    pub saved: T,
    thread: CallNest,
    /// The calls that it took the place of, the oldest first.
    replaced: Vec<Self>,
}

pub(crate) struct OpenCalls<T> {
    open: HashMap<CallFrame, OpenCall<T>>,
    /// The calls that each thread seems to be inside, the outermost first.
    nests: HashMap<CallNest, Vec<CallFrame>>,
    /// Calls that were forgotten before they returned, to bound memory.
    pub dropped: u64,
}

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        Self {
            open: HashMap::default(),
            nests: HashMap::default(),
            dropped: 0,
        }
    }
}

impl<T> OpenCalls<T> {
    /// Returns an earlier call that this one shows to be over, without a return.
    pub fn enter(
        &mut self,
        thread: CallNest,
        frame: CallFrame,
        stamp_ns: u64,
        saved: T,
    ) -> Option<OpenCall<T>> {
        if self.open.len().max(self.nests.len()) >= MAX_OPEN {
            self.forget_oldest();
        }
        let nest = self.nests.entry(thread).or_default();
        // A call deeper in the stack does not enclose this one. One at the same depth may have made a
        // tail call. In the kernel, one on another stack has been interrupted.
        let is_apart =
            |outer: &CallFrame| match frame.stack_pointer.checked_sub(outer.stack_pointer) {
                None => false,
                Some(0) => outer.attachment == frame.attachment,
                Some(above) => frame.in_program || above < SAME_STACK,
            };
        let from = nest.len().saturating_sub(LOOK_BACK);
        let over = nest[from..].iter().position(is_apart);
        let mut depth = over.map_or(nest.len(), |at| from + at);
        while depth > 0 && is_apart(&nest[depth - 1]) {
            depth -= 1;
        }
        nest.truncate(depth);
        nest.push(frame);
        let call = OpenCall {
            frame,
            stamp_ns,
            depth,
            is_replaced: false,
            saved,
            thread,
            replaced: Vec::new(),
        };
        let current = match self.open.entry(frame) {
            Entry::Vacant(free) => {
                free.insert(call);
                return None;
            }
            Entry::Occupied(taken) => taken.into_mut(),
        };
        let mut earlier = std::mem::replace(current, call);
        // A stack goes to another thread when its own has ended.
        earlier.is_replaced = earlier.thread == thread;
        current.replaced = std::mem::take(&mut earlier.replaced);
        // Only the kernel reports a return for each of the calls that end together.
        if frame.in_program || !earlier.is_replaced {
            return Some(earlier);
        }
        current.replaced.push(earlier);
        (current.replaced.len() > MAX_TAIL_CALLS).then(|| current.replaced.remove(0))
    }

    /// The call that returns.
    pub fn leave(&mut self, at: CallFrame) -> Option<OpenCall<T>> {
        let rises: &[u64] = if at.in_program { &[0] } else { &KERNEL_RETURNS };
        let entered = |rise: &u64| CallFrame {
            stack_pointer: at.stack_pointer.wrapping_sub(*rise),
            ..at
        };
        let mut call = rises
            .iter()
            .find_map(|rise| self.open.remove(&entered(rise)))?;
        if let Some(mut earlier) = call.replaced.pop() {
            earlier.replaced = std::mem::take(&mut call.replaced);
            self.open.insert(call.frame, earlier);
        }
        if let Entry::Occupied(mut nest) = self.nests.entry(call.thread)
            && nest.get().get(call.depth) == Some(&call.frame)
        {
            match call.depth {
                0 => drop(nest.remove()),
                depth => nest.get_mut().truncate(depth),
            }
        }
        Some(call)
    }

    pub fn innermost(&self, thread: CallNest) -> Option<&OpenCall<T>> {
        self.open.get(self.nests.get(&thread)?.last()?)
    }

    /// Every call that has not returned, the oldest first, and whether its thread seems to be inside it.
    pub fn take_open(&mut self) -> Vec<(OpenCall<T>, bool)> {
        let mut calls = Vec::new();
        for (frame, mut call) in self.open.drain() {
            calls.extend(call.replaced.drain(..).map(|call| (call, false)));
            let nested = self
                .nests
                .get(&call.thread)
                .and_then(|it| it.get(call.depth));
            let is_inside = !call.is_replaced && nested == Some(&frame);
            calls.push((call, is_inside));
        }
        calls.sort_by_key(|(call, _)| call.stamp_ns);
        calls
    }

    fn forget_oldest(&mut self) {
        let mut times: Vec<u64> = self.open.values().map(|call| call.stamp_ns).collect();
        if let Some(kept) = times.len().checked_sub(MAX_OPEN / 2 + 1) {
            let cut = *times.select_nth_unstable(kept).1;
            for (_, call) in self.open.extract_if(|_, call| call.stamp_ns <= cut) {
                self.dropped += 1 + call.replaced.len() as u64;
            }
        }
        let is_open =
            |thread: &CallNest, frame| self.open.get(&frame).is_some_and(|it| it.thread == *thread);
        (self.nests).retain(|thread, nest| nest.iter().any(|&frame| is_open(thread, frame)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STACK: u64 = 0xffff_c900_0000_4000;

    fn frame(attachment: u32, stack_pointer: u64) -> CallFrame {
        CallFrame {
            attachment: AttachmentId(attachment),
            pid: 7,
            stack_pointer,
            in_program: stack_pointer < 1 << 47,
            return_address: 0,
        }
    }

    fn enter(pairing: &mut OpenCalls<()>, attachment: u32, stamp_ns: u64, stack_pointer: u64) {
        pairing.enter(
            CallNest::new(RequestId(0), 7, 0),
            frame(attachment, stack_pointer),
            stamp_ns,
            (),
        );
    }

    fn leave(
        pairing: &mut OpenCalls<()>,
        attachment: u32,
        stack_pointer: u64,
    ) -> Option<(u64, usize)> {
        let mut at = frame(attachment, stack_pointer);
        at.stack_pointer += if at.in_program { 0 } else { 8 };
        pairing.leave(at).map(|call| (call.stamp_ns, call.depth))
    }

    #[test]
    fn recursion_interrupts_and_tail_calls_nest() {
        let pairing = &mut OpenCalls::default();
        let interrupt_stack = STACK + 0x8000;
        enter(pairing, 0, 1, STACK);
        enter(pairing, 0, 2, STACK - 64);
        enter(pairing, 0, 3, interrupt_stack);
        assert_eq!(leave(pairing, 0, interrupt_stack), Some((3, 2)));
        enter(pairing, 1, 4, STACK - 64);
        assert_eq!(leave(pairing, 1, STACK - 64), Some((4, 2)));
        assert_eq!(leave(pairing, 0, STACK - 64), Some((2, 1)));
        assert_eq!(leave(pairing, 0, STACK), Some((1, 0)));
        assert!(pairing.open.is_empty());
    }

    #[test]
    fn a_missed_return_or_entry_spoils_no_other_call() {
        let pairing = &mut OpenCalls::default();
        enter(pairing, 0, 1, STACK);
        enter(pairing, 0, 2, STACK - 64);
        enter(pairing, 0, 3, STACK - 64);
        assert_eq!(leave(pairing, 0, STACK - 128), None);
        assert_eq!(leave(pairing, 0, STACK - 64), Some((3, 1)));
        enter(pairing, 0, 4, STACK - 64);
        assert_eq!(leave(pairing, 0, STACK), Some((1, 0)));
        let open = pairing.take_open().into_iter();
        let open: Vec<_> = open
            .map(|(call, is_inside)| (call.stamp_ns, is_inside))
            .collect();
        assert_eq!(open, [(2, false), (4, false)]);
    }

    #[test]
    fn coroutines_return_in_any_order_and_recursion_has_no_limit() {
        let pairing = &mut OpenCalls::default();
        let stacks = (1..2000).map(|n| 0x7000_0000 - (n << 16));
        stacks
            .clone()
            .for_each(|stack| enter(pairing, 0, stack, stack));
        for (depth, stack) in stacks.enumerate() {
            assert_eq!(leave(pairing, 0, stack), Some((stack, depth)));
        }
        assert!(pairing.take_open().is_empty());
    }

    #[test]
    fn an_exception_out_of_deep_recursion_leaves_no_depth_behind() {
        let pairing = &mut OpenCalls::default();
        let top = 0x7000_0000;
        (0..3 * LOOK_BACK as u64).for_each(|depth| enter(pairing, 0, 1, top - 64 * depth));
        enter(pairing, 0, 2, top);
        assert_eq!(leave(pairing, 0, top), Some((2, 0)));
    }

    #[test]
    fn every_call_is_open_or_counted_however_many_never_return() {
        let pairing = &mut OpenCalls::default();
        let calls = 2 * MAX_OPEN as u64;
        for n in 0..calls {
            pairing.enter(
                CallNest::new(RequestId(0), n as u32 + 1, 0),
                frame(0, STACK + (n << 15)),
                n,
                (),
            );
        }
        assert!(pairing.nests.len() <= MAX_OPEN);
        assert_eq!(pairing.dropped + pairing.take_open().len() as u64, calls);
    }
}
