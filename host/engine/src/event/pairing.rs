//! Matches each return with its entry.
//!
//! The stack pointer tells calls apart, so recursion, interrupts, a move to another CPU and a
//! return that the kernel missed cannot join a return to the wrong entry.

use foldhash::HashMap;

/// Returning pops at most a return address and its padding.
const RETURN_SLACK: u64 = 16;
/// Two stacks have at least a guard page between them.
const SAME_STACK: u64 = 4096;
const MAX_DEPTH: usize = 512;
/// Threads that exit inside a call never return, so the oldest make way.
const MAX_THREADS: usize = 1 << 18;

/// Whose calls nest: one probe's, in one thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Thread {
    probe: u32,
    tid: u32,
    idle_cpu: u32,
}

impl Thread {
    pub fn new(probe: u32, tid: u32, cpu: u32) -> Self {
        // Every CPU's idle task has the id 0.
        Self {
            probe,
            tid,
            idle_cpu: if tid == 0 { cpu } else { 0 },
        }
    }
}

pub(crate) struct Frame<T> {
    pub tap: u32,
    pub time_ns: u64,
    pub stack_pointer: u64,
    pub saved: T,
}

pub(crate) struct Pairing<T> {
    open: HashMap<Thread, Vec<Frame<T>>>,
    /// Calls that were forgotten before they returned, to bound memory.
    pub dropped: u64,
}

impl<T> Default for Pairing<T> {
    fn default() -> Self {
        Self {
            open: HashMap::default(),
            dropped: 0,
        }
    }
}

impl<T> Pairing<T> {
    pub fn enter(&mut self, thread: Thread, frame: Frame<T>) {
        if self.open.len() >= MAX_THREADS {
            self.forget_oldest();
        }
        let frames = self.open.entry(thread).or_default();
        // A call deeper in this stack is over. One at the same depth may have made a tail call.
        let is_over = |open: &Frame<T>| match frame.stack_pointer.wrapping_sub(open.stack_pointer) {
            0 => open.tap == frame.tap,
            above => above < SAME_STACK,
        };
        if let Some(first_over) = frames.iter().position(is_over) {
            frames.truncate(first_over);
        }
        if frames.len() == MAX_DEPTH {
            frames.remove(0);
            self.dropped += 1;
        }
        frames.push(frame);
    }

    /// The entry of the call that returns, and how many calls enclose it.
    pub fn leave(
        &mut self,
        thread: Thread,
        tap: u32,
        stack_pointer: u64,
    ) -> Option<(Frame<T>, usize)> {
        let frames = self.open.get_mut(&thread)?;
        let matches = |open: &Frame<T>| {
            open.tap == tap && stack_pointer.wrapping_sub(open.stack_pointer) <= RETURN_SLACK
        };
        let depth = frames.iter().rposition(matches)?;
        frames.truncate(depth + 1);
        let frame = frames.pop()?;
        if depth == 0 {
            self.open.remove(&thread);
        }
        Some((frame, depth))
    }

    fn forget_oldest(&mut self) {
        let latest = |frames: &Vec<Frame<T>>| frames.last().map_or(0, |frame| frame.time_ns);
        let mut times: Vec<u64> = self.open.values().map(latest).collect();
        let cut = *times.select_nth_unstable(MAX_THREADS / 4).1;
        for (_, frames) in self.open.extract_if(|_, frames| latest(frames) <= cut) {
            self.dropped += frames.len() as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STACK: u64 = 0xffff_c900_0000_4000;

    fn enter(pairing: &mut Pairing<()>, tap: u32, time_ns: u64, stack_pointer: u64) {
        pairing.enter(
            Thread::new(0, 7, 0),
            Frame {
                tap,
                time_ns,
                stack_pointer,
                saved: (),
            },
        );
    }

    fn leave(pairing: &mut Pairing<()>, tap: u32, stack_pointer: u64) -> Option<(u64, usize)> {
        let left = pairing.leave(Thread::new(0, 7, 1), tap, stack_pointer + 8);
        left.map(|(frame, depth)| (frame.time_ns, depth))
    }

    #[test]
    fn recursion_interrupts_and_tail_calls_nest() {
        let pairing = &mut Pairing::default();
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
        let pairing = &mut Pairing::default();
        enter(pairing, 0, 1, STACK);
        enter(pairing, 0, 2, STACK - 64);
        enter(pairing, 0, 3, STACK - 64);
        assert_eq!(leave(pairing, 0, STACK - 128), None);
        assert_eq!(leave(pairing, 0, STACK - 64), Some((3, 1)));
        enter(pairing, 0, 4, STACK - 64);
        assert_eq!(leave(pairing, 0, STACK), Some((1, 0)));
    }
}
