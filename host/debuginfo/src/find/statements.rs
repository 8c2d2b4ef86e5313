//! The instructions that together see each pass of a source line once.
//!
//! The line table marks a line at several addresses. Some are duplicates, each on a path of its own, and
//! the rest only go on with a pass that has begun. The ways through the code tell which.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::control_flow::{ControlFlow, FlowStep, Operation};
use crate::dwarf::{Extent, FunctionInstance, LineRow};
use crate::image::Image;
use crate::x86::Effect;

const VECTORISED: &str =
    "the compiler has vectorised its loop, so one hit would stand for several passes";
const UNCLEAR: &str =
    "the compiler has spread or repeated its code, and no instructions run once for each pass";

const LOOP: &str = "it has no code of its own, and shares its address with the top of a loop";

/// The addresses, or one of them and why there are none that count rightly.
pub(super) type Starts = Result<Vec<u64>, (u64, &'static str)>;

/// Each address, with why it is not to be probed.
pub(super) fn points(starts: Starts) -> Vec<(u64, Option<&'static str>)> {
    match starts {
        Ok(all) => all.into_iter().map(|pc| (pc, None)).collect(),
        Err((pc, why)) => vec![(pc, Some(why))],
    }
}

/// The lines of one body or inlined copy.
pub(super) struct Statements<'a> {
    image: &'a Image,
    instance: &'a FunctionInstance<'a>,
    /// The rows that start a statement, by line. The likely code comes first.
    marks: BTreeMap<u32, Vec<LineRow>>,
    /// The same by address, in the order of the table.
    marks_at: BTreeMap<u64, Vec<LineRow>>,
    marks_each_statement_once: bool,
    is_optimised: bool,
    paths: OnceCell<Option<ControlFlow>>,
}

impl<'a> Statements<'a> {
    pub fn new(
        image: &'a Image,
        instance: &'a FunctionInstance<'a>,
        extent: &Extent,
    ) -> Result<Self> {
        let (mut marks, mut marks_at) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for row in instance.rows(extent)? {
            let of_line = marks.entry(row.line).or_default();
            if row.is_statement {
                of_line.push(row);
                marks_at.entry(row.address).or_default().push(row);
            }
        }
        Ok(Self {
            image,
            instance,
            marks,
            marks_at,
            marks_each_statement_once: instance.die.marks_each_statement_once()?,
            is_optimised: instance.is_optimised()?,
            paths: OnceCell::new(),
        })
    }

    /// Those that have code, in order.
    pub fn lines(&self) -> impl Iterator<Item = u32> {
        self.marks.keys().copied()
    }

    fn paths(&self) -> Option<&ControlFlow> {
        self.paths
            .get_or_init(|| ControlFlow::of(self.image, self.instance))
            .as_ref()
    }

    /// The last statement that starts at a step.
    fn last_at(&self, paths: &ControlFlow, step: usize) -> Option<LineRow> {
        self.marks_at.get(&paths.steps[step].pc)?.last().copied()
    }

    /// The statements that may be the last to start before a step.
    fn last_before(&self, paths: &ControlFlow, step: usize) -> Vec<LineRow> {
        let last_at = |step| self.last_at(paths, step);
        let found = paths.preceding(step, |step| last_at(step).is_some());
        found.into_iter().filter_map(last_at).collect()
    }

    /// Whether a row is of one of these lines.
    pub fn is_marked(&self, row: &LineRow) -> bool {
        self.marks
            .get(&row.line)
            .and_then(|marks| marks.first())
            .is_some_and(|it| it.file == row.file)
    }

    pub fn starts(&self, line: u32) -> Result<Starts> {
        let marks = &self.marks[&line];
        let Some(first) = marks.first().map(|row| row.address) else {
            return Ok(Ok(Vec::new()));
        };
        if self.is_vectorised(line)? {
            return Ok(Err((first, VECTORISED)));
        }
        if self.marks_each_statement_once && marks.iter().all(|row| row.column != 0) {
            if self.is_before_loop(&marks[0]) {
                return Ok(Err((first, LOOP)));
            }
            return Ok(self.of_first_statement(marks).ok_or((first, UNCLEAR)));
        }
        let starts = match self.paths() {
            Some(paths) => self.by_paths(paths, marks)?,
            None => Some(vec![first]),
        };
        Ok(starts.ok_or((first, UNCLEAR)))
    }

    /// The row of an instruction, if it is of that line in this instance.
    fn row_of(&self, pc: u64, line: u32) -> Result<Option<LineRow>> {
        let is_inside = self.instance.ranges.iter().any(|range| range.contains(&pc));
        let file = self.marks[&line].first().map(|row| row.file);
        let row = self.instance.die.rows_up_to(pc)?.last().copied();
        Ok(row.filter(|row| is_inside && row.line == line && Some(row.file) == file))
    }

    /// Kernels are built without vector instructions.
    fn is_vectorised(&self, line: u32) -> Result<bool> {
        let may_be = self.is_optimised && self.image.is_program();
        let Some(paths) = may_be.then(|| self.paths()).flatten() else {
            return Ok(false);
        };
        let steps = paths.steps.iter().enumerate();
        for (at, step) in steps.filter(|(_, it)| it.work == Operation::Packed) {
            if self.row_of(step.pc, line)?.is_some() && paths.loop_around(at).is_some() {
                // Vectors that the source itself uses leave no second copy for the odd passes.
                return Ok(self.marks[&line].iter().any(|row| {
                    paths
                        .at(row.address)
                        .is_some_and(|mark| paths.loop_around(mark) != paths.loop_around(at))
                }));
            }
        }
        Ok(false)
    }

    /// Whether the loop of a later line, whose head is marked at the same address, jumps back to a mark.
    fn is_before_loop(&self, mark: &LineRow) -> bool {
        let here = &self.marks_at[&mark.address];
        let is_head = |line: u32| line > mark.line && here.iter().any(|row| row.line == line);
        let has_head = here.iter().any(|row| is_head(row.line));
        let Some(paths) = has_head.then(|| self.paths()).flatten() else {
            return false;
        };
        let Some(top) = paths.at(mark.address) else {
            return false;
        };
        // The head of a loop is the last statement before it goes round, and its body follows it.
        let closes = |last: &LineRow| {
            is_head(last.line) && here.last().is_some_and(|body| body.line > last.line)
        };
        paths.loop_around(top) == Some(top) && self.last_before(paths, top).iter().any(closes)
    }

    /// Further marks of the line's first statement are its duplicates, unless it is a macro: all the
    /// statements in one have its column. So a mark must follow some other statement.
    fn of_first_statement(&self, marks: &[LineRow]) -> Option<Vec<u64>> {
        let column = marks.iter().map(|row| row.column).min();
        let mut marks: Vec<_> = marks
            .iter()
            .filter(|row| Some(row.column) == column)
            .collect();
        let count = marks.len();
        marks.dedup_by_key(|row| row.address);
        // Several statements start together.
        let is_macro = marks.len() < count;
        let paths = (marks.len() > 1).then(|| self.paths()).flatten();
        let begins_a_pass = |mark: &LineRow| {
            let Some(previous) = paths.and_then(|paths| self.previous(paths, mark)) else {
                return !is_macro;
            };
            match is_macro {
                // A later line leads back only into a loop of the macro's.
                true => {
                    previous.iter().any(|it| it.line < mark.line)
                        && previous.iter().all(|it| it.line != mark.line)
                }
                false => previous
                    .iter()
                    .any(|it| (it.line, it.column) != (mark.line, mark.column)),
            }
        };
        let rest = marks[1..].iter().filter(|mark| begins_a_pass(mark));
        let starts: Vec<_> = marks[..1]
            .iter()
            .chain(rest)
            .map(|row| row.address)
            .collect();
        let overlap = paths
            .is_some_and(|paths| is_macro && self.jumps_between(paths, &starts, marks[0].line));
        (!overlap).then_some(starts)
    }

    /// Whether a pass that begins at one start can jump to another, as when copies share their rest.
    fn jumps_between(&self, paths: &ControlFlow, starts: &[u64], line: u32) -> bool {
        let starts: Vec<_> = starts.iter().filter_map(|pc| paths.at(*pc)).collect();
        let leaves_line = |step| (self.last_at(paths, step)).is_some_and(|row| row.line != line);
        starts.iter().any(|&start| {
            let reached = paths.reached(start, leaves_line);
            let is_jumped_to = |&other: &usize| {
                let mut before = paths.steps[other].before.iter();
                other != start
                    && reached[other]
                    && before.any(|&from| from + 1 != other && reached[from] && !leaves_line(from))
            };
            starts.iter().any(is_jumped_to)
        })
    }

    /// The statements that may be the last to start before a mark, if any is known.
    fn previous(&self, paths: &ControlFlow, mark: &LineRow) -> Option<Vec<LineRow>> {
        let here = self.marks_at[&mark.address].iter();
        if let Some(row) = here
            .take_while(|it| (it.line, it.column) != (mark.line, mark.column))
            .last()
        {
            return Some(vec![*row]);
        }
        let found = self.last_before(paths, paths.at(mark.address)?);
        (!found.is_empty()).then_some(found)
    }

    /// Where each return to a line is marked, a pass begins at the first mark on its way.
    fn by_paths(&self, paths: &ControlFlow, rows: &[LineRow]) -> Result<Option<Vec<u64>>> {
        let mut marks: BTreeSet<_> = rows
            .iter()
            .filter_map(|row| paths.at(row.address))
            .collect();
        // A jump from another line may lead past the mark.
        for (at, step) in paths.steps.iter().enumerate() {
            let is_jumped_to = step.before.iter().any(|from| from + 1 != at);
            if is_jumped_to && self.is_optimised && self.row_of(step.pc, rows[0].line)?.is_some() {
                marks.insert(at);
            }
        }
        let firsts = paths.firsts(|step| marks.contains(&step));
        let Some(&first) = firsts.first() else {
            return Ok(Some(vec![rows[0].address]));
        };
        let with_marks = |steps: &[usize]| -> Vec<_> {
            steps
                .iter()
                .map(|step| mark_before(paths, *step, &marks, steps))
                .collect()
        };
        let is_call = |step: &FlowStep| matches!(step.meaning(), Effect::Call(_));
        let calls = self.duplicates(paths, first, rows[0].line, is_call)?;
        let stores = self.duplicates(paths, first, rows[0].line, |step| {
            step.work == Operation::Store
        })?;
        // One assignment can take several stores, so they show only that the line may be repeated.
        let later_stores = || with_marks(&stores).into_iter().skip(1).flatten();
        let starts: Option<Vec<_>> = match calls.len() {
            2.. => with_marks(&calls).into_iter().collect(),
            0 if later_stores().any(|mark| !firsts.contains(&mark)) => None,
            _ => without_early_parts(paths, &firsts),
        };
        Ok(starts.map(|steps| steps.into_iter().map(|step| paths.steps[step].pc).collect()))
    }

    /// The first step of a kind that the line takes straight after a mark, and all that are like it, as in
    /// an unrolled loop.
    fn duplicates(
        &self,
        paths: &ControlFlow,
        mark: usize,
        line: u32,
        is_of_kind: impl Fn(&FlowStep) -> bool,
    ) -> Result<Vec<usize>> {
        let identity = |step: usize| {
            let step = &paths.steps[step];
            if !self.is_optimised || !is_of_kind(step) {
                return Ok(None);
            }
            let row = self.row_of(step.pc, line)?;
            anyhow::Ok(row.map(|row| (row.column, step.meaning())))
        };
        let straight = (mark..paths.steps.len()).take_while(|step| is_straight(paths, *step));
        let first = straight.map(identity).find_map(Result::transpose);
        let Some(first) = first.transpose()? else {
            return Ok(Vec::new());
        };
        let like_it = |step| {
            identity(step)
                .map(|it| (it == Some(first)).then_some(step))
                .transpose()
        };
        (0..paths.steps.len()).filter_map(like_it).collect()
    }
}

fn is_straight(paths: &ControlFlow, step: usize) -> bool {
    matches!(paths.steps[step].effect, Effect::Next | Effect::Call(_))
}

/// The earliest mark from which control runs straight to a step, past none of its duplicates.
fn mark_before(
    paths: &ControlFlow,
    step: usize,
    marks: &BTreeSet<usize>,
    duplicates: &[usize],
) -> Option<usize> {
    let back = |&step: &usize| match paths.steps[step].before[..] {
        [only] if only < step && is_straight(paths, only) && !duplicates.contains(&only) => {
            Some(only)
        }
        _ => None,
    };
    std::iter::successors(Some(step), back)
        .filter(|step| marks.contains(step))
        .last()
}

/// Leaves out each first mark that always leads on to another. `None` if one only sometimes does.
fn without_early_parts(paths: &ControlFlow, firsts: &[usize]) -> Option<Vec<usize>> {
    let mut starts = Vec::new();
    for &first in firsts {
        let is_other = |step| step != first && firsts.contains(&step);
        let reached = paths.reached(first, |step| is_other(step) || paths.may_be_dead_end(step));
        let mut later = firsts
            .iter()
            .filter(|&&step| is_other(step) && reached[step])
            .peekable();
        if later.peek().is_none() {
            starts.push(first);
            continue;
        }
        let escapes = |(at, step): (usize, &FlowStep)| {
            let leaves =
                step.after.is_empty() && !matches!(step.effect, Effect::Call(_) | Effect::Stop);
            leaves && reached[at] && !is_other(at)
        };
        let around = paths.loop_around(first);
        if later.any(|step| paths.loop_around(*step) != around)
            || paths.steps.iter().enumerate().any(escapes)
        {
            return None;
        }
    }
    Some(starts)
}
