//! Builds trees from calls as they return, which is callees first.

use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone)]
pub struct Thread {
    pub pid: i64,
    pub tid: i64,
    /// The tid, except that each CPU's idle task gets one of its own: they all have 0.
    pub id: i64,
    pub command: String,
}

impl Thread {
    pub fn new(pid: i64, tid: i64, cpu: i64, command: String) -> Self {
        const ABOVE_ANY_TID: i64 = 1 << 30;
        let id = if tid == 0 { ABOVE_ANY_TID + cpu } else { tid };
        Self {
            pid,
            tid,
            id,
            command,
        }
    }
}

/// A call with all that it called, or the sum of several calls with the same path.
pub struct Call {
    pub function: Rc<str>,
    pub is_root: bool,
    pub start: u64,
    pub duration: u64,
    pub count: u64,
    pub callees: Vec<Call>,
}

impl Call {
    /// Adds this to the sibling that is the same function, or else becomes a new sibling.
    pub fn merge_into(self, siblings: &mut Vec<Call>) {
        let same = siblings
            .iter()
            .position(|sibling| sibling.function == self.function);
        let at = same.unwrap_or_else(|| {
            let function = self.function.clone();
            siblings.push(Call {
                function,
                count: 0,
                duration: 0,
                callees: Vec::new(),
                ..self
            });
            siblings.len() - 1
        });
        siblings[at].absorb(self);
    }

    fn absorb(&mut self, other: Call) {
        self.count += other.count;
        self.duration += other.duration;
        for callee in other.callees {
            callee.merge_into(&mut self.callees);
        }
    }

    /// Visits this call and all beneath it, callers first, each with its depth.
    pub fn walk(&self, depth: usize, visit: &mut dyn FnMut(&Call, usize)) {
        visit(self, depth);
        for callee in &self.callees {
            callee.walk(depth + 1, visit);
        }
    }

    fn has_root(&self) -> bool {
        self.is_root || self.callees.iter().any(Self::has_root)
    }

    fn move_outermost_roots(self, roots: &mut Vec<Call>) {
        if self.is_root {
            return roots.push(self);
        }
        for callee in self.callees {
            callee.move_outermost_roots(roots);
        }
    }
}

/// The calls that have returned into a caller that has not. Until it does, nobody knows whether
/// they are beneath a root: the probed callees have other callers too.
pub struct Nesting {
    waiting: BTreeMap<i64, (Thread, Vec<(usize, Call)>)>,
    merges: bool,
}

impl Nesting {
    /// With `merges`, repeated calls of a callee are summed at once, so that a long loop takes no
    /// memory.
    pub fn new(merges: bool) -> Self {
        Self {
            waiting: BTreeMap::new(),
            merges,
        }
    }

    /// Takes a call that `depth` others enclose, and gives the calls of the root that are now whole.
    pub fn returned(&mut self, thread: &Thread, depth: usize, mut call: Call) -> Vec<Call> {
        let (_, waiting) =
            (self.waiting.entry(thread.id)).or_insert_with(|| (thread.clone(), Vec::new()));
        // Going by time as well as depth keeps a lost return from moving calls to the next caller.
        let inside = |(below, other): &&(usize, Call)| *below > depth && other.start >= call.start;
        let first_callee = waiting.len() - waiting.iter().rev().take_while(inside).count();
        call.callees = waiting
            .drain(first_callee..)
            .map(|(_, callee)| callee)
            .collect();

        if depth == 0 {
            waiting.push((depth, call));
            let whole = self.waiting.remove(&thread.id);
            return whole.map_or_else(Vec::new, |(_, calls)| outermost_roots(calls));
        }
        // Each call of a root stays apart, since it may be the outermost.
        let mergeable = self.merges && !call.has_root();
        let mut siblings = (waiting.iter_mut().rev())
            .take_while(|(level, other)| mergeable && *level == depth && !other.has_root());
        match siblings.find(|(_, other)| other.function == call.function) {
            Some((_, other)) => other.absorb(call),
            None => waiting.push((depth, call)),
        }
        Vec::new()
    }

    /// The whole calls of the root that are inside a call that never returned.
    pub fn unfinished(&mut self) -> Vec<(Thread, Vec<Call>)> {
        let waiting = std::mem::take(&mut self.waiting).into_values();
        waiting
            .map(|(thread, calls)| (thread, outermost_roots(calls)))
            .collect()
    }
}

fn outermost_roots(calls: Vec<(usize, Call)>) -> Vec<Call> {
    let mut roots = Vec::new();
    for (_, call) in calls {
        call.move_outermost_roots(&mut roots);
    }
    roots
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds in `(function, depth, start, end)`, and draws the trees that come out.
    fn trees(merges: bool, returns: &[(&str, usize, u64, u64)]) -> String {
        let thread = Thread::new(1, 1, 0, String::new());
        let mut nesting = Nesting::new(merges);
        let mut roots = Vec::new();
        for &(function, depth, start, end) in returns {
            let call = Call {
                function: function.into(),
                is_root: function == "root",
                start,
                duration: end - start,
                count: 1,
                callees: Vec::new(),
            };
            roots.extend(nesting.returned(&thread, depth, call));
        }
        roots.extend(
            nesting
                .unfinished()
                .into_iter()
                .flat_map(|(_, roots)| roots),
        );
        let mut drawn = Vec::new();
        for root in roots {
            root.walk(0, &mut |call, depth| {
                drawn.push(format!(
                    "{}{}*{}",
                    ">".repeat(depth),
                    call.function,
                    call.count
                ));
            });
        }
        drawn.join(" ")
    }

    #[test]
    fn callees_go_beneath_their_caller_in_order_or_summed() {
        let returns = [
            ("b", 2, 2, 3),
            ("a", 1, 1, 4),
            ("c", 1, 5, 6),
            ("a", 1, 7, 8),
            ("root", 0, 0, 9),
        ];
        assert_eq!(trees(false, &returns), "root*1 >a*1 >>b*1 >c*1 >a*1");
        assert_eq!(trees(true, &returns), "root*1 >a*2 >>b*1 >c*1");
    }

    #[test]
    fn only_what_is_beneath_an_outermost_root_is_reported() {
        let returns = [
            ("b", 1, 1, 2),
            ("root", 2, 4, 5),
            ("root", 1, 3, 6),
            ("a", 0, 0, 7),
            ("b", 0, 8, 9),
        ];
        assert_eq!(trees(true, &returns), "root*1 >root*1");
    }

    #[test]
    fn a_lost_return_gives_its_callees_to_no_other_call() {
        let returns = [("a", 1, 1, 2), ("b", 1, 5, 6), ("root", 0, 4, 7)];
        assert_eq!(trees(false, &returns), "root*1 >b*1");
    }

    #[test]
    fn a_root_inside_a_call_that_never_returns_is_reported() {
        assert_eq!(
            trees(true, &[("a", 2, 2, 3), ("root", 1, 1, 4)]),
            "root*1 >a*1"
        );
    }
}
